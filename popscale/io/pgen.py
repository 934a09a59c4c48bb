"""PLINK 2 filesets, through its own library."""

import io
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io import plink
from popscale.io.columns import companion, read_columns, site_variables
from popscale.io.lazy import CHUNK_CALLS, from_functions, lazy_calls, slices
from popscale.io.sites import allele_table, filter_variables
from popscale.io.vcf_header import MOST_ALLELES
from popscale.paths import existing_file, is_local
from popscale.variables import MISSING

# From the PGEN specification: the storage modes, the variants in a block of the header, and a record type's bits.
_ALWAYS_DOSAGES, _TYPED_RECORDS = (0x03, 0x04), (0x10, 0x11)
_BLOCK_VARIANTS = 2**16
_DOSAGE_BITS = 0x60


@contextmanager
def _reader(pgen: UPath, samples: int, offsets: NDArray[np.uintp] | None) -> Iterator[Any]:
    import pgenlib

    try:
        with pgenlib.PgenReader(pgen.path.encode(), raw_sample_ct=samples, allele_idx_offsets=offsets) as reader:
            yield reader
    except RuntimeError as error:
        reason = os.fsdecode(error.args[0]).strip()
        raise InputError(
            f"{pgen} is damaged or does not belong with its .pvar and .psam ({reason}). Copy all three again."
        ) from None


def _read_calls(
    pgen: UPath, samples: int, offsets: NDArray[np.uintp] | None, variants: slice
) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    count = variants.stop - variants.start
    alleles = np.empty((count, 2 * samples), np.int32)
    phased = np.empty((count, samples), bool)
    with _reader(pgen, samples, offsets) as reader:
        reader.read_alleles_and_phasepresent_range(variants.start, variants.stop, alleles, phased.view(np.uint8))
    return alleles.clip(MISSING, 127).astype(np.int8).reshape(count, samples, 2), phased


def _read_dosages(pgen: UPath, samples: int, offsets: NDArray[np.uintp] | None, variants: slice) -> NDArray[np.float32]:
    """From those of REF, so that every ALT counts."""
    refs = np.empty((variants.stop - variants.start, samples), np.float32)
    with _reader(pgen, samples, offsets) as reader:
        reader.read_dosages_range(variants.start, variants.stop, refs, allele_idx=0)
    return np.where(refs < 0, np.float32(np.nan), 2 - refs)


def _has_dosages(pgen: UPath) -> bool:
    """By the types of its records, which the library does not tell."""
    with pgen.open("rb") as file:
        mode, variants, form = struct.unpack("<2xBI4xB", file.read(12).ljust(12))
        has_whole_types = mode in _TYPED_RECORDS and form & 4
        if not has_whole_types:
            return mode in _ALWAYS_DOSAGES
        blocks = range(0, variants, _BLOCK_VARIANTS)
        # After a block's types come its records' lengths, and perhaps their counts of alleles and a flag for each.
        other_bits = 8 * ((form & 3) + 1) + 8 * (form >> 4 & 3) + (form >> 6 == 3)
        file.seek(8 * len(blocks), io.SEEK_CUR)
        for first in blocks:
            types = np.frombuffer(file.read(min(_BLOCK_VARIANTS, variants - first)), np.uint8)
            if (types & _DOSAGE_BITS).any():
                return True
            file.seek(_BLOCK_VARIANTS * other_bits // 8, io.SEEK_CUR)
    return False


def _read_pvar(path: UPath) -> xr.Dataset:
    sites = read_columns(path, plink.SITES)
    ref, alt = sites.cells["REF"], sites.cells["ALT"]
    alleles = allele_table(np.where(alt == ".", ref, ref + "," + alt))
    if alleles.shape[1] > MOST_ALLELES:
        line = sites.lines[(alleles[:, MOST_ALLELES] != "").argmax()]
        raise InputError(f"{path}, line {line}: over {MOST_ALLELES} alleles. Drop that variant with plink2.")
    ds = site_variables(sites.cells["CHROM"], sites.cells["ID"], sites.positions(), alleles)
    return ds.assign(variables.dataset(**filter_variables(sites.cells["FILTER"]))) if "FILTER" in sites.cells else ds


def read_pgen(pgen: UPath) -> xr.Dataset:
    if not is_local(pgen):
        raise InputError(f"PLINK 2's library reads only local files. Copy {pgen} here, or convert it to Zarr.")
    prefix = existing_file(pgen).with_suffix("")
    pvar, psam = companion(prefix, ".pvar", ".bim"), companion(prefix, ".psam", ".fam")
    ds = _read_pvar(pvar).assign(plink.read_samples(psam))
    shape = ds.sizes["variants"], ds.sizes["samples"]
    counts = (ds.variant_allele.values != "").sum(axis=1).clip(2)
    offsets = np.append(0, counts.cumsum()).astype(np.uintp) if counts.max() > 2 else None
    with _reader(pgen, shape[1], offsets) as reader:
        if reader.get_variant_ct() != shape[0]:
            raise RuntimeError(f"it has {reader.get_variant_ct():,} variants, and {pvar.name} {shape[0]:,}")

    chunks = normalize_chunks((max(16, CHUNK_CALLS // shape[1]), -1), shape)

    def readers(read: Callable[..., Any]) -> dict[tuple[int, int], Any]:
        return {(row, 0): partial(read, pgen, shape[1], offsets, part) for row, part in enumerate(slices(chunks[0]))}

    ds = ds.assign(lazy_calls(readers(_read_calls), chunks))
    if _has_dosages(pgen):
        ds = ds.assign(variables.dataset(call_dosage=from_functions(readers(_read_dosages), chunks, np.float32)))
    return ds.isel(variants=plink.unexcluded(pvar, ds.variant_position.values))
