"""The bar plot of ancestry proportions."""

from itertools import pairwise

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import NDArray

from popscale.report.axes import WIDTH, add_legend, groups_of
from popscale.report.colours import ancestry_colours

#: Past this many samples, neighbours share a bar.
MOST_BARS = 2000

_CHARACTERS_ACROSS = 125
_NAMES_ACROSS = 75
_LEGEND_COLUMNS = 12


def sample_order(result: xr.Dataset) -> NDArray[np.intp]:
    """The samples that have an estimate: by label, then by their label's main ancestry (their own, if unlabelled)."""
    q, (groups, names) = result.sample_ancestry.values, groups_of(result)
    main = q.argmax(axis=1)
    if len(names) > 1:
        main = pd.DataFrame(q).groupby(groups).sum().to_numpy().argmax(axis=1)[groups]
    order = np.lexsort((-q[np.arange(len(q)), main], main, groups))
    return order[~np.isnan(q[order, 0])]


def bar_plot(result: xr.Dataset, order: NDArray[np.intp] | None = None) -> Figure:
    """One stacked bar for each sample, grouped by `sample_label`. Give several K one `order` to line them up."""
    order = sample_order(result) if order is None else order
    q, (groups, names) = result.sample_ancestry.values[order], groups_of(result)
    borders = np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1))
    edges = np.union1d(borders, np.linspace(0, len(q), min(len(q), MOST_BARS) + 1).round().astype(int))
    tops = (np.add.reduceat(q, edges[:-1]) / np.diff(edges)[:, None]).cumsum(axis=1)

    labels = [names[group] for group in groups[order][borders[:-1]]]
    centres = (borders[:-1] + borders[1:]) / 2
    crowded = any(
        (len(left) + len(right) + 2) / 2 > _CHARACTERS_ACROSS * gap / len(q)
        for (left, right), gap in zip(pairwise(labels), np.diff(centres), strict=True)
    )
    below = 0.2 + 0.075 * max(map(len, labels)) if crowded else 0.35
    height = below + 1.9 + 0.22 * -(-q.shape[1] // _LEGEND_COLUMNS)
    figure = Figure(figsize=(WIDTH, height))
    axes = figure.add_axes((0.06, below / height, 0.93, 1.75 / height))
    # Each layer fills from the floor, tallest first, so no hairline shows between colours.
    layers = [
        axes.fill_between(
            edges, np.append(top, top[-1]), step="post", color=colour, linewidth=0, zorder=-place, rasterized=True
        )
        for place, (top, colour) in enumerate(zip(tops.T, ancestry_colours(q.shape[1]), strict=True))
    ]
    axes.vlines(borders[1:-1], 0, 1, color="white", linewidth=1.2 if len(labels) < _NAMES_ACROSS else 0.2)
    axes.set(xlim=(0, len(q)), ylim=(0, 1), yticks=(0, 0.5, 1), ylabel=f"Ancestry, K = {q.shape[1]}")

    named: list[int] = []
    for group, centre in enumerate(centres):
        if not named or centre - centres[named[-1]] >= len(q) / _NAMES_ACROSS:
            named.append(group)
    axes.set_xticks(centres[named], [labels[group] for group in named], rotation=90 * crowded, parse_math=False)
    axes.tick_params(labelsize=9)
    axes.tick_params(axis="x", length=0)
    axes.spines[:].set_visible(False)
    add_legend(figure, list(layers), result.ancestry_id.values.tolist(), _LEGEND_COLUMNS)
    return figure
