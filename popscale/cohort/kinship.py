"""Close relatives, by KING's estimator, which population structure does not inflate."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.calls import SAMPLES, Lines, tiles_of
from popscale.cohort.load import Cohort
from popscale.kernels.calls import Words
from popscale.kernels.likelihood import Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.quality import by_sample, kinships

#: Halfway, on a log scale, between second-degree relatives and third.
CLOSE = 2**-3.5
_HYBRID, _SAME = 2.0, 0.45
_MOST_SNPS, _LEAST_FREQUENCY, _FEWEST_HETEROZYGOTES, _PEOPLE_PER_TASK = 16_384, 0.05, 200, 2048


class Relatives(NamedTuple):
    #: `[pairs, 2]` samples, and each pair's kinship.
    pairs: Indices
    kinship: Floats


def common_snps(cohort: Cohort, most: int, allowed: NDArray[np.bool_] | bool = True) -> Indices:
    """Rows spread evenly over the SNPs that are not rare."""
    rows = np.flatnonzero((np.abs(cohort.frequency - 0.5) <= 0.5 - _LEAST_FREQUENCY) & (cohort.trials > 0) & allowed)
    rows = rows[rows < cohort.snps]
    return rows[np.linspace(0, len(rows), min(most, len(rows)), endpoint=False).astype(int)]


def _close_pairs(first: Indices, second: Indices, lines: Words) -> Relatives:
    values = kinships(by_sample(lines), first, second, _FEWEST_HETEROZYGOTES)
    rows, columns = np.nonzero(values > CLOSE)
    return Relatives(np.column_stack([rows, columns]), values[rows, columns])


def relatives(cohort: Cohort, samples: Indices, allowed: NDArray[np.bool_] | bool = True) -> Relatives:
    """Among these samples, in rising order, by the `allowed` rows.

    The estimator takes each person's parents to be of one population. Hybrids between taxa, and contaminated samples,
    are far more heterozygous than the rest and look related to each other, so of their pairs only duplicates count.
    """
    rows = common_snps(cohort, _MOST_SNPS, allowed)
    groups = np.split(samples, range(_PEOPLE_PER_TASK, len(samples), _PEOPLE_PER_TASK))
    sides = [(later, earlier) for index, later in enumerate(groups) for earlier in groups[: index + 1] if len(rows)]
    jobs = []
    for side in sides:
        tiles, (first, second) = tiles_of(*side)
        jobs.append(Lines(rows, partial(_close_pairs, first, second), tiles))
    found = cohort.calls.map_lines(jobs)
    pairs = [
        np.column_stack([earlier[each.pairs[:, 1]], later[each.pairs[:, 0]]])
        for (later, earlier), each in zip(sides, found, strict=True)
    ]
    if not any(map(len, pairs)):
        return Relatives(np.empty((0, 2), int), np.empty(0, np.float32))
    both, kinship = np.vstack(pairs), np.concatenate([each.kinship for each in found])
    design = np.isin(np.arange(cohort.calls.loci), rows)[:, None]
    heterozygous, called = (cohort.calls.product(SAMPLES, coding, design)[:, 0] for coding in ((0, 1, 0), (1, 1, 1)))
    shares = heterozygous / called.clip(1)
    sound = (shares[both].min(axis=1) < _HYBRID * np.median(shares[called > 0])) | (kinship > _SAME)
    return Relatives(both[sound], kinship[sound])


def redundant(pairs: Indices, calls: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Who to set aside so that no pair is left: keep those with the fewest relatives first, then the most calls."""
    ends = np.vstack([pairs, pairs[:, ::-1]])
    ends, degrees = ends[np.argsort(ends[:, 0])], np.bincount(ends[:, 0], minlength=len(calls))
    firsts, aside = np.append(0, degrees.cumsum()), np.zeros(len(calls), bool)
    order = np.lexsort((-calls, degrees))
    for sample in order[degrees[order] > 0]:
        if not aside[sample]:
            aside[ends[firsts[sample] : firsts[sample + 1], 1]] = True
    return aside
