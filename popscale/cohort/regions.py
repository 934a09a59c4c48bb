"""Finding from the calls who has one copy of a sex-linked contig, and where its pseudoautosomal ends stop.

No table of coordinates is used, so this holds for any species and genome build.
"""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from popscale.cohort.calls import Calls
from popscale.cohort.contigs import EVERYONE
from popscale.cohort.ploidy import AUTOSOMAL, PSEUDOAUTOSOMAL, Ploidy
from popscale.cohort.sex import ERROR_HETEROZYGOTES, lacks_heterozygotes
from popscale.variables import UNKNOWN_SEX

log = logging.getLogger(__name__)

Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]

# Someone may have one copy if so many windows in a row, of so many in all, lack heterozygotes.
_RUN, _WINDOWS = 3, 8
# Someone is written as haploid on a contig if this share of their calls are. The others may be pseudoautosomal.
_LEAST_HAPLOID = 0.1
_FEWEST_AUTOSOMAL_CALLS = 100
# The log-likelihood ratio that an end needs, to be taken as pseudoautosomal.
_LEAST_SUPPORT = 7.0


@dataclass(frozen=True)
class _Tally:
    """Of each sample, in each of some groups of rows."""

    calls: NDArray[Any]
    heterozygotes: NDArray[Any]
    singles: NDArray[Any]

    @classmethod
    def of(cls, calls: Calls, *groups: Rows) -> "_Tally":
        marks = np.zeros((calls.loci, len(groups)), bool)
        for column, rows in enumerate(groups):
            marks[rows, column] = True
        tallies = calls.tallies(marks)
        return cls(tallies[..., :3].sum(axis=2), tallies[..., 1], tallies[..., 3])


def _heterozygous_end(called: NDArray[Any], heterozygous: NDArray[Any], rate: float) -> int:
    """How many of the first loci have heterozygotes at the full rate, and not at that of errors."""
    expected = called * rate
    # At a duplicated site everyone is heterozygous, which shows no second copy.
    seen = np.minimum(heterozygous, 3 * expected + 1)
    support = np.cumsum(seen * -np.log(ERROR_HETEROZYGOTES) - expected * (1 - ERROR_HETEROZYGOTES))
    return int(support.argmax()) + 1 if support.max() > _LEAST_SUPPORT else 0


def _pseudoautosomal(calls: Calls, rows: Rows, carriers: Flags, rate: float) -> Flags:
    """Which of a contig's rows, in order of place, lie in an end where the carriers of one copy have two."""
    theirs = calls.of_samples(carriers)
    counts, singles = theirs.genotype_counts()[rows], theirs.single_trials()[rows]
    found = np.zeros(len(rows), bool)
    for way in (slice(None), slice(None, None, -1)):
        shown = _heterozygous_end(counts[way].sum(axis=1), counts[way, 1], rate)
        # A file that changes ploidy near there says exactly where.
        written = int((singles[way] > 0).argmax())
        found[way][: written if 2 * written > shown else shown] = True
    return found


def _rates(calls: Calls, autosomal: _Tally, rows: Rows) -> NDArray[Any]:
    """The share of each sample's calls that two copies would make heterozygous."""
    counts = calls.genotype_counts()[rows]
    frequency = (counts[:, 2] + counts[:, 1] / 2) / counts.sum(axis=1).clip(1)
    own = autosomal.heterozygotes[:, 0] / autosomal.calls[:, 0].clip(1)
    return np.where(autosomal.calls[:, 0] >= _FEWEST_AUTOSOMAL_CALLS, own, np.mean(2 * frequency * (1 - frequency)))


def _sex_linked(calls: Calls, rows: Rows, rates: NDArray[Any], recorded: Flags, unknown: Flags) -> tuple[Flags, Flags]:
    """Who has one copy of a contig, and which of its rows are pseudoautosomal."""
    windows = _Tally.of(calls, *np.array_split(rows, _WINDOWS))
    is_written = windows.singles.sum(axis=1) > _LEAST_HAPLOID * windows.calls.sum(axis=1)
    seen, called = (
        sliding_window_view(each, _RUN, axis=1).sum(axis=2) for each in (windows.heterozygotes, windows.calls)
    )
    suspected = unknown & lacks_heterozygotes(seen, called * rates[:, None]).any(axis=1)
    carriers = recorded | is_written | suspected
    if not carriers.any():
        return carriers, np.zeros(len(rows), bool)
    ends = _pseudoautosomal(calls, rows, carriers, rates[carriers].mean())
    # A long run of homozygosity does not reach from one end to the other.
    rest = _Tally.of(calls, rows[~ends])
    confirmed = lacks_heterozygotes(rest.heterozygotes[:, 0], rest.calls[:, 0] * rates)
    return recorded | is_written | (suspected & confirmed), ends


def find_ploidy(
    ds: xr.Dataset, calls: Calls, used: Flags, haploid_sexes: NDArray[np.uint8], sexes: NDArray[np.int8]
) -> Ploidy:
    """`calls` start with the used variants, as written. `haploid_sexes` has for each contig a bit for each such sex."""
    contig, variants = ds.variant_contig.values, np.flatnonzero(used)
    positions = ds.variant_position.values[variants] if "variant_position" in ds else np.zeros(len(variants))
    autosomal = _Tally.of(calls, np.flatnonzero(haploid_sexes[contig[variants]] == 0))
    is_haploid = 2 * autosomal.singles[:, 0] > autosomal.calls[:, 0]
    region, haploid = np.full(len(used), AUTOSOMAL, np.int32), [is_haploid, is_haploid]
    for index in np.intersect1d(np.flatnonzero(haploid_sexes), contig[variants]):
        region[contig == index] = len(haploid)
        if haploid_sexes[index] == EVERYONE:
            haploid.append(np.ones(len(sexes), bool))
            continue
        rows = np.flatnonzero(contig[variants] == index)
        rows = rows[np.argsort(positions[rows], kind="stable")]
        recorded = haploid_sexes[index] >> sexes & 1 == 1
        carriers, ends = _sex_linked(calls, rows, _rates(calls, autosomal, rows), recorded, sexes == UNKNOWN_SEX)
        region[variants[rows[ends]]] = PSEUDOAUTOSOMAL
        haploid.append(carriers | is_haploid)
        if carriers.any():
            counts = carriers.sum(), len(carriers), ends.sum()
            name = ds.contig_id.values[index]
            log.info("%s: %d of %d samples have one copy, but two at %d pseudoautosomal variants", name, *counts)
    return Ploidy(region, np.array(haploid))
