"""The criteria for choosing K."""

import logging

import numpy as np

from popscale.admixture.search import Mode, Search
from popscale.cohort.calls import LOCI, SAMPLES
from popscale.cohort.load import Cohort
from popscale.kernels.calls import TILE, Words

log = logging.getLogger(__name__)

_PATTERNS = 4096


def bic(cohort: Cohort, best: Mode) -> float:
    """POPSTR's criterion, counting only the samples and loci that have calls."""
    samples = int(cohort.called.sum())
    loci = np.count_nonzero(cohort.trials)
    k = best.q.shape[1]
    return float(-2 * best.log_likelihood + (samples * (k - 1) + k * loci) * np.log(samples))


def fold_masks(folds: int, seed: int) -> list[Words]:
    """For each fold, random words that say which of 64 calls are in it. Each call is in exactly one."""
    fold_of = np.random.default_rng([seed, 0, folds]).integers(folds, size=_PATTERNS * TILE)
    return [np.packbits(fold_of == fold).view(np.uint64) for fold in range(folds)]


def cross_validation_error(search: Search, best: Mode, folds: int) -> float:
    """The mean, over all calls, of half the binomial deviance from a fit that did not see the call."""
    calls, k = search.cohort.calls, best.q.shape[1]
    unseen = 0.0
    for fold, masks in enumerate(fold_masks(folds, search.settings.seed), 1):
        names = f"K{k}-fold{fold}", f"K={k}: fold {fold} of {folds}"
        end = search.climb(*names, calls.keeping(~masks), lambda: (best.q, best.f))
        unseen += calls.keeping(masks).newton(SAMPLES, end.q, end.f).log_likelihood
    # A perfect prediction gives a heterozygote a likelihood of 1/4, and any other call 1.
    # Likelihoods have no perfect prediction, and are measured against flat ones.
    heterozygotes = (not calls.uncertain) * calls.product(LOCI, (0, 1, 0), np.ones((calls.samples, 1))).sum(
        dtype=np.float64
    )
    count = (search.cohort.trials.sum(dtype=np.float64) + calls.single_trials().sum()) / 2
    error = float((heterozygotes * np.log(1 / 4) - unseen) / count)
    log.info("K=%d: cross-validation error %.5f", k, error)
    return error
