"""EIGENSOFT's filesets: text (EIGENSTRAT), packed (PACKEDANCESTRYMAP) and transposed (TGENO).

Each call counts copies of the `.snp` file's column 5, which is REF.
"""

import logging
import re
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError, some
from popscale.io.columns import Layout, companion, read_columns, sample_variables, site_variables
from popscale.io.lazy import chunk_shape
from popscale.io.tables import as_it_reads, open_bytes
from popscale.io.two_bit import ByteRows, Code, lazy_matrix
from popscale.paths import existing_file, temporary_copy
from popscale.variables import MISSING

log = logging.getLogger(__name__)

Reader = Callable[[slice, slice], NDArray[np.int8]]

#: What the file of calls may be named.
EXTENSIONS = (".geno", ".eigenstratgeno", ".packedancestrymapgeno", ".tgeno", ".geno.gz", ".geno.txt")

_SNP = Layout(
    "six columns (id, chromosome, Morgans, position, reference allele, variant allele)",
    ("ID CHROM CM POS REF ALT", "ID CHROM CM POS"),
    needed="ID CHROM POS",
    optional="REF ALT",
)
_IND = Layout("three columns (id, sex, group)", ("IID SEX GROUP",), needed="IID SEX GROUP")
# As in PLINK, whether 23 and 24 are X and Y depends on the species, and is told later from the calls.
_CONTIGS = {"90": "MT", "91": "XY"}
_NO_GROUPS = {"Case", "Control", "???"}

# By copies of REF, and then missing.
_CALLS = [[1, 1], [0, 1], [0, 0], [MISSING, MISSING]]
_CODE = Code(_CALLS, shifts=(6, 4, 2, 0))
_NO_CALL = 127
_CALLS_OF_CHARACTER = np.full((256, 2), _NO_CALL, np.int8)
_CALLS_OF_CHARACTER[list(b"0129")] = _CALLS
# The counts of samples and SNPs, and a hash of the samples' ids. No row of a packed file is shorter than its header.
_HEADER, _HEADER_BYTES = re.compile(rb"(T?)GENO +(\d+) +(\d+) +([0-9a-f]+)"), 48
# Text may end in blank lines.
_MOST_BLANK_BYTES = 1000


def _read_ind(path: UPath) -> xr.Dataset:
    people = read_columns(path, _IND).cells
    groups = np.array(list(map(as_it_reads, people["GROUP"])), object)
    return sample_variables(people).assign(variables.dataset(sample_label=groups))


def _read_snp(path: UPath) -> xr.Dataset:
    sites = read_columns(path, _SNP)
    unknown = np.full(len(sites.lines), "X", object)
    alleles = np.column_stack([sites.cells.get(name, unknown) for name in ("REF", "ALT")])
    alleles[alleles == "X"] = "0"
    kinds, contigs = pd.factorize(sites.cells["CHROM"])
    # Scaffolds may be numbered past 90 too.
    names = contigs if "89" in contigs else np.array([_CONTIGS.get(name, name) for name in contigs], object)
    return site_variables(names[kinds], sites.cells["ID"], sites.positions(), alleles)


def _bytes(path: UPath, start: int, stop: int) -> bytes:
    stop = min(stop, path.fs.size(path.path))
    return bytes(path.fs.cat_file(path.path, start=start, end=stop)) if start < stop else b""


def _hash(ids: Iterable[str]) -> int:
    """As in a packed file's header."""
    total = 0
    for name in ids:
        own = 0
        for byte in name.encode():
            own = own * 23 + byte
        total = (total * 17 ^ own) % 2**32
    return total


def _read_packed(file: ByteRows, variants: slice, samples: slice) -> NDArray[np.int8]:
    return _CODE.read(file, variants, samples)


def _read_transposed(file: ByteRows, variants: slice, samples: slice) -> NDArray[np.int8]:
    pairs = _CODE.read(file, samples, variants).view(np.int16)
    return np.ascontiguousarray(pairs.swapaxes(0, 1)).view(np.int8)


def _open_packed(geno: UPath, header: re.Match[bytes], ds: xr.Dataset) -> Reader:
    is_transposed, samples, variants = bool(header[1]), int(header[2]), int(header[3])
    if (samples, variants) != (ds.sizes["samples"], ds.sizes["variants"]):
        raise InputError(
            f"{geno} holds {samples:,} samples and {variants:,} SNPs, but its .ind lists {ds.sizes['samples']:,} and "
            f"its .snp {ds.sizes['variants']:,}. Copy all three files again from one run of convertf."
        )
    # Some other programs write no hash.
    if int(header[4], 16) not in (0, _hash(ds.sample_id.values)):
        log.warning(
            "The ids beside %s are not those that it was written with. That is right if they were renamed, "
            "but wrong if the .ind was sorted",
            geno.name,
        )
    if is_transposed:
        file, rows = ByteRows(geno, _HEADER_BYTES, -(-variants // 4)), samples
    else:
        stride = max(_HEADER_BYTES, -(-samples // 4))
        file, rows = ByteRows(geno, stride, stride), variants
    size, due = geno.fs.size(geno.path), file.offset + rows * file.stride
    if size != due:
        raise InputError(
            f"{geno} has {size:,} bytes, but its header calls for {due:,}. It is cut short or damaged: copy it again."
        )
    return partial(_read_transposed if is_transposed else _read_packed, file)


def _read_text(file: ByteRows, width: int, variants: slice, samples: slice) -> NDArray[np.int8]:
    characters = file.read(variants, samples)
    calls = _CALLS_OF_CHARACTER.view(np.int16).take(characters, axis=0).view(np.int8)
    wrong = np.flatnonzero(calls.max(axis=(1, 2)) == _NO_CALL)
    if len(wrong):
        raise InputError(
            f"{file.path}, line {variants.start + wrong[0] + 1}: expected a 0, 1, 2 or 9 for each of the {width:,} "
            "samples of its .ind, and nothing else. Mend that line."
        )
    return calls


def _open_text(geno: UPath, variants: int, samples: int) -> Reader:
    size = geno.fs.size(geno.path)
    start = _bytes(geno, 0, samples + _MOST_BLANK_BYTES)
    first = re.match(rb"(?:\xef\xbb\xbf)?\s*(([0129]+)[ \t]*(?:\r\n|\r|\n|\Z))", start)
    if not first:
        raise InputError(
            f"{geno} is neither packed nor text with a 0, 1, 2 or 9 for each sample on a line. "
            "Write it with convertf, as EIGENSTRAT or PACKEDANCESTRYMAP."
        )
    if len(first[2]) != samples:
        raise InputError(
            f"{geno} has calls for {'more' if len(first[2]) > samples else 'fewer'} samples than the {samples:,} "
            "of its .ind. Give the .ind that goes with it."
        )
    file = ByteRows(geno, first.start(1), len(first[1]))
    end = file.offset + (variants - 1) * file.stride + samples
    if not 0 <= size - end <= _MOST_BLANK_BYTES or _bytes(geno, end, size).strip():
        raise InputError(
            f"{geno} has room for {size / file.stride:,.1f} lines as long as its first, and its .snp lists "
            f"{variants:,} SNPs. Give a line for each, all of one length and ending, or copy the files again."
        )
    return partial(_read_text, file, samples)


def _decompressed(geno: UPath) -> UPath:
    with open_bytes(geno) as content:
        return temporary_copy(content, geno.stem)


def read_eigenstrat(geno: UPath) -> xr.Dataset:
    """The `.ind` file's groups are the labels. As in EIGENSOFT, a sample whose group is `Ignore` is left out."""
    extension = next(each for each in EXTENSIONS if geno.name.lower().endswith(each))
    prefix, geno = geno.with_name(geno.name[: -len(extension)]), existing_file(geno)
    ds = _read_snp(companion(prefix, ".snp", ".snp.txt")).assign(_read_ind(companion(prefix, ".ind", ".ind.txt")))
    shape = ds.sizes["variants"], ds.sizes["samples"]
    geno = _decompressed(geno) if geno.suffix == ".gz" else geno
    header = _HEADER.match(_bytes(geno, 0, _HEADER_BYTES))
    read = _open_packed(geno, header, ds) if header else _open_text(geno, *shape)
    ds = ds.assign(lazy_matrix(read, shape, chunk_shape(shape[1])))

    ignored = ds.sample_label.values == "Ignore"
    if ignored.all():
        raise InputError(f"The .ind of {geno} marks every sample Ignore. Give some a group.")
    if ignored.any():
        log.info("Samples marked Ignore, left out: %d (%s)", ignored.sum(), some(ds.sample_id.values[ignored]))
        ds = ds.isel(samples=~ignored)
    return ds.drop_vars("sample_label") if _NO_GROUPS.issuperset(ds.sample_label.values) else ds
