"""A fit as a dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.admixture.ancestries import hudson_fst, order_like
from popscale.admixture.bayes.means import Means
from popscale.admixture.search import Optimum, Search
from popscale.cohort.load import Cohort
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices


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


def _proportions(cohort: Cohort, q: NDArray[Any]) -> Doubles:
    return by_sample(cohort, q / q.sum(axis=1, keepdims=True, dtype=np.float64))


def as_rows(cohort: Cohort, result: xr.Dataset, name: str = "{}_ancestry_frequency", absent: float = 0.5) -> Floats:
    """Undo `by_locus`."""
    parts = [result[name.format(kind)].values[used] for kind, used in cohort.used.items()]
    return np.nan_to_num(np.vstack(parts), nan=absent).astype(np.float32)


def frequencies(cohort: Cohort, f: NDArray[Any], covariance: Doubles | float = 0.0) -> xr.Dataset:
    """F and C, and Fst from the SNPs or, with none, from the CNVs."""
    arrays = by_locus(cohort, "{}_ancestry_frequency", f.astype(np.float64))
    known = next(rows for each in arrays.values() if len(rows := each[~np.isnan(each[:, 0])]))
    used = {f"{kind}_used": used for kind, used in cohort.used.items()}
    return variables.dataset(**arrays, **used, ancestry_fst=hudson_fst(known, covariance))


def ancestry_order(search: Search, q: NDArray[Any], smaller: xr.Dataset | None) -> Indices:
    """That of the names, or else of the result for a `smaller` K."""
    called = search.cohort.called
    if search.known is not None:
        return np.arange(q.shape[1])
    return order_like(q[called], smaller.sample_ancestry.values[called] if smaller else None)


def describe_maximum(cohort: Cohort, q: Floats, f: Floats) -> xr.Dataset:
    return variables.dataset(sample_ancestry=_proportions(cohort, q)).assign(frequencies(cohort, f))


def describe_means(cohort: Cohort, means: Means) -> xr.Dataset:
    k, prior = means.q.shape[1], means.frame.prior
    return variables.dataset(
        sample_ancestry=_proportions(cohort, means.q),
        sample_ancestry_sd=by_sample(cohort, means.q_sd),
        **by_locus(cohort, "{}_ancestry_frequency_sd", means.f_sd),
        ancestry_unadmixed_share=prior.weights[:k],
        prior_group_share=prior.weights[k:],
        prior_group_concentration=prior.concentrations,
        prior_corner=means.frame.corners,
        linkage_inflation=means.linkage_inflation,
    ).assign(frequencies(cohort, means.f, means.f_covariance))


def describe_search(search: Search, optimum: Optimum, order: Indices, estimates: Sequence[NDArray[Any]]) -> xr.Dataset:
    """How the runs went, with the best one's ancestries in this `order`. `estimates` has a Q for each mode."""
    cohort, runs, best = search.cohort, optimum.runs, optimum.best
    target = best.q[cohort.called][:, order]

    def like_best(q: NDArray[Any]) -> Indices:
        return order if q is best.q or search.known is not None else order_like(q[cohort.called], target)

    ends, longest = np.array([run.trace[-1] for run in runs]), max(len(run.trace) for run in runs)
    found = variables.dataset(
        ancestry_id=variables.ancestry_names(search.names, len(order)),
        log_likelihood=best.log_likelihood,
        run_log_likelihood=ends,
        run_converged=np.array([run.converged for run in runs]),
        run_reached_best=ends >= best.log_likelihood - search.level,
        run_trace=np.array([np.pad(run.trace, (0, longest - len(run.trace)), constant_values=np.nan) for run in runs]),
        run_sample_ancestry=np.array([_proportions(cohort, run.q[:, like_best(run.q)]) for run in runs], np.float32),
        sample_component=optimum.scores,
    )
    if len(runs) == 1:
        return found
    run_modes = np.array([run.mode for run in runs])
    aligned = [_proportions(cohort, q[:, like_best(mode.q)]) for q, mode in zip(estimates, optimum.modes, strict=True)]
    modes = variables.dataset(
        run_mode=run_modes,
        mode_run_count=np.bincount(run_modes[run_modes >= 0], minlength=len(aligned)),
        mode_log_likelihood=np.array([mode.log_likelihood for mode in optimum.modes]),
        mode_sample_ancestry=np.array(aligned, np.float32),
    )
    return found.assign(modes)


def as_tree(shared: xr.Dataset, results: Mapping[int, xr.Dataset]) -> xr.DataTree:
    """Each result at `k/K`, with what names its samples."""
    people = shared[[name for name in ("sample_id", "sample_label") if name in shared]]
    return xr.DataTree.from_dict({"/": shared, **{f"k/{k}": people.assign(result) for k, result in results.items()}})
