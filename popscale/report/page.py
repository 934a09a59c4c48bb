"""The report: one HTML page that needs no network."""

import base64
import io
import warnings
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from numpy.typing import NDArray

from popscale.report.chains import interval_plot, rhat_plot, trace_plot
from popscale.report.colours import ancestry_colours
from popscale.report.figures import MOST_BARS, bar_plot, convergence_plot, criterion_plot, sample_order


def _image(figure: Figure) -> str:
    """An SVG whose text the browser sets, so that labels in any script show."""
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "popscale"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg, format="svg", dpi=160, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _images(result: xr.Dataset, order: NDArray[np.intp]) -> dict[str, str]:
    figures = {"bars": bar_plot(result, order)}
    if "chain" in result.dims:
        figures |= {"intervals": interval_plot(result), "traces": trace_plot(result), "rhat": rhat_plot(result)}
    else:
        figures["convergence"] = convergence_plot(result)
    return {name: _image(figure) for name, figure in figures.items()}


def render(title: str, results: Mapping[int, xr.Dataset], summary: Mapping[str, Any]) -> str:
    """The page for a result at each K, given the figures that `summary.json` holds."""
    order = sample_order(results[max(results)])
    fits = [fit | _images(results[fit["k"]], order) for fit in summary["fits"]]
    criteria = (
        {"cv_error": "Cross-validation error", "bic": "BIC"}
        if summary["recommended_k"] in results and len(results) > 1
        else {}
    )
    curves = {title: _image(criterion_plot(results, name, title)) for name, title in criteria.items()}
    environment = Environment(loader=PackageLoader("popscale.report", "."), autoescape=True, trim_blocks=True)
    environment.filters["grouped"] = "{:,}".format
    return environment.get_template("page.html").render(
        title=title,
        summary=summary,
        fits=fits,
        curves=curves,
        colours=ancestry_colours(max(results)),
        binned=len(order) > MOST_BARS,
    )
