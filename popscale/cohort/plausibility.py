"""Whether the calls can be a cohort's genotypes, and who or what stands in them twice."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale.cohort.calls import LOCI, Calls
from popscale.cohort.sex import ERROR_HETEROZYGOTES
from popscale.errors import InputError, some
from popscale.io.sites import UNSEEN

log = logging.getLogger(__name__)

Counts = NDArray[np.int64]

# Two samples are copies if their tallies agree in each of so many sets of loci, and they have enough calls
# outside their commonest genotype for that not to be chance.
_SETS, _FEWEST_TELLING = 4, 100
# Splitting sites and merging files leave a few 0/0 calls in files of variants alone.
_STRAY_REFS = 0.01
#: With fewer loci than this, any calls may be chance, so a fit goes ahead.
FEWEST_JUDGED = 50
# The calls that it takes to miss 0/0 in one sample of many.
_FEWEST_OWN_CALLS = 100
# A population's member has at least this share of each genotype. A cross's parent, or its F1, need not.
_LEAST_SHARE = 0.05
# Fewer repeats than this share change no estimate, and are not worth reading the input again.
_FEW_REPEATS = 0.01

_MEND = (
    "It lists only where each person differs from the reference, so its calls alone would give wrong ancestry. "
    "Give --absent-as-ref to read absent calls as 0/0, or better, call the samples jointly or give a gVCF."
)


@dataclass(frozen=True)
class Census:
    """Of each sample's SNPs."""

    snps: int
    refs: Counts
    heterozygotes: Counts
    alts: Counts
    #: How many of those calls have one allele.
    singles: Counts
    #: The first sample with the same calls, which is mostly itself.
    copy_of: NDArray[np.intp]

    @property
    def calls(self) -> Counts:
        return self.refs + self.heterozygotes + self.alts

    @property
    def haploid(self) -> NDArray[np.bool_]:
        return 2 * self.singles > self.calls

    @property
    def homozygous(self) -> NDArray[np.bool_]:
        """Written as diploid, with next to no heterozygotes: inbred, or pseudo-haploid."""
        rarer = np.minimum(self.refs, self.alts)
        return (rarer >= FEWEST_JUDGED) & (self.heterozygotes <= ERROR_HETEROZYGOTES * rarer) & ~self.haploid


def take_census(calls: Calls, snps: int) -> Census:
    sets = np.zeros((calls.loci, _SETS), bool)
    for each in range(_SETS):
        sets[each:snps:_SETS, each] = True
    tallies = calls.tallies(sets)
    totals = tallies.sum(axis=1, dtype=np.int64)
    kinds, _ = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(tallies.reshape(len(tallies), -1)), index=False))
    is_telling = totals[:, :3].sum(axis=1) - totals[:, :3].max(axis=1) >= _FEWEST_TELLING
    copy_of = np.where(is_telling, np.unique(kinds, return_index=True)[1][kinds], np.arange(len(kinds)))
    refs, heterozygotes, alts, singles = totals.T
    return Census(snps, refs, heterozygotes, alts, singles, copy_of)


def _refuse_variants_alone(census: Census, names: NDArray[Any], source: str) -> None:
    calls = census.calls
    if min(census.snps, calls.sum()) >= FEWEST_JUDGED and census.refs.sum() <= _STRAY_REFS * calls.sum():
        raise InputError(f"{source}: {'next to ' * bool(census.refs.any())}no call is 0/0. {_MEND}")
    lacks_refs = (calls >= _FEWEST_OWN_CALLS) & (census.refs <= _STRAY_REFS * calls)
    lacks_refs &= calls < (1 - _LEAST_SHARE) * census.snps
    is_outbred = np.minimum(census.heterozygotes, census.alts) >= _LEAST_SHARE * calls
    if (surely := lacks_refs & is_outbred).any():
        raise InputError(
            f"{source}: no call is 0/0 in {surely.sum():,} of its samples ({some(names[surely])}). {_MEND}"
        )
    if lacks_refs.any():
        log.warning(
            "Samples with no 0/0 call: %d (%s). If their files listed only variants, give --absent-as-ref",
            *(lacks_refs.sum(), some(names[lacks_refs])),
        )


def refuse_implausible(ds: xr.Dataset, census: Census, has_calls: bool, is_uniform: bool, source: str) -> None:
    """`is_uniform` says that no locus varies, where some must."""
    if not has_calls:
        raise InputError(f"{source}: every call is missing. Give genotypes, which in a VCF means the GT field.")
    names = ds.sample_id.values
    # PLINK may list the one allele that it saw as ALT.
    knows_refs = (
        "variant_allele" not in ds or pd.Series(ds.variant_allele.values[:, 0], dtype=object).isin(UNSEEN).mean() < 0.5
    )
    may_lack_calls = len(names) == 1 or (census.calls < census.snps).any() or not is_uniform
    if knows_refs and may_lack_calls and not ds.attrs.get("absent_as_ref"):
        _refuse_variants_alone(census, names, source)
    if is_uniform:
        raise InputError(
            f"{source}: every site is monomorphic, so nothing tells one sample or haplotype from another. "
            "Give sites that vary among these samples, or more samples."
        )
    if len(copies := np.flatnonzero(census.copy_of != np.arange(len(names)))):
        pairs = (f"{names[sample]} as {names[census.copy_of[sample]]}" for sample in copies)
        log.info("Samples with the same calls as an earlier one: %d (%s)", len(copies), some(pairs))


def repeated_rows(calls: Calls, places: NDArray[np.int64], alleles: NDArray[Any] | None) -> NDArray[np.intp]:
    """The SNPs that repeat an earlier one's place, alleles and calls. Made-up places may well be shared."""
    keys = pd.Series(places[:, 0] * 2**42 + places[:, 1])
    rows = np.flatnonzero(keys.duplicated(keep=False) & (places[:, 1] > 0))
    if len(rows) <= _FEW_REPEATS * len(places):
        return rows[:0]
    sites = pd.DataFrame(alleles[rows] if alleles is not None else {}).assign(place=keys.to_numpy()[rows])
    # Small whole numbers, so that equal calls have equal sums in any order.
    weights = np.random.default_rng(0).integers(-7, 8, (calls.samples, _SETS))
    sums = calls.product(LOCI, (1, 2, 4), weights)[rows]
    is_repeat = sites.assign(**{f"sum{index}": column for index, column in enumerate(sums.T)}).duplicated().to_numpy()
    if is_repeat.sum() <= _FEW_REPEATS * len(places):
        return rows[:0]
    log.warning("Left out %s variants that repeat an earlier one's place and calls", f"{is_repeat.sum():,}")
    return rows[is_repeat]
