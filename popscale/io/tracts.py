"""Runs of a value along each haplotype, such as tracts of ancestry, expanded to calls at any sites."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks
from numpy.typing import NDArray

from popscale.io.lazy import chunk_shape, from_functions, slices
from popscale.kernels.tracts import fill_runs

#: A row for each run, in the order of their starts: the first variant, the one after the last, haplotype and value.
Runs = NDArray[np.int32]


def as_runs(starts: Any, stops: Any, haplotypes: Any, values: Any) -> Runs:
    return np.column_stack([starts, stops, haplotypes, values]).astype(np.int32)[np.argsort(starts, kind="stable")]


def tract_runs(result: xr.Dataset) -> Runs:
    haplotypes = 2 * result.tract_sample.values + result.tract_copy.values
    return as_runs(result.tract_start.values, result.tract_stop.values, haplotypes, result.tract_ancestry.values)


def values_at(runs: Runs, variants: NDArray[Any] | range, samples: slice, dtype: Any = np.int8) -> NDArray[Any]:
    """`[variants, samples, 2]`, for variants in rising order. -1 where no run lies."""
    values = np.empty((len(variants), 2 * (samples.stop - samples.start)), dtype)
    fill_runs(runs, np.asarray(variants, np.int64), 2 * samples.start, values)
    return values.reshape(len(variants), -1, 2)


def lazy_values(runs: Runs, variants: int, samples: int, dtype: Any = np.int8) -> da.Array:
    chunks = normalize_chunks(chunk_shape(samples), (variants, samples))
    readers, live, taken = {}, runs[:0], 0
    for row, sites in enumerate(slices(chunks[0])):
        begun = int(np.searchsorted(runs[:, 0], np.int32(sites.stop)))
        live = np.concatenate([live[live[:, 1] > sites.start], runs[taken:begun]])
        taken = begun
        for column, people in enumerate(slices(chunks[1])):
            crossing = live[(live[:, 2] >= 2 * people.start) & (live[:, 2] < 2 * people.stop)]
            readers[row, column, 0] = partial(values_at, crossing, range(sites.start, sites.stop), people, dtype)
    return from_functions(readers, (*chunks, (2,)), dtype)
