"""Files that hold a matrix of calls in rows of equal length, most of them at two bits a call."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks
from numpy.typing import NDArray
from upath import UPath

from popscale.io.lazy import lazy_calls, slices
from popscale.paths import is_local

_INDICES_PER_TAKE = 2**16


class ByteRows(NamedTuple):
    path: UPath
    #: The bytes before the first row, and from each row's start to the next's.
    offset: int
    stride: int

    def read(self, rows: slice, columns: slice) -> NDArray[np.uint8]:
        path, count, width = self.path, rows.stop - rows.start, columns.stop - columns.start
        first = self.offset + rows.start * self.stride + columns.start
        # The last row may lack what follows the columns, such as a line break.
        span = (count - 1) * self.stride + width
        # Over a network, one request for whole rows beats one for each row, unless most of it would be waste.
        if width == self.stride or (2 * width >= self.stride and not is_local(path)):
            data = np.frombuffer(path.fs.cat_file(path.path, start=first, end=first + span), np.uint8)
        elif is_local(path):
            data = np.memmap(path.path, np.uint8, "r", first, span)
        else:
            starts = list(range(first, first + span, self.stride))
            parts = path.fs.cat_ranges([path.path] * count, starts, [at + width for at in starts], on_error="raise")
            return np.frombuffer(b"".join(parts), np.uint8).reshape(count, width)
        return np.ascontiguousarray(np.ndarray((count, width), np.uint8, data, strides=(self.stride, 1)))


class Code:
    """The call that each two bits stand for, and how far to shift a byte for each of its four calls."""

    def __init__(self, calls: list[list[int]], shifts: tuple[int, int, int, int]) -> None:
        self.codes_of_byte = (np.arange(256)[:, None] >> np.array(shifts)) & 3
        calls_of_byte = np.array(calls, np.int8)[self.codes_of_byte].reshape(256, 8).view(np.uint64)[:, 0]
        self._calls_of_two_bytes = np.stack(np.meshgrid(calls_of_byte, calls_of_byte), axis=2).reshape(-1, 2)

    def read(self, file: ByteRows, rows: slice, columns: slice) -> NDArray[np.int8]:
        """`[rows, columns, 2]`, where a column is a call."""
        codes = file.read(rows, slice(columns.start // 4, -(-columns.stop // 4)))
        pairs = (np.append(codes, np.uint8(0)) if codes.size % 2 else codes.ravel()).view("<u2")
        decoded = np.empty((len(pairs), 2), np.uint64)
        # `take` first widens its indices, so give it no more than the cache holds.
        for first in range(0, len(pairs), _INDICES_PER_TAKE):
            part = slice(first, first + _INDICES_PER_TAKE)
            self._calls_of_two_bytes.take(pairs[part], axis=0, out=decoded[part], mode="clip")
        calls = decoded.ravel()[: codes.size].view(np.int8).reshape(len(codes), -1, 2)
        return calls[:, columns.start % 4 :][:, : columns.stop - columns.start]


def _unphased(read: Callable[[], NDArray[np.int8]]) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    calls = read()
    return calls, np.broadcast_to(False, calls.shape[:2])


def lazy_matrix(
    read: Callable[[slice, slice], NDArray[np.int8]], shape: tuple[int, int], chunk: tuple[int, int]
) -> xr.Dataset:
    """The call variables, from a function that reads some variants of some samples."""
    chunks = normalize_chunks(chunk, shape)
    readers = {
        (row, column): partial(_unphased, partial(read, variants, samples))
        for (row, variants), (column, samples) in product(*(enumerate(slices(axis)) for axis in chunks))
    }
    return lazy_calls(readers, chunks)
