"""A fit's figures, for `summary.json` and the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

#: Raised when a key of `summary.json` goes or changes its meaning.
SUMMARY_FORMAT = 1


def _fit(k: int, result: xr.Dataset) -> dict[str, Any]:
    best = int(result.run_log_likelihood.values.argmax())
    return {
        "k": k,
        "log_likelihood": float(result.log_likelihood),
        "bic": float(result.bic),
        "cv_error": float(result.cv_error) if "cv_error" in result else None,
        "converged": bool(result.run_converged.values[best]),
        "iterations": int(np.isfinite(result.run_trace.values[best]).sum()),
        "runs": result.sizes["runs"],
        "runs_at_best": int(result.run_reached_best.values.sum()),
        "run_log_likelihoods": result.run_log_likelihood.values.tolist(),
        "ancestries": result.ancestry_id.values.tolist(),
        "mean_ancestry": np.nanmean(result.sample_ancestry.values, axis=0).tolist(),
        "fst": result.ancestry_fst.values.tolist(),
    }


def summarise(results: Mapping[int, xr.Dataset]) -> dict[str, Any]:
    any_k = results[max(results)]
    return {
        "format_version": SUMMARY_FORMAT,
        **any_k.attrs,
        **{dim: any_k.sizes.get(dim, 0) for dim in ("samples", "variants", "cnvs")},
        "samples_without_estimate": any_k.sample_id.values[np.isnan(any_k.sample_ancestry.values[:, 0])].tolist(),
        "fits": [_fit(k, result) for k, result in results.items()],
    }
