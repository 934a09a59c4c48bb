"""Dask arrays over files, and the size of their chunks."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import Task, TaskRef
from numpy.typing import NDArray

from popscale import variables

#: Calls in a chunk: large beside a task's overhead, and small enough for every thread to hold a few.
CHUNK_CALLS = 2**22
_WIDEST_CHUNK = 2**15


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


def slices(lengths: Sequence[int]) -> list[slice]:
    """The slice of each chunk along an axis."""
    return [slice(int(stop) - length, int(stop)) for stop, length in zip(np.cumsum(lengths), lengths, strict=True)]
