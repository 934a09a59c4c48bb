"""Telling from the calls whether a numbered contig is an autosome, as a cow's 23 is and a human's is not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale.cohort.calls import LOCI, SAMPLES, Calls
from popscale.cohort.contigs import EVERYONE, MALES
from popscale.variables import FEMALE, MALE

Numbers = NDArray[Any]

#: Genotyping errors and a pseudoautosomal tip leave one copy with up to this share of the heterozygotes of two.
ERROR_HETEROZYGOTES = 0.1
_LEAST_EXPECTED = 10
_LEAST_HAPLOID = 0.1
# PLINK numbers X, Y, XY and MT after the autosomes.
_LAST_NUMBERS = 4
_LEAST_MALES = 0.15


@dataclass(frozen=True)
class Numbering:
    #: The contig of each of the first loci.
    contigs: Numbers
    #: Each contig's number, or 0 if its name or the user has settled what it is.
    numbers: Numbers

    def totals(self, per_locus: Numbers) -> Numbers:
        return np.bincount(self.contigs, per_locus[: len(self.contigs)], len(self.numbers))

    def last(self, count: int) -> Numbers:
        """The highest-numbered contigs that have loci, in rising order."""
        present = np.flatnonzero(self.numbers * np.bincount(self.contigs, minlength=len(self.numbers)))
        return present[np.argsort(self.numbers[present])][-count:]


def _found(contigs: Numbers, haploid_sexes: int) -> dict[int, int]:
    return dict.fromkeys(np.flatnonzero(contigs).tolist(), haploid_sexes)


def lacks_heterozygotes(seen: Numbers, expected: Numbers) -> Numbers:
    return (expected >= _LEAST_EXPECTED) & (seen <= ERROR_HETEROZYGOTES * expected)


def _heterozygotes(calls: Calls, axis: int, frequency: Numbers, groups: Numbers) -> tuple[Numbers, Numbers]:
    """Those seen, and those due under Hardy-Weinberg proportions, in each of some groups along the other axis."""
    can_count = axis == SAMPLES and not calls.uncertain
    seen = calls.tallies(groups)[..., 1].astype(np.float32) if can_count else calls.product(axis, (0, 1, 0), groups)
    due = 2 * frequency * (1 - frequency)
    return seen, calls.product(axis, due[:, None], groups)


def _expected(seen: Numbers, due: Numbers, all_seen: Numbers, all_due: Numbers) -> Numbers:
    """Inbreeding and structure lower heterozygosity everywhere, so scale what is due by all the other calls."""
    return due * (all_seen - seen + 1) / (all_due - due + 1)


def with_inferred_males(calls: Calls, frequency: Numbers, numbering: Numbering, sexes: Numbers) -> Numbers:
    """Where no sex is recorded, the males are the many who have no heterozygotes on just one of the last contigs."""
    last = numbering.last(2 * _LAST_NUMBERS)
    if (sexes == MALE).any() or len(last) < 2:
        return sexes
    is_member = np.column_stack([np.arange(len(numbering.numbers))[:, None] == last, np.ones(len(numbering.numbers))])
    groups = np.zeros((calls.loci, len(last) + 1), np.float32)
    groups[: len(numbering.contigs)] = is_member.astype(np.float32).take(numbering.contigs, axis=0)
    seen, due = _heterozygotes(calls, SAMPLES, frequency, groups)
    lacking = lacks_heterozygotes(seen, _expected(seen, due, seen[:, -1:], due[:, -1:]))[:, :-1]
    shares = lacking.mean(axis=0)
    # A cross or a selfed line leaves whole chromosomes homozygous too, but any of them alike.
    x = int((shares >= _LEAST_MALES).argmax())
    if shares[x] < _LEAST_MALES or x < max(1, len(last) - _LAST_NUMBERS) or shares[:x].max() > _LEAST_MALES / 5:
        return sexes
    return np.where(lacking[:, x], MALE, sexes).astype(sexes.dtype)


def by_heterozygotes(calls: Calls, frequency: Numbers, numbering: Numbering, sexes: Numbers) -> dict[int, int]:
    """The numbered contigs on which males have no heterozygotes, each with the sexes that have one copy."""
    if not (sexes == MALE).any():
        return {}
    per_locus = _heterozygotes(calls, LOCI, frequency, np.column_stack([sexes == MALE, sexes != MALE]))
    # Each has a row for males and a row for the rest, and a column for each contig.
    seen, due = (np.array([numbering.totals(group) for group in counts.T]) for counts in per_locus)
    expected = _expected(seen, due, seen.sum(), due.sum())
    males_lack, others_lack = lacks_heterozygotes(seen, expected) & (numbering.numbers > 0)
    is_last = np.isin(np.arange(len(numbering.numbers)), numbering.last(_LAST_NUMBERS))

    is_x = males_lack & ~others_lack
    # A short scaffold may hold only fixed differences between populations, so only a last contig can be Y or MT.
    # Those often have too few SNPs to tell by, but they stand one and three places after an X.
    follows_x = np.isin(numbering.numbers, numbering.numbers[is_x & is_last, None] + (1, 3))
    is_haploid = is_last & (males_lack | follows_x) & (seen[0] <= ERROR_HETEROZYGOTES * expected[0])
    return _found(is_haploid, EVERYONE) | _found(is_x, MALES)


def by_haploid_calls(calls: Calls, numbering: Numbering) -> dict[int, int]:
    """The numbered contigs with many haploid calls, unless every contig has them."""
    loci = numbering.totals(np.ones(len(numbering.contigs)))
    share = numbering.totals(calls.single_trials()) / np.maximum(loci * calls.samples, 1)
    found = (share > max(_LEAST_HAPLOID, 10 * np.median(share[numbering.contigs]))) & (numbering.numbers > 0)
    return _found(found, MALES)


def by_copy_numbers(copy_numbers: xr.DataArray, numbering: Numbering, sexes: Numbers) -> dict[int, int]:
    """The last numbered contigs on which the males, or failing a record of sex many people, mostly have one copy."""
    found = {}
    for contig in numbering.last(_LAST_NUMBERS):
        copies = copy_numbers[numbering.contigs == contig].values
        single = (copies == 1).sum(axis=0) > 0.75 * (copies >= 0).sum(axis=0)
        males, females = (single[(sexes == sex) & (copies >= 0).any(axis=0)] for sex in (MALE, FEMALE))
        if min(len(males), len(females)) >= _LEAST_EXPECTED:
            is_x = males.mean() - females.mean() > 0.7
        else:
            is_x = len(copies) >= _LEAST_EXPECTED and single.sum() >= max(2, _LEAST_MALES * len(single))
        if is_x:
            found[int(contig)] = MALES
    return found
