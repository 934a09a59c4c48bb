"""Close relatives, by KING's estimator, which population structure does not inflate."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.calls import Lines, tiles_of
from popscale.cohort.inbreeding import common_snps, heterozygosity, homozygous_samples
from popscale.cohort.load import Cohort
from popscale.kernels.calls import TILE, Words
from popscale.kernels.likelihood import Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.quality import by_sample, kinships

#: Halfway, on a log scale, between second-degree relatives and third.
CLOSE = 2**-3.5
#: The kinship of a duplicate, and so many SNPs tell it well.
DUPLICATE, MOST_SNPS = 0.5, 16_384
_HYBRID, _SAME = 2.0, 0.45
_FEWEST_HETEROZYGOTES, _PEOPLE_PER_TASK = 200, 2048
# Two homozygous samples are one line if they differ by under this share of the cohort's diversity.
_ONE_LINE = 0.03


class Relatives(NamedTuple):
    #: `[pairs, 2]` samples, and each pair's kinship.
    pairs: Indices
    kinship: Floats


def _close_pairs(first: Indices, second: Indices, diversities: Floats, lines: Words) -> Relatives:
    values = kinships(by_sample(lines), first, second, _FEWEST_HETEROZYGOTES, diversities)
    rows, columns = np.nonzero(values > CLOSE)
    return Relatives(np.column_stack([rows, columns]), values[rows, columns])


def _groups(samples: Indices) -> list[Indices]:
    return np.split(samples, range(_PEOPLE_PER_TASK, len(samples), _PEOPLE_PER_TASK))


@dataclass(frozen=True)
class Kinship:
    """Finds relatives by some rows. Samples are given in rising order.

    The estimator takes each person's parents to be of one population. Hybrids between taxa, and contaminated samples,
    are far more heterozygous than the rest and look related to each other, so of their pairs only duplicates count.
    Homozygous samples have no heterozygotes to measure by, so of theirs too.
    """

    cohort: Cohort
    rows: Indices
    homozygous: NDArray[np.bool_]
    #: Everyone's heterozygosity over what it should be. Imputation raises it, and so makes strangers look related.
    excess: float = 1.0

    def among(self, *sets: Indices) -> Relatives:
        """The close pairs within each of the sets."""
        sides = []
        for groups in map(_groups, sets):
            sides += [(later, earlier) for index, later in enumerate(groups) for earlier in groups[: index + 1]]
        return self._of_sides(sides)

    def between(self, few: Indices, many: Indices) -> Relatives:
        """The close pairs of one of `few` with one of `many`."""
        return self._of_sides([side for group in _groups(many) for side in ((few, group), (group, few))])

    def _of_sides(self, sides: list[tuple[Indices, Indices]]) -> Relatives:
        """Each sample of a first side is compared with the earlier ones of the second."""
        sides = [side for side in sides if len(self.rows) and all(map(len, side))]
        p = self.cohort.frequency[self.rows]
        limit = _ONE_LINE * (2 * p * (1 - p)).sum() / max(len(p), 1)
        diversities = np.pad(limit * self.homozygous, (0, -len(self.homozygous) % TILE)).astype(np.float32)
        jobs = []
        for side in sides:
            tiles, (first, second) = tiles_of(*side)
            work = partial(_close_pairs, first, second, diversities.reshape(-1, TILE)[tiles].ravel())
            jobs.append(Lines(self.rows, work, tiles))
        found = self.cohort.calls.map_lines(jobs) if jobs else []
        if not any(len(each.pairs) for each in found):
            return Relatives(np.empty((0, 2), int), np.empty(0, np.float32))

        ends = [
            np.column_stack([earlier[each.pairs[:, 1]], later[each.pairs[:, 0]]])
            for (later, earlier), each in zip(sides, found, strict=True)
        ]
        pairs, firsts = np.unique(np.vstack(ends), axis=0, return_index=True)
        kinship = np.concatenate([each.kinship for each in found])[firsts]
        kinship = 1 - (1 - kinship) * np.float32(self.excess)
        kinship[self.homozygous[pairs[:, 0]]] = DUPLICATE
        shares, outbred = heterozygosity(self.cohort, self.rows), self.cohort.called & ~self.homozygous
        usual = np.median(shares[outbred]) if outbred.any() else 0
        sound = (shares[pairs].min(axis=1) < _HYBRID * usual) & (kinship > CLOSE) | (kinship > _SAME)
        return Relatives(pairs[sound], kinship[sound])


def relatives(cohort: Cohort, samples: Indices, allowed: NDArray[np.bool_] | bool = True) -> Relatives:
    """Among these samples, in rising order, by the `allowed` rows."""
    return Kinship(cohort, common_snps(cohort, MOST_SNPS, allowed), homozygous_samples(cohort)).among(samples)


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
