"""Every figure that a result allows, by name."""

import io
import warnings
from collections.abc import Mapping

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from popscale.report.bars import bar_plot, sample_order
from popscale.report.chains import interval_plot, rhat_plot, trace_plot
from popscale.report.chromosomes import mean_ancestry_plot, painting_plot, states_plot
from popscale.report.fits import convergence_plot, criterion_plot, ld_plot, pca_plot, residual_plot

#: Results by their K. One with no ancestries has the key 0.
Results = Mapping[int, xr.Dataset]

# Each figure, after the variable that it needs.
_OF_EACH_K = {
    "intervals": ("sample_ancestry_ess", interval_plot),
    "traces": ("draw_log_likelihood", trace_plot),
    "rhat": ("sample_ancestry_rhat", rhat_plot),
    "convergence": ("run_trace", convergence_plot),
    "residuals": ("residual_correlation", residual_plot),
}
_OF_ALL = {
    "pca": ("sample_component", pca_plot),
    "ld": ("ld_r2", ld_plot),
    "painting": ("tract_ancestry", painting_plot),
    "mean-ancestry": ("tract_ancestry", mean_ancestry_plot),
    "states": ("window_state_count", states_plot),
}


def as_results(result: xr.Dataset | xr.DataTree) -> dict[int, xr.Dataset]:
    if isinstance(result, xr.Dataset):
        nodes = [result]
    else:
        nodes = [result.root.to_dataset().assign(node.to_dataset()) for node in result.leaves]
    return dict(sorted(((node.sizes.get("ancestries", 0), node) for node in nodes), key=lambda item: item[0]))


def figures(result: xr.Dataset | xr.DataTree | Results) -> dict[str, Figure]:
    """The report's figures. Those of one K are named as `bars.3`. Each saves with `savefig`, as PDF, SVG or PNG."""
    results = as_results(result) if isinstance(result, xr.Dataset | xr.DataTree) else result
    largest = results[max(results)]
    found: dict[str, Figure] = {}
    order = sample_order(largest) if "sample_ancestry" in largest else None
    for k, each in results.items():
        found |= {f"bars.{k}": bar_plot(each, order)} if "sample_ancestry" in each else {}
        found |= {
            f"{name}.{k}": plot(each)
            for name, (needed, plot) in _OF_EACH_K.items()
            if needed in each and not (name == "convergence" and "chain" in each.dims)
        }
    if sum("cv_error" in each for each in results.values()) > 1:
        found |= {name: criterion_plot(results, name) for name in ("cv_error", "bic")}
    return found | {
        name: plot(largest)
        for name, (needed, plot) in _OF_ALL.items()
        if needed in largest and np.isfinite(largest[needed].values).any()
    }


def encoded(figure: Figure, file_format: str, dpi: int) -> bytes:
    """Text stays text, so that a browser sets labels in any script and an editor can change them."""
    content = io.BytesIO()
    metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_format)
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "popscale", "pdf.fonttype": 42}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format=file_format, dpi=dpi, metadata=metadata)
    return content.getvalue()
