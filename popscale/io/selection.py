"""Choosing samples, variants and regions."""

import logging
import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError, OptionError, some
from popscale.io.sites import plain_name
from popscale.io.tables import read_cells
from popscale.paths import Location, existing_file

log = logging.getLogger(__name__)

#: A file of names, or the names.
Names = Location | Iterable[str] | None

_REGION = re.compile(r"(.+?)(?::([\d,]+)?(-)?([\d,]+)?)?")
# A comma between regions is told from one within a position by the three digits after it.
_THOUSANDS = re.compile(r"(?<=[:-])\d{1,3}(,\d{3}(?![\w:]))+")


def _listed(names: Names, known: set[str], what: str, must_match: bool) -> set[str]:
    """In a file, the names are the column that matches most: the first, the second, or both as `FID_IID`.

    A name may have spaces, and so take up the rest of its line.
    """
    assert names is not None
    if isinstance(names, str | os.PathLike | UPath):
        source = existing_file(names)
        rows = [cells for _, cells in read_cells(source)]
        rows = (
            [[cell] for cell in rows[0]] if len(rows) == 1 and known.issuperset(rows[0]) and len(rows[0]) > 2 else rows
        )
        ways = (slice(1, 2), ""), (slice(1), ""), (slice(2), "_"), (slice(None), " "), (slice(1, None), " ")
        columns = [[joiner.join(row[part]) for row in rows] for part, joiner in ways]
        listed = max(columns, key=lambda column: (len(known.intersection(column)), any(column)))
        where = source.name
    else:
        listed, where = list(map(str, names)), "the list"
    if known.isdisjoint(listed) and must_match:
        raise InputError(
            f"No name in {where} is among the {what}: it has {some(filter(None, listed))} against "
            f"{some(known)}. Use the same names."
        )
    if strangers := [name for name in listed if name and name not in known]:
        log.warning("Names in %s that are not among the %s: %d (%s)", where, what, len(strangers), some(strangers, 10))
    return known.intersection(listed)


def _chosen(names: list[NDArray[Any]], wanted: Names, unwanted: Names, what: str) -> NDArray[np.bool_]:
    """Each row has a name in each of `names`, and any will do."""
    known = set().union(*names) - {"."}
    chosen = np.ones(len(names[0]), bool)
    for listed, keep in ((wanted, True), (unwanted, False)):
        if listed is not None:
            found = _listed(listed, known, what, keep)
            chosen &= np.any([pd.Index(each, dtype=object).isin(found) for each in names], axis=0) == keep
    return chosen


def site_names(ds: xr.Dataset) -> NDArray[np.object_]:
    """`contig:position:REF:ALT`, which names a variant that has no id."""
    parts = ds.contig_id.values[ds.variant_contig.values], ds.variant_position.values, *ds.variant_allele.values.T[:2]
    return np.array(list(map("{}:{}:{}:{}".format, *parts)), object)


def _within(
    regions: str | Iterable[str], contigs: NDArray[Any], starts: NDArray[Any], ends: NDArray[Any]
) -> NDArray[np.bool_]:
    kinds, names = pd.factorize(contigs)
    plain = np.array(list(map(plain_name, names)), object)
    inside = np.zeros(len(contigs), bool)
    text = regions if isinstance(regions, str) else ",".join(regions)
    for region in map(str.strip, _THOUSANDS.sub(lambda digits: digits[0].replace(",", ""), text).split(",")):
        if not (parts := _REGION.fullmatch(region)):
            raise OptionError(f"Cannot read the region {region!r}. Write it as chr22 or chr22:20000000-25000000.")
        contig, first, dash, last = (region, None, None, None) if plain_name(region) in plain else parts.groups()
        low = int(first or 0)
        high = int(last) if last else int(first) if first and not dash else np.inf
        inside |= (plain == plain_name(contig))[kinds] & (ends >= low) & (starts <= high)
    return inside


def _loci_by_name(ds: xr.Dataset, extract: Names, exclude: Names) -> dict[str, NDArray[np.bool_]]:
    """A list to extract that names no CNV leaves the CNVs alone."""
    cnvs = ds.cnv_id.values if "cnv_id" in ds else np.full(ds.sizes.get("cnvs", 0), ".", object)
    snps = [np.empty(0, object)]
    if "variants" in ds.dims:
        snps = [ds.get("variant_id", ds.variant_position).values, site_names(ds)]
    names, count = [np.append(each, cnvs) for each in snps], len(snps[0])
    chosen = _chosen(names, extract, None, "variants")
    chosen[count:] |= not chosen[count:].any()
    chosen &= _chosen(names, None, exclude, "variants")
    return {dim: marks for dim, marks in (("variants", chosen[:count]), ("cnvs", chosen[count:])) if dim in ds.dims}


def select(
    ds: xr.Dataset, keep: Names, remove: Names, extract: Names, exclude: Names, regions: str | Iterable[str] | None
) -> xr.Dataset:
    chosen = {dim: np.ones(ds.sizes[dim], bool) for dim in ("samples", "variants", "cnvs") if dim in ds.dims}
    if keep is not None or remove is not None:
        chosen["samples"] = _chosen([ds.sample_id.values], keep, remove, "samples")
        ds = ds.assign(variables.dataset(sample_row=np.arange(ds.sizes["samples"])))
    if extract is not None or exclude is not None:
        chosen |= _loci_by_name(ds, extract, exclude)
    if regions:
        if "variants" in chosen:
            contigs, positions = ds.contig_id.values[ds.variant_contig.values], ds.variant_position.values
            chosen["variants"] &= _within(regions, contigs, positions, positions)
        if "cnv_contig" in ds:
            chosen["cnvs"] &= _within(regions, ds.cnv_contig.values, ds.cnv_start.values, ds.cnv_end.values)
    if not chosen["samples"].any() or not any(marks.any() for dim, marks in chosen.items() if dim != "samples"):
        hint = f" The contigs are {some(ds.contig_id.values, 30)}." if regions and "contig_id" in ds else ""
        raise OptionError(
            f"The selection leaves no {'loci' if chosen['samples'].any() else 'samples'}. Widen it.{hint}"
        )
    for dim, marks in chosen.items():
        if not marks.all():
            log.info("Selected %s of %s %s", f"{marks.sum():,}", f"{len(marks):,}", dim)
            ds = ds.isel({dim: marks}) if marks.any() else ds.drop_dims(dim)
    return ds
