"""A number for each sample's two haplotypes, by which a result knows the genotypes that it was painted on."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale.engine.executor import Executor, Graph
from popscale.io.lazy import add_tasks, as_lazy, given_phase, slices
from popscale.variables import MISSING, PADDING

# The nine ordered pairs of missing, REF and ALT come before it.
_UNPHASED_HETEROZYGOTE = 9


def _weights(variants: int) -> NDArray[np.uint32]:
    """An odd number for each variant, by SplitMix64. Stored checksums depend on it, so it cannot be NumPy's choice."""
    mixed = np.arange(1, variants + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
    return (mixed >> 32 | 1).astype(np.uint32)


def _chunk_sums(weights: NDArray[np.uint32], calls: NDArray[Any], phased: NDArray[np.bool_]) -> NDArray[np.uint32]:
    """Whatever depends on the file's format is left out: how a haploid or an unphased call is written."""
    first, last = calls[..., 0], calls[..., :2][..., -1]
    second = np.where(last == PADDING, first, last)
    first, second = ((each.clip(MISSING, 1) + 1).astype(np.uint8) for each in (first, second))
    codes = 3 * first + second
    codes[(first * second == 2) & ~phased] = _UNPHASED_HETEROZYGOTE
    return np.einsum("v,vs->s", weights, codes)


def haplotype_checksums(ds: xr.Dataset, executor: Executor) -> NDArray[np.uint32]:
    calls = as_lazy(ds.call_genotype).rechunk({2: -1})
    weights, (rows, columns) = _weights(len(calls)), map(slices, calls.chunks[:2])
    work = {place: partial(_chunk_sums, weights[rows[place[0]]]) for place in np.ndindex(*calls.numblocks[:2])}
    graph: Graph = {}
    keys = add_tasks(graph, work, calls, given_phase(ds).rechunk(calls.chunks[:2]))
    checksums = np.zeros(ds.sizes["samples"], np.uint32)
    for (_, column), sums in zip(work, executor.run(graph, keys, {}), strict=True):
        checksums[columns[column]] += sums
    return checksums
