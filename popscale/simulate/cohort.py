"""Unlinked SNPs and CNVs from the admixture model, with populations that drifted apart along a tree."""

from functools import partial

import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks
from numpy.typing import NDArray

from popscale import variables
from popscale.defaults import ADMIXED, LARGEST_K, MISSING_CALLS, RARE
from popscale.errors import require_between
from popscale.io.lazy import CHUNK_CALLS, lazy_calls, slices
from popscale.kernels.draws import draw_calls
from popscale.variables import MISSING

_DRIFT = (0.01, 0.1)
_CONTIGS = 22
_SPACING = 5_000
#: The most samples, and the most loci, in a simulation.
MOST = 20_000_000


def _drifted(
    ancestral: NDArray[np.float64], k: int, fst: tuple[float, float], rng: np.random.Generator
) -> NDArray[np.float32]:
    """`[loci, K]` frequencies: a random population splits until there are K, with Balding-Nichols drift."""
    populations = [ancestral]
    while len(populations) < k:
        parent = populations.pop(rng.integers(len(populations))).clip(1e-6, 1 - 1e-6)
        for drift in rng.uniform(*fst, size=2):
            populations.append(rng.beta(parent * (1 / drift - 1), (1 - parent) * (1 / drift - 1)))
    return np.column_stack(populations).astype(np.float32)


def _draw_chunk(
    frequencies: NDArray[np.float32], keys: NDArray[np.uint64], proportions: NDArray[np.float32], missing: float
) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    calls = draw_calls(frequencies, keys, proportions, missing)
    return calls, np.broadcast_to(False, calls.shape[:2])


def _lazy_draws(
    frequencies: NDArray[np.float32], proportions: NDArray[np.float32], missing: float, rng: np.random.Generator
) -> xr.Dataset:
    keys = rng.integers(2**64, size=len(frequencies), dtype=np.uint64)
    by_ancestry, samples = np.ascontiguousarray(proportions.T), len(proportions)
    chunks = normalize_chunks((max(16, CHUNK_CALLS // samples), samples), (len(frequencies), samples))
    readers = {
        (row, 0): partial(_draw_chunk, frequencies[loci], keys[loci], by_ancestry, missing)
        for row, loci in enumerate(slices(chunks[0]))
    }
    return lazy_calls(readers, chunks)


def _places(loci: int, count: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Contig indices and positions, evenly over the contigs."""
    contigs = np.arange(loci) * count // loci
    return contigs.astype(np.int32), (np.arange(loci) - np.searchsorted(contigs, contigs) + 1) * _SPACING


def numbered(prefix: str, count: int) -> NDArray[np.object_]:
    return np.array([f"{prefix}{index + 1}" for index in range(count)], object)


def simulate_cohort(
    *,
    samples: int,
    variants: int,
    k: int,
    cnvs: int = 0,
    contigs: int = _CONTIGS,
    fst: float | None = None,
    admixed: float = ADMIXED,
    rare: float = RARE,
    missing: float = MISSING_CALLS,
    seed: int = 0,
) -> xr.Dataset:
    """A lazy dataset with its truth in the `true_` variables. Calls are drawn only when they are used.

    Parameters
    ----------
    samples, variants, cnvs, contigs, k
        How many of each, and of populations, whose sizes are unequal.
    fst
        The drift along each branch of the tree. By default each is drawn from 0.01 to 0.1.
    admixed
        The share of people with mixed ancestry. The rest have one ancestry, which is their `sample_label`.
    rare
        The share of SNPs whose ancestral frequency is from 0.002 to 0.05. The rest are from 0.05 to 0.95.
    missing
        The share of calls that are missing.
    """
    drift = _DRIFT if fst is None else (fst, fst)
    for limits in (
        ("--samples", samples, 1, MOST),
        ("--variants", variants, 1, MOST),
        ("--cnvs", cnvs, 0, MOST),
        ("The number of contigs", contigs, 1, MOST),
        ("-k", k, 1, LARGEST_K),
        ("--fst", drift[0], 1e-6, 0.99),
        ("--admixed", admixed, 0, 1),
        ("--rare", rare, 0, 1),
        ("--missing", missing, 0, 1),
        ("--seed", seed, 0, 2**63),
    ):
        require_between(*limits)

    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(k, 4.0))
    home, mixed = rng.choice(k, samples, p=shares), rng.random(samples) < admixed
    proportions = np.where(mixed[:, None], rng.dirichlet(shares * k / 2, samples), np.eye(k)[home]).astype(np.float32)
    low = np.exp(rng.uniform(np.log(0.002), np.log(0.05), variants))
    snps = np.where(rng.random(variants) < rare, low, rng.uniform(0.05, 0.95, variants))
    frequencies = _drifted(np.append(snps, rng.uniform(0.02, 0.3, cnvs)), k, drift, rng)

    contig_ids, (indices, positions) = numbered("", contigs), _places(variants, contigs)
    ds = _lazy_draws(frequencies[:variants], proportions, missing, rng).assign(
        variables.dataset(
            sample_id=numbered("sample", samples),
            sample_label=np.where(mixed, "admixed", numbered("pop", k)[home]),
            contig_id=contig_ids,
            variant_contig=indices,
            variant_position=positions,
            variant_length=np.ones(variants, np.int32),
            variant_id=numbered("snp", variants),
            variant_allele=np.tile(np.array(["A", "G"], object), (variants, 1)),
            true_sample_ancestry=proportions,
            true_variant_ancestry_frequency=frequencies[:variants],
        )
    )
    if cnvs:
        present = _lazy_draws(frequencies[variants:], proportions, missing, rng).call_genotype.data[..., 0]
        indices, positions = _places(cnvs, contigs)
        deletions = variables.dataset(
            cnv_id=numbered("cnv", cnvs),
            cnv_contig=contig_ids[indices],
            cnv_start=positions + 1_000,
            cnv_end=positions + 3_000,
            cnv_copy_number=np.where(present == MISSING, present, 2 - present),
            true_cnv_ancestry_frequency=frequencies[variants:],
        )
        ds = ds.assign(deletions)
    return ds.assign_attrs(inputs=["simulated"])
