"""PLINK 1 filesets. As in PLINK 2 and bio2zarr, REF is the `.bim` file's column 6."""

import logging
import re
from collections.abc import Iterable
from functools import partial
from itertools import chain

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError, some
from popscale.io.columns import Layout, Texts, companion, read_columns, sample_variables, site_variables
from popscale.io.lazy import as_lazy, chunk_shape, encoded_rows
from popscale.io.tables import write_bytes
from popscale.io.two_bit import ByteRows, Code, lazy_matrix
from popscale.paths import existing_file, with_extension
from popscale.variables import MISSING, PADDING, UNKNOWN_SEX

log = logging.getLogger(__name__)

EXTENSIONS = (".bed", ".bim", ".fam")
#: A `.psam` or `.pvar` is a `.fam` or `.bim` that may have a header.
SAMPLES = Layout(
    "six columns (family, id, father, mother, sex, phenotype)",
    ("FID IID PAT MAT SEX PHENO", "FID IID PAT MAT SEX"),
    needed="IID",
    optional="FID SEX",
)
SITES = Layout(
    "six columns (contig, id, cM, position, allele 1, allele 2)",
    ("CHROM ID CM POS ALT REF", "CHROM ID POS ALT REF"),
    needed="CHROM POS ID REF ALT",
    optional="FILTER",
)

_MAGIC = b"\x6c\x1b\x01"
# By two-bit code: column 5 twice, missing, one of each, column 6 twice.
_CODE = Code([[1, 1], [MISSING, MISSING], [0, 1], [0, 0]], shifts=(0, 2, 4, 6))
# The variants in which to look at each row's last byte at once, and the fewest in which a blank sample is no chance.
_PROBED_VARIANTS, _TELLING_VARIANTS = 500, 200
_NO_NAME = re.compile(r"\s|^#|^$")


def read_samples(path: UPath) -> xr.Dataset:
    return sample_variables(read_columns(path, SAMPLES).cells)


def read_bim(path: UPath) -> xr.Dataset:
    sites = read_columns(path, SITES)
    alleles = np.column_stack([sites.cells["REF"], sites.cells["ALT"]])
    return site_variables(sites.cells["CHROM"], sites.cells["ID"], sites.positions(), alleles)


def unexcluded(source: UPath, positions: NDArray[np.int64]) -> NDArray[np.bool_] | slice:
    """The variants to keep. In PLINK's files a negative position marks one to leave out."""
    kept = positions >= 0
    if kept.all():
        return slice(None)
    if not kept.any():
        raise InputError(f"Every position in {source} is negative, which tells PLINK to leave it out. Mend them.")
    log.info("Variants of %s with a negative position, left out as in PLINK: %d", source.name, (~kept).sum())
    return kept


def _read_chunk(file: ByteRows, variants: slice, samples: slice) -> NDArray[np.int8]:
    return _CODE.read(file, variants, samples)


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


def _last_codes(file: ByteRows, variants: slice) -> NDArray[np.int64]:
    """Those in the last two bytes of each row."""
    tail = file.read(variants, slice(max(0, file.stride - 2), file.stride))
    return _CODE.codes_of_byte[tail].reshape(len(tail), -1)


def _check_last_byte(file: ByteRows, fam: UPath, variants: int, samples: int) -> None:
    """Four samples share a byte, so the size cannot show a `.fam` that is a line or two off. The padding can."""
    batches = [slice(at, min(at + _PROBED_VARIANTS, variants)) for at in range(0, variants, _PROBED_VARIANTS)]
    codes = _last_codes(file, batches[0])
    last = codes.shape[1] - 1 - (4 * file.stride - samples)
    too_few = np.ptp(codes[:, last + 1 :], axis=0).any()
    # A byte's first sample cannot be padding, and a blank one proves little beside other blank ones.
    may_be_padding = samples > 4 and samples % 4 != 1 and codes[:, :4].any(axis=0).all()
    # Padding reads as homozygous for column 5, as a sample may be for a long stretch, but not throughout.
    has_calls = (_last_codes(file, batch)[:, last].any() for batch in batches)
    too_many = may_be_padding and variants >= _TELLING_VARIANTS and not any(has_calls)
    if too_few or too_many:
        raise InputError(
            f"{fam} lists {samples:,} samples, but {file.path.name} holds calls for {'more' if too_few else 'fewer'}. "
            "Use the .fam that PLINK wrote with it, and drop samples with plink --remove."
        )


def read_plink(bed: UPath) -> xr.Dataset:
    bed, bim, fam = existing_file(bed), companion(bed.with_suffix(""), ".bim"), companion(bed.with_suffix(""), ".fam")
    ds = read_bim(bim).assign(read_samples(fam))
    shape = ds.sizes["variants"], ds.sizes["samples"]
    file = ByteRows(bed, len(_MAGIC), -(-shape[1] // 4))
    _check_bed(bed, bim, fam, *shape)
    _check_last_byte(file, fam, *shape)
    ds = ds.assign(lazy_matrix(partial(_read_chunk, file), shape, chunk_shape(shape[1])))
    return ds.isel(variants=unexcluded(bim, ds.variant_position.values))


def _encode(calls: NDArray[np.int8]) -> bytes:
    """Four calls to a byte. As in PLINK, a haploid call is a homozygote and a half call is missing."""
    first, last = calls[..., 0], calls[..., -1]
    second = np.where(last == PADDING, first, last)
    refs = (first == 0).view(np.uint8) + (second == 0).view(np.uint8)
    codes = np.zeros((len(calls), -(-calls.shape[1] // 4) * 4), np.uint8)
    codes[:, : calls.shape[1]] = np.where((first | second) < 0, 1, refs + (refs > 0))
    return bytes((codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6).data)


def _require_words(names: Iterable[str], what: str, mend: str) -> None:
    """PLINK splits a line at any space, takes one that starts with # for a comment, and has no quotes."""
    if unfit := [repr(name) for name in names if _NO_NAME.search(name)]:
        raise InputError(
            f"PLINK cannot hold {what} that is empty, has a space or starts with #: {some(unfit)}. "
            f"{mend}, or write a Zarr store."
        )


def individual_ids(families: Texts, ids: Texts) -> Texts:
    """PLINK's IIDs: the sample ids, less the FID that was put before them if any repeated."""
    own = np.array([name.removeprefix(f"{family}_") for family, name in zip(families, ids, strict=True)], object)
    were_joined = (own != ids).all() and len(set(own)) < len(own)
    return own if were_joined else ids


def _fam_ids(ds: xr.Dataset) -> tuple[Texts, Texts]:
    """The FID and IID that read back as each sample's id."""
    ids = ds.sample_id.values.astype(object)
    _require_words(ids, "a sample id", "Rename them with --ids")
    if "0" in ids:
        raise InputError("PLINK takes the sample id 0 for nobody. Rename it with --ids, or write a Zarr store.")
    families = ds.sample_family_id.values if "sample_family_id" in ds else ids
    families = np.where([bool(_NO_NAME.search(family)) for family in families], ids, families)
    return families, individual_ids(families, ids)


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
    families, ids = _fam_ids(ds)
    names = [name or "." for name in ds.variant_id.values] if "variant_id" in ds else ["."] * len(ref)
    _require_words(ds.contig_id.values[np.unique(ds.variant_contig.values)], "a contig's name", "Rename the contig")
    _require_words((name.lstrip("#") for name in names), "a variant id", "Rename them")
    sexes = ds.sample_sex.values.clip(0) if "sample_sex" in ds else [UNKNOWN_SEX] * len(ids)
    sites = ds.contig_id.values[ds.variant_contig.values], names, ds.variant_position.values, alt, ref
    bim = "".join("{}\t{}\t0\t{}\t{}\t{}\n".format(*site) for site in zip(*sites, strict=True))
    fam = "".join("{}\t{}\t0\t0\t{}\t-9\n".format(*person) for person in zip(families, ids, sexes, strict=True))
    bed = chain([_MAGIC], encoded_rows(_encode, as_lazy(ds.call_genotype)))
    for extension, batches in zip(EXTENSIONS, (bed, [bim.encode()], [fam.encode()]), strict=True):
        write_bytes(with_extension(prefix, extension), batches)
