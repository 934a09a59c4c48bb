"""Close relatives among samples with few reads.

KING's estimator is 1 less the chance that an allele of each of two samples differs, over the lower heterozygosity.
Few reads turn a heterozygote into either homozygote alike. That leaves the chance as it is, but hides heterozygotes,
and with them all kinship. So here heterozygosity is estimated from the likelihoods.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.calls import SAMPLES, Lines, dosages, tiles_of
from popscale.cohort.kinship import CLOSE, Relatives
from popscale.cohort.load import Cohort
from popscale.cohort.packing import TWO_TRIALS, Block
from popscale.engine.grid import Sums
from popscale.kernels.calls import Words
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.uncertain import SHARE_BINS, count_heterozygous_shares

_BISECTIONS, _PEOPLE_PER_TASK = 20, 1024
# A sample is shallow if this share of its calls are uncertain.
_SHALLOW = 0.1
# A sample's heterozygosity is taken so many standard errors low, and a pair's kinship must be so many above 0.
_CAUTION, _SIGNIFICANCE = 1.0, 4.5
# The most that one site's chance of differing can vary by, as a standard deviation.
_SITE_SPREAD = 0.5
# Hybrids and contaminated samples are so much more heterozygous than the rest, and look related to each other.
_HYBRID = 2.0


def _shares(block: Block, own: Floats, other: Floats) -> Sums:
    counts = np.zeros((len(own), SHARE_BINS), np.int32)
    if TWO_TRIALS in block.layers:
        counts += count_heterozygous_shares(block.wide_layer(TWO_TRIALS), other[:, 0] > 0)[: len(own)]
    return (counts,)


def _heterozygosity(counts: NDArray[np.int32]) -> Doubles:
    """A little under its maximum-likelihood value. It needs no allele frequencies, so structure does not bias it."""
    shares = np.linspace(0, 1, SHARE_BINS)
    low, high = np.zeros((len(counts), 1)), np.ones((len(counts), 1))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        slopes = (2 * shares - 1) / (middle * shares + (1 - middle) * (1 - shares))
        rises = (counts * slopes).sum(axis=1, keepdims=True) > 0
        low, high = np.where(rises, middle, low), np.where(rises, high, middle)
    return middle[:, 0] - _CAUTION / np.sqrt((counts * slopes**2).sum(axis=1) + 1)


def _close_pairs(places: list[Indices], diversities: list[Doubles], lines: Words) -> Relatives:
    first, second = (dosages(each, lines) / 2 for each in places)
    shared = np.isfinite(first).T.astype(np.float32) @ np.isfinite(second).astype(np.float32)
    differing = sum(np.nan_to_num(a).T @ np.nan_to_num(b) for a, b in ((first, 1 - second), (1 - first, second)))
    diversity = np.minimum.outer(*diversities).clip(1e-9)
    kinship = 1 - differing / (shared * diversity).clip(1e-9)
    is_close = (kinship > CLOSE) & (kinship * diversity * np.sqrt(shared) > _SIGNIFICANCE * _SITE_SPREAD)
    return Relatives(np.argwhere(is_close), kinship[is_close].astype(np.float32))


def shallow_relatives(cohort: Cohort, samples: Indices, rows: Indices) -> Relatives:
    """The close pairs among `samples` in which either has few reads, by some common SNPs."""
    calls, chosen = cohort.calls, np.isin(np.arange(cohort.calls.loci), rows)[:, None]
    (counts,) = calls.sweep(SAMPLES, _shares, np.empty((calls.samples, 0)), chosen)
    diversity = _heterozygosity(counts)
    samples = samples[diversity[samples] < _HYBRID * np.median(diversity[samples])]
    is_shallow = counts[:, 1:-1].sum(axis=1) > _SHALLOW * counts.sum(axis=1)
    groups = np.split(samples, range(_PEOPLE_PER_TASK, len(samples), _PEOPLE_PER_TASK))
    sides = [(earlier, later) for index, later in enumerate(groups) for earlier in groups[: index + 1]]
    sides = [side for side in sides if is_shallow[np.concatenate(side)].any()]
    jobs = []
    for side in sides:
        tiles, places = tiles_of(*side)
        jobs.append(Lines(rows, partial(_close_pairs, places, [diversity[group] for group in side]), tiles))
    pairs, kinship = np.empty((0, 2), np.int64), np.empty(0, np.float32)
    for (earlier, later), found in zip(sides, calls.map_lines(jobs) if jobs else [], strict=True):
        pairs = np.vstack([pairs, np.column_stack([earlier[found.pairs[:, 0]], later[found.pairs[:, 1]]])])
        kinship = np.append(kinship, found.kinship)
    counted = (pairs[:, 0] < pairs[:, 1]) & is_shallow[pairs].any(axis=1)
    return Relatives(pairs[counted], kinship[counted])
