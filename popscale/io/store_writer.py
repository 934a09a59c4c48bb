"""Writing Zarr format 2, which old readers open too.

The zarr library writes the metadata. Chunks go straight from their codec to their files, since its own path
copies each several times and costs a millisecond for the smallest.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import dask.array as da
import dask.threaded
import numpy as np
import xarray as xr
import zarr
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef
from numcodecs import Blosc, VLenUTF8
from numpy.typing import NDArray
from upath import UPath

from popscale import progress
from popscale.io.store_chunks import BLOSC_BLOCK, BLOSC_LEVEL
from popscale.io.store_reader import address, plain_text

_TASKS_PER_THREAD = 48
_SPARSE = 0.01
_UNSHUFFLED = Blosc("lz4", BLOSC_LEVEL, Blosc.NOSHUFFLE, BLOSC_BLOCK)


@dataclass(frozen=True)
class _Target:
    path: UPath
    chunks: tuple[int, ...]
    compressor: Blosc

    def put(self, place: tuple[int, ...], values: NDArray[Any]) -> None:
        """Write one chunk. The format wants those at the edges at full size too."""
        values = plain_text(values)
        if values.shape != self.chunks:
            whole = np.full(self.chunks, "" if values.dtype == object else 0, values.dtype)
            whole[tuple(map(slice, values.shape))] = values
            values = whole
        content = VLenUTF8().encode(values.ravel()) if values.dtype == object else np.ascontiguousarray(values)
        # Each chunk's header says how it was packed. Shuffling is most of the work, and rare flags gain little by it.
        is_sparse = values.dtype == bool and np.count_nonzero(content) < _SPARSE * values.size
        compressor = _UNSHUFFLED if is_sparse else self.compressor
        self.path.fs.pipe_file(f"{self.path.path}/{'.'.join(map(str, place)) or 0}", compressor.encode(content))

    def put_all(self, values: NDArray[Any]) -> None:
        for place in np.ndindex(*(-(-size // chunk) for size, chunk in zip(values.shape, self.chunks, strict=True))):
            extents = tuple(slice(at * size, (at + 1) * size) for at, size in zip(place, self.chunks, strict=True))
            self.put(place, np.asarray(values[extents]))


def _attributes(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """As JSON can hold them. xarray makes an attribute of another store's fill value, and we use none."""
    return {
        name: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        for name, value in attrs.items()
        if name != "_FillValue"
    }


def _create(path: UPath, array: xr.Variable, sizes: Mapping[str, int]) -> _Target:
    chunks = tuple(max(1, min(size, sizes.get(str(dim), size))) for dim, size in array.sizes.items())
    # Flags are nearly all alike, so the faster codec costs them little room.
    codec = "lz4" if array.dtype == bool else "zstd"
    shuffle = Blosc.BITSHUFFLE if array.dtype.itemsize == 1 else Blosc.SHUFFLE
    target = _Target(path, chunks, Blosc(codec, BLOSC_LEVEL, shuffle, BLOSC_BLOCK))
    zarr.create_array(
        **address(path),
        shape=array.shape,
        dtype=str if array.dtype.kind in "OUST" else array.dtype,
        chunks=chunks,
        compressors=target.compressor,
        # With a fill value, xarray would read that value as NaN. With none, every chunk must be written.
        fill_value=None,
        attributes={**_attributes(array.attrs), "_ARRAY_DIMENSIONS": list(map(str, array.dims))},
        zarr_format=2,
    )
    return target


def _put_lazy(arrays: list[tuple[da.Array, _Target]]) -> None:
    """Write a row of chunks of every array at a time, so that what they share is read once and soon freed."""
    name, tasks = f"put-{uuid.uuid4().hex}", {}
    for number, (array, target) in enumerate(arrays):
        for place in np.ndindex(*array.numblocks):
            key = (name, *place[:1], number, *place[1:])
            tasks[key] = Task(key, target.put, place, TaskRef((array.name, *place)))
    graph = dict(da.optimize(HighLevelGraph.from_collections(name, tasks, [array for array, _ in arrays]), list(tasks)))
    rows = [list(keys) for _, keys in groupby(sorted(tasks), itemgetter(1))]
    # Threads read far ahead if given everything at once. A cluster's scheduler holds tasks back by itself.
    get = get_scheduler() or dask.threaded.get
    threads = dask.config.get("num_workers", None) or CPU_COUNT
    step = -(-_TASKS_PER_THREAD * threads // len(rows[0])) if get is dask.threaded.get else len(rows)
    with progress.step("Writing calls", "rows of chunks", len(rows)) as advance:
        for first in range(0, len(rows), step):
            keys = list(chain.from_iterable(batch := rows[first : first + step]))
            get(cull(graph, keys)[0], keys)
            for _ in batch:
                advance("")


def write_store(path: UPath, groups: Mapping[str, xr.Dataset], chunks: Mapping[str, int]) -> None:
    """Write datasets by group name, "" being the root. The files that make it a store come last."""
    lazy = []
    for group, ds in groups.items():
        for name, array in ds.variables.items():
            target = _create(path / group / str(name), array, chunks)
            if array.chunks and array.size:
                lazy.append((array.data.rechunk(target.chunks), target))
            else:
                target.put_all(array.values)
    if lazy:
        _put_lazy(lazy)
    for group, ds in groups.items():
        zarr.open_group(**address(path), path=group, mode="a", zarr_format=2, attributes=_attributes(ds.attrs))
    zarr.consolidate_metadata(zarr.open_group(**address(path), zarr_format=2).store, zarr_format=2)
