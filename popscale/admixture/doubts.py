"""What is doubtful in a finished analysis, in words for the terminal, the summary and the report."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale.admixture.checks import worst_group
from popscale.errors import some
from popscale.kernels.linkage import Indices

# An ancestry that explains nothing raises the cross-validation error by about 1 / samples + 1 / loci. Two K are tied
# within this share of that.
_TIE = 0.25
# An ancestry is unresolved if a person's posterior variance is over this share of the variance among people.
_UNRESOLVED = 0.5
_UNADMIXED = 0.99


def naming(ds: xr.Dataset, samples: Indices) -> str:
    """By the labels that most of them have, or else by the first few ids."""
    labels = pd.Series(ds.sample_label.values[samples] if "sample_label" in ds else [], dtype=object)
    counts = labels[labels != ""].value_counts()
    if counts.sum() > len(samples) / 2:
        return some(f"{count:,} {label}" for label, count in counts.items())
    return some(ds.sample_id.values[samples], 4)


def _poor_fit(ds: xr.Dataset, k: int, result: xr.Dataset, recommended: bool) -> str:
    members, correlation = worst_group(result.residual_correlation.values)
    who = naming(ds, result.checked_sample.values[members])
    found = f"the residuals of {len(members)} checked samples ({who}) correlate by {correlation:.2f}"
    if recommended:
        return (
            f"K={k} is recommended, but leaves structure: {found}. Cross-validation overlooks a small group, "
            "so look at a larger K too"
        )
    return f"K={k} fits poorly: {found}. They have drift, ancestry or relatives of their own"


def _unresolved(result: xr.Dataset) -> NDArray[np.object_]:
    """The ancestries in which people differ hardly more than each is in doubt."""
    if "sample_ancestry_sd" not in result:
        return result.ancestry_id.values[:0]
    between, within = result.sample_ancestry.var("samples"), (result.sample_ancestry_sd**2).mean("samples")
    return result.ancestry_id.values[(within > _UNRESOLVED * between).values]


def _without_unadmixed(result: xr.Dataset) -> NDArray[np.object_]:
    if "ancestry_unadmixed_share" not in result:
        return result.ancestry_id.values[:0]
    expected = result.ancestry_unadmixed_share.values * result.sizes["samples"]
    return result.ancestry_id.values[(expected < 1) & ((result.sample_ancestry.values > _UNADMIXED).sum(axis=0) < 2)]


def doubts(ds: xr.Dataset, results: Mapping[int, xr.Dataset], recommended: int | None, loci: int) -> Iterator[str]:
    for k, result in results.items():
        if float(result.get("residual_structure", 0)) > 0:
            yield _poor_fit(ds, k, result, k == recommended)
        if len(vague := _unresolved(result)):
            yield f"K={k}: the calls say little about who has {some(vague, 8)}. K may be more than the data support"
        elif len(unseen := _without_unadmixed(result)):
            yield (
                f"K={k}: nobody is clearly unadmixed for {some(unseen, 8)}. Where such an ancestry ends is a guess, so "
                "its shares may all be too high or too low"
            )
        if result.sizes.get("modes", 1) > 1:
            gap = float(result.mode_log_likelihood[0] - result.mode_log_likelihood[1])
            yield (
                f"K={k}: the runs ended in {result.sizes['modes']} modes. The result is the likeliest, by {gap:,.1f}, "
                f"which {int(result.mode_run_count[0])} of {result.sizes['runs']} runs reached"
            )
    if recommended:
        best = results[recommended]
        margin = _TIE * (1 / np.isfinite(best.sample_ancestry.values[:, 0]).sum() + 1 / loci)
        for k, result in results.items():
            if k != recommended and float(result.cv_error - best.cv_error) < margin:
                yield (
                    f"K={recommended} and K={k} are nearly tied in cross-validation, at {float(best.cv_error):.5f} "
                    f"and {float(result.cv_error):.5f}. Look at both"
                )
