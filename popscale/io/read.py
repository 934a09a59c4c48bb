"""Any input as one lazy dataset."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from glob import has_magic
from typing import Any

import numpy as np
import xarray as xr
from upath import UPath

from popscale import progress, variables
from popscale.errors import InputError, OptionError, some
from popscale.io import pgen, plink
from popscale.io.cnv import read_cnv
from popscale.io.combine import combine
from popscale.io.evidence import with_evidence
from popscale.io.labels import Column, new_ids, read_labels
from popscale.io.ped import read_ped
from popscale.io.selection import Names, select
from popscale.io.store_reader import is_store, read_store
from popscale.io.tables import read_cells
from popscale.paths import Location, existing_file, is_pipe, locate, with_extension

log = logging.getLogger(__name__)

# What PLINK and bcftools leave beside genotypes.
_COMPANIONS = (".log", ".nosex", ".hh", ".tbi", ".csi", ".bgi", ".sample")
_EXTENSION = re.compile(
    r"(\.(bed|bim|fam|vcf|bcf|vcz|zarr|beagle|pgen|bgen|ped|tsv|csv|txt))?(\.b?gz)?$", re.IGNORECASE
)


def _with_sample_file(ds: xr.Dataset, path: UPath) -> xr.Dataset:
    """A BGEN file's samples are often named only in the `.sample` file beside it."""
    if not path.is_file():
        return ds
    rows = [cells for _, cells in read_cells(path)]
    if len(rows) != ds.sizes["samples"] + 2 or len(set(map(len, rows))) > 1:
        raise InputError(
            f"{path} does not have two header lines and then {ds.sizes['samples']:,} samples. Give the BGEN file's own."
        )
    columns = dict(zip(map(str.upper, rows[0]), np.array(rows[2:], object).T, strict=True))
    first = next(iter(columns.values()))
    return ds.assign(plink.sample_variables(columns | {"FID": first, "IID": columns.get("ID_2", first)}))


def _read_genotypes(path: UPath) -> xr.Dataset:
    if path.suffix == ".bed":
        return plink.read_plink(path.with_suffix(""))
    if path.suffix == ".pgen":
        return pgen.read_pgen(path.with_suffix(""))
    if path.suffix == ".ped":
        return read_ped(existing_file(path))
    if path.is_file() or is_pipe(path):
        # Imported here because it loads Numba, which converting the other formats has no use for.
        from popscale.io.vcf import read_vcf

        ds = read_vcf(existing_file(path))
        return _with_sample_file(ds, path.with_suffix(".sample")) if path.suffix == ".bgen" else ds
    if is_store(path):
        return read_store(path)
    problem = "is a folder but not a whole Zarr store" if path.exists() else "does not exist"
    raise InputError(f"{path} {problem}. Give a file of genotypes or a VCF Zarr store.")


def _matches(pattern: UPath) -> list[UPath]:
    """A shell cannot expand a pattern in a URL, so do it here. Numbers sort by value: chr2 comes before chr10."""
    if not has_magic(pattern.path) or pattern.exists():
        return [pattern]
    names = [name for name in pattern.fs.glob(pattern.path) if not name.endswith(_COMPANIONS)]
    names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    protocol = pattern.fs.unstrip_protocol if pattern.protocol else str
    return [pattern.with_segments(protocol(name)) for name in names] or [pattern]


def _main_file(path: UPath) -> UPath:
    """The file of calls, for any way of naming a PLINK fileset."""
    for main, *others in (plink.EXTENSIONS, pgen.EXTENSIONS, (".ped",)):
        if path.suffix in others:
            return path.with_suffix(main)
        if not (path.is_file() or is_store(path)) and with_extension(path, main).exists():
            return with_extension(path, main)
    return path


def expand(inputs: Iterable[Any]) -> list[UPath]:
    given = (path for each in inputs for path in (each if isinstance(each, list | tuple) else [each]))
    return list(dict.fromkeys(_main_file(path) for pattern in map(locate, given) for path in _matches(pattern)))


def read(
    *inputs: Location | list[Location],
    cnv: Location | None = None,
    labels: Location | None = None,
    label_column: Column = None,
    ids: Location | None = None,
    evidence: str = "auto",
    keep: Names = None,
    remove: Names = None,
    extract: Names = None,
    exclude: Names = None,
    region: str | Iterable[str] | None = None,
) -> xr.Dataset:
    """Open genotypes and CNVs as one sgkit-style dataset. Calls are read only when they are used.

    Parameters
    ----------
    inputs
        Paths or fsspec URLs of PLINK filesets, VCF, BCF, BGEN or Beagle files, or VCF Zarr stores. The variants of
        several are joined in order, and their samples are matched by id.
    cnv
        CNVs: a table of copy numbers, a caller's calls or segments, or a VCF.
    labels
        A table of sample ids and group names. It only annotates.
    label_column
        The column of that table that holds the names, by its header or by its number from 1.
    ids
        New names for the samples, one to a line in their order, or as pairs of old and new.
    evidence
        `calls`, or the field that becomes `call_likelihood`: `PL`, `GL` or `AD`. By default, likelihoods if there
        are any and they leave the calls in doubt.
    keep, remove, extract, exclude
        The samples and the variants to take or to leave, as PLINK's files or as lists of names.
    region
        Such as `chr22` or `22:20000000-25000000`, one or several.
    """
    paths = expand(inputs)
    parts = {}
    if paths:
        with progress.step("Opening inputs", "files", len(paths)) as advance:
            for path in paths:
                parts[str(path)] = _read_genotypes(path)
                advance("")
        ds = combine(with_evidence(parts, evidence))
        if ids is not None:
            ds = ds.assign(variables.dataset(sample_id=new_ids(existing_file(ids), list(ds.sample_id.values))))
    elif cnv is None:
        raise OptionError("There is nothing to read. Give genotype files, a copy-number table (--cnv), or both.")
    if cnv is not None:
        paths.append(table := existing_file(cnv))
        if parts:
            ds = ds.drop_dims("cnvs", errors="ignore").assign(read_cnv(table, list(ds.sample_id.values)))
        else:
            ds = read_cnv(table)
    if repeated := [name for name, count in Counter(ds.sample_id.values).items() if count > 1]:
        log.warning("Sample ids that stand more than once, each fitted as its own sample: %s", some(repeated))
    if labels is not None:
        names = read_labels(existing_file(labels), list(ds.sample_id.values), column=label_column)
        ds = ds.assign(variables.dataset(sample_label=names))
    # Names alone: a path or URL may say more than its owner wants to pass on with a result.
    return select(ds, keep, remove, extract, exclude, region).assign_attrs(inputs=[path.name for path in paths])


def stem_of(ds: xr.Dataset) -> str:
    """The name of the first file that the dataset came from, without its extensions."""
    return _EXTENSION.sub("", (ds.attrs.get("inputs") or [""])[0]) or "popscale"
