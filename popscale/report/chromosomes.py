"""Figures along the genome."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from popscale.io.tracts import tract_runs, values_at
from popscale.report.axes import BLUE, LONGEST_LABEL, WIDTH, add_legend, plain
from popscale.report.colours import ancestry_colours

_COLUMNS, _PAINTED, _MOST_NAMED = 1500, 24, 40


def _columns(result: xr.Dataset) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The first variant at even steps of bases over the analysed contigs, and its window."""
    starts = result.window_start.values
    positions = result.variant_position.values.astype(float)
    same = np.diff(result.window_contig.values, append=-1) == 0
    ends = np.where(same, np.roll(positions[starts], -1), positions[result.window_stop.values - 1] + 1)
    reached = (ends - positions[starts]).cumsum()
    windows = np.searchsorted(reached, np.linspace(0, reached[-1], _COLUMNS, endpoint=False), side="right")
    return starts[windows], windows


def _along(result: xr.Dataset, variants: NDArray[np.int64], height: float, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, height))
    axes = plain(figure.add_axes((0.12, 0.45 / height, 0.87, 1 - 0.8 / height), xlim=(0, _COLUMNS), ylabel=up))
    contigs = result.variant_contig.values[variants]
    edges = np.flatnonzero(np.diff(contigs, prepend=-1, append=-1))
    if len(edges) == 2:
        ticks = np.linspace(0, _COLUMNS - 1, 7).astype(int)[:-1]
        megabases = result.variant_position.values[variants[ticks]] / 1e6
        axes.set_xticks(ticks, [f"{each:.{1 if np.ptp(megabases) > 2 else 3}f}" for each in megabases])
        axes.set_xlabel(f"Mb on {result.contig_id.values[contigs[0]][:LONGEST_LABEL]}", parse_math=False)
    else:
        wide = np.diff(edges) >= _COLUMNS / 2 / _MOST_NAMED
        names = [name.removeprefix("chr")[:8] for name in result.contig_id.values[contigs[edges[:-1][wide]]]]
        axes.set_xticks((edges[:-1] + edges[1:])[wide] / 2, names, fontsize=8, parse_math=False)
        axes.vlines(edges[1:-1], 0, 1, transform=axes.get_xaxis_transform(), color="#444444", linewidth=0.4)
    return figure, axes


def _ancestry_legend(figure: Figure, result: xr.Dataset) -> None:
    patches = [Patch(color=colour) for colour in ancestry_colours(result.sizes["ancestries"])]
    add_legend(figure, patches, result.ancestry_id.values.tolist(), 16)


def _subjects(result: xr.Dataset) -> NDArray[np.int64]:
    """Those who are no references, if there are any."""
    references = result.sample_is_reference.values
    return np.flatnonzero(~references | references.all())


def painting_plot(result: xr.Dataset, samples: list[str] | None = None) -> Figure:
    """The two haplotypes of some samples, by id. By default of 24, spread evenly."""
    ids = result.sample_id.values
    subjects = _subjects(result)
    variants, _ = _columns(result)
    runs = tract_runs(result)
    chosen = subjects[:: -(-len(subjects) // _PAINTED)] if samples is None else np.flatnonzero(np.isin(ids, samples))
    runs = runs[np.isin(runs[:, 2] // 2, chosen)]
    runs[:, 2] = 2 * np.searchsorted(chosen, runs[:, 2] // 2) + runs[:, 2] % 2
    calls = values_at(runs, variants, slice(0, len(chosen))).transpose(1, 2, 0)
    rows = np.pad(calls.repeat(2, axis=1), ((0, 0), (0, 1), (0, 0)), constant_values=-1).reshape(-1, _COLUMNS)
    palette = np.array([*map(to_rgb, ancestry_colours(result.sizes["ancestries"])), (1, 1, 1), (1, 1, 1)])
    figure, axes = _along(result, variants, 0.9 + 0.18 * len(chosen), "")
    image = (255 * palette).astype(np.uint8)[rows]
    axes.imshow(image, aspect="auto", interpolation="none", extent=(0, _COLUMNS, len(chosen), 0))
    axes.set_yticks(np.arange(len(chosen)) + 0.4, [name[:14] for name in ids[chosen]], fontsize=8, parse_math=False)
    _ancestry_legend(figure, result)
    return figure


def mean_ancestry_plot(result: xr.Dataset) -> Figure:
    """The share of haplotypes with each ancestry along the genome. A peak may be selection, or a poor reference."""
    variants, k, runs = _columns(result)[0], result.sizes["ancestries"], tract_runs(result)
    runs = runs[np.isin(runs[:, 2] // 2, _subjects(result))]
    counts = np.empty((k, len(variants)), int)
    for ancestry in range(k):
        starts, stops = np.sort(runs[runs[:, 3] == ancestry, :2], axis=0).T
        counts[ancestry] = np.searchsorted(starts, variants, "right") - np.searchsorted(stops, variants, "right")
    figure, axes = _along(result, variants, 2.4, "Mean ancestry")
    for shares, colour in zip(counts / counts.sum(axis=0).clip(1), ancestry_colours(k), strict=True):
        axes.plot(shares, color=colour, linewidth=1.1)
    axes.set_ylim(0, 1)
    _ancestry_legend(figure, result)
    return figure


def states_plot(result: xr.Dataset) -> Figure:
    """The number of distinct haplotypes in each window of a phased cohort."""
    variants, windows = _columns(result)
    figure, axes = _along(result, variants, 2.2, "Haplotype states")
    axes.plot(result.window_state_count.values[windows], color=BLUE, linewidth=0.8)
    axes.set_ylim(0)
    return figure
