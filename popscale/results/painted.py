"""A local result beside the haplotypes that it was painted on."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.engine.executor import Resources, here, open_executor
from popscale.errors import InputError, some
from popscale.io.gvcf import with_reference_calls
from popscale.io.lazy import as_lazy, given_phase
from popscale.kernels.likelihood import Floats
from popscale.local.checksum import haplotype_checksums
from popscale.variables import MISSING

_OF_A_RECORD = ("variant_length", "variant_quality", "variant_filter", "filter_id")
# Painted haplotypes show about all the agreement that is expected, and others none. The line between is drawn low, and
# only where the expected agreement is many standard errors, since a wrong refusal has no mend.
_LEAST_AGREEMENT, _STANDARD_ERRORS = 0.3, 6


def _keys(ds: xr.Dataset) -> dict[str, pd.MultiIndex]:
    """What tells each sample and each variant from the others, even from its repeats."""
    sites = ds.contig_id.values[ds.variant_contig.values], ds.variant_position.values, *ds.variant_allele.values.T[:2]
    tables = {"samples": pd.DataFrame({"id": ds.sample_id.values}), "variants": pd.DataFrame(dict(enumerate(sites)))}
    return {
        dim: pd.MultiIndex.from_frame(table.assign(copy=table.groupby(list(table)).cumcount()))
        for dim, table in tables.items()
    }


def _aligned(genotypes: xr.Dataset, result: xr.Dataset) -> xr.Dataset:
    """The result's own samples and variants, in its order."""
    variables.require(genotypes, "call_genotype", "variant_allele", source="The input")
    genotypes = with_reference_calls(genotypes, result, "the result")
    ours, theirs = _keys(result), _keys(genotypes)
    for dim in ours:
        places = theirs[dim].get_indexer(ours[dim])
        if lacking := (places < 0).sum():
            raise InputError(f"The genotypes lack {lacking:,} of the result's {dim}. {_mend(result)}")
        genotypes = genotypes if ours[dim].equals(theirs[dim]) else genotypes.isel({dim: places})
    return genotypes


def _mend(result: xr.Dataset) -> str:
    if result.attrs.get("rephased"):
        return "The input was not phased, so give the .phased.vcf.gz that the run wrote."
    return "Give the files that were painted, with the options that they were read with."


def _by_chunk(function: Any, result: xr.Dataset, genotypes: xr.Dataset, dtype: Any, **chunks: int) -> da.Array:
    """`function(calls, phased, ancestry, frequencies)`, whose result has three axes as the calls do."""
    calls = as_lazy(genotypes.call_genotype)[..., :2].rechunk({2: -1})
    calls = calls if calls.shape[2] == 2 else da.concatenate([calls, da.full_like(calls, MISSING)], 2).rechunk({2: -1})
    ancestry = as_lazy(result.call_ancestry).rechunk(calls.chunks)
    frequencies = da.from_array(result.variant_ancestry_frequency.values, (calls.chunks[0], -1), name=False)
    operands = calls, "vsp", given_phase(genotypes), "vs", ancestry, "vsp", frequencies, "vk"
    meta = np.empty((0, 0, 0), dtype)
    return da.blockwise(function, "vsp", *operands, adjust_chunks=chunks, concatenate=True, meta=meta)


def _heterozygotes(calls: NDArray[Any]) -> NDArray[np.bool_]:
    first, second = calls[..., 0], calls[..., 1]
    return ((first > 0) != (second > 0)) & ((first | second) >= 0)


def _copy_frequencies(where: NDArray[np.bool_], ancestry: NDArray[np.int8], frequencies: Floats) -> Floats:
    """`[2, calls]`: ALT's frequency in each copy's ancestry, or NaN."""
    sites, _ = np.nonzero(where)
    painted = ancestry[where]
    return np.where(painted >= 0, frequencies[sites[:, None], painted.clip(0)], np.nan).T


def _agreement(calls: NDArray[Any], _: object, ancestry: NDArray[np.int8], frequencies: Floats) -> NDArray[Any]:
    """For each sample, how far ALT lies on the copy whose ancestry has more of it: as seen, expected, and by chance."""
    where = _heterozygotes(calls)
    p, q = _copy_frequencies(where, ancestry, frequencies)
    gap = np.nan_to_num(p - q)
    seen = np.where(calls[where][:, 0] > 0, gap, -gap)
    expected = gap**2 / np.fmax(p + q - 2 * p * q, 1e-6)
    _, samples = np.nonzero(where)
    return np.column_stack([np.bincount(samples, each, where.shape[1]) for each in (seen, expected, gap**2)])[None]


def _differing(result: xr.Dataset, genotypes: xr.Dataset) -> NDArray[np.bool_]:
    """Whose haplotypes are not those painted. A result with no checksums can tell only by how well they fit it."""
    if "sample_haplotype_checksum" in result:
        with open_executor(Resources(), 0) as executor:
            return haplotype_checksums(genotypes, executor) != result.sample_haplotype_checksum.values
    with here():
        by_sample = _by_chunk(_agreement, result, genotypes, np.float64, v=1, p=3).sum(axis=0).compute()
    seen, expected, variance = np.vstack([by_sample, by_sample.sum(axis=0)]).T
    misfits = (seen < _LEAST_AGREEMENT * expected) & (expected > _STANDARD_ERRORS * np.sqrt(variance))
    return misfits[:-1] | misfits[-1]


def _as_haplotypes(
    calls: NDArray[Any], phased: NDArray[np.bool_], ancestry: NDArray[np.int8], frequencies: Floats
) -> NDArray[Any]:
    """An unphased heterozygote's ALT goes to the copy whose ancestry has more of it. An absent copy is missing."""
    haplotypes = calls.clip(MISSING)
    where = _heterozygotes(calls) & ~phased
    p, q = _copy_frequencies(where, ancestry, frequencies)
    pairs = haplotypes[where]
    turned = np.where(pairs[:, 0] > 0, p < q, p > q)
    haplotypes[where] = np.where(turned[:, None], pairs[:, ::-1], pairs)
    return haplotypes


def with_haplotypes(result: xr.Dataset, genotypes: xr.Dataset) -> xr.Dataset:
    """The result with two phased alleles for every call, as Tractor needs. Other genotypes are refused."""
    genotypes = _aligned(genotypes, result)
    if (differing := _differing(result, genotypes)).any():
        raise InputError(
            f"These are not the haplotypes that were painted: the calls or the phase differ in {differing.sum():,} of "
            f"{len(differing):,} samples ({some(result.sample_id.values[differing])}). {_mend(result)}"
        )
    calls = _by_chunk(_as_haplotypes, result, genotypes, genotypes.call_genotype.dtype)
    phased = da.ones(calls.shape[:2], chunks=calls.chunks[:2], dtype=bool)
    kept = [name for name in (*variables.ANNOTATIONS, *variables.RESULT_VARIABLES) if name in result]
    records = genotypes[[name for name in _OF_A_RECORD if name in genotypes]]
    return result[kept].assign(records).assign(variables.dataset(call_genotype=calls, call_genotype_phased=phased))
