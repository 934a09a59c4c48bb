"""Admixed people made from real haplotypes, by the DBM-Admix paper's protocol."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort.genome import Genome, Maps, place
from popscale.defaults import GENERATIONS, RATE, SEGMENT_CM
from popscale.errors import InputError, OptionError, require_between, require_seed, some
from popscale.io.lazy import as_lazy
from popscale.io.tracts import Runs, as_runs, lazy_values
from popscale.kernels.likelihood import Doubles
from popscale.kernels.linkage import Indices
from popscale.simulate.cohort import MOST, numbered

_MOST_SEGMENTS = 2e8


def _events(
    genome: Genome, haplotypes: int, rate: float, rng: np.random.Generator
) -> tuple[Indices, Indices, Indices, NDArray[np.bool_]]:
    """Stretches between Poisson events at `rate` a cM: the start, stop, haplotype, and whether it opens a contig."""
    parts = []
    for contig in genome.contigs:
        cm, sites = genome.cm[contig.variants], contig.variants
        owners = np.arange(haplotypes).repeat(1 + rng.poisson(rate * np.ptp(cm), haplotypes))
        first = np.diff(owners, prepend=-1) > 0
        starts = np.where(first, 0, np.searchsorted(cm, rng.uniform(cm[0], cm[-1], len(owners))))
        starts = sites.start + starts[np.lexsort((starts, owners))]
        parts.append((starts, np.where(np.roll(first, -1), sites.stop, np.roll(starts, -1)), owners, first))
    starts, stops, owners, first = map(np.concatenate, zip(*parts, strict=True))
    return starts, stops, owners, first


def _mosaics(
    genome: Genome,
    haplotypes: int,
    pools: list[Indices],
    shares: Doubles,
    rates: tuple[float, float],
    rng: np.random.Generator,
) -> Runs:
    """The founder haplotype of each segment. Some of the events also redraw the ancestry."""
    starts, stops, owners, first = _events(genome, haplotypes, sum(rates), rng)
    redraws = first | (rng.random(len(first)) < rates[0] / sum(rates))
    ancestries = rng.choice(len(pools), redraws.sum(), p=shares)[redraws.cumsum() - 1]
    sizes = np.array(list(map(len, pools)))
    founders = np.concatenate(pools)[(sizes.cumsum() - sizes)[ancestries] + rng.integers(sizes[ancestries])]
    return as_runs(starts, stops, owners, founders)


def _switches(genome: Genome, samples: int, rate: float, rng: np.random.Generator) -> Runs:
    starts, stops, owners, _ = _events(genome, samples, rate, rng)
    return as_runs(starts, stops, 2 * owners, np.arange(len(starts)) % 2)


def _switched(sources: NDArray[np.int32], flips: NDArray[np.int8]) -> NDArray[np.int32]:
    return np.where(flips[..., :1] > 0, sources[..., ::-1], sources)


def _copied(
    error: float, seed: int, sources: NDArray[np.int32], founders: NDArray[Any], block_id: Any = None
) -> NDArray[np.int8]:
    flat = founders.reshape(len(founders), -1)
    calls = flat.ravel().take(sources + (np.arange(len(flat), dtype=np.int32) * flat.shape[1])[:, None, None])
    rng = np.random.default_rng([seed, *block_id])
    wrong = rng.integers(calls.size, size=rng.poisson(error * calls.size / 2))
    calls.ravel()[wrong] = calls.ravel()[wrong] == 0
    return np.where(sources < 0, variables.MISSING, calls).astype(np.int8)


def _proportions(runs: Runs, ancestries: Indices, genome: Genome, samples: int) -> Doubles:
    reached = np.append(0, np.diff(np.nan_to_num(genome.cm), append=0).clip(0).cumsum())
    for contig in genome.contigs:
        reached[contig.variants.stop :] -= reached[contig.variants.stop] - reached[contig.variants.stop - 1]
    lengths = np.zeros((samples, ancestries.max() + 1))
    np.add.at(lengths, (runs[:, 2] // 2, ancestries[runs[:, 3]]), reached[runs[:, 1]] - reached[runs[:, 0]])
    return lengths / lengths.sum(axis=1, keepdims=True)


def simulate_admixture(
    founders: xr.Dataset,
    *,
    samples: int,
    generations: float = GENERATIONS,
    shares: Mapping[str, float] | None = None,
    segment_cm: float = SEGMENT_CM,
    switch_errors: float = 0.0,
    genotype_errors: float = 0.0,
    map: Maps = None,
    rate: float = RATE,
    seed: int = 0,
) -> xr.Dataset:
    """A lazy dataset of mosaics of phased `founders`, with `true_call_ancestry` indexing `population_id`.

    Parameters
    ----------
    founders
        Their `sample_label` is their population.
    generations
        Each haplotype redraws its population so many times a Morgan. With 0, each contig has one.
    shares
        The weight of each population to use. By default all count alike.
    segment_cm
        The mean length that is copied from one founder.
    switch_errors, genotype_errors
        Phase switches for each cM, and the share of calls with a wrong allele.
    """
    variables.require(founders, "call_genotype", "sample_label", source="The founders' dataset")
    for limits in (
        ("--samples", samples, 1, MOST),
        ("--generations", generations, 0, 1e4),
        ("--segment-cm", segment_cm, 1e-3, 1e6),
        ("--switch-errors", switch_errors, 0, 100),
        ("--genotype-errors", genotype_errors, 0, 1),
    ):
        require_between(*limits)
    labels = founders.sample_label.values.repeat(2)
    rng = np.random.default_rng(require_seed(seed))
    genome = place(founders, map, rate)
    weights = pd.Series(shares or dict.fromkeys(set(labels) - {""}, 1.0), dtype=float).sort_index()
    if not len(weights) or set(weights.index) - set(labels) or not (weights >= 0).all() or not weights.sum() > 0:
        raise OptionError(
            f"Cannot use the shares {weights.to_dict()}. Give weights for some of: {some(sorted(set(labels)), 30)}."
        )
    head = founders.isel(variants=slice(500))
    unphased = (head.call_genotype.max("ploidy") > head.call_genotype.min("ploidy")) & (
        head.call_genotype.min("ploidy") >= 0
    )
    if (
        founders.sizes["ploidy"] != 2
        or (unphased & ~head.get("call_genotype_phased", np.False_)).sum() > 0.05 * unphased.sum()
    ):
        raise InputError("The founders are not phased diploids. Run popscale phase on them first.")
    rates = generations / 100, 1 / segment_cm
    if 2 * samples * (sum(rates) + switch_errors) * sum(genome.span(each) for each in genome.contigs) > _MOST_SEGMENTS:
        raise OptionError(f"That is over {_MOST_SEGMENTS:,.0f} segments. Lower --samples, or raise --segment-cm.")

    pools = [np.flatnonzero(labels == name) for name in weights.index]
    runs = _mosaics(genome, 2 * samples, pools, (weights / weights.sum()).to_numpy(), rates, rng)
    shape = (founders.sizes["variants"], samples)
    sources = lazy_values(runs, *shape, np.int32)
    if switch_errors:
        sources = da.map_blocks(
            _switched, sources, lazy_values(_switches(genome, samples, switch_errors, rng), *shape), meta=sources._meta
        )
    meta = np.empty((0, 0, 0), np.int8)
    ancestries = weights.index.get_indexer(pd.Index(labels, dtype=object))
    haplotypes = as_lazy(founders.call_genotype).rechunk((sources.chunks[0], -1, -1))
    calls = da.map_blocks(_copied, genotype_errors, seed, sources, haplotypes, chunks=sources.chunks, meta=meta)
    simulated = variables.dataset(
        sample_id=numbered("admixed", samples),
        population_id=weights.index.to_numpy(object),
        call_genotype=calls,
        call_genotype_mask=calls < 0,
        call_genotype_phased=da.ones(shape, chunks=sources.chunks[:2], dtype=bool),
        true_call_ancestry=sources.map_blocks(partial(np.take, np.append(ancestries, -1).astype(np.int8)), meta=meta),
        true_sample_ancestry=_proportions(runs, ancestries, genome, samples),
    )
    return (
        founders.drop_dims(["samples", "populations"], errors="ignore")
        .assign(simulated)
        .assign_attrs(inputs=["admixed"])
    )
