"""A fit's figures, for `summary.json` and the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

#: Raised when a key of `summary.json` goes or changes its meaning.
SUMMARY_FORMAT = 1


def _posterior(result: xr.Dataset) -> dict[str, Any]:
    def extreme(name: str, level: float) -> float:
        return float(np.nanquantile(result[name].values, level))

    frequencies = [result[name].values.ravel() for name in result if str(name).endswith("_frequency_rhat")]
    return {
        "chains": result.sizes["chain"],
        "chains_used": int(result.chain_used.values.sum()),
        "burn_in": int(result.burn_in),
        "draws": result.sizes["draw"],
        "thin": int(result.thinning),
        "linkage_inflation": float(result.linkage_inflation),
        "concentration": result.ancestry_concentration.values.tolist(),
        "concentration_rhat": result.ancestry_concentration_rhat.values.tolist(),
        "q_rhat_99": extreme("sample_ancestry_rhat", 0.99),
        "q_ess_01": extreme("sample_ancestry_ess", 0.01),
        "frequency_rhat_99": float(np.nanquantile(np.concatenate(frequencies), 0.99)),
        "mean_interval_width": float(np.nanmean(result.sample_ancestry_upper - result.sample_ancestry_lower)),
    }


def _fit(k: int, result: xr.Dataset) -> dict[str, Any]:
    best = int(result.run_log_likelihood.values.argmax())
    return {
        "k": k,
        "log_likelihood": float(result.log_likelihood),
        "bic": float(result.bic),
        "cv_error": float(result.cv_error) if "cv_error" in result else None,
        "converged": bool(result.get("converged", result.run_converged.values[best])),
        "iterations": int(np.isfinite(result.run_trace.values[best]).sum()),
        "runs": result.sizes["runs"],
        "runs_at_best": int(result.run_reached_best.values.sum()),
        "run_log_likelihoods": result.run_log_likelihood.values.tolist(),
        "ancestries": result.ancestry_id.values.tolist(),
        "mean_ancestry": np.nanmean(result.sample_ancestry.values, axis=0).tolist(),
        "fst": result.ancestry_fst.values.tolist(),
        "posterior": _posterior(result) if "chain" in result.dims else None,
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
