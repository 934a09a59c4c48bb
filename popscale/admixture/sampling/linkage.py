"""Honest intervals on linked loci: thin out the strong LD, and measure how much the rest inflates Q's variance."""

import logging

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.calls import SAMPLES
from popscale.cohort.components import centred_coding
from popscale.cohort.load import Cohort
from popscale.cohort.pruning import neighbours, survivors
from popscale.kernels.likelihood import Floats

log = logging.getLogger(__name__)

_NEIGHBOURS, _MOST_R2 = 100, 0.2
# Among N samples, chance alone seldom gives an r-squared over this many Nths.
_CHANCE = 10
_WIDEST_WINDOW, _FEWEST_WINDOWS = 2e6, 32
# Loci with no position are taken to be in order, this far apart.
_SPACING = 20_000
_PROBES, _FEWEST_BATCHES, _MOST_BATCHES, _SCORES = 4, 2, 16, 8_000
# Less inflation than this cannot be told from none.
_NOTICEABLE = 1.1


def thinned(cohort: Cohort) -> Cohort:
    """Prune the SNPs, and then their survivors, for as long as near ones are more often correlated than far ones.

    Structure alone correlates the most informative SNPs too, but at any distance, and those must stay.
    """
    snps = cohort.snps
    rows = np.lexsort(cohort.places[:snps].T[::-1])
    while True:
        pairs = neighbours(cohort, rows, _MOST_R2 + _CHANCE / cohort.called.sum(), _NEIGHBOURS + 1)
        gaps = pairs.later - pairs.earlier
        near, far = (gaps <= 0.1 * _NEIGHBOURS).sum(), (gaps > 0.9 * _NEIGHBOURS).sum()
        # Short contigs have fewer far pairs to show.
        lengths = np.unique(cohort.places[rows, 0], return_counts=True)[1]
        near_room, far_room = ((lengths - share * _NEIGHBOURS).clip(0).sum() for share in (0.05, 0.95))
        if near <= 2 * far * near_room / max(far_room, 1) + 0.1 * len(rows):
            break
        rows = rows[survivors(cohort, rows, pairs)]
    if len(rows) == snps:
        return cohort
    log.info(
        "The SNPs are linked, so they are thinned from %s to %s. See --assume-unlinked", f"{snps:,}", f"{len(rows):,}"
    )
    return cohort.narrowed(np.append(np.sort(rows), np.arange(snps, cohort.calls.loci)))


def _window_signs(places: NDArray[np.int64], rng: np.random.Generator) -> Floats:
    contigs = np.unique(places[:, 0], return_inverse=True)[1]
    positions = np.where(places[:, 1] > 0, places[:, 1], np.arange(len(places)) * _SPACING)
    lowest, highest = np.full(contigs.max() + 1, np.inf), np.zeros(contigs.max() + 1)
    np.minimum.at(lowest, contigs, positions)
    np.maximum.at(highest, contigs, positions)
    width = np.clip((highest - lowest).sum() / _FEWEST_WINDOWS, 1, _WIDEST_WINDOW)
    # Short scaffolds are windows of their own, so the random shift must not cut them.
    shifts = np.where(highest - lowest > width, rng.uniform(0, 2 * width), 0)
    windows = ((positions + (shifts - lowest)[contigs]) // (width + 1)).astype(np.int64)
    pairs = np.unique(contigs + len(lowest) * (windows // 2), return_inverse=True)[1]
    return (rng.choice((-1, 1), pairs.max() + 1)[pairs] * (1 - 2 * (windows % 2))).astype(np.float32)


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
    deviations, weights = f - p, 1 / (p * (1 - p) + 0.01)
    differences = f - f.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh((differences * weights).T @ differences)
    whitened = (differences * weights) @ (vectors[:, 1:] / np.sqrt(values[1:].clip(1e-6)))

    squares = np.zeros(2)
    for _ in range(int(np.clip(_SCORES / (_PROBES * cohort.called.sum()), _FEWEST_BATCHES, _MOST_BATCHES))):
        directions = rng.standard_normal((k - 1, _PROBES))
        probes = (whitened @ (directions / np.linalg.norm(directions, axis=0))).astype(np.float32)
        for index, signs in enumerate((_window_signs(cohort.places, rng)[:, None], rng.choice((-1, 1), probes.shape))):
            design = probes * signs
            seen = cohort.calls.product(SAMPLES, centred_coding(cohort), design)
            by_ancestry = (design[:, :, None] * deviations[:, None]).reshape(len(f), -1)
            due = cohort.calls.product(SAMPLES, (2, 2, 2), by_ancestry).reshape(len(q), _PROBES, k)
            squares[index] += np.sum((seen - np.einsum("ipk,ik->ip", due, q)) ** 2, dtype=np.float64)
    return float(squares[0] / squares[1]) if squares[0] > _NOTICEABLE * squares[1] > 0 else 1.0
