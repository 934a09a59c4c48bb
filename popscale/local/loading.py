"""Putting the input and its references on the engine as haplotypes, phasing them first if need be."""

import logging
from typing import NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort.genome import Genome
from popscale.cohort.survey import survey
from popscale.engine.executor import Executor, Resources, open_executor
from popscale.errors import some
from popscale.io.lazy import as_lazy, given_phase
from popscale.kernels.linkage import Indices
from popscale.local.haplotypes import Haplotypes, Source
from popscale.local.layout import Layout
from popscale.local.panel import Panel
from popscale.local.phase import Helpers, Phaser
from popscale.local.phase_sets import in_fragments
from popscale.local.references import References

log = logging.getLogger(__name__)

# Someone with fewer unphased heterozygotes than this share just has them taken as missing.
_FEW_UNPHASED = 0.02


class Loaded(NamedTuple):
    haplotypes: Haplotypes
    #: The input's new call variables if it had to be phased, and otherwise nothing.
    phased: xr.Dataset


class Checked(NamedTuple):
    #: The input and the references, with as many alleles in each call as the person has copies there.
    ds: xr.Dataset
    known: References
    #: For each variant, whether it counts as evidence, and its region of ploidy.
    usable: NDArray[np.bool_]
    regions: Indices


def checked(ds: xr.Dataset, known: References, resources: Resources) -> Checked:
    """Refuse calls that cannot be painted. One inbred person has no site that varies, but references will do."""
    is_alone = ds.sizes["samples"] == 1 and known.outside is not None
    with open_executor(resources, 0) as executor:
        found = survey(ds, executor, varied=not (is_alone and (as_lazy(ds.call_genotype) > 0).any().compute()))
        usable = known.shared & ~found.repeated & ~found.flipped
        if known.outside is not None and "sample_id" in known.outside:
            theirs = survey(known.outside, executor, "The references")
            usable[known.shared] &= ~theirs.flipped
            known = known._replace(outside=theirs.ploidy.written_into(known.outside))
    return Checked(found.ploidy.written_into(ds), known, usable, found.ploidy.region.astype(np.int64))


def _helpers(known: References, fragmented: NDArray[np.bool_]) -> Helpers | None:
    """The references at every variant of the input, to phase it with."""
    if known.outside is None or "sample_id" not in known.outside:
        return None
    calls, phased = as_lazy(known.outside.call_genotype)[..., :2], given_phase(known.outside) & ~fragmented
    if known.swapped.any():
        calls = da.where(known.swapped[:, None, None] & (calls >= 0), (calls == 0).astype(np.int8), calls)
    if known.shared.all():
        return Helpers(calls, phased)
    rows = (known.shared.cumsum() - 1).clip(0)
    return Helpers(da.where(known.shared[:, None, None], calls[rows], np.int8(variables.MISSING)), phased[rows])


def load(
    ds: xr.Dataset,
    genome: Genome,
    layout: Layout,
    panel: Panel,
    known: References,
    executor: Executor,
    resources: Resources,
    seed: int,
) -> Loaded:
    used = np.zeros(ds.sizes["variants"], bool)
    used[layout.variants] = True
    phaser = Phaser(executor, resources, seed)
    phased = xr.Dataset()
    outside = known.outside

    def pack() -> tuple[Haplotypes, NDArray[np.bool_], NDArray[np.bool_]]:
        parts = [(phased or ds, used, np.zeros_like(used), panel.columns)]
        if outside is not None:
            parts.append((outside, used[known.shared], known.swapped, np.arange(panel.first_sample)))
        sources = [Source(as_lazy(each.call_genotype), given_phase(each), *rest) for each, *rest in parts]
        haplotypes = Haplotypes(executor, sources, panel.donors)
        phased_sites, unphased_sites, alleles = haplotypes.tallies()
        return haplotypes, unphased_sites > _FEW_UNPHASED * phased_sites, alleles + unphased_sites > 0

    fragmented = np.zeros(0, bool) if outside is None else in_fragments(outside, genome.at(known.shared).contigs)
    helpers = _helpers(known, fragmented)
    if "call_likelihood" in ds or in_fragments(ds, layout.contigs).any():
        log.info("Phasing the input, since it has uncertain calls or several phase sets on a contig")
        phased = phaser.calls(ds, genome, helpers)
    haplotypes, unphased, called = pack()
    unphased[: panel.first_sample] |= fragmented
    if unphased.any():
        del haplotypes
        if unphased[panel.columns].any():
            log.info(
                "Phasing the input, since these samples are not phased: %s",
                some(ds.sample_id.values[unphased[panel.columns]]),
            )
            phased = phaser.calls(ds, genome, helpers)
        if outside is not None and unphased[: panel.first_sample].any():
            log.info("Phasing the references")
            outside = phaser.calls(outside, genome.at(known.shared))
        haplotypes = pack()[0]
    if not (called := called[panel.columns]).all():
        log.warning(
            "Samples with no calls, and so no estimate: %d (%s)", (~called).sum(), some(ds.sample_id.values[~called])
        )
    return Loaded(haplotypes, phased)
