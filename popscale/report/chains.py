"""Matplotlib figures of a posterior."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from popscale.defaults import RHAT_LIMIT
from popscale.report.axes import BLUE, GREY, WIDTH, small_axes
from popscale.report.colours import ancestry_colours

_MOST_INTERVALS, _MOST_DRAWS, _PANELS_ACROSS = 500, 250, 8


def interval_plot(result: xr.Dataset) -> Figure:
    """For each ancestry, the samples' means in rising order, inside their 95% intervals."""
    q, lower, upper = (result[f"sample_ancestry{part}"].values for part in ("", "_lower", "_upper"))
    k, count = q.shape[1], np.isfinite(q[:, 0]).sum()
    rows, across = -(-k // _PANELS_ACROSS), min(k, _PANELS_ACROSS)
    figure = Figure(figsize=(WIDTH, 1.9 * rows))
    figure.subplots_adjust(left=0.06, right=0.99, bottom=0.08 / rows, top=1 - 0.15 / rows, wspace=0.08)
    for ancestry, colour in enumerate(ancestry_colours(k)):
        shown = np.argsort(q[:, ancestry])[np.linspace(0, count - 1, min(count, _MOST_INTERVALS)).round().astype(int)]
        axes = figure.add_subplot(rows, across, ancestry + 1, ylim=(0, 1), xticks=())
        ends = lower[shown, ancestry], upper[shown, ancestry]
        axes.fill_between(np.arange(len(shown)), *ends, step="mid", color=colour, alpha=0.4, lw=0, rasterized=True)
        axes.plot(q[shown, ancestry], color=colour, linewidth=1.2)
        axes.set_title(result.ancestry_id.values[ancestry], fontsize=9, parse_math=False)
        axes.set_yticks(() if ancestry % across else (0, 0.5, 1))
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def trace_plot(result: xr.Dataset) -> Figure:
    """Each chain's log-likelihood, and the concentration whose R-hat is worst."""
    worst = int(result.ancestry_concentration_rhat.values.argmax())
    traces = {
        "Log-likelihood less mean": result.draw_log_likelihood.values - result.draw_log_likelihood.values.mean(),
        f"Concentration of {result.ancestry_id.values[worst]}": result.draw_ancestry_concentration.values[..., worst],
    }
    shown = np.arange(0, result.sizes["draw"], -(-result.sizes["draw"] // _MOST_DRAWS))
    sweeps = int(result.burn_in) + (shown + 1) * int(result.thinning)
    figure = Figure(figsize=(WIDTH, 2.3))
    figure.subplots_adjust(left=0.08, right=0.99, bottom=0.2, top=0.95, wspace=0.25)
    for axes, (title, values) in zip(figure.subplots(1, 2), traces.items(), strict=True):
        for chain, colour in zip(values, ancestry_colours(len(values)), strict=True):
            axes.plot(sweeps, chain[shown], color=colour, linewidth=0.7, alpha=0.8)
        axes.set(xlabel="Sweep", ylabel=title)
        axes.tick_params(labelsize=9)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def rhat_plot(result: xr.Dataset) -> Figure:
    """A histogram of Q's R-hats, with those of the concentrations. Any past 2 stand at 2."""
    figure, axes = small_axes("R-hat", "Proportions")
    rhats, concentrations = (
        result[f"{name}_rhat"].values.clip(max=2) for name in ("sample_ancestry", "ancestry_concentration")
    )
    span = 0.99, max(RHAT_LIMIT, np.nanmax(rhats), concentrations.max()) + 0.01
    axes.stairs(*np.histogram(rhats[np.isfinite(rhats)], 50, span), fill=True, color=GREY)
    axes.plot(concentrations, np.zeros(len(concentrations)), "o", color=BLUE, clip_on=False, zorder=3)
    axes.axvline(RHAT_LIMIT, color="#d55e00", linewidth=1)
    axes.locator_params("x", integer=False, nbins=6)
    return figure
