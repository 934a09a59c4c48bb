"""One dataset from several files of the same samples, such as one for each chromosome."""

import logging
from collections.abc import Mapping
from itertools import chain

import dask.array as da
import numpy as np
import xarray as xr

from popscale import variables
from popscale.errors import InputError, some
from popscale.io.lazy import as_lazy
from popscale.io.overlaps import without_repeats
from popscale.io.samples import positions_in
from popscale.io.weighing import certain_likelihoods
from popscale.variables import MISSING, PADDING, UNKNOWN_SEX

log = logging.getLogger(__name__)

_NAMED = {"samples": "sample_id", "filters": "filter_id"}
_PER_SAMPLE = ("sample_sex", "sample_label", "sample_family_id")
_OPTIONAL = {"call_likelihood": np.float32, "call_dosage": np.float32, "call_PS": np.int32}
_ABSENT = {
    "call_genotype": MISSING,
    "call_genotype_mask": True,
    "call_genotype_phased": False,
    "call_likelihood": np.float32(1 / 3),
    "call_dosage": np.float32(np.nan),
    "call_PS": MISSING,
    "cnv_copy_number": MISSING,
    "cnv_differs": MISSING,
    "variant_allele": "",
    "variant_filter": False,
    "sample_sex": UNKNOWN_SEX,
    "sample_label": "",
    "sample_family_id": "",
}


def _union(parts: Mapping[str, xr.Dataset], name: str) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(ds[name].values for ds in parts.values() if name in ds)))


def _widened(ds: xr.Dataset, dim: str, have: object, want: object, fill: Mapping[str, object] = _ABSENT) -> xr.Dataset:
    """Reorder and extend a dimension from the labels it has to those wanted."""
    return ds.assign_coords({dim: have}).reindex({dim: want}, fill_value=fill, copy=False).drop_vars(dim)


def _with_variables(ds: xr.Dataset, names: set[str]) -> xr.Dataset:
    """With those kinds of evidence that other inputs have, saying no more than its calls do."""
    calls, added = as_lazy(ds.call_genotype).rechunk({2: -1}), {}
    for name in names - set(map(str, ds)):
        if name == "call_likelihood":
            meta = np.empty((0, 0, 0), np.float32)
            added[name] = calls.map_blocks(certain_likelihoods, chunks=(*calls.chunks[:2], (3,)), meta=meta)
        else:
            added[name] = da.full(calls.shape[:2], _ABSENT[name], dtype=_OPTIONAL[name], chunks=calls.chunks[:2])
    return ds.assign(variables.dataset(**added))


def combine(parts: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Join variants in the order given, and match samples by id. A sample that a file lacks is missing there."""
    (first_name, first), *others = parts.items()
    if not others:
        return first
    for name, ds in parts.items():
        variables.require(ds, "call_genotype", source=name)
        positions_in(ds.sample_id.values, name, first.sample_id.values, first_name)
    optional = {name for name in _OPTIONAL if any(name in ds for ds in parts.values())}
    parts = without_repeats({name: _with_variables(ds, optional) for name, ds in parts.items()})
    labels = {dim: _union(parts, name) for dim, name in _NAMED.items() if all(name in ds for ds in parts.values())}
    contigs = {contig: index for index, contig in enumerate(_union(parts, "contig_id"))}
    shared = [
        name
        for name, variable in variables.VARIABLES.items()
        if variable.dims[:1] == ("variants",) and all(name in ds for ds in parts.values())
    ]
    with_cnvs = [name for name, ds in parts.items() if "cnvs" in ds.dims]
    if len(with_cnvs) > 1:
        raise InputError(f"{some(with_cnvs)} each hold CNVs. Keep the CNVs in one store, or give them with --cnv.")

    aligned = []
    for name, ds in parts.items():
        if absent := len(labels["samples"]) - ds.sizes["samples"]:
            log.warning("Samples not in %s, whose calls there count as missing: %d", name, absent)
        renumbered = np.array([contigs[contig] for contig in ds.contig_id.values], np.int32)
        part = ds[[*shared, *(name for name in ds if str(name).startswith("cnv_") or name in _PER_SAMPLE)]]
        part["variant_contig"] = "variants", renumbered[ds.variant_contig.values]
        for dim, wanted in labels.items():
            part = _widened(part, dim, ds[_NAMED[dim]].values, wanted)
        for dim in {"alleles", "ploidy"} & set(part.dims):
            widest = max(other.sizes[dim] for other in parts.values())
            part = _widened(part, dim, range(part.sizes[dim]), range(widest), _ABSENT | {"call_genotype": PADDING})
        aligned.append(part)

    joined = xr.concat([part[shared] for part in aligned], "variants", data_vars="all", combine_attrs="drop")
    for part in reversed(aligned):
        rest = part.drop_vars(shared)
        for name in set(_PER_SAMPLE) & set(rest) & set(joined):
            rest[name] = rest[name].where(rest[name] != _ABSENT[name], joined[name])
        joined.update(rest)
    named = {_NAMED[dim]: np.array(values, object) for dim, values in labels.items()}
    if first.attrs.get("absent_as_ref"):
        joined.attrs["absent_as_ref"] = joined.sizes["variants"]
    return joined.assign(variables.dataset(contig_id=np.array(list(contigs), object), **named))
