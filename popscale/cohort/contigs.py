"""Which contigs are fitted, and who has one copy of them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from popscale.errors import OptionError, some
from popscale.io.sites import plain_name
from popscale.variables import FEMALE, MALE, UNKNOWN_SEX

MALES, FEMALES = 1 << MALE, 1 << FEMALE
EVERYONE = MALES | FEMALES | 1 << UNKNOWN_SEX
# The names of contigs that are not autosomes, with the sexes that have one copy.
_NOT_AUTOSOMES = {
    r"x|nc_000023\.\d+": MALES,
    r"z": FEMALES,
    r"y|w|nc_000024\.\d+": EVERYONE,
    r"m|mt|mtdna|mito|mitochondri\w*|nc_012920\.\d+": EVERYONE,
    r"xy|par[12]?": 0,
}
_ALL = "all"


@dataclass(frozen=True)
class ContigRules:
    """The user's choices, by plain name. `all` stands for every contig."""

    include: frozenset[str]
    autosomes: frozenset[str]
    sex_linked: frozenset[str]
    #: Numbered contigs that the calls showed to be no autosomes, with the sexes that have one copy.
    found: Mapping[str, int]

    @classmethod
    def of(cls, contigs: Collection[str], strict: bool = True, **choices: str | Iterable[str]) -> "ContigRules":
        present = {plain_name(contig) for contig in contigs}
        names: dict[str, frozenset[str]] = dict.fromkeys(("include", "autosomes", "sex_linked"), frozenset())
        for option, chosen in choices.items():
            listed = str(chosen).split(",") if np.isscalar(chosen) else map(str, chosen)
            names[option] = frozenset(plain_name(name) for name in listed if name.strip())
            if strict and (unknown := names[option] - present - {_ALL}):
                flag = option.replace("_", "-")
                raise OptionError(f"--{flag} names {some(sorted(unknown))}, but the contigs are {some(contigs, 30)}.")
        if {"ix", "xi"} <= present:  # Roman numerals, so X is the tenth.
            names["autosomes"] |= {"x"}
        return cls(**names, found={})

    def haploid_sexes(self, contig: str) -> int | None:
        """A bit for each sex with one copy, or None for an autosome."""
        name = plain_name(contig)
        if name not in self.sex_linked and {name, _ALL} & self.autosomes:
            return None
        # UCSC names an unplaced part of X as chrX_KI270880v1_alt.
        stem = re.sub(r"_.*_?(alt|fix|random)$", "", name)
        known = next(
            (sexes for pattern, sexes in _NOT_AUTOSOMES.items() if re.fullmatch(pattern, stem)), self.found.get(name)
        )
        return MALES if known is None and name in self.sex_linked else known

    def is_used(self, contig: str) -> bool:
        return self.haploid_sexes(contig) is None or bool({plain_name(contig), _ALL} & self.include)

    def undecided_number(self, contig: str) -> int:
        """The contig's number if only the calls can tell what it is, and otherwise 0."""
        name = plain_name(contig)
        is_open = re.fullmatch("[0-9]{1,9}", name) and not {name, _ALL} & (self.autosomes | self.sex_linked)
        return int(name) if is_open else 0

    def with_found(self, found: Mapping[str, int]) -> "ContigRules":
        return replace(self, found={plain_name(contig): sexes for contig, sexes in found.items()})
