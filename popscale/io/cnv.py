"""CNVs in any format, as copy numbers at common loci for the samples wanted."""

import codecs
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
from popscale.io.tables import open_bytes, read_lines
from popscale.variables import FEMALE, MALE, MISSING

log = logging.getLogger(__name__)

_INTENSITIES = re.compile(r"log.?r.?ratio|\blrr\b|b.?allele.?freq|\bbaf\b", re.IGNORECASE)
_VCF_STARTS = (b"##fileformat=VCF", b"BCF\x02")


def _read_any(path: UPath, wanted: set[str], keep_filtered: bool) -> xr.Dataset:
    with open_bytes(path) as content:
        start = content.read(len(_VCF_STARTS[0]) + 3).removeprefix(codecs.BOM_UTF8)
    if path.suffix == ".bcf" or start.startswith(_VCF_STARTS):
        # Imported here because it loads Numba.
        from popscale.io.cnv_vcf import read_cnv_vcf

        return read_cnv_vcf(path, keep_filtered)
    head = [line for _, line in islice(read_lines(path), 30)]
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


def read_cnv(path: UPath, sample_ids: Sequence[str] | None = None, keep_filtered: bool = False) -> xr.Dataset:
    """The file's CNVs for `sample_ids`, missing for those that it lacks, or for all its samples."""
    ds = _read_any(path, wanted := set(sample_ids or ()), keep_filtered)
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


def with_cnvs(ds: xr.Dataset, path: UPath, keep_filtered: bool) -> xr.Dataset:
    """The cohort with this file's CNVs in place of any that it had."""
    cnvs = read_cnv(path, list(ds.sample_id.values), keep_filtered)
    if "cnv_differs" in cnvs and "sample_sex" in ds:
        cnvs["cnv_copy_number"].data = da.from_array(_by_sex(cnvs, ds.sample_sex.values), name=False)
    return ds.drop_dims("cnvs", errors="ignore").assign(cnvs)
