"""Any input as one lazy dataset."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import xarray as xr
from upath import UPath

from popscale import progress, variables
from popscale.errors import InputError, OptionError, some
from popscale.io import plink
from popscale.io.cnv import read_cnv
from popscale.io.combine import combine
from popscale.io.evidence import with_evidence
from popscale.io.labels import read_labels
from popscale.io.store_reader import is_store, read_store
from popscale.paths import Location, existing_file, locate, with_extension

log = logging.getLogger(__name__)

# What PLINK and bcftools leave beside genotypes.
_COMPANIONS = (".log", ".nosex", ".hh", ".tbi", ".csi")
_EXTENSION = re.compile(
    r"(\.(bed|bim|fam|vcf|bcf|vcz|zarr|beagle|pgen|bgen|ped|tsv|csv|txt))?(\.b?gz)?$", re.IGNORECASE
)


def _read_genotypes(path: UPath) -> xr.Dataset:
    if path.suffix == ".bed":
        return plink.read_plink(path.with_suffix(""))
    if path.suffix in (".pgen", ".ped", ".bgen"):
        raise InputError(f"{path} is in a format that popscale does not read. Convert it with plink2 --make-bed.")
    if path.is_file():
        # Imported here because it loads Numba, which converting the other formats has no use for.
        from popscale.io.vcf import read_vcf

        return read_vcf(path)
    if is_store(path):
        return read_store(path)
    problem = "is a folder but not a whole Zarr store" if path.exists() else "does not exist"
    raise InputError(f"{path} {problem}. Give a .bed, VCF or BCF file, or a VCF Zarr store.")


def _matches(pattern: UPath) -> list[UPath]:
    """A shell cannot expand `*` in a URL, so do it here. Numbers sort by value: chr2 comes before chr10."""
    if "*" not in pattern.path or pattern.exists():
        return [pattern]
    names = [name for name in pattern.fs.glob(pattern.path) if not name.endswith(_COMPANIONS)]
    names.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    protocol = pattern.fs.unstrip_protocol if pattern.protocol else str
    return [pattern.with_segments(protocol(name)) for name in names] or [pattern]


def _main_file(path: UPath) -> UPath:
    """The `.bed` file, for any way of naming a PLINK fileset."""
    if path.suffix in plink.EXTENSIONS:
        return path.with_suffix(".bed")
    return bed if not (path.is_file() or is_store(path)) and (bed := with_extension(path, ".bed")).exists() else path


def expand(inputs: Iterable[Any]) -> list[UPath]:
    given = (path for each in inputs for path in (each if isinstance(each, list | tuple) else [each]))
    return list(dict.fromkeys(_main_file(path) for pattern in map(locate, given) for path in _matches(pattern)))


def read(
    *inputs: Location, cnv: Location | None = None, labels: Location | None = None, evidence: str = "auto"
) -> xr.Dataset:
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
    evidence
        `calls`, or the field that becomes `call_likelihood`: `PL`, `GL` or `AD`. By default, likelihoods if there
        are any and they leave the calls in doubt.
    """
    paths = expand(inputs)
    if paths:
        parts = {}
        with progress.step("Opening inputs", "files", len(paths)) as advance:
            for path in paths:
                parts[str(path)] = _read_genotypes(path)
                advance("")
        ds = combine(with_evidence(parts, evidence))
    elif cnv is None:
        raise OptionError("There is nothing to read. Give genotype files, a copy-number table (--cnv), or both.")
    if cnv is not None:
        paths.append(table := existing_file(cnv))
        if inputs:
            ds = ds.drop_dims("cnvs", errors="ignore").assign(read_cnv(table, list(ds.sample_id.values)))
        else:
            ds = read_cnv(table)
    if repeated := [name for name, count in Counter(ds.sample_id.values).items() if count > 1]:
        log.warning("Sample ids that stand more than once, each fitted as its own sample: %s", some(repeated))
    if labels is not None:
        ds = ds.assign(variables.dataset(sample_label=read_labels(existing_file(labels), list(ds.sample_id.values))))
    # Names alone: a path or URL may say more than its owner wants to pass on with a result.
    return ds.assign_attrs(inputs=[path.name for path in paths])


def stem_of(ds: xr.Dataset) -> str:
    """The name of the first file that the dataset came from, without its extensions."""
    return _EXTENSION.sub("", (ds.attrs.get("inputs") or [""])[0]) or "popscale"
