"""The homozygous REF calls that a file leaves unsaid: inside a gVCF's blocks, or at the sites that it lacks."""

import logging
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.errors import InputError, OptionError
from popscale.io.lazy import as_lazy
from popscale.io.sites import STRAYS, UNSEEN, site_tables

log = logging.getLogger(__name__)

#: The call variables of a homozygous REF call.
_REF_CALL = {"call_genotype": 0, "call_genotype_mask": False, "call_likelihood": (1, 0, 0), "call_dosage": np.nan}


def _blocks(ds: xr.Dataset) -> NDArray[np.bool_]:
    """The records that have no ALT and reach past their REF."""
    if "variant_length" not in ds or "variant_allele" not in ds:
        return np.zeros(ds.sizes["variants"], bool)
    is_block = ds.variant_length.values > 1
    is_block[is_block] = np.isin(ds.variant_allele.values[is_block, 1:].astype(object), UNSEEN).all(axis=1)
    return is_block


def _require_true_refs(ours: pd.DataFrame, theirs: pd.DataFrame, source: str) -> None:
    """An unsaid call is of the genome's allele, which is known only if it is their REF."""
    both = ours.merge(theirs, on=["contig", "position"], suffixes=("", "_theirs"))
    snps = both[(both.ref.str.len() == 1) & (both.ref_theirs.str.len() == 1)]
    is_other = snps.ref != snps.ref_theirs
    # Where even the alleles differ, the builds do, which the matching explains.
    if is_other.sum() > 1 + 4 * STRAYS * len(snps) and (snps.ref == snps.alt_theirs)[is_other].mean() > 0.5:
        raise InputError(
            f"The input leaves its 0/0 calls unsaid, and at {is_other.mean():.0%} of shared sites the first allele of "
            f"{source} is not the genome's, so those calls cannot be read. Genotype the input at those sites, or "
            f"make {source} from files with true REF alleles, as PLINK 2's --ref-from-fa gives."
        )


def _covering(blocks: pd.DataFrame, sites: pd.DataFrame) -> NDArray[np.int64]:
    """For each site, the row of the block that holds it, or -1."""
    ordered = (table.sort_values("position") for table in (sites[["contig", "position"]].reset_index(), blocks))
    found = pd.merge_asof(*ordered, on="position", by="contig").set_index("index").reindex(sites.index)
    return found.row.where(found.position <= found.end, -1).to_numpy(np.int64)


def _as_ref_calls(ds: xr.Dataset, absent: NDArray[np.bool_]) -> xr.Dataset:
    changed: dict[str, Any] = {}
    for name in _REF_CALL.keys() & set(ds):
        values = as_lazy(ds[name])
        rows = da.from_array(absent, values.chunks[:1]).reshape(-1, *(1,) * (values.ndim - 1))
        changed[name] = da.where(rows, np.array(_REF_CALL[name], values.dtype), values)
    return ds.assign(variables.dataset(**changed))


def with_reference_calls(ds: xr.Dataset, theirs: xr.Dataset, source: str) -> xr.Dataset:
    """With a record for each of their sites that lies in a block, or that `absent_as_ref` speaks for."""
    if "call_genotype" not in ds or "variant_position" not in theirs:
        return ds
    is_block, read_variants = _blocks(ds), ds.attrs.get("absent_as_ref")
    if not is_block.any() and not read_variants:
        return ds
    ours, sites = site_tables(ds, theirs, source)
    ours["end"] = ours.position + (ds.variant_length.values - 1 if is_block.any() else 0)
    listed = pd.MultiIndex.from_frame(ours.loc[~is_block, ["contig", "position"]])
    is_unsaid = ~pd.MultiIndex.from_frame(sites[["contig", "position"]]).isin(listed) & sites.contig.isin(ours.contig)
    unsaid = sites[is_unsaid].assign(block=_covering(ours[is_block], sites[is_unsaid]))
    unsaid = unsaid if read_variants else unsaid[unsaid.block >= 0]
    if unsaid.empty:
        return ds
    if read_variants and read_variants != ds.sizes["variants"]:
        raise OptionError(
            "With --absent-as-ref, the variants that a selection leaves out would count as 0/0 too. "
            f"Select among the variants of {source} instead."
        )
    _require_true_refs(ours, sites, source)
    is_absent = unsaid.block.to_numpy() < 0
    log.info("Sites of %s read as 0/0: %d in blocks, and %d absent", source, (~is_absent).sum(), is_absent.sum())

    # An absent site borrows all else from the nearest record, which keeps the chunks in order.
    borrowed = pd.merge_asof(
        *(table[["contig", "position", "row"]].sort_values("position") for table in (unsaid, ours)),
        on="position",
        by="contig",
        direction="nearest",
    ).set_index("row_x")
    rows = np.append(ours.row[~is_block], np.where(is_absent, borrowed.row_y[unsaid.row], unsaid.block))
    positions = np.append(ours.position[~is_block], unsaid.position)
    order = np.lexsort((positions, ds.variant_contig.values[rows]))
    is_new = order >= (~is_block).sum()
    new = unsaid.iloc[order[is_new] - (~is_block).sum()]

    found = ds.isel(variants=rows[order]).drop_vars(["variant_length", "variant_id_mask"], errors="ignore")
    alleles = found.variant_allele.values.astype(object)
    alleles[is_new] = ""
    alleles[is_new, :2] = new[["ref", "alt"]]
    names = found.variant_id.values.astype(object) if "variant_id" in ds else np.full(len(rows), ".", object)
    names[is_new] = new.name
    found = found.assign(variables.dataset(variant_position=positions[order], variant_allele=alleles, variant_id=names))
    absent = np.append(np.zeros((~is_block).sum(), bool), is_absent)[order]
    return _as_ref_calls(found, absent) if absent.any() else found
