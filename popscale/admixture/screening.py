"""The maximum at every K, on one set of people and loci, with none left in that would make a false ancestry."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale.admixture.families import Families, find_families
from popscale.admixture.regions import find_region
from popscale.admixture.search import Optimum, Search
from popscale.cohort import kinship
from popscale.cohort.inbreeding import HOMOZYGOUS_NOTE, homozygous_samples
from popscale.cohort.load import Cohort
from popscale.errors import some
from popscale.kernels.linkage import Indices

log = logging.getLogger(__name__)

# Each fit after the first is without what the one before it found.
_MOST_FITS = 5
# Comparing every pair of so many samples takes about a second.
_FEW_ENOUGH_TO_PAIR = 5000
# Past this share of the loci, it is the whole input that is too short to average over regions.
_MOST_LEFT_OUT = 0.3


@dataclass(frozen=True)
class Screened:
    search: Search
    optima: dict[int, Optimum]
    #: For each K, the ancestries that relatives still bend.
    families: dict[int, NDArray[np.bool_]]
    #: Who was set aside, and whose calls count as one allele.
    relatives: NDArray[np.bool_]
    homozygous: NDArray[np.bool_]
    #: Those left out, as `contig:start-end`.
    regions: list[str]
    warnings: list[str]


def _region_name(ds: xr.Dataset, cohort: Cohort, rows: Indices) -> str:
    marks = cohort.marks(rows)
    if np.any(marks.get("variant", False)):
        contig = ds.contig_id.values[ds.variant_contig.values[marks["variant"].argmax()]]
    else:
        contig = ds.cnv_contig.values[marks["cnv"].argmax()]
    return f"{contig}:{cohort.places[rows[0], 1]}-{cohort.places[rows[-1], 1]}"


def _merged(regions: list[Indices]) -> list[Indices]:
    """Several K may find one region, with different ends. The first finding stands."""
    kept: list[Indices] = []
    for rows in filter(len, regions):
        if not any(np.isin(rows, other).any() for other in kept):
            kept.append(rows)
    return kept


def _still_there(ds: xr.Dataset, cohort: Cohort, k: int, families: Families, region: Indices, mend: str) -> list[str]:
    found = []
    if families.samples.any():
        who = some(ds.sample_id.values[families.samples], 6)
        found.append(
            f"K={k}: close relatives ({who}) make or bend an ancestry, which distorts everyone's shares. {mend}"
        )
    if len(region):
        found.append(f"K={k}: one region, {_region_name(ds, cohort, region)}, makes an ancestry. {mend}")
    return found


def screened_optima(
    ds: xr.Dataset,
    cohort: Cohort,
    ks: list[int],
    searching: Callable[[Cohort], AbstractContextManager[Search]],
    stack: ExitStack,
    mending: bool,
) -> Screened:
    """Unless it is `mending`, it counts every call as written, and only warns. The last search stays on the `stack`."""
    homozygous = homozygous_samples(cohort)
    if mending and homozygous.any():
        log.info(HOMOZYGOUS_NOTE, f"{homozygous.sum():,}", some(ds.sample_id.values[homozygous], 10))
        cohort = replace(cohort, calls=cohort.calls.with_one_trial(homozygous)).of_samples(cohort.called)

    aside, left_out, warnings, loci = np.zeros(len(homozygous), bool), [], [], cohort.calls.loci
    for fits_left in reversed(range(_MOST_FITS)):
        search = stack.enter_context(searching(cohort))
        named = len(search.names)
        free = cohort.called if search.known is None else cohort.called & (search.known < 0)
        optima = {k: search.optimum(k) for k in ks}
        families = {k: find_families(cohort, homozygous, each.best.q, each.best.f, free) for k, each in optima.items()}
        regions = {k: find_region(cohort, each.best.f) if k > named else np.empty(0, int) for k, each in optima.items()}

        relatives = np.any([each.samples for each in families.values()], axis=0)
        if relatives.any() and aside.any() and cohort.called.sum() <= _FEW_ENOUGH_TO_PAIR:
            # One family has only made way for the next.
            pairs = kinship.relatives(cohort, np.flatnonzero(cohort.called), cohort.well_called()).pairs
            relatives |= kinship.redundant(pairs, (~relatives).astype(np.int64)) & free
        if (cohort.called & ~relatives).sum() < ks[-1]:
            relatives[:] = False
        stretches = _merged(list(regions.values()))
        if cohort.calls.loci - sum(map(len, stretches)) < (1 - _MOST_LEFT_OUT) * loci:
            stretches = []
        if not (mending and fits_left and (relatives.any() or stretches)):
            break

        stack.close()
        if relatives.any():
            at = some((str(k) for k in ks if families[k].samples.any()), 10)
            log.info("Close relatives would make or bend an ancestry at K=%s, so the fit starts again without them", at)
            aside |= relatives
            cohort = cohort.of_samples(cohort.called & ~relatives)
        for rows in stretches:
            left_out.append(_region_name(ds, cohort, rows))
            warnings.append(
                f"One region, {left_out[-1]}, would make an ancestry, as an inversion does. Its {len(rows):,} loci "
                "are left out at every K"
            )
            log.info("One region, %s, would make an ancestry, so the fit starts again without it", left_out[-1])
        if stretches:
            cohort = cohort.narrowed(np.setdiff1d(np.arange(cohort.calls.loci), np.concatenate(stretches)))

    if aside.any():
        warnings.append(
            f"Close relatives or duplicates would make or bend an ancestry. Left out of the fit at every K, and then "
            f"projected: {aside.sum():,} ({some(ds.sample_id.values[aside], 10)})"
        )
    mend = "Give --qc, or more of the genome" if mending else "The default estimate fits without them"
    for k in ks:
        warnings += _still_there(ds, cohort, k, families[k], regions[k], mend)
    bent = {k: each.ancestries for k, each in families.items()}
    return Screened(search, optima, bent, aside, homozygous & mending, left_out, warnings)
