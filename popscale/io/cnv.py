"""CNVs in any format, as copy numbers at common loci for the samples wanted."""

import logging
import re
from collections.abc import Sequence
from itertools import islice

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError, some
from popscale.io import cnv_calls, cnv_table
from popscale.io.samples import positions_in
from popscale.io.sites import plain_name
from popscale.io.tables import read_lines
from popscale.variables import FEMALE, MALE, MISSING, PADDING

log = logging.getLogger(__name__)

_INTENSITIES = re.compile(r"log.?r.?ratio|\blrr\b|b.?allele.?freq|\bbaf\b", re.IGNORECASE)
_CHANGE = re.compile(r"<(?:(DEL)|(DUP)|CN(\d+))(?::.*)?>")


def _copies_of(allele: str) -> int:
    """On one chromosome."""
    kind = _CHANGE.fullmatch(allele)
    return 1 if not kind else 0 if kind[1] else 2 if kind[2] else min(int(kind[3]), 60)


def _from_vcf(path: UPath) -> xr.Dataset:
    """FORMAT/CN if there is any, and otherwise what the alleles of GT add up to."""
    from popscale.io.vcf import read_vcf

    ds = read_vcf(path)
    per_allele = np.vectorize(_copies_of, otypes=[np.int8])(ds.variant_allele.values)
    is_cnv = (per_allele != 1).any(axis=1) | (ds.variant_allele == "<CNV>").any("alleles").values
    if not (rows := np.flatnonzero(is_cnv | (("call_CN" in ds) & (ds.variant_length.values > 50)))).size:
        raise InputError(
            f"{path} has no record with <DEL>, <DUP>, <CNn> or FORMAT/CN. Give it as INPUT if it holds SNPs."
        )
    ds = ds.isel(variants=rows)
    copies = ds.call_CN.values[..., 0] if "call_CN" in ds else np.full(ds.call_genotype.shape[:2], np.nan)
    if (lacking := np.flatnonzero(np.isnan(copies).all(axis=1))).size:
        calls = ds.call_genotype[lacking].values
        each = np.where(calls == PADDING, 0, per_allele[rows[lacking, None, None], calls.clip(0)])
        copies[lacking] = np.where((calls == MISSING).any(axis=2), np.nan, each.sum(axis=2))
    contigs = ds.contig_id.values[ds.variant_contig.values]
    starts = ds.variant_position.values
    ends = starts + ds.variant_length.values - 1
    return variables.dataset(
        sample_id=ds.sample_id.values,
        cnv_id=np.where(
            ds.variant_id.values == ".",
            np.array(list(map("{}:{}-{}".format, contigs, starts, ends)), object),
            ds.variant_id.values,
        ),
        cnv_contig=contigs,
        cnv_start=starts,
        cnv_end=ends,
        cnv_copy_number=np.nan_to_num(copies, nan=MISSING).round().clip(MISSING, 127).astype(np.int8),
    )


def _read_any(path: UPath, wanted: set[str]) -> xr.Dataset:
    if path.suffix == ".bcf":
        return _from_vcf(path)
    head = [line for _, line in islice(read_lines(path), 30)]
    if head and head[0].startswith("##fileformat=VCF"):
        return _from_vcf(path)
    if (calls := cnv_calls.read_calls(path, head)) is not None:
        return cnv_calls.merged(path, calls)
    if any(_INTENSITIES.search(line) for line in head):
        raise InputError(
            f"{path} holds raw intensities (LRR and BAF), not CNVs. Call CNVs with PennCNV first, and give its output."
        )
    return cnv_table.read_table(path, wanted)


def _sample_name(name: str, wanted: set[str]) -> str:
    """Callers name a sample after its file, so try that without its folder and each of its extensions."""
    stems = [
        base := re.split(r"[/\\]", name)[-1],
        *(base[:at] for at in range(len(base) - 1, 0, -1) if base[at] == "."),
    ]
    plain = re.sub(r"\.(txt|cel|idat|gtc|bam|cram)$", "", base, flags=re.IGNORECASE)
    return next(
        (each for each in (name, *stems, name.partition(" ")[2], name.replace(" ", "_")) if each in wanted),
        name if plain == base else plain,
    )


def read_cnv(path: UPath, sample_ids: Sequence[str] | None = None) -> xr.Dataset:
    """The file's CNVs for `sample_ids`, missing for those that it lacks, or for all its samples."""
    ds = _read_any(path, wanted := set(sample_ids or ()))
    names = [_sample_name(name, wanted) for name in ds.sample_id.values]
    sample_ids = sample_ids or names
    positions = positions_in(names, path, sample_ids, "the genotypes")
    if absent := [name for name, position in zip(sample_ids, positions, strict=True) if position < 0]:
        log.warning("Samples not in %s, whose CNVs count as missing: %d (%s)", path.name, len(absent), some(absent))
    if strangers := len(names) - (positions >= 0).sum():
        log.info("Samples of %s that match no genotyped sample, left out: %d", path.name, strangers)
    calls = {
        name: da.from_array(np.where(positions >= 0, ds[name].values[:, positions], np.int8(MISSING)), name=False)
        for name in ("cnv_copy_number", "cnv_differs")
        if name in ds
    }
    return ds.drop_dims("samples").assign(variables.dataset(sample_id=np.array(sample_ids, object), **calls))


def _by_sex(cnvs: xr.Dataset, sexes: NDArray[np.integer]) -> NDArray[np.int8]:
    """The copy numbers, with one where a file calls no change and the sample's sex has one of that chromosome."""
    copies = cnvs.cnv_copy_number.values.copy()
    contigs = np.array(list(map(plain_name, cnvs.cnv_contig.values)))
    for contig, sex in (("x", MALE), ("z", FEMALE)):
        cells = np.ix_(contigs == contig, sexes == sex)
        copies[cells] = np.where(cnvs.cnv_differs.values[cells] == 0, 1, copies[cells])
    return copies


def with_cnvs(ds: xr.Dataset, path: UPath) -> xr.Dataset:
    """The cohort with this file's CNVs in place of any that it had."""
    cnvs = read_cnv(path, list(ds.sample_id.values))
    if "cnv_differs" in cnvs and "sample_sex" in ds:
        cnvs["cnv_copy_number"].data = da.from_array(_by_sex(cnvs, ds.sample_sex.values), name=False)
    return ds.drop_dims("cnvs", errors="ignore").assign(cnvs)
