"""Honest intervals on linked loci: thin out the strong LD, and measure how much the rest inflates Q's variance."""

import logging

import numpy as np
from numpy.typing import NDArray

from popscale.admixture.model import contrasts
from popscale.admixture.passes import residual_sums
from popscale.cohort.load import Cohort
from popscale.cohort.pruning import keys_of, linked_pairs, survivors
from popscale.kernels.calls import TILE
from popscale.kernels.likelihood import Floats

log = logging.getLogger(__name__)

# SNPs are pruned against so many neighbours, within so many bases. The nearest few tell whether there is any LD.
_NEIGHBOURS, _REACH, _NEAREST, _MOST_R2 = 100, 2_000_000, 10, 0.2
# Among N samples, chance alone seldom gives an r-squared over this many Nths.
_CHANCE = 10
_WIDEST_WINDOW, _FEWEST_WINDOWS = 2e6, 32
# Loci with no position are taken to be in order, this far apart.
_SPACING = 20_000
# So many scores give the inflation to about 3%.
_SCORES, _PROBES, _SAMPLE_TILES, _MOST_BATCHES = 4_000, 10, 8, 8
# Less inflation than this cannot be told from none.
_NOTICEABLE = 1.1


def thinned(cohort: Cohort) -> Cohort:
    """Prune the SNPs, and then their survivors, for as long as near ones are more often correlated than far ones.

    Structure alone correlates the most informative SNPs too, but at any distance, and those must stay.
    """
    snps = cohort.snps
    rows = np.lexsort(cohort.places[:snps].T[::-1])
    least = _MOST_R2 + _CHANCE / cohort.called.sum()
    while len(rows) > 1:
        order, keys = np.arange(len(rows)), keys_of(cohort, rows)
        starts = np.maximum(np.searchsorted(keys, keys - _REACH), order - _NEIGHBOURS)
        pairs = linked_pairs(cohort, rows, rows, starts, order, least)
        near = np.count_nonzero(pairs.later - pairs.earlier <= _NEAREST)
        # As many pairs again, each half the genome apart.
        opposite = np.roll(rows, len(rows) // 2)
        far = len(linked_pairs(cohort, rows, opposite, np.maximum(starts, order - _NEAREST), order, least).later)
        if near <= 2 * far + 0.1 * len(rows):
            break
        rows = rows[survivors(cohort, rows, pairs)]
    if len(rows) == snps:
        return cohort
    log.info(
        "The SNPs are linked, so they are thinned from %s to %s. See --assume-unlinked", f"{snps:,}", f"{len(rows):,}"
    )
    return cohort.narrowed(np.append(np.sort(rows), np.arange(snps, cohort.calls.loci)))


def _window_signs(places: NDArray[np.int64], rng: np.random.Generator) -> Floats:
    """`[loci, probes]`."""
    contigs = places[:, 0]
    positions = np.where(places[:, 1] > 0, places[:, 1], np.arange(len(places)) * _SPACING)
    lowest, highest = np.full(contigs.max() + 1, positions.max()), np.zeros(contigs.max() + 1, np.int64)
    np.minimum.at(lowest, contigs, positions)
    np.maximum.at(highest, contigs, positions)
    lengths = (highest - lowest).clip(0)
    width = np.clip(lengths.sum() / _FEWEST_WINDOWS, 1, _WIDEST_WINDOW)
    # Short scaffolds are windows of their own, so the random shift must not cut them.
    shifts = np.where(lengths > width, rng.uniform(0, 2 * width), 0)
    windows = ((positions + (shifts - lowest)[contigs]) // (width + 1)).astype(np.int64)
    pairs = np.unique(contigs + len(lowest) * (windows // 2), return_inverse=True)[1]
    return _random_signs(pairs.max() + 1, rng)[pairs] * (1 - 2 * (windows % 2)).astype(np.float32)[:, None]


def _random_signs(count: int, rng: np.random.Generator) -> Floats:
    return (2 * rng.integers(2, size=(count, _PROBES), dtype=np.int8) - 1).astype(np.float32)


def inflation(cohort: Cohort, q: Floats, f: Floats, rng: np.random.Generator) -> float:
    """The ratio of the scores' variance to what it would be with no LD, at a fit. It is at least 1.

    A sample's score is a sum over loci, whose terms LD correlates. Under random signs that are shared within a window
    the correlations stay, and under a sign for each locus they cancel. Neighbouring windows get opposite signs, which
    cancels the far longer correlation that comes from local ancestry: that is signal, not noise.
    """
    k = q.shape[1]
    if k == 1:
        return 1.0
    p = cohort.frequency[:, None]
    differences = f @ contrasts(k).astype(np.float32)
    weighted = differences / (p * (1 - p) + np.float32(0.01))
    values, vectors = np.linalg.eigh((weighted.T @ differences).astype(np.float64))
    whitening = vectors / np.sqrt(values.clip(1e-6))

    # LD is the same for everyone, so a few tiles of samples will do.
    tiles = np.unique(np.flatnonzero(cohort.called) // TILE)
    some = cohort.called & np.isin(np.arange(len(q)) // TILE, tiles[:: -(-len(tiles) // _SAMPLE_TILES)])
    calls, squares = cohort.calls.of_samples(some), np.zeros(2)
    for _ in range(min(-(-_SCORES // (_PROBES * some.sum())), _MOST_BATCHES)):
        directions = rng.standard_normal((k - 1, _PROBES))
        probes = weighted @ (whitening @ directions / np.linalg.norm(directions, axis=0)).astype(np.float32)
        design = np.hstack([probes * _window_signs(cohort.places, rng), probes * _random_signs(len(f), rng)])
        scores = residual_sums(calls, q, f, design)[:, : 2 * _PROBES].reshape(-1, 2, _PROBES)
        squares += np.square(scores).sum(axis=(0, 2), dtype=np.float64)
    return float(squares[0] / squares[1]) if squares[0] > _NOTICEABLE * squares[1] > 0 else 1.0
