"""Which contigs are fitted, and who has one copy of them."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from popscale.admixture.calls import LOCI, Calls
from popscale.errors import OptionError, some
from popscale.variables import FEMALE, MALE, UNKNOWN_SEX

_MALES, _FEMALES = 1 << MALE, 1 << FEMALE
_EVERYONE = _MALES | _FEMALES | 1 << UNKNOWN_SEX
# The names of contigs that are not autosomes, with the sexes that have one copy.
_NOT_AUTOSOMES = {
    r"x|nc_000023\.\d+": _MALES,
    r"z": _FEMALES,
    r"y|w|nc_000024\.\d+": _EVERYONE,
    r"m|mt|mtdna|mito|mitochondri\w*|nc_012920\.\d+": _EVERYONE,
    r"xy|par[12]?": 0,
}
_ALL = "all"

# Genotyping errors and a pseudoautosomal tip leave some heterozygotes on an X.
_MOST_HETEROZYGOTES = 0.1
_LEAST_EXPECTED = 10
_LEAST_HAPLOID = 0.1
# PLINK numbers X, Y, XY and MT after the autosomes.
_LAST_NUMBERS = 4


def plain_name(contig: str) -> str:
    return re.sub(r"^chr(om(osome)?)?_?", "", contig.strip().lower())


@dataclass(frozen=True)
class ContigRules:
    """The user's choices, by plain name. `all` stands for every contig."""

    include: frozenset[str]
    autosomes: frozenset[str]
    sex_linked: frozenset[str]

    @classmethod
    def of(cls, contigs: Collection[str], **choices: str | Iterable[str]) -> "ContigRules":
        present = {plain_name(contig) for contig in contigs}
        names = {}
        for option, chosen in choices.items():
            listed = chosen.split(",") if isinstance(chosen, str) else map(str, chosen)
            names[option] = frozenset(plain_name(name) for name in listed if name.strip())
            if unknown := names[option] - present - {_ALL}:
                flag = option.replace("_", "-")
                raise OptionError(f"--{flag} names {some(sorted(unknown))}, but the contigs are {some(contigs, 30)}.")
        if {"ix", "xi"} <= present:  # Roman numerals, so X is the tenth.
            names["autosomes"] |= {"x"}
        return cls(**names)

    def haploid_sexes(self, contig: str) -> int | None:
        """A bit for each sex with one copy, or None for an autosome."""
        name = plain_name(contig)
        if name not in self.sex_linked and {name, _ALL} & self.autosomes:
            return None
        # UCSC names an unplaced part of X as chrX_KI270880v1_alt.
        stem = re.sub(r"_.*_?(alt|fix|random)$", "", name)
        known = next((sexes for pattern, sexes in _NOT_AUTOSOMES.items() if re.fullmatch(pattern, stem)), None)
        return _MALES if known is None and name in self.sex_linked else known

    def is_used(self, contig: str) -> bool:
        return self.haploid_sexes(contig) is None or bool({plain_name(contig), _ALL} & self.include)

    def is_undecided(self, contig: str) -> bool:
        """Whether only the calls can tell, as with 23 in cattle and in humans."""
        name = plain_name(contig)
        return name.isdecimal() and int(name) > 0 and not {name, _ALL} & (self.autosomes | self.sex_linked)

    def with_sex_linked(self, contigs: Iterable[str]) -> "ContigRules":
        return replace(self, sex_linked=self.sex_linked.union(map(plain_name, contigs)))


def find_sex_linked(
    calls: Calls, contigs: NDArray[np.integer], names: Collection[str], sexes: NDArray[np.int8], rules: ContigRules
) -> list[str]:
    """The numbered contigs on which males have no heterozygotes. `contigs` indexes `names` for the first loci."""
    numbers = np.array([int(plain_name(name)[:18]) if rules.is_undecided(name) else 0 for name in names])
    if not numbers.any():
        return []

    def by_contig(values: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(contigs, values[: len(contigs)], len(names))

    haploid = by_contig(calls.single_trials()) / np.maximum(np.bincount(contigs, minlength=len(names)) * len(sexes), 1)
    # Haploid calls show the males even where no file records sex, unless every contig has them.
    found = (haploid > _LEAST_HAPLOID) & (haploid > 10 * np.median(haploid[contigs]))
    if (sexes == MALE).any():
        groups = np.column_stack([sexes == MALE, sexes != MALE])
        called, alt, heterozygous = (
            calls.product(LOCI, coding, groups) for coding in ((1, 1, 1), (0, 0.5, 1), (0, 1, 0))
        )
        frequency = alt.sum(axis=1) / np.maximum(called.sum(axis=1), 0.5)
        male_seen, other_seen = map(by_contig, heterozygous.T)
        male_due, other_due = map(by_contig, called.T * 2 * frequency * (1 - frequency))
        # Inbreeding and structure lower heterozygosity everywhere, so judge by all the other calls.
        rest_seen, rest_due = (
            male.sum() + other.sum() - male for male, other in ((male_seen, other_seen), (male_due, other_due))
        )
        usual = (rest_seen + 1) / (rest_due + 1)
        lacking = (usual * male_due >= _LEAST_EXPECTED) & (male_seen <= _MOST_HETEROZYGOTES * usual * male_due)
        # A short scaffold may hold only fixed differences between populations, with no heterozygote of either sex.
        females_differ = other_seen > _MOST_HETEROZYGOTES * usual * other_due
        found |= lacking & (females_differ | (numbers > numbers.max() - _LAST_NUMBERS))
    return [name for name, number, is_found in zip(names, numbers, found, strict=True) if number and is_found]
