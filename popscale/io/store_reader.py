"""Reading VCF Zarr, in Zarr format 2 or 3."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io.lazy import CHUNK_CALLS
from popscale.io.store_chunks import refuse_lost_chunks
from popscale.paths import is_local

_SCHEMA_FILES = (".zgroup", "zarr.json")
_LONG = ("variants", "cnvs", "windows")


def is_store(path: UPath) -> bool:
    return any((path / name).is_file() for name in _SCHEMA_FILES)


def address(path: UPath) -> dict[str, Any]:
    return (
        {"store": path.path} if is_local(path) else {"store": str(path), "storage_options": dict(path.storage_options)}
    )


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
    stored = _Stored(path, array, array.shape, array.dtype, array.ndim)
    meta = np.empty((0,) * array.ndim, array.dtype)
    return array.copy(data=da.from_array(stored, chunks, name=False, fancy=False, meta=meta))


def plain_text(values: NDArray[Any]) -> NDArray[Any]:
    """Text as Python strings, however it was stored."""
    values = np.strings.decode(values) if values.dtype.kind == "S" else values
    return values.astype(object) if values.dtype.kind in "UT" else values


def open_store(path: UPath) -> xr.Dataset:
    """Calls stay lazy, and so does anything that popscale has no use for."""
    try:
        refuse_lost_chunks(path, zarr.open_group(**address(path), mode="r", use_consolidated=False))
        ds = xr.open_zarr(
            **address(path), chunks=None, consolidated=False, mask_and_scale=False, concat_characters=False
        )
        for name, array in list(ds.data_vars.variables.items()):
            if array.ndim > 1 and array.dims[1] == "samples" and array.dims[0] in _LONG:
                ds[name] = _lazy(path / str(name), array)
            elif name in variables.VARIABLES:
                ds[name] = array.dims, plain_text(array.values)
    except InputError:
        raise
    except (KeyError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is damaged or not VCF Zarr ({error}). Copy it again, or make it again.") from None
    return ds.drop_encoding()


def read_store(path: UPath) -> xr.Dataset:
    """A store of genotypes or CNVs."""
    ds = open_store(path)
    if "contig_id" not in ds and "contigs" in ds.attrs:
        ds = ds.assign(variables.dataset(contig_id=np.array(ds.attrs["contigs"], object)))
    needed = (
        ("cnv_copy_number",)
        if "cnv_copy_number" in ds and "call_genotype" not in ds
        else ("call_genotype", "variant_contig", "contig_id")
    )
    variables.require(ds, "sample_id", *needed, source=str(path))
    return ds
