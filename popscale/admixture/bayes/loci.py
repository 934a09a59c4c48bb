"""The frequencies' posterior given the proportions, under a tie that is learned from the loci."""

import numpy as np
from numpy.typing import NDArray

from popscale.admixture.model import PRIOR_DRIFT, contrasts, tie_weights, tied_loci
from popscale.admixture.passes import locus_derivatives
from popscale.cohort.load import Cohort
from popscale.kernels.calls import TILE
from popscale.kernels.frequencies import SHAPE, TAILS, UNRESOLVED, locus_posteriors
from popscale.kernels.likelihood import Doubles, Floats, symmetric

# The tie is learned from so many tiles of loci, in so many rounds.
_LEARNING_TILES, _LEARNING_ROUNDS = 64, 4
# In one round, no variance of the tie changes by more than this factor.
_LARGEST_CHANGE = 10.0
# Where the calls resolve less of a variance than this, rounding decides the share.
_LEAST_RESOLVED = 0.01


def _tie(drift: Doubles) -> Floats:
    basis = contrasts(len(drift) + 1)
    return (basis @ np.linalg.solve(drift, basis.T)).astype(np.float32, order="C")


def _learn_drift(sums: Floats, start: Floats, weights: Floats, tied: NDArray[np.bool_]) -> Doubles:
    """The inverse of the tie, in contrasts, by MacKay's fixed point.

    At the best value, the spread of the posterior means is the part of the prior's variance that the calls resolve.
    """
    k = start.shape[1]
    basis = contrasts(k)
    counted, loci = (weights * tied).astype(np.float64), tied.sum() + k
    prior_scatter = k * PRIOR_DRIFT * np.eye(k)
    drift = basis.T @ ((start.T * counted) @ start + prior_scatter) @ basis / loci
    for _ in range(_LEARNING_ROUNDS * (k > 1)):
        means, covariances = np.hsplit(locus_posteriors(sums, start, weights, _tie(drift)), [k])
        variances, axes = np.linalg.eigh(drift)
        root = axes * np.sqrt(variances)
        whitening = basis @ np.linalg.inv(root).T
        whitened = means @ whitening
        distances = weights * np.einsum("ja,ja->j", whitened, whitened)
        eased = counted * (TAILS + k - 1) / (TAILS + distances + UNRESOLVED * (k - 1))
        seen = ((whitened.T * eased) @ whitened + whitening.T @ prior_scatter @ whitening) / loci
        # The Beta prior narrows a frequency as 2 SHAPE alleles would, which is no doing of the calls.
        of_betas = 2 * SHAPE * np.mean(1 / (means * (1 - means)), axis=1, keepdims=True)
        open_shares = (eased[:, None] / (eased[:, None] + of_betas * variances)).sum(axis=0) + k
        resolved = (np.diag(open_shares) - whitening.T @ symmetric(eased @ covariances, k) @ whitening) / loci

        shares, axes = np.linalg.eigh(resolved)
        scaled = axes / np.sqrt(shares.clip(_LEAST_RESOLVED))
        changes, turn = np.linalg.eigh(scaled.T @ seen @ scaled)
        root = root @ axes @ turn
        drift = (root * changes.clip(1 / _LARGEST_CHANGE, _LARGEST_CHANGE)) @ root.T
    return drift


def _undo_own_pull(sums: Floats, f: Floats, doubts: Doubles) -> None:
    """Take from each locus's gradient what its own calls have done to the proportions: the loci's Onsager term."""
    k = f.shape[1]
    # Each row of a Hessian sums to the curvature that comes from one ancestry's people.
    row_sums = symmetric(np.eye(sums.shape[1] - k, dtype=np.float32), k).sum(axis=2)
    curvatures = row_sums.T @ sums[:, k:]
    tiles = np.pad(f, ((0, -len(f) % TILE), (0, 0))).reshape(-1, TILE, k).transpose(0, 2, 1).copy()
    for ancestry, doubt in enumerate(doubts.astype(np.float32)):
        sums[:, :k] -= curvatures[:, ancestry, None] * (doubt @ tiles)


def frequency_posteriors(cohort: Cohort, q: Floats, f: Floats, doubts: Doubles | None) -> Floats:
    """Each locus's means and then its covariance's lower triangle, by one pass from `f`.

    `doubts[a]` is the covariance of the proportions, averaged over people by their share of ancestry `a`.
    """
    sums = locus_derivatives(cohort.calls, q, f)
    if doubts is not None:
        _undo_own_pull(sums, f, doubts)
    tiles = np.unique(np.linspace(0, len(sums) - 1, _LEARNING_TILES).astype(int))
    rows = (tiles[:, None] * TILE + np.arange(TILE)).ravel()
    rows = rows[rows < len(f)]
    weights = tie_weights(cohort).astype(np.float32)
    drift = _learn_drift(sums[tiles], f[rows], weights[rows], tied_loci(cohort)[rows])
    return locus_posteriors(sums, f, weights, _tie(drift))
