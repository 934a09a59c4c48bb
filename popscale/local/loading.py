"""Putting the input and its references on the engine as haplotypes, phasing them first if need be."""

import logging
from typing import NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort.genome import Genome
from popscale.engine.executor import Executor, Resources
from popscale.errors import some
from popscale.io.lazy import as_lazy, given_phase
from popscale.local.haplotypes import Haplotypes, Source
from popscale.local.layout import Layout
from popscale.local.panel import Panel
from popscale.local.phase import Helpers, Phaser
from popscale.local.references import References

log = logging.getLogger(__name__)

# Someone with fewer unphased heterozygotes than this share just has them taken as missing.
_FEW_UNPHASED = 0.02


class Loaded(NamedTuple):
    haplotypes: Haplotypes
    #: The input's new call variables if it had to be phased, and otherwise nothing.
    phased: xr.Dataset


def _helpers(known: References) -> Helpers | None:
    """The references at every variant of the input, to phase it with."""
    if known.outside is None or "sample_id" not in known.outside:
        return None
    calls, phased = as_lazy(known.outside.call_genotype)[..., :2], given_phase(known.outside)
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

    if "call_likelihood" in ds:
        phased = phaser.calls(ds, genome, _helpers(known))
    haplotypes, unphased, called = pack()
    if unphased.any():
        del haplotypes
        if unphased[panel.columns].any():
            log.info(
                "Phasing the input, since these samples are not phased: %s",
                some(ds.sample_id.values[unphased[panel.columns]]),
            )
            phased = phaser.calls(ds, genome, _helpers(known))
        if outside is not None and unphased[: panel.first_sample].any():
            log.info("Phasing the references")
            outside = phaser.calls(outside, genome.at(known.shared))
        haplotypes = pack()[0]
    if not (called := called[panel.columns]).all():
        log.warning(
            "Samples with no calls, and so no estimate: %d (%s)", (~called).sum(), some(ds.sample_id.values[~called])
        )
    return Loaded(haplotypes, phased)
