"""From a result's tracts to calls at any sites."""

from functools import partial

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks
from numpy.typing import NDArray

from popscale.io.lazy import chunk_shape, from_functions, slices
from popscale.kernels.linkage import Indices
from popscale.kernels.tracts import fill_calls

Table = NDArray[np.int32]


def tract_table(result: xr.Dataset) -> Table:
    """A row for each tract, by its start: the start, the stop, the haplotype and the ancestry."""
    haplotypes = 2 * result.tract_sample.values.astype(np.int64) + result.tract_copy.values
    table = np.column_stack([result.tract_start, result.tract_stop, haplotypes, result.tract_ancestry])
    return table[np.argsort(table[:, 0], kind="stable")].astype(np.int32)


def calls_at(table: Table, variants: Indices, samples: slice) -> NDArray[np.int8]:
    """`[variants, samples, 2]`, for variants in rising order. MISSING where no tract lies."""
    return fill_calls(table, variants, 2 * samples.start, 2 * samples.stop).reshape(len(variants), -1, 2)


def _chunk(table: Table, variants: slice, samples: slice) -> NDArray[np.int8]:
    return calls_at(table, np.arange(variants.start, variants.stop), samples)


def lazy_ancestry(result: xr.Dataset) -> da.Array:
    shape, table = (result.sizes["variants"], result.sizes["samples"]), tract_table(result)
    chunks, readers, live, taken = normalize_chunks(chunk_shape(shape[1]), shape), {}, table[:0], 0
    for row, variants in enumerate(slices(chunks[0])):
        begun = np.searchsorted(table[:, 0], variants.stop)
        live, taken = np.concatenate([live[live[:, 1] > variants.start], table[taken:begun]]), begun
        for column, samples in enumerate(slices(chunks[1])):
            mine = live[(live[:, 2] >= 2 * samples.start) & (live[:, 2] < 2 * samples.stop)]
            readers[row, column, 0] = partial(_chunk, mine, variants, samples)
    return from_functions(readers, (*chunks, (2,)), np.int8)
