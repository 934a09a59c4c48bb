"""Zarr stores: reading VCF Zarr in either format, and writing format 2, which old readers open too."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.callbacks import Callback
from numcodecs import Blosc
from numpy.typing import NDArray
from upath import UPath

from popscale import progress, variables
from popscale.errors import InputError
from popscale.io.lazy import CHUNK_CALLS
from popscale.paths import is_local

#: The root attribute that holds the format version of a store of results.
RESULT_FORMAT = "popscale_result_format"

_SCHEMA_FILES = (".zgroup", "zarr.json")


def is_store(path: UPath) -> bool:
    return any((path / name).is_file() for name in _SCHEMA_FILES)


def _address(path: UPath) -> dict[str, Any]:
    return (
        {"store": path.path} if is_local(path) else {"store": str(path), "storage_options": dict(path.storage_options)}
    )


def holds_results(path: UPath) -> bool:
    attributes = path / ".zattrs"
    return attributes.is_file() and RESULT_FORMAT in json.loads(attributes.read_text())


@dataclass(frozen=True)
class _Stored:
    """A stored array, whose damaged chunks are named."""

    path: UPath
    array: xr.Variable
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    ndim: int

    def __getitem__(self, key: Any) -> NDArray[Any]:
        try:
            return self.array[key].values
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{self.path} has a damaged chunk ({error}). Copy or convert the store again.") from None


def _lazy(path: UPath, array: xr.Variable) -> xr.Variable:
    """Whole stored chunks, joined along the first axis while they are small."""
    first, *rest = array.encoding["chunks"]
    chunks = first * max(1, CHUNK_CALLS // max(1, first * min(rest[0], array.shape[1]))), *rest
    stored, meta = _Stored(path, array, array.shape, array.dtype, array.ndim), np.empty((0,) * array.ndim, array.dtype)
    return array.copy(data=da.from_array(stored, chunks, name=False, fancy=False, meta=meta))


def _refuse_lost_chunks(path: UPath) -> None:
    """Zarr reads an absent chunk as zeros. Other writers leave such chunks out, but we never do."""
    array = zarr.open_array(**_address(path), mode="r")
    found = sum(not name.rpartition("/")[2].startswith(".") for name in path.fs.find(path.path))
    if found < array.nchunks:
        raise InputError(f"{path} has {found:,} of its {array.nchunks:,} chunks. Copy or convert the store again.")


def _plain(values: NDArray[Any]) -> NDArray[Any]:
    """Text as Python strings, however it was stored."""
    values = np.strings.decode(values) if values.dtype.kind == "S" else values
    return values.astype(object) if values.dtype.kind in "UT" else values


def read_store(path: UPath) -> xr.Dataset:
    """Calls stay lazy, and so does anything that popscale has no use for."""
    try:
        ds = xr.open_zarr(
            **_address(path), chunks=None, consolidated=False, mask_and_scale=False, concat_characters=False
        )
        for name, array in list(ds.data_vars.variables.items()):
            if array.ndim > 1 and array.dims[1] == "samples":
                ds[name] = _lazy(path / str(name), array)
            elif name in variables.VARIABLES:
                ds[name] = array.dims, _plain(array.values)
    except (KeyError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is damaged or not VCF Zarr ({error}). Convert the genotypes again.") from None
    if "contig_id" not in ds and "contigs" in ds.attrs:
        ds = ds.assign(variables.dataset(contig_id=np.array(ds.attrs["contigs"], object)))
    needed = (
        ("cnv_copy_number",)
        if "cnv_copy_number" in ds and "call_genotype" not in ds
        else ("call_genotype", "variant_contig", "contig_id")
    )
    variables.require(ds, "sample_id", *needed, source=str(path))
    if str(ds.attrs.get("source")).startswith("popscale"):
        for name in set(ds) & set(variables.VARIABLES):
            _refuse_lost_chunks(path / str(name))
    return ds.drop_encoding()


def _create(path: UPath, array: xr.Variable, chunks: Mapping[str, int]) -> Any:
    text = array.dtype.kind in "OUST"
    return zarr.create_array(
        **_address(path),
        shape=array.shape,
        dtype=str if text else array.dtype,
        chunks=tuple(max(1, chunks.get(str(dim), size)) for dim, size in array.sizes.items()),
        compressors=Blosc("zstd", clevel=1, shuffle=Blosc.BITSHUFFLE if array.dtype.itemsize == 1 else Blosc.SHUFFLE),
        # With a fill value, xarray would read that value as NaN. With none, old readers need every chunk written.
        fill_value=None,
        config={"write_empty_chunks": True},
        attributes={**array.attrs, "_ARRAY_DIMENSIONS": list(map(str, array.dims))},
        zarr_format=2,
    )


def _store(sources: list[da.Array], targets: list[Any]) -> None:
    with (
        progress.step("Writing calls", "chunks", sum(source.npartitions for source in sources)) as advance,
        Callback(posttask=lambda key, *_: advance("") if "store" in str(key) else None),
    ):
        da.store(sources, targets, lock=False)


def write_store(path: UPath, groups: Mapping[str, xr.Dataset], chunks: Mapping[str, int]) -> None:
    """Write datasets by group name, "" being the root. The files that make it a store come last."""
    sources, targets = [], []
    for group, ds in groups.items():
        for name, array in ds.variables.items():
            target = _create(path / group / str(name), array, chunks)
            if array.chunks:
                sources.append(array.data.rechunk(target.chunks))
                targets.append(target)
            else:
                target[...] = _plain(array.values)
    if sources:
        _store(sources, targets)
    for group, ds in groups.items():
        zarr.open_group(**_address(path), path=group, mode="a", zarr_format=2, attributes=ds.attrs)
    zarr.consolidate_metadata(zarr.open_group(**_address(path), zarr_format=2).store, zarr_format=2)
