"""Sequencing reads of known genotypes."""

from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from popscale import variables
from popscale.errors import require_between, require_seed
from popscale.io.evidence import READ_ERROR, from_depths
from popscale.io.lazy import as_lazy


def _reads(
    calls: NDArray[Any], depths: NDArray[Any], error: float, seed: int, block_id: Any = None
) -> NDArray[np.int16]:
    alts, refs = ((copies[..., 0].view(np.uint8) + copies[..., -1]) / 2 for copies in (calls > 0, calls == 0))
    means = np.stack([refs * (1 - error) + alts * error, alts * (1 - error) + refs * error], axis=2) * depths
    return np.random.default_rng([seed, 1, *block_id]).poisson(means).astype(np.int16)


def simulate_reads(ds: xr.Dataset, *, depth: ArrayLike, error: float = READ_ERROR, seed: int = 0) -> xr.Dataset:
    """Poisson reads at a mean `depth`, one for all samples or one for each, of which a share `error` are wrong.

    The result has `call_AD` and its `call_likelihood`. Its calls are all missing, and the old ones are
    `true_call_genotype`.
    """
    variables.require(ds, "call_genotype")
    calls = as_lazy(ds.call_genotype).rechunk({2: -1})
    depths = np.broadcast_to(np.asarray(depth, float), ds.sizes["samples"])
    for limits in (
        ("--depth", depths.min(), 0, 1000),
        ("--depth", depths.max(), 0, 1000),
        ("The read error", error, 1e-9, 0.4),
    ):
        require_between(*limits)
    by_sample = da.from_array(depths[None, :, None], (1, calls.chunks[1], 1))
    counts = da.map_blocks(
        _reads,
        calls,
        by_sample,
        error,
        require_seed(seed),
        chunks=(*calls.chunks[:2], (2,)),
        meta=np.empty((0, 0, 0), np.int16),
    )
    likelihoods = counts.map_blocks(
        from_depths, error, chunks=(*calls.chunks[:2], (3,)), meta=np.empty((0, 0, 0), np.float32)
    )
    unknown = variables.dataset(
        true_call_genotype=calls,
        call_genotype=da.full_like(calls, variables.MISSING, dtype=np.int8),
        call_genotype_mask=da.ones_like(calls, dtype=bool),
        call_genotype_phased=da.zeros(calls.shape[:2], chunks=calls.chunks[:2], dtype=bool),
        call_likelihood=likelihoods,
    )
    return ds.assign(unknown).assign(call_AD=(("variants", "samples", "AD_values"), counts))
