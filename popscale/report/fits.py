"""Figures of how well a model fits, and of the structure in a cohort."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from popscale.report.axes import BLUE, GREY, WIDTH, add_legend, groups_of, plain, small_axes
from popscale.report.colours import ancestry_colours

_MOST_POINTS, _MOST_GROUPS, _MARKERS = 5000, 32, "o^sD"
_COMPONENTS = {"sample_snp_component": "SNPs", "sample_cnv_component": "CNVs", "sample_component": "SNPs and CNVs"}


def convergence_plot(result: xr.Dataset) -> Figure:
    """How far each run's log-likelihood was below the best, by iteration."""
    figure, axes = small_axes("Iteration", "Below the best")
    # The logarithm is taken here because Matplotlib's log axes load its slow typesetter for mathematics.
    gaps = np.log10(np.maximum(float(result.log_likelihood) - result.run_trace.values, 0.01))
    for run in np.argsort(result.run_log_likelihood.values, kind="stable"):
        colour = BLUE if result.run_reached_best.values[run] else GREY
        axes.plot(np.arange(1, gaps.shape[1] + 1), gaps[run], color=colour, linewidth=1.2)
    powers = np.arange(-2, np.nanmax(gaps) + 1, 2)
    axes.set_yticks(powers, [f"{10**power:g}" for power in powers])
    return figure


def criterion_plot(results: Mapping[int, xr.Dataset], name: str = "cv_error") -> Figure:
    """`cv_error` or `bic` against K, with the lowest marked."""
    figure, axes = small_axes("K", {"cv_error": "Cross-validation error", "bic": "BIC"}[name])
    ks, values = np.array([(k, float(result[name])) for k, result in results.items() if name in result]).T
    axes.plot(ks, values, "o-", color=GREY, markersize=4)
    axes.plot(ks[values.argmin()], values.min(), "o", color=BLUE, markersize=8)
    axes.yaxis.set_major_formatter("{x:.4g}")
    return figure


def _groups(result: xr.Dataset) -> tuple[NDArray[np.intp], list[str]]:
    """By label or, with none or too many, by main ancestry."""
    groups, names = groups_of(result)
    if 1 < len(names) <= _MOST_GROUPS:
        return groups, names
    if "sample_ancestry" in result:
        names = [f"Mainly {name}" for name in result.ancestry_id.values]
        return np.nan_to_num(result.sample_ancestry.values).argmax(axis=1), names
    return 0 * groups, ["Samples"]


def pca_plot(result: xr.Dataset) -> Figure:
    """The leading principal components of up to 5,000 samples. After quality control, of SNPs, CNVs and both."""
    panels = [(title, result[name].values, 0) for name, title in _COMPONENTS.items() if name in result]
    if len(panels) == 1:
        panels = [("", result.sample_component.values, first) for first in (0, 2)]
    panels = [
        (title, scores, first) for title, scores, first in panels if np.isfinite(scores[:, first + 1 :][:, :1]).any()
    ]
    groups, names = _groups(result)
    shown = np.arange(0, len(groups), -(-len(groups) // _MOST_POINTS))
    size = 3.5 if len(shown) < 1500 else 2
    style: dict[str, Any] = {"markersize": size, "markeredgewidth": 0, "alpha": 0.8, "rasterized": len(shown) > 300}

    figure = Figure(figsize=(WIDTH, 3.4))
    figure.subplots_adjust(left=0.06, right=0.86 - 0.1 * (len(names) > 16), bottom=0.1, top=0.92, wspace=0.15)
    for place, (title, scores, first) in enumerate(panels, 1):
        axes = plain(figure.add_subplot(1, len(panels), place, xticks=(), yticks=(), title=title))
        axes.set(xlabel=f"PC {first + 1}", ylabel=f"PC {first + 2}")
        for group, colour in enumerate(ancestry_colours(len(names))):
            points = scores[shown[groups[shown] == group], first : first + 2]
            axes.plot(*points.T, _MARKERS[group // 8 % 4], color=colour, **style)
    if panels:
        add_legend(figure, list(figure.axes[0].lines), names, -(-len(names) // 16))
    return figure


def group_residuals(result: xr.Dataset) -> tuple[NDArray[np.floating], list[str]]:
    """The mean residual correlation between each two groups that have two or more checked samples."""
    groups, names = _groups(result)
    members = np.eye(len(names))[groups[result.checked_sample.values]]
    members, names = (
        members[:, members.sum(axis=0) > 1],
        [name for name, size in zip(names, members.sum(axis=0), strict=True) if size > 1],
    )
    sizes = members.sum(axis=0)
    return members.T @ result.residual_correlation.values @ members / (np.outer(sizes, sizes) - np.diag(sizes)), names


def _heat_map(figure: Figure, values: NDArray[np.floating], title: str, **style: Any) -> Axes:
    axes = figure.add_axes((0.2, 0.03, 0.56, 0.94), xticks=(), yticks=())
    bar = figure.colorbar(
        axes.imshow(values, interpolation="none", **style), figure.add_axes((0.79, 0.2, 0.03, 0.6)), label=title
    )
    bar.ax.tick_params(labelsize=8)
    bar.ax.locator_params(nbins=4)
    return axes


def residual_plot(result: xr.Dataset) -> Figure:
    """The residual correlation of pairs of samples, by group. Blocks of colour show structure that the model misses."""
    (groups, names), values = _groups(result), result.residual_correlation.values
    groups = groups[result.checked_sample.values]
    # Within a group, those whose residuals agree stand together.
    order = np.lexsort((np.linalg.eigh(values)[1][:, -1], groups))
    figure = Figure(figsize=(WIDTH / 2, 3))
    axes = _heat_map(figure, values[np.ix_(order, order)], "Residual correlation", cmap="RdBu_r", vmin=-0.1, vmax=0.1)
    present, firsts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    axes.set_yticks(
        firsts + sizes / 2 - 0.5,
        [names[group] for group in present],
        fontsize=8 if len(present) < 20 else 6,
        parse_math=False,
    )
    return figure


def ld_plot(result: xr.Dataset) -> Figure:
    """Among neighbouring SNPs before pruning: r-squared above the diagonal, and D' below."""
    values = np.triu(result.ld_r2.values, 1) + np.tril(result.ld_d_prime.values, -1)
    figure = Figure(figsize=(WIDTH / 2, 3))
    _heat_map(figure, values, "r\N{SUPERSCRIPT TWO} above, D' below", cmap="Greys", vmin=0, vmax=1)
    return figure
