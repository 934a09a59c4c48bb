"""Telling from the calls whether a numbered contig is an autosome, as a cow's 23 is and a human's is not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale.admixture.calls import LOCI, SAMPLES, Calls
from popscale.admixture.contigs import EVERYONE, MALES
from popscale.variables import FEMALE, MALE

Numbers = NDArray[Any]

# Genotyping errors and a pseudoautosomal tip leave some heterozygotes on an X.
_MOST_HETEROZYGOTES = 0.1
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
        present = np.intersect1d(np.flatnonzero(self.numbers), self.contigs)
        return present[np.argsort(self.numbers[present])][-count:]


def _lacking(seen: Numbers, expected: Numbers) -> Numbers:
    return (expected >= _LEAST_EXPECTED) & (seen <= _MOST_HETEROZYGOTES * expected)


def _at_usual_rate(due: Numbers, all_seen: Numbers, all_due: Numbers, seen: Numbers) -> Numbers:
    """Inbreeding and structure lower heterozygosity everywhere, so scale what is due by all the other calls."""
    return due * (all_seen - seen + 1) / (all_due - due + 1)


def with_inferred_males(calls: Calls, frequency: Numbers, numbering: Numbering, sexes: Numbers) -> Numbers:
    """Where no sex is recorded, the males are the many who have no heterozygotes on just one of the last contigs."""
    last = numbering.last(2 * _LAST_NUMBERS)
    if (sexes == MALE).any() or len(last) < 2:
        return sexes
    design = np.zeros((calls.loci, len(last) + 1), np.float32)
    design[: len(numbering.contigs)] = np.column_stack([numbering.contigs[:, None] == last, numbering.contigs >= 0])
    seen = calls.product(SAMPLES, (0, 1, 0), design)
    due = calls.product(SAMPLES, (2 * frequency * (1 - frequency))[:, None], design)
    lacking = _lacking(seen[:, :-1], _at_usual_rate(due[:, :-1], seen[:, -1:], due[:, -1:], seen[:, :-1]))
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
    groups = np.column_stack([sexes == MALE, sexes != MALE])
    male_seen, other_seen = map(numbering.totals, calls.product(LOCI, (0, 1, 0), groups).T)
    male_due, other_due = map(
        numbering.totals, calls.product(LOCI, (2 * frequency * (1 - frequency))[:, None], groups).T
    )
    all_seen, all_due = male_seen.sum() + other_seen.sum(), male_due.sum() + other_due.sum()
    male_due, other_due = (
        _at_usual_rate(due, all_seen, all_due, seen) for due, seen in ((male_due, male_seen), (other_due, other_seen))
    )
    males_lack = _lacking(male_seen, male_due) & (numbering.numbers > 0)
    others_lack = _lacking(other_seen, other_due)
    # A short scaffold may hold only fixed differences between populations, with no heterozygote of either sex.
    is_last = np.isin(np.arange(len(numbering.numbers)), numbering.last(_LAST_NUMBERS))
    found = {
        int(contig): EVERYONE if others_lack[contig] else MALES
        for contig in np.flatnonzero(males_lack & (is_last | ~others_lack))
    }
    # After an X come Y and MT, which often have too few SNPs to tell by.
    for x in np.flatnonzero(males_lack & is_last & ~others_lack):
        follows = np.isin(numbering.numbers - numbering.numbers[x], (1, 3)) & is_last
        found |= dict.fromkeys(
            np.flatnonzero(follows & (male_seen <= _MOST_HETEROZYGOTES * male_due)).tolist(), EVERYONE
        )
    return found


def by_haploid_calls(calls: Calls, numbering: Numbering) -> dict[int, int]:
    """The numbered contigs with many haploid calls, unless every contig has them."""
    loci = numbering.totals(np.ones(len(numbering.contigs)))
    share = numbering.totals(calls.single_trials()) / np.maximum(loci * calls.samples, 1)
    found = (share > max(_LEAST_HAPLOID, 10 * np.median(share[numbering.contigs]))) & (numbering.numbers > 0)
    return dict.fromkeys(np.flatnonzero(found).tolist(), MALES)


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
