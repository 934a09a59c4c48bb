"""Samples that are nearly all homozygous: inbred lines, and pseudo-haploid calls such as ancient DNA's."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.calls import SAMPLES, Calls, Lines, dosages, tiles_of
from popscale.cohort.load import Cohort
from popscale.kernels.calls import Words
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices

#: For the log, given their number and their names.
HOMOZYGOUS_NOTE = (
    "Nearly all homozygous, as pseudo-haploid and inbred samples are, so counted as one allele a site: %s (%s)"
)

# Of the heterozygotes that the cohort's frequencies predict, a sample with under the first share is homozygous, and
# one with under the second may be. Under so many predicted, there is no telling.
_SURELY, _PERHAPS, _FEWEST_EXPECTED = 0.01, 0.12, 25
# A species of little diversity has few heterozygotes too, but its members also differ little. An inbred sample's
# heterozygosity is under this share of its distance to its neighbours, taken as this quantile of its distances.
_OF_DISTANCE, _NEIGHBOURS = 0.3, 0.1
_LEAST_FREQUENCY = 0.05
_COMPARED_SAMPLES, _COMPARED_SNPS, _SAMPLES_PER_TASK = 128, 4096, 1024


def common_snps(cohort: Cohort, most: int, allowed: NDArray[np.bool_] | bool = True) -> Indices:
    """Rows spread evenly over the SNPs that are not rare."""
    rows = np.flatnonzero((np.abs(cohort.frequency - 0.5) <= 0.5 - _LEAST_FREQUENCY) & (cohort.trials > 0) & allowed)
    return spread(rows[rows < cohort.snps], most)


def spread(values: Indices, most: int) -> Indices:
    """At most so many, evenly spaced."""
    return values[np.linspace(0, len(values), min(most, len(values)), endpoint=False).astype(int)]


def _distances(first: Indices, second: Indices, lines: Words) -> Floats:
    ours, theirs = dosages(first, lines) / 2, dosages(second, lines) / 2
    we_have, they_have = (np.isfinite(each).astype(np.float32) for each in (ours, theirs))
    ours, theirs = np.nan_to_num(ours), np.nan_to_num(theirs)
    differing = ours.T @ (they_have - theirs) + (we_have - ours).T @ theirs
    return differing / (we_have.T @ they_have).clip(1)


def distances(cohort: Cohort, rows: Indices, first: Indices, second: Indices) -> Floats:
    """The chance that an allele of each of `first` differs from one of each of `second`, at these rows."""
    jobs = []
    for part in np.split(first, range(_SAMPLES_PER_TASK, len(first), _SAMPLES_PER_TASK)):
        tiles, (ours, theirs) = tiles_of(part, second)
        jobs.append(Lines(rows, partial(_distances, ours, theirs), tiles))
    return np.vstack(cohort.calls.map_lines(jobs))


def _heterozygotes(calls: Calls, rows: NDArray[np.bool_]) -> tuple[Doubles, Doubles]:
    """Each sample's heterozygotes and calls at some rows. A few reads give their expectation, not their likeliest."""
    if calls.uncertain:
        seen, called = (calls.product(SAMPLES, coding, rows[:, None])[:, 0] for coding in ((0, 1, 0), (1, 1, 1)))
        return seen.astype(np.float64), called.astype(np.float64)
    tallies = calls.tallies(rows[:, None])[:, 0].astype(np.float64)
    return tallies[:, 1], tallies[:, :3].sum(axis=1)


def heterozygosity(cohort: Cohort, rows: Indices) -> Doubles:
    """The share of each sample's calls at these rows that are heterozygous."""
    seen, called = _heterozygotes(cohort.calls, np.isin(np.arange(cohort.calls.loci), rows))
    return seen / called.clip(1)


def homozygous_samples(cohort: Cohort) -> NDArray[np.bool_]:
    """Those whose two alleles are nearly always one and the same."""
    calls, p = cohort.calls, cohort.frequency
    is_snp = np.arange(calls.loci) < cohort.snps
    chances = (2 * p * (1 - p) * is_snp)[:, None]
    seen, _ = _heterozygotes(calls, is_snp)
    if seen[cohort.called].min() >= _PERHAPS * chances.sum():
        return np.zeros(calls.samples, bool)
    expected = calls.product(SAMPLES, (1, 1, 1), chances)[:, 0]
    suspects = (expected >= _FEWEST_EXPECTED) & (seen < _PERHAPS * expected)
    found = suspects & (seen < _SURELY * expected)
    doubtful, rows = np.flatnonzero(suspects & ~found), common_snps(cohort, _COMPARED_SNPS)
    if len(doubtful) and len(rows):
        others = spread(np.flatnonzero(suspects if suspects.sum() > 1 else cohort.called), _COMPARED_SAMPLES)
        apart = np.where(doubtful[:, None] == others, np.nan, distances(cohort, rows, doubtful, others))
        found[doubtful] = heterozygosity(cohort, rows)[doubtful] < _OF_DISTANCE * np.nanquantile(apart, _NEIGHBOURS, 1)
    return found
