"""Finding the chunks that a store has lost.

Zarr reads an absent chunk as zeros. We write every chunk, but other programs may leave out those that hold only zeros.
"""

import json
import logging
from functools import cached_property

import numpy as np
import zarr
from upath import UPath

from popscale import variables
from popscale.errors import InputError

log = logging.getLogger(__name__)

#: Our arrays are packed so. Unlike attributes, that does not pass to another program's copy of them.
BLOSC_LEVEL, BLOSC_BLOCK = 1, 2**18
# No chunk of these can be blank.
_NEVER_BLANK = ("sample_id", "variant_allele")

_Place = tuple[int, ...]


class _Array:
    """A stored array and its files."""

    def __init__(self, path: UPath, array: zarr.Array) -> None:
        self.path, self._array = path, array
        self.chunk_shape = array.shards or array.chunks
        self._grid = [-(-size // max(chunk, 1)) for size, chunk in zip(array.shape, self.chunk_shape, strict=True)]

    @property
    def is_ours(self) -> bool:
        packings = [(getattr(each, "clevel", 0), getattr(each, "blocksize", 0)) for each in self._array.compressors]
        return self._array.metadata.fill_value is None and packings == [(BLOSC_LEVEL, BLOSC_BLOCK)]

    @cached_property
    def sizes(self) -> dict[_Place, int]:
        """Of the chunks that have a file."""
        files = self.path.fs.find(self.path.path, detail=True)
        keys = ((place, f"{self.path.path}/{self._key(place)}") for place in np.ndindex(*self._grid))
        return {place: files[key]["size"] for place, key in keys if key in files}

    @cached_property
    def absent(self) -> list[_Place]:
        return [place for place in np.ndindex(*self._grid) if place not in self.sizes]

    def _key(self, place: _Place) -> str:
        return self._array.metadata.encode_chunk_key(place)

    def has_file_of_zeros(self) -> bool:
        """Only a program that writes every chunk would have written one, and it would be the smallest."""
        if not self.sizes or self._array.dtype.kind not in "biuf" or self._array.fill_value:
            return False
        smallest = min(self.sizes, key=self.sizes.__getitem__)
        extents = (slice(at * size, (at + 1) * size) for at, size in zip(smallest, self.chunk_shape, strict=True))
        return not np.any(self._array[tuple(extents)])

    def lost(self, place: _Place) -> InputError:
        return InputError(
            f"{self.path} has {len(self.sizes):,} of its {len(self.sizes) + len(self.absent):,} chunks, and lacks "
            f"{self._key(place)}. Copy the store again, or make it again."
        )


def _refuse_lost_arrays(store: UPath, names: list[str]) -> None:
    """Our stores list their arrays, at every depth."""
    if not (listing := store / ".zmetadata").is_file():
        return
    for key in json.loads(listing.read_text())["metadata"]:
        name, _, file = key.rpartition("/")
        if file == ".zarray" and name not in names:
            raise InputError(f"{store} has lost its array {name}. Copy the store again, or make it again.")


def _refuse_gaps_in_others(arrays: dict[str, _Array]) -> None:
    gapped = [array for array in arrays.values() if array.absent]
    if gapped and any(array.has_file_of_zeros() for array in arrays.values()):
        raise gapped[0].lost(gapped[0].absent[0])
    for array in gapped:
        if array.path.name in _NEVER_BLANK:
            raise array.lost(array.absent[0])
    calls, mask = arrays.get("call_genotype"), arrays.get("call_genotype_mask")
    if calls and calls.absent:
        # Calls that are all 0/0 have nothing to mask.
        masked = mask.sizes if mask and mask.chunk_shape == calls.chunk_shape else {}
        for place in filter(masked.__contains__, calls.absent):
            raise calls.lost(place)
        log.warning(
            "%s has no file for %d chunks. Zarr leaves out those in which every call is 0/0, and so they are read. "
            "If the store was copied, check that the copy is whole",
            calls.path,
            len(calls.absent),
        )


def _arrays(path: UPath, group: zarr.Group) -> dict[str, _Array]:
    members = group.members(max_depth=None)
    return {name: _Array(path / name, member) for name, member in members if isinstance(member, zarr.Array)}


def refuse_lost_chunks(path: UPath, group: zarr.Group) -> None:
    """In any of our arrays. In another program's, only those that we read, and where the store shows a loss."""
    arrays = _arrays(path, group)
    ours = [array for array in arrays.values() if array.is_ours]
    if ours:
        _refuse_lost_arrays(path, list(arrays))
    for array in ours:
        if array.absent:
            raise array.lost(array.absent[0])
    read = {name: array for name, array in arrays.items() if name in variables.VARIABLES or name.startswith("call_")}
    _refuse_gaps_in_others({name: array for name, array in read.items() if not array.is_ours})
