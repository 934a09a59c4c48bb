"""What all figures share."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

#: In inches, across the page.
WIDTH = 10.0
BLUE, GREY = "#0072b2", "#aaaaaa"
LONGEST_LABEL = 24


def groups_of(result: xr.Dataset) -> tuple[NDArray[np.intp], list[str]]:
    """Each sample's index into the sorted labels."""
    labels = result.sample_label.values if "sample_label" in result else np.full(result.sizes["samples"], "", object)
    groups, names = pd.factorize(labels, sort=True)
    return groups, [name[:LONGEST_LABEL] or ("no label" if len(names) > 1 else "") for name in names]


def plain(axes: Axes) -> Axes:
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def small_axes(across: str, up: str) -> tuple[Figure, Axes]:
    """Half the page wide, with whole numbers across."""
    figure = Figure(figsize=(WIDTH / 2, 2.3))
    axes = figure.add_axes((0.2, 0.2, 0.77, 0.75), xlabel=across, ylabel=up)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    return figure, plain(axes)


def add_legend(figure: Figure, handles: list[Any], names: list[str], columns: int, place: Any = "upper right") -> None:
    """Users' names stay text, whatever dollar signs or leading underscores they have."""
    style: dict[str, Any] = {"frameon": False, "fontsize": 9, "handlelength": 1, "columnspacing": 1.2, "markerscale": 2}
    legend = figure.legend(handles, [" "] * len(names), loc=place, ncols=columns, **style)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name[:LONGEST_LABEL], parse_math=False)
