"""CNVs in VCF or BCF: by FORMAT/CN if a record has any, and otherwise by what the alleles of GT add up to."""

import logging
import re

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io.evidence import with_evidence
from popscale.io.fields import Format
from popscale.io.tables import number
from popscale.io.vcf import read_vcf
from popscale.variables import MISSING, PADDING

log = logging.getLogger(__name__)

_COPY_ALLELE = re.compile(r"<(DEL|DUP|CNV|CN(\d+))(?::.*)?>")
_COPIES = {"DEL": 0, "DUP": 2, "CNV": np.nan}
# From this version on, INFO/CN is each allele's own, and a CNV starts after POS.
_REVISED = (4, 4)
# With FORMAT/CN, a record that spans more is a CNV whatever its alleles.
_LONGEST_INDEL = 50


def _implied_copies(allele: str) -> float:
    """On one chromosome. NaN if the allele does not say."""
    kind = _COPY_ALLELE.fullmatch(allele)
    if not kind:
        return 1
    return _COPIES[kind[1]] if kind[2] is None else float(kind[2])


def _for_each_alt(texts: NDArray[np.object_], alts: int) -> NDArray[np.float64]:
    """An INFO field's numbers, NaN where absent."""
    return np.array([list(map(number, (text + "," * alts).split(",")[:alts])) for text in texts])


def _ends(ds: xr.Dataset, is_copy_allele: NDArray[np.bool_], is_revised: bool) -> NDArray[np.int64]:
    """Before the revision END comes first, and since then SVLEN does."""
    starts, spans = ds.variant_position.values, ds.variant_length.values
    lengths = np.abs(_for_each_alt(ds.variant_SVLEN.values, ds.sizes["alleles"] - 1))
    longest = np.where(is_copy_allele[:, 1:] & (lengths < 2**31), lengths, 0).max(axis=1).astype(np.int64)
    by_length = (longest > 0) & (is_revised | (spans == 1))
    return np.where(by_length, starts + longest, starts + spans - 1)


def _copy_numbers(ds: xr.Dataset, is_revised: bool) -> NDArray[np.float32]:
    per_allele = np.vectorize(_implied_copies, otypes=[np.float32])(ds.variant_allele.values)
    if is_revised:
        stated = _for_each_alt(ds.variant_CN.values, ds.sizes["alleles"] - 1)
        np.copyto(per_allele[:, 1:], stated, where=stated >= 0)
    copies = ds.call_CN.values[..., 0] if "call_CN" in ds else np.full(ds.call_genotype.shape[:2], np.nan, np.float32)
    lacking = np.flatnonzero(np.isnan(copies).all(axis=1))
    if len(lacking):
        calls = ds.call_genotype[lacking].values
        each = np.where(calls == PADDING, 0, per_allele[lacking[:, None, None], calls.clip(0)])
        copies[lacking] = np.where((calls == MISSING).any(axis=2), np.nan, each.sum(axis=2))
    return copies


def _with_failures(ds: xr.Dataset) -> xr.Dataset:
    """`call_failed` marks the calls that fail FORMAT/FT."""
    form: Format = ds.attrs["format"]
    if "FT" not in form.numbers:
        return ds
    failed = form.openers.map_blocks(lambda opener: opener(1).failed(), meta=np.empty((0, 0), bool))
    return ds.assign(call_failed=(("variants", "samples"), failed))


def read_cnv_vcf(path: UPath, keep_filtered: bool) -> xr.Dataset:
    ds = read_vcf(path, info=("CN", "SVLEN", "SVCLAIM"))
    is_revised = ds.attrs["vcf_version"] >= _REVISED
    if not keep_filtered:
        # Without the attribute that holds its FORMAT fields, only FILTER is weighed.
        ds = with_evidence({str(path): _with_failures(ds).drop_attrs(deep=False)}, "auto")[str(path)]
    is_copy_allele = np.vectorize(lambda allele: bool(_COPY_ALLELE.fullmatch(allele)))(ds.variant_allele.values)
    is_cnv = is_copy_allele.any(axis=1) | (("call_CN" in ds) & (ds.variant_length.values > _LONGEST_INDEL))
    # Such a record says that two places are joined, and nothing of how many copies lie between them.
    is_junction = np.array([set(claims.split(",")) - {"."} == {"J"} for claims in ds.variant_SVCLAIM.values])
    rows = np.flatnonzero(is_cnv & ~is_junction)
    if not len(rows):
        raise InputError(
            f"{path} has no record with <DEL>, <DUP>, <CNV>, <CNn> or FORMAT/CN that claims a change of copies. "
            "Give it as INPUT if it holds SNPs."
        )
    ds, is_copy_allele = ds.isel(variants=rows), is_copy_allele[rows]
    copies = _copy_numbers(ds, is_revised)
    if "call_failed" in ds:
        failed = ds.call_failed.values
        log.info("%s: left out %s calls that fail FT. See --keep-filtered", path, f"{failed.sum():,}")
        copies[failed] = np.nan

    contigs, ends = ds.contig_id.values[ds.variant_contig.values], _ends(ds, is_copy_allele, is_revised)
    starts = ds.variant_position.values + (is_copy_allele.any(axis=1) & is_revised)
    places = np.array(list(map("{}:{}-{}".format, contigs, starts, ends)), object)
    return variables.dataset(
        sample_id=ds.sample_id.values,
        cnv_id=np.where(ds.variant_id.values == ".", places, ds.variant_id.values),
        cnv_contig=contigs,
        cnv_start=starts,
        cnv_end=ends,
        cnv_copy_number=np.nan_to_num(copies, nan=MISSING).round().clip(MISSING, 127).astype(np.int8),
    )
