"""Dask arrays over files, and the size of their chunks."""

import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from numpy.typing import NDArray

from popscale import progress, variables

#: Calls in a chunk: large beside a task's overhead, and small enough for every thread to hold a few.
CHUNK_CALLS = 2**22
_WIDEST_CHUNK = 2**15
_CHUNKS_PER_BATCH = 16


def chunk_shape(samples: int) -> tuple[int, int]:
    """Variants and samples in a chunk of a source that can be cut either way."""
    width = min(samples, _WIDEST_CHUNK)
    return max(256, CHUNK_CALLS // width), width


def lazy_calls(
    readers: Mapping[tuple[int, int], Callable[[], tuple[NDArray[np.int8], NDArray[np.bool_]]]],
    chunks: tuple[Sequence[int], Sequence[int]],
) -> xr.Dataset:
    """The call variables, from a function for each chunk that reads its genotypes and their phases."""
    source = f"read-{uuid.uuid4().hex}"
    reads = {(source, *place): Task((source, *place), reader) for place, reader in readers.items()}

    def part(index: int, dtype: Any, *more_chunks: tuple[int]) -> da.Array:
        name = f"calls{index}-{source}"
        keys = {place: (name, *place, *(0 for _ in more_chunks)) for place in readers}
        tasks = {key: Task(key, itemgetter(index), TaskRef((source, *place))) for place, key in keys.items()}
        all_chunks = (*map(tuple, chunks), *more_chunks)
        return da.Array(reads | tasks, name, all_chunks, meta=np.empty((0,) * len(all_chunks), dtype))

    genotypes = part(0, np.int8, (2,))
    return variables.dataset(
        call_genotype=genotypes, call_genotype_mask=genotypes < 0, call_genotype_phased=part(1, np.bool_)
    )


def from_functions(
    readers: Mapping[Any, Callable[[], NDArray[Any]]], chunks: Sequence[Sequence[int]], dtype: Any
) -> da.Array:
    """An array from a function for each chunk."""
    name = f"chunks-{uuid.uuid4().hex}"
    tasks = {(name, *place): Task((name, *place), reader) for place, reader in readers.items()}
    return da.Array(tasks, name, tuple(map(tuple, chunks)), meta=np.empty((0,) * len(chunks), dtype))


def add_tasks(
    graph: dict[Hashable, Any], work: Mapping[tuple[int, int], Callable[..., Any]], *arrays: da.Array
) -> list[Hashable]:
    """Add a task on the arrays' chunks at each place, fused with their reading so that only its result travels."""
    name, tasks = f"pack-{uuid.uuid4().hex}", {}
    for place, function in work.items():
        chunks = (TaskRef((array.name, *place, *(0,) * (array.ndim - 2))) for array in arrays)
        tasks[name, *place] = Task((name, *place), function, *chunks)
    if tasks:
        graph.update(da.optimize(HighLevelGraph.from_collections(name, tasks, arrays), list(tasks)))
    return list(tasks)


def as_lazy(array: xr.DataArray) -> da.Array:
    """A call variable as a Dask array, whether or not it was one."""
    chunks = (*chunk_shape(array.sizes["samples"]), -1)[: array.ndim]
    return array.data if array.chunks else da.from_array(array.values, chunks, name=False)


def given_phase(ds: xr.Dataset) -> da.Array:
    """With no record of phase, nothing counts as phased."""
    if "call_genotype_phased" in ds:
        return as_lazy(ds.call_genotype_phased)
    return da.zeros(ds.call_genotype.shape[:2], chunks=as_lazy(ds.call_genotype).chunks[:2], dtype=bool)


def encoded_rows(encode: Callable[..., bytes], *arrays: da.Array) -> Iterator[bytes]:
    """`encode` of each run of variants across all samples, in order, with only a few in memory at once."""
    calls = arrays[0]
    rows = calls.chunks[0] if calls.numblocks[1] == 1 else max(1, CHUNK_CALLS // calls.shape[1])
    whole = [array.rechunk((rows, *(-1,) * (array.ndim - 1))) for array in arrays]
    chunks = [
        dask.delayed(encode)(*each) for each in zip(*(array.to_delayed().ravel() for array in whole), strict=True)
    ]
    with progress.step("Writing calls", "chunks", len(chunks)) as advance:
        for first in range(0, len(chunks), _CHUNKS_PER_BATCH):
            for encoded in dask.compute(*chunks[first : first + _CHUNKS_PER_BATCH]):
                yield encoded
                advance("")


def slices(lengths: Sequence[int]) -> list[slice]:
    """The slice of each chunk along an axis."""
    return [slice(int(stop) - length, int(stop)) for stop, length in zip(np.cumsum(lengths), lengths, strict=True)]
