"""Any input as one lazy dataset."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from glob import has_magic
from typing import Any, Literal

import xarray as xr
from upath import UPath

from popscale import progress, variables
from popscale.errors import InputError, OptionError, some
from popscale.io import eigenstrat
from popscale.io.bgen import read_bgen
from popscale.io.cnv import read_cnv, with_cnvs
from popscale.io.combine import combine
from popscale.io.evidence import with_evidence
from popscale.io.labels import Column, read_labels
from popscale.io.naming import new_ids
from popscale.io.ped import read_ped
from popscale.io.pgen import read_pgen
from popscale.io.plink import read_plink
from popscale.io.selection import Names, select
from popscale.io.sources import with_sources
from popscale.io.store_reader import is_store, read_store
from popscale.paths import Location, existing_file, is_pipe, locate, with_extension

log = logging.getLogger(__name__)

# By the extension of the file of calls, in the order in which a prefix is tried.
_READERS = {
    ".bed": read_plink,
    ".pgen": read_pgen,
    ".ped": read_ped,
    **dict.fromkeys(eigenstrat.EXTENSIONS, eigenstrat.read_eigenstrat),
    ".bgen": read_bgen,
}
# The other files of a fileset, and the files of calls that they may go with.
_LISTS = {
    re.compile(r"\.(bim|fam)(\.zst|\.gz)?$"): (".bed", ".pgen"),
    re.compile(r"\.(pvar|psam)(\.zst|\.gz)?$"): (".pgen",),
    re.compile(r"\.(snp|ind)(\.txt|\.gz)?$"): eigenstrat.EXTENSIONS,
}
# What PLINK and bcftools leave beside genotypes.
_COMPANIONS = (".log", ".nosex", ".hh", ".tbi", ".csi", ".bgi", ".pgi", ".sample")
_EXTENSION = re.compile(
    r"(\.(bed|bim|fam|vcf|bcf|vcz|zarr|beagle|pgen|bgen|ped|\w*geno(\.txt)?|tsv|csv|txt))?(\.b?gz)?$", re.IGNORECASE
)


def _read_genotypes(path: UPath) -> xr.Dataset:
    for extension, reader in _READERS.items():
        if path.name.lower().endswith(extension):
            return reader(path)
    if path.is_file() or is_pipe(path):
        # Imported here because it loads Numba, which converting the other formats has no use for.
        from popscale.io.vcf import read_vcf

        return read_vcf(existing_file(path))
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
    """The file of calls, for any way of naming a fileset."""
    for pattern, extensions in _LISTS.items():
        if pattern.search(path.name):
            mains = [path.with_name(pattern.sub(extension, path.name)) for extension in extensions]
            return next((main for main in mains if main.exists()), mains[0])
    if path.is_file() or is_store(path):
        return path
    mains = [with_extension(path, extension) for extension in _READERS]
    return next((main for main in mains if main.exists()), path)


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
    keep_filtered: bool | Literal["sites"] = False,
    absent_as_ref: bool = False,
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
        Paths or fsspec URLs of PLINK or EIGENSTRAT filesets, VCF, BCF, BGEN or Beagle files, or VCF Zarr stores. The
        variants of several are joined in order, and their samples are matched by id.
    cnv
        CNVs: a table of copy numbers, a caller's calls or segments, or a VCF.
    labels
        A table of sample ids and group names. It only annotates.
    label_column
        The column of that table that holds the names, by its header or by its number from 1.
    ids
        New names for the samples, one to a line in their order, as pairs of old and new, or as a `.sample` or `.fam`.
    evidence
        By default each call counts by what it has: as a call, by its likelihoods or by its imputed dosage. `calls`
        takes GT alone, and `PL`, `GL`, `AD` or `DS` takes that field wherever a call has it.
    keep_filtered
        Whether to keep the records that fail FILTER and the calls that fail FT. `"sites"` keeps only the records.
    absent_as_ref
        Whether a call that a file lacks is homozygous REF, as in files that list only each person's variants.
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
        ds = combine(with_evidence(parts, evidence, keep_filtered, absent_as_ref))
        if ids is not None:
            renamed = new_ids(existing_file(ids), list(ds.sample_id.values))
            ds = ds.drop_vars("sample_family_id", errors="ignore").assign(renamed)
    elif cnv is None:
        raise OptionError("There is nothing to read. Give genotype files, a copy-number table (--cnv), or both.")
    if cnv is not None:
        paths.append(table := existing_file(cnv))
        # A CNV has no FILTER of its own to carry, so one that fails is not kept for the sake of its site.
        keep_failed_cnvs = keep_filtered is True
        ds = with_cnvs(ds, table, keep_failed_cnvs) if parts else read_cnv(table, None, keep_failed_cnvs)
    if repeated := [name for name, count in Counter(ds.sample_id.values).items() if count > 1]:
        log.warning("Sample ids that stand more than once, each fitted as its own sample: %s", some(repeated))
    if labels is not None:
        names = read_labels(existing_file(labels), list(ds.sample_id.values), column=label_column)
        ds = ds.assign(variables.dataset(sample_label=names))
    # Names alone: a path or URL may say more than its owner wants to pass on with a result.
    ds = select(ds, keep, remove, extract, exclude, region).assign_attrs(inputs=[path.name for path in paths])
    return with_sources(ds, paths, labels, ids, keep, remove, extract, exclude)


def stem_of(ds: xr.Dataset) -> str:
    """The name of the first file that the dataset came from, without its extensions."""
    return _EXTENSION.sub("", (ds.attrs.get("inputs") or [""])[0]) or "popscale"
