"""PLINK 2 filesets, through its own library."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks
from numpy.typing import NDArray
from upath import UPath

from popscale.errors import InputError
from popscale.io import plink
from popscale.io.lazy import CHUNK_CALLS, lazy_calls, slices
from popscale.io.sites import allele_table
from popscale.io.tables import read_lines
from popscale.paths import existing_file, is_local, with_extension
from popscale.variables import MISSING

EXTENSIONS = (".pgen", ".pvar", ".psam")


def _columns(path: UPath, usual: list[str], needed: set[str]) -> tuple[list[int], dict[str, NDArray[np.object_]]]:
    """The line numbers and the first columns by name. With no header, they are those of a `.bim` or `.fam`."""
    names, numbers, rows = usual, [], []
    for number, line in read_lines(path):
        if line.startswith("#"):
            names = names if line.startswith("##") else line[1:].upper().split()
            continue
        width = max((names.index(name) for name in (*needed, "FID", "SEX") if name in names), default=0) + 1
        if len(row := line.split(None, width)[:width]) < width or not needed <= set(names):
            raise InputError(
                f"{path}, line {number}: expected the columns {' '.join(sorted(needed))}. Mend the line or the header."
            )
        numbers.append(number)
        rows.append(row)
    if not rows:
        raise InputError(f"{path} is empty. Write the fileset again with PLINK 2.")
    return numbers, dict(zip(names, np.array(rows, object).T, strict=False))


def _open(pgen: UPath, samples: int, offsets: NDArray[np.uintp] | None) -> Any:
    import pgenlib

    return pgenlib.PgenReader(pgen.path.encode(), raw_sample_ct=samples, allele_idx_offsets=offsets)


def _read_chunk(
    pgen: UPath, samples: int, offsets: NDArray[np.uintp] | None, variants: slice
) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    count = variants.stop - variants.start
    alleles = np.empty((count, 2 * samples), np.int32)
    phased = np.empty((count, samples), bool)
    try:
        with _open(pgen, samples, offsets) as reader:
            reader.read_alleles_and_phasepresent_range(variants.start, variants.stop, alleles, phased.view(np.uint8))
    except RuntimeError as error:
        raise InputError(f"{pgen} is damaged after variant {variants.start:,} ({error}). Copy it again.") from None
    return alleles.clip(MISSING, 127).astype(np.int8).reshape(count, samples, 2), phased


def read_pgen(prefix: UPath) -> xr.Dataset:
    if not is_local(prefix):
        raise InputError(f"PLINK 2's library reads only local files. Copy {prefix}.pgen here, or convert it to Zarr.")
    if with_extension(prefix, ".pvar.zst").exists() and not with_extension(prefix, ".pvar").exists():
        raise InputError(f"{prefix}.pvar.zst is compressed. Unpack it with plink2 --zst-decompress or unzstd.")
    pgen, pvar, psam = (existing_file(with_extension(prefix, extension)) for extension in EXTENSIONS)
    _, people = _columns(psam, ["FID", "IID", "PAT", "MAT", "SEX"], {"IID"})
    numbers, sites = _columns(pvar, ["CHROM", "ID", "CM", "POS", "ALT", "REF"], {"CHROM", "POS", "ID", "REF", "ALT"})
    alleles = allele_table(np.where(sites["ALT"] == ".", sites["REF"], sites["REF"] + "," + sites["ALT"]))
    ds = plink.site_variables(pvar, numbers, sites["CHROM"], sites["ID"], sites["POS"], alleles).assign(
        plink.sample_variables(people)
    )
    shape = (len(numbers), ds.sizes["samples"])
    counts = (alleles != "").sum(axis=1).clip(2)
    offsets = np.append(0, counts.cumsum()).astype(np.uintp) if counts.max() > 2 else None
    try:
        with _open(pgen, shape[1], offsets) as reader:
            if reader.get_variant_ct() != shape[0]:
                raise RuntimeError(f"it has {reader.get_variant_ct():,} variants, and {pvar.name} {shape[0]:,}")
    except RuntimeError as error:
        raise InputError(
            f"{pgen} is damaged or does not belong with its .pvar and .psam ({str(error).strip()}). "
            "Copy all three again."
        ) from None
    chunks = normalize_chunks((max(16, CHUNK_CALLS // shape[1]), -1), shape)
    readers = {
        (row, 0): partial(_read_chunk, pgen, shape[1], offsets, variants)
        for row, variants in enumerate(slices(chunks[0]))
    }
    return ds.assign(lazy_calls(readers, chunks))
