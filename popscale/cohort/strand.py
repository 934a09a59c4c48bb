"""Batches that were merged with their A/T and C/G SNPs on opposite strands.

Such a SNP reads the same on both, so no merge can notice. The sign is a direction among the samples that those SNPs
follow and the others do not. It is found on half of each kind, and tested on the other half.
Where a model gives frequencies to expect, they show a flip in all samples alike, even in one.
"""

import logging
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from popscale.cohort.calls import LOCI, SAMPLES, Calls
from popscale.errors import some
from popscale.io.sites import UNSEEN, is_palindromic
from popscale.kernels.likelihood import Floats

log = logging.getLogger(__name__)

Rows = NDArray[np.intp]

_MOST_SNPS, _LEAST_FREQUENCY = 2048, 0.02
_FEWEST_PALINDROMES, _FEWEST_OTHERS = 20, 200
# A flip is so strong that a small Krylov space finds it.
_WIDTH, _ROUNDS = 3, 3
# By chance, a palindrome follows the direction better than this share of the others once in a hundred.
_USUAL = 0.99
# A batch needs this many to do so, and this share. Illumina's TOP strand flips about half.
_FEWEST_UNUSUAL, _LEAST_UNUSUAL = 6, 0.15
# Flipped SNPs follow expected frequencies less than half as steeply as the others, by so many standard errors.
_STANDARD_ERRORS = 4


def _spread(rows: Rows) -> Rows:
    return rows[np.linspace(0, len(rows), min(_MOST_SNPS, len(rows)), endpoint=False).astype(int)]


def _direction(calls: Calls, coding: Floats, weights: Floats) -> Floats:
    """The leading eigenvector of the samples' Gram matrix, in which some loci have negative weights."""
    block = np.random.default_rng(0).standard_normal((calls.samples, _WIDTH), np.float32)
    basis, images = block[:, :0], block[:, :0]
    while basis.shape[1] < min(_WIDTH * _ROUNDS, calls.samples):
        block = np.linalg.qr(np.hstack([basis, block]))[0][:, basis.shape[1] :]
        basis = np.hstack([basis, block])
        block = calls.product(SAMPLES, coding, calls.product(LOCI, coding, block) * weights[:, None])
        images = np.hstack([images, block])
    return basis @ np.linalg.eigh(basis.T @ images)[1][:, -1]


def _slope(seen: Floats, expected: Floats) -> tuple[float, float]:
    """Through a frequency of a half, which a flip leaves as it is; and its standard error."""
    x, y = expected - 0.5, seen - 0.5
    spread = max(float(x @ x), 1e-9)
    slope = float(x @ y) / spread
    return slope, float(np.linalg.norm(x * (y - slope * x))) / spread


def _contradicts(frequency: Floats, expected: Floats, alleles: NDArray[Any], palindromic: NDArray[np.bool_]) -> bool:
    # A gVCF names a second allele only where it was seen, so the other sites cannot stand for the usual ones.
    is_known = np.isfinite(expected) & ~np.isin(alleles[:, :2].astype(object), UNSEEN).any(axis=1)
    kinds = [kind & is_known for kind in (palindromic, ~palindromic)]
    if min(kind.sum() for kind in kinds) < _FEWEST_PALINDROMES:
        return False
    (slope, error), (usual, usual_error) = (_slope(frequency[kind], expected[kind]) for kind in kinds)
    return slope < usual / 2 and usual - slope > _STANDARD_ERRORS * float(np.hypot(error, usual_error))


def _batch(calls: Calls, frequency: Floats, palindromic: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
    """The smaller side, if the palindromes alone part the samples in two."""
    is_common = np.abs(frequency[: len(palindromic)] - 0.5) <= 0.5 - _LEAST_FREQUENCY
    suspects, others = (_spread(np.flatnonzero(is_common & kind)) for kind in (palindromic, ~palindromic))
    if len(suspects) < _FEWEST_PALINDROMES or len(others) < _FEWEST_OTHERS or calls.samples < 2:
        return None
    rows = np.union1d(suspects, others)
    chosen, p, is_suspect = calls.of_rows(rows), frequency[rows, None], palindromic[rows]
    coding = (np.arange(3, dtype=np.float32) - 2 * p) / np.sqrt(2 * p * (1 - p))
    is_tested = pd.Series(rows).groupby(is_suspect).cumcount().to_numpy() % 2 == 1
    weights = np.where(is_suspect, 1 / len(suspects), -1 / len(others)) * ~is_tested
    direction = _direction(chosen, coding, weights.astype(np.float32))

    following = np.abs(chosen.product(LOCI, coding, direction[:, None])[:, 0])
    is_unusual = following[is_tested & is_suspect] > np.quantile(following[is_tested & ~is_suspect], _USUAL)
    if is_unusual.sum() < max(_FEWEST_UNUSUAL, _LEAST_UNUSUAL * len(is_unusual)):
        return None
    side = direction > (direction.max() + direction.min()) / 2
    return side if side.mean() <= 0.5 else ~side


def flipped_rows(
    calls: Calls, frequency: Floats, alleles: NDArray[Any] | None, names: NDArray[Any], expected: NDArray[Any] | None
) -> Rows:
    """Every A/T and C/G SNP if some or all samples have them flipped, and otherwise none.

    `expected` has a frequency for each SNP, or NaN.
    """
    if alleles is None:
        return np.empty(0, np.intp)
    palindromic = is_palindromic(alleles)
    if (batch := _batch(calls, frequency, palindromic)) is not None:
        sign = f"part {batch.sum():,} samples ({some(names[batch])}) from the rest, as when a batch is"
    elif expected is not None and _contradicts(frequency[: len(expected)], expected, alleles, palindromic):
        sign = "contradict the model's frequencies, as when the input is"
    else:
        return np.empty(0, np.intp)
    log.warning("A/T and C/G SNPs alone %s on the other strand. All %d of them are left out", sign, palindromic.sum())
    return np.flatnonzero(palindromic)
