"""A result's figures, for `summary.json` and the report."""

import platform
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr

from popscale.defaults import MEAN, ML
from popscale.report.fits import group_residuals
from popscale.variables import PROVENANCE, QC_KINDS

#: Raised when a key of `summary.json` goes or changes its meaning.
SUMMARY_FORMAT = 1
_DUPLICATE = 2**-1.5


def libraries() -> dict[str, str]:
    return {
        "Python": platform.python_version(),
        **{name: import_module(name).__version__ for name in ("numpy", "numba", "dask", "xarray")},
    }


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


def _worst_residual(result: xr.Dataset) -> dict[str, Any] | None:
    means, names = group_residuals(result)
    if not names:
        return None
    return {
        "groups": [names[each] for each in np.unravel_index(means.argmax(), means.shape)],
        "correlation": float(means.max()),
    }


def _modes(result: xr.Dataset) -> list[dict[str, Any]] | None:
    if "modes" not in result.dims:
        return None
    pairs = zip(result.mode_run_count.values.tolist(), result.mode_log_likelihood.values.tolist(), strict=True)
    return [{"runs": runs, "log_likelihood": log_likelihood} for runs, log_likelihood in pairs]


def _estimate(result: xr.Dataset) -> str | None:
    """Of a global analysis. A result whose settings name none is a posterior's mean, or else a maximum."""
    usual = {"fit": ML, "project": ML, "posterior": MEAN}.get(result.attrs.get("analysis", "fit"))
    return result.attrs.get("settings", {}).get("estimate", usual)


def _ids(result: xr.Dataset, flag: str) -> list[str]:
    return result.sample_id.values[result[flag].values].tolist() if flag in result else []


def _optimum(result: xr.Dataset) -> dict[str, Any]:
    best = int(result.run_log_likelihood.values.argmax())
    return {
        "log_likelihood": float(result.log_likelihood),
        "bic": float(result.bic),
        "cv_error": float(result.cv_error) if "cv_error" in result else None,
        "converged": bool(result.get("converged", result.run_converged.values[best])),
        "iterations": int(np.isfinite(result.run_trace.values[best]).sum()),
        "runs": result.sizes["runs"],
        "runs_at_best": int(result.run_reached_best.values.sum()),
        "run_log_likelihoods": result.run_log_likelihood.values.tolist(),
        "families": result.ancestry_id.values[result.ancestry_is_family.values].tolist(),
        "residual_structure": float(result.residual_structure) if "residual_structure" in result else None,
        "modes": _modes(result),
        "worst_residual": _worst_residual(result) if "residual_correlation" in result else None,
        "fst": result.ancestry_fst.values.tolist(),
        "posterior": _posterior(result) if "chain" in result.dims else None,
    }


def _fit(k: int, result: xr.Dataset) -> dict[str, Any]:
    shares = None
    if "sample_ancestry" in result:
        references = np.asarray(result.get("sample_is_reference", np.zeros(result.sizes["samples"], bool)))
        shares = np.nanmean(result.sample_ancestry.values[~references | references.all()], axis=0).tolist()
    optimum = _optimum(result) if "log_likelihood" in result else {}
    return {"k": k, "ancestries": result.ancestry_id.values.tolist(), "mean_ancestry": shares, **optimum}


def _qc(result: xr.Dataset) -> dict[str, Any]:
    steps, counts = result.qc_step_id.values.tolist(), result.qc_count.values
    return {
        "steps": steps,
        "removed": {
            kind: dict(zip(steps, row.tolist(), strict=True))
            for kind, row in zip(QC_KINDS.values(), counts, strict=True)
            if row.any()
        },
        "related_pairs": result.sizes["pairs"],
        "duplicate_pairs": int((result.pair_kinship.values > _DUPLICATE).sum()),
    }


def summarise(results: Mapping[int, xr.Dataset]) -> dict[str, Any]:
    any_k = results[max(results)]
    absent = np.isnan(any_k.sample_ancestry.values[:, 0]) if "sample_ancestry" in any_k else slice(0)
    return {
        "format_version": SUMMARY_FORMAT,
        **{name: any_k.attrs.get(name, usual) for name, usual in PROVENANCE.items()},
        **{dim: any_k.sizes.get(dim, 0) for dim in ("samples", "variants", "cnvs")},
        "estimate": _estimate(any_k),
        "warnings": list(dict.fromkeys(text for each in results.values() for text in each.attrs.get("warnings", []))),
        "samples_projected": _ids(any_k, "sample_projected"),
        "samples_homozygous": _ids(any_k, "sample_homozygous"),
        "samples_without_estimate": any_k.sample_id.values[absent].tolist(),
        **{name: float(any_k[name]) for name in ("generations", "switch_error_rate") if name in any_k},
        **({"mean_states": float(any_k.window_state_count.mean())} if "window_state_count" in any_k else {}),
        "qc": _qc(any_k) if "qc_count" in any_k else None,
        "fits": [_fit(k, result) for k, result in results.items() if k],
    }
