"""Any input as one lazy dataset."""

import re
from collections.abc import Iterable

import xarray as xr
from upath import UPath

from popscale import progress, variables
from popscale.errors import InputError, OptionError
from popscale.io import plink
from popscale.io.cnv import read_cnv
from popscale.io.combine import combine
from popscale.io.labels import read_labels
from popscale.io.stores import is_store, read_store
from popscale.io.vcf import read_vcf
from popscale.paths import Location, existing_file, locate, with_extension

_EXTENSION = re.compile(r"(\.(bed|bim|fam|vcf|bcf|vcz|zarr|tsv|csv|txt))?(\.b?gz)?$", re.IGNORECASE)


def _read_genotypes(path: UPath) -> xr.Dataset:
    if path.suffix in plink.EXTENSIONS:
        return plink.read_plink(path.with_suffix(""))
    if path.is_file():
        return read_vcf(path)
    if is_store(path):
        return read_store(path)
    if with_extension(path, ".bed").exists():
        return plink.read_plink(path)
    problem = "is a folder but not a whole Zarr store" if path.exists() else "does not exist"
    raise InputError(f"{path} {problem}. Give a .bed, VCF or BCF file, or a VCF Zarr store.")


def _expand(inputs: Iterable[Location]) -> list[UPath]:
    """A shell cannot expand `*` in a URL, so do it here. Numbers sort by value: chr2 comes before chr10."""
    paths: dict[UPath, None] = {}
    for path in map(locate, inputs):
        found = [path]
        if "*" in path.path and not path.exists():
            names = sorted(path.fs.glob(path.path), key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
            found = [path.with_segments(path.fs.unstrip_protocol(name) if path.protocol else name) for name in names]
        # `cohort.*` names a PLINK fileset three times.
        paths |= dict.fromkeys(p.with_suffix(".bed") if p.suffix in plink.EXTENSIONS else p for p in found or [path])
    return list(paths)


def read(*inputs: Location, cnv: Location | None = None, labels: Location | None = None) -> xr.Dataset:
    """Open genotypes and CNVs as one sgkit-style dataset. Calls are read only when they are used.

    Parameters
    ----------
    inputs
        Paths or fsspec URLs of PLINK 1 filesets, VCF or BCF files, or VCF Zarr stores. The variants of several
        are joined in order, and their samples are matched by id.
    cnv
        A table of copy numbers, with a row for each CNV and a column for each sample.
    labels
        A table of sample ids and group names. It only annotates.
    """
    paths = _expand(inputs)
    if paths:
        parts = {}
        with progress.step("Opening inputs", "files", len(paths)) as advance:
            for path in paths:
                parts[str(path)] = _read_genotypes(path)
                advance("")
        ds = combine(parts)
    elif cnv is None:
        raise OptionError("There is nothing to read. Give genotype files, a copy-number table (--cnv), or both.")
    if cnv is not None:
        paths.append(table := existing_file(cnv))
        if inputs:
            ds = ds.drop_dims("cnvs", errors="ignore").assign(read_cnv(table, list(ds.sample_id.values)))
        else:
            ds = read_cnv(table)
    if labels is not None:
        ds = ds.assign(variables.dataset(sample_label=read_labels(existing_file(labels), list(ds.sample_id.values))))
    # Names alone: a path or URL may say more than its owner wants to pass on with a result.
    return ds.assign_attrs(inputs=[path.name for path in paths])


def stem_of(ds: xr.Dataset) -> str:
    """The name of the first file that the dataset came from, without its extensions."""
    return _EXTENSION.sub("", ds.attrs.get("inputs", [""])[0]) or "popscale"
