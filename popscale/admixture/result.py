"""A fit as a dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.admixture.ancestries import hudson_fst, order_like
from popscale.admixture.climb import Climb
from popscale.admixture.search import Run, Search
from popscale.cohort.load import Cohort
from popscale.kernels.likelihood import Doubles, Floats


def by_sample(cohort: Cohort, values: NDArray[Any]) -> NDArray[Any]:
    """NaN for the samples that have no calls."""
    return np.where(cohort.called[:, None], values, np.nan)


def by_locus(cohort: Cohort, name: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """`[..., rows, K]` as a variable for each kind of locus, with a row for every locus of the input."""
    arrays = {}
    rest = np.where(cohort.trials[:, None] > 0, values, np.nan)
    for kind, used in cohort.used.items():
        arrays[name.format(kind)] = whole = np.full((*rest.shape[:-2], len(used), rest.shape[-1]), np.nan, rest.dtype)
        whole[..., used, :], rest = np.split(rest, [used.sum()], axis=-2)
    return arrays


def _proportions(cohort: Cohort, q: Floats) -> Doubles:
    return by_sample(cohort, q / q.sum(axis=1, keepdims=True, dtype=np.float64))


def frequencies(cohort: Cohort, f: NDArray[Any]) -> xr.Dataset:
    """F and C, and Fst from the SNPs or, with none, from the CNVs."""
    arrays = by_locus(cohort, "{}_ancestry_frequency", f.astype(np.float64))
    known = next(rows for each in arrays.values() if len(rows := each[~np.isnan(each[:, 0])]))
    used = {f"{kind}_used": used for kind, used in cohort.used.items()}
    return variables.dataset(**arrays, **used, ancestry_fst=hudson_fst(known))


def describe(search: Search, best: Climb, runs: list[Run], smaller: xr.Dataset | None) -> xr.Dataset:
    """The result for one K, with its ancestries in the order of the fit for a `smaller` K."""
    cohort, called = search.cohort, search.cohort.called
    order = order_like(best.q[called], smaller.sample_ancestry.values[called] if smaller else None)
    order = order if search.known is None else np.arange(len(order))
    q = _proportions(cohort, best.q[:, order])
    aligned = [run.q[:, order if run.q is best.q else order_like(run.q[called], q[called])] for run in runs]
    ends = np.array([run.trace[-1] for run in runs])
    longest = max(len(run.trace) for run in runs)
    return variables.dataset(
        ancestry_id=variables.ancestry_names(search.names, len(order)),
        sample_ancestry=q,
        log_likelihood=best.log_likelihood,
        run_log_likelihood=ends,
        run_converged=np.array([run.converged for run in runs]),
        run_reached_best=ends >= best.log_likelihood - search.level,
        run_trace=np.array([np.pad(run.trace, (0, longest - len(run.trace)), constant_values=np.nan) for run in runs]),
        run_sample_ancestry=np.array([_proportions(cohort, each) for each in aligned], np.float32),
    ).assign(frequencies(cohort, best.f[:, order]))


def as_tree(shared: xr.Dataset, results: Mapping[int, xr.Dataset]) -> xr.DataTree:
    """Each result at `k/K`, with what names its samples."""
    people = shared[[name for name in ("sample_id", "sample_label") if name in shared]]
    return xr.DataTree.from_dict({"/": shared, **{f"k/{k}": people.assign(result) for k, result in results.items()}})
