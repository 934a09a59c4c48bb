"""PLINK 1 filesets. As in PLINK 2 and bio2zarr, REF is the `.bim` file's column 6."""

import re
from collections.abc import Mapping
from functools import partial
from itertools import chain, product

import numpy as np
import pandas as pd
import xarray as xr
from dask.array.core import normalize_chunks
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io.lazy import as_lazy, chunk_shape, encoded_rows, lazy_calls, slices
from popscale.io.tables import read_lines, write_bytes
from popscale.paths import existing_file, is_local, with_extension
from popscale.variables import FEMALE, MALE, PADDING, UNKNOWN_SEX

EXTENSIONS = (".bed", ".bim", ".fam")

_MAGIC = b"\x6c\x1b\x01"
# By two-bit code: column 5 twice, missing, one of each, column 6 twice.
_CALLS = np.array([[1, 1], [-1, -1], [0, 1], [0, 0]], np.int8)
_CODES_OF_BYTE = (np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3
_CALLS_OF_BYTE = _CALLS[_CODES_OF_BYTE].reshape(256, 8).view(np.uint64)[:, 0]
_CALLS_OF_TWO_BYTES = np.stack(np.meshgrid(_CALLS_OF_BYTE, _CALLS_OF_BYTE), axis=2).reshape(-1, 2)
_SEXES = {"1": MALE, "m": MALE, "male": MALE, "2": FEMALE, "f": FEMALE, "female": FEMALE}
_INDICES_PER_TAKE = 2**16


def _six_columns(path: UPath, meaning: str) -> tuple[list[int], NDArray[np.object_]]:
    """A `.bim` or `.fam` file's line numbers and cells."""
    numbers, cells = [], []
    for number, line in read_lines(path):
        row = line.split()
        if len(row) != 6:
            row = re.split(r"\s*[\t,;]\s*", line.strip().strip(",;"))
        if len(row) == 6 and not line.startswith("#"):
            numbers.append(number)
            cells += row
        elif any(row) and not line.startswith("#"):
            raise InputError(f"{path}, line {number}: expected six columns ({meaning}). Mend or remove that line.")
    if not numbers:
        raise InputError(f"{path} is empty. Copy it again, or write the fileset again with PLINK.")
    return numbers, np.array(cells, object).reshape(-1, 6)


def sample_variables(columns: Mapping[str, NDArray[np.object_]]) -> xr.Dataset:
    """From PLINK's FID, IID and SEX, of which only IID is needed."""
    ids = columns["IID"]
    if len(set(ids)) < len(ids) and "FID" in columns:
        ids = columns["FID"] + "_" + ids
    sexes = [_SEXES.get(cell.lower(), UNKNOWN_SEX) for cell in columns.get("SEX", [""] * len(ids))]
    return variables.dataset(sample_id=ids, sample_sex=np.array(sexes, np.int8))


def site_variables(
    path: UPath,
    lines: list[int],
    contigs: NDArray[np.object_],
    names: NDArray[np.object_],
    cells: NDArray[np.object_],
    alleles: NDArray[np.object_],
) -> xr.Dataset:
    """From the text of each variant's line. `cells` are the positions."""
    try:
        positions = cells.astype(np.float64)
    except ValueError:
        positions = pd.to_numeric(cells, errors="coerce")
    if (wrong := ~(np.abs(positions) < 2**40)).any():
        raise InputError(
            f"{path}, line {lines[wrong.argmax()]}: {cells[wrong.argmax()]!r} is no position. Give a number."
        )
    indices, contig_ids = pd.factorize(contigs)
    return variables.dataset(
        contig_id=np.asarray(contig_ids, object),
        variant_contig=indices.astype(np.int32),
        variant_position=positions.astype(np.int64),
        variant_length=np.fromiter(map(len, alleles[:, 0]), np.int32),
        variant_id=names.copy(),
        variant_id_mask=names == ".",
        variant_allele=alleles,
    )


def _read_fam(path: UPath) -> xr.Dataset:
    _, cells = _six_columns(path, "family, id, father, mother, sex, phenotype")
    return sample_variables({"FID": cells[:, 0], "IID": cells[:, 1], "SEX": cells[:, 4]})


def read_bim(path: UPath) -> xr.Dataset:
    lines, cells = _six_columns(path, "contig, id, cM, position, allele 1, allele 2")
    return site_variables(path, lines, cells[:, 0], cells[:, 1], cells[:, 3], cells[:, [5, 4]])


def _read_codes(bed: UPath, row_bytes: int, variants: slice, columns: slice) -> NDArray[np.uint8]:
    """Some bytes of some of the `.bed` file's rows."""
    first, count = len(_MAGIC) + variants.start * row_bytes, variants.stop - variants.start
    if columns == slice(0, row_bytes):
        data = bed.fs.cat_file(bed.path, start=first, end=first + count * row_bytes)
    elif is_local(bed):
        data = np.memmap(bed.path, np.uint8, "r", first, (count, row_bytes))[:, columns].tobytes()
    else:
        rows = range(first, first + count * row_bytes, row_bytes)
        starts = [row + columns.start for row in rows]
        stops = [row + columns.stop for row in rows]
        data = b"".join(bed.fs.cat_ranges([bed.path] * count, starts, stops, on_error="raise"))
    return np.frombuffer(data, np.uint8).reshape(count, -1)


def _read_chunk(
    bed: UPath, row_bytes: int, variants: slice, samples: slice
) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    codes = _read_codes(bed, row_bytes, variants, slice(samples.start // 4, -(-samples.stop // 4)))
    pairs = (np.append(codes, np.uint8(0)) if codes.size % 2 else codes.ravel()).view("<u2")
    decoded = np.empty((len(pairs), 2), np.uint64)
    # `take` first widens its indices, so give it no more than the cache holds.
    for first in range(0, len(pairs), _INDICES_PER_TAKE):
        part = slice(first, first + _INDICES_PER_TAKE)
        _CALLS_OF_TWO_BYTES.take(pairs[part], axis=0, out=decoded[part], mode="clip")
    calls = decoded.ravel()[: codes.size].view(np.int8).reshape(len(codes), -1, 2)[:, : samples.stop - samples.start]
    return calls, np.broadcast_to(False, calls.shape[:2])


def _check_bed(bed: UPath, bim: UPath, fam: UPath, variants: int, samples: int) -> None:
    magic = bed.fs.cat_file(bed.path, start=0, end=3)
    size = bed.fs.size(bed.path) - len(_MAGIC)
    row_bytes = -(-samples // 4)
    if magic != _MAGIC:
        kind = "in the old sample-major order" if magic == b"\x6c\x1b\x00" else "not a PLINK 1 genotype file"
        raise InputError(f"{bed} is {kind}. Write it with plink --make-bed.")
    if size != variants * row_bytes:
        cause = "It is probably cut short" if size < variants * row_bytes else "It does not belong with them"
        if size > 0 and size % row_bytes == 0:
            cause = f"It has room for {size // row_bytes:,} variants, so it is cut short or the .bim is not its own"
        elif size > 0 and size % variants == 0:
            cause = f"It has room for about {size // variants * 4:,} samples, so the .fam is probably not its own"
        raise InputError(
            f"{bed} has {size:,} bytes of calls, but the {variants:,} variants of {bim.name} and {samples:,} samples "
            f"of {fam.name} need {variants * row_bytes:,}. {cause}. Copy all three files again from one run of PLINK."
        )


def _check_last_byte(bed: UPath, fam: UPath, variants: int, samples: int) -> None:
    """Four samples share a byte, so the size cannot show a `.fam` that is a line or two off. The padding can."""
    row_bytes, rows = -(-samples // 4), min(variants, 500)
    tail = _read_codes(bed, row_bytes, slice(0, rows), slice(max(0, row_bytes - 2), row_bytes))
    codes = _CODES_OF_BYTE[tail].reshape(rows, -1)
    calls, padding = np.split(codes, [codes.shape[1] - (4 * row_bytes - samples)], axis=1)
    too_few = np.ptp(padding, axis=0).any()
    is_blank = np.count_nonzero(calls, axis=0) == 0
    # A byte's first sample cannot be padding, and a blank one proves little beside other blank ones.
    too_many = rows >= 200 and samples > 4 and samples % 4 != 1 and is_blank[-1] and not is_blank[:4].any()
    if too_few or too_many:
        raise InputError(
            f"{fam} lists {samples:,} samples, but {bed.name} holds calls for {'more' if too_few else 'fewer'}. "
            "Use the .fam that PLINK wrote with it, and drop samples with plink --remove."
        )


def read_plink(prefix: UPath) -> xr.Dataset:
    bed, bim, fam = (existing_file(with_extension(prefix, extension)) for extension in EXTENSIONS)
    ds = read_bim(bim).assign(_read_fam(fam))
    shape = ds.sizes["variants"], ds.sizes["samples"]
    _check_bed(bed, bim, fam, *shape)
    _check_last_byte(bed, fam, *shape)
    chunks = normalize_chunks(chunk_shape(shape[1]), shape)
    readers = {
        (row, column): partial(_read_chunk, bed, -(-shape[1] // 4), variants, samples)
        for (row, variants), (column, samples) in product(*(enumerate(slices(axis)) for axis in chunks))
    }
    return ds.assign(lazy_calls(readers, chunks))


def _encode(calls: NDArray[np.int8]) -> bytes:
    """Four calls to a byte. As in PLINK, a haploid call is a homozygote and a half call is missing."""
    first, last = calls[..., 0], calls[..., -1]
    second = np.where(last == PADDING, first, last)
    refs = (first == 0).view(np.uint8) + (second == 0).view(np.uint8)
    codes = np.zeros((len(calls), -(-calls.shape[1] // 4) * 4), np.uint8)
    codes[:, : calls.shape[1]] = np.where((first | second) < 0, 1, refs + (refs > 0))
    return bytes((codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6).data)


def write_plink(ds: xr.Dataset, prefix: UPath) -> None:
    variables.require(ds, "call_genotype", "sample_id", "variant_allele", "variant_position")
    alleles = ds.variant_allele.values.astype(str)
    if ds.sizes["ploidy"] > 2:
        raise InputError("PLINK 1 cannot hold polyploid calls. Write a Zarr store instead.")
    if len(wide := np.flatnonzero((alleles[:, 2:] != "").any(axis=1))):
        first = f"{ds.contig_id.values[ds.variant_contig.values[wide[0]]]}:{ds.variant_position.values[wide[0]]}"
        raise InputError(
            f"PLINK 1 cannot hold a third allele, which {len(wide):,} sites have, the first at {first}. "
            "Write a Zarr store or a VCF instead, or --exclude them."
        )
    ref, alt = np.where(alleles[:, :2] == "", "0", alleles[:, :2]).T
    ids = ds.sample_id.values
    names = ds.variant_id.values if "variant_id" in ds else ["."] * len(ref)
    sexes = ds.sample_sex.values.clip(0) if "sample_sex" in ds else [UNKNOWN_SEX] * len(ids)
    sites = ds.contig_id.values[ds.variant_contig.values], names, ds.variant_position.values, alt, ref
    bim = "".join("{}\t{}\t0\t{}\t{}\t{}\n".format(*site) for site in zip(*sites, strict=True))
    fam = "".join(f"{name}\t{name}\t0\t0\t{sex}\t-9\n" for name, sex in zip(ids, sexes, strict=True))
    bed = chain([_MAGIC], encoded_rows(_encode, as_lazy(ds.call_genotype)))
    for extension, batches in zip(EXTENSIONS, (bed, [bim.encode()], [fam.encode()]), strict=True):
        write_bytes(with_extension(prefix, extension), batches)
