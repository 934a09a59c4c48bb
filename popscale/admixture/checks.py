"""Whether a fit suits its data: correlated residuals, and ancestries that are only families."""

import logging
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort.calls import Lines, dosages, tiles_of
from popscale.cohort.kinship import common_snps, relatives
from popscale.cohort.load import Cohort
from popscale.errors import some
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices

log = logging.getLogger(__name__)

_CHECKED_SAMPLES, _CHECKED_SNPS, _SNPS_PER_TASK = 200, 8192, 1024
# An ancestry's members have this share of it. It is a family if they are few, and most have a relative among them.
_MEMBER, _LARGEST_FAMILY = 0.7, 40


def families(ds: xr.Dataset, cohort: Cohort, q: Doubles, names: NDArray[np.object_]) -> NDArray[np.bool_]:
    found = np.zeros(q.shape[1], bool)
    for ancestry, shares in enumerate(q.T):
        if 2 <= len(members := np.flatnonzero(shares > _MEMBER)) <= min(_LARGEST_FAMILY, cohort.called.sum() - 1):
            related = np.unique(relatives(cohort, members).pairs)
            found[ancestry] = len(related) > len(members) / 2
            if found[ancestry]:
                log.warning(
                    "K=%d: %s is a family (%s), not a population, and distorts everyone else's proportions. "
                    "Give --qc, which fits without close relatives and then projects them",
                    *(q.shape[1], names[ancestry], some(ds.sample_id.values[related], 6)),
                )
    return found


def _spread_over_groups(ds: xr.Dataset, called: NDArray[np.bool_]) -> Indices:
    order = np.random.default_rng(0).permutation(np.flatnonzero(called))
    groups = ds.sample_label.values[order] if "sample_label" in ds else np.zeros(len(order))
    turns = pd.Series(order).groupby(groups).cumcount()
    return np.sort(order[np.argsort(turns.to_numpy(), kind="stable")[:_CHECKED_SAMPLES]])


def _residual_products(samples: Indices, q: Floats, f: Floats, lines: NDArray[np.uint64]) -> Floats:
    residuals = np.nan_to_num(dosages(samples, lines) - 2 * f @ q.T, copy=False)
    return residuals.T @ residuals


def residuals(ds: xr.Dataset, cohort: Cohort, q: Doubles, f: Floats) -> xr.Dataset:
    """The correlation of some samples' residuals, less what fitting the frequencies causes (van Waaij et al. 2023)."""
    rows = common_snps(cohort, _CHECKED_SNPS)
    samples = _spread_over_groups(ds, cohort.called)
    if cohort.calls.uncertain or not len(rows):
        return xr.Dataset()
    parts = np.split(rows, range(_SNPS_PER_TASK, len(rows), _SNPS_PER_TASK))
    own = q[samples]
    tiles, (places,) = tiles_of(samples)
    jobs = [Lines(part, partial(_residual_products, places, own.astype(np.float32), f[part]), tiles) for part in parts]
    seen = np.sum(cohort.calls.map_lines(jobs), axis=0)

    everyone, f64 = q[cohort.called], f[rows].astype(float)
    variances = 2 * (q @ f64.mean(axis=0) - ((q @ (f64.T @ f64 / len(rows))) * q).sum(axis=1))
    solved, mine = own @ np.linalg.pinv(everyone.T @ everyone), variances[samples]
    expected = (
        np.diag(mine)
        - solved @ own.T * (mine + mine[:, None])
        + solved @ (everyone.T * variances[cohort.called] @ everyone) @ solved.T
    )
    seen, expected = (each / np.sqrt(np.outer(*[np.diag(each).clip(1e-9)] * 2)) for each in (seen, expected))
    return variables.dataset(
        checked_sample=samples, residual_correlation=((seen - expected) * (1 - np.eye(len(samples)))).astype(np.float32)
    )
