"""Whether a fit suits its data, by the correlations of its residuals."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort.calls import Lines, dosages, tiles_of
from popscale.cohort.inbreeding import common_snps
from popscale.cohort.load import Cohort
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices

_CHECKED_SAMPLES, _CHECKED_SNPS, _SNPS_PER_TASK = 200, 8192, 1024
# A group is poorly fitted if its typical pair's residuals correlate by more than this. It has at least so many
# members, and is sought along so many eigenvectors.
_POOR_FIT, _FEWEST_IN_GROUP, _SOUGHT_GROUPS = 0.02, 3, 3
# With fewer, the correction for fitting is too rough to judge by.
_FEWEST_SNPS, _FEWEST_SAMPLES = 200, 12


def _spread_over_groups(ds: xr.Dataset, called: NDArray[np.bool_]) -> Indices:
    order = np.random.default_rng(0).permutation(np.flatnonzero(called))
    groups = ds.sample_label.values[order] if "sample_label" in ds else np.zeros(len(order))
    turns = pd.Series(order).groupby(groups).cumcount()
    return np.sort(order[np.argsort(turns.to_numpy(), kind="stable")[:_CHECKED_SAMPLES]])


def _residual_products(samples: Indices, q: Floats, f: Floats, lines: NDArray[np.uint64]) -> Floats:
    residuals = np.nan_to_num(dosages(samples, lines) - 2 * f @ q.T, copy=False)
    return residuals.T @ residuals


def worst_group(correlations: Floats) -> tuple[Indices, float]:
    """The checked samples whose residuals agree the most beyond chance, if any do, and their median correlation."""
    count = len(correlations)
    worst, best_excess = (np.empty(0, int), 0.0), 0.0
    values, vectors = np.linalg.eigh(correlations)
    # Noise alone spreads the eigenvalues evenly about 0, and no further than 2.5 times their quartile.
    chance = 2.5 * np.median(np.abs(values))
    for vector in np.hstack([vectors[:, -_SOUGHT_GROUPS:], -vectors[:, -_SOUGHT_GROUPS:]]).T:
        order = np.argsort(-vector, kind="stable")
        strengths = 2 * np.tril(correlations[np.ix_(order, order)]).sum(axis=1).cumsum() / np.arange(1, count + 1)
        size = _FEWEST_IN_GROUP + int(strengths[_FEWEST_IN_GROUP - 1 :].argmax())
        members = order[:size]
        typical = float(np.median(correlations[np.ix_(members, members)][np.triu_indices(size, 1)]))
        if typical > _POOR_FIT and typical * (size - 1) - chance > best_excess:
            worst, best_excess = (members, typical), typical * (size - 1) - chance
    return worst


def residuals(ds: xr.Dataset, cohort: Cohort, q: Doubles, f: Floats) -> xr.Dataset:
    """The correlation of some samples' residuals, less what fitting the frequencies causes (van Waaij et al. 2023)."""
    rows = common_snps(cohort, _CHECKED_SNPS)
    if cohort.calls.uncertain or not len(rows):
        return xr.Dataset()
    # A few calls can correlate by anything.
    told = cohort.called & (cohort.census.calls >= np.median(cohort.census.calls[cohort.called]) / 10)
    samples = _spread_over_groups(ds, told)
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
    correlations = ((seen - expected).clip(-1, 1) * (1 - np.eye(len(samples)))).astype(np.float32)
    structure = worst_group(correlations)[1] if len(rows) >= _FEWEST_SNPS and len(samples) >= _FEWEST_SAMPLES else 0.0
    return variables.dataset(checked_sample=samples, residual_correlation=correlations, residual_structure=structure)
