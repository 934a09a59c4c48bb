"""Sites that several inputs share. Their calls show whether the same ids there are the same people."""

import logging
from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.io.sites import plain_name, site_table
from popscale.io.weighing import genotype_of

log = logging.getLogger(__name__)

_COMPARED_SITES, _COMPARED_SAMPLES, _FEWEST_TELLING = 500, 2000, 20
# Of the calls where either side has the site's rarer allele, strangers differ at over half.
_MOST_DIFFERING = 0.3
_LIKELY = 0.6
_MEND = "Give each variant once, and merge batches of samples first, as bcftools merge does."


def _keyed_sites(ds: xr.Dataset, source: str) -> pd.DataFrame:
    """Each site's row, its REF, and a key that is the same whichever allele comes first, or 0 if it has none."""
    sites = site_table(ds, source)
    ref, alt, names = (pd.util.hash_array(sites[column].to_numpy()) for column in ("ref", "alt", "name"))
    placed = pd.util.hash_pandas_object(sites[["contig", "position"]].assign(alleles=ref + alt), index=False)
    keys = np.where(sites.position > 0, placed, names * (sites.name != ".").to_numpy())
    return sites[["row", "ref"]].assign(key=keys, source=source)


def _genotypes(ds: xr.Dataset, rows: NDArray[Any], samples: NDArray[Any]) -> NDArray[np.float64]:
    """Each call's likeliest number of ALT alleles, or NaN."""
    chosen = ds.isel(variants=rows, samples=pd.Index(ds.sample_id.values).get_indexer(samples))
    if "call_likelihood" not in ds:
        return np.array([0, 1, 2, np.nan])[genotype_of(chosen.call_genotype.values[..., :2])]
    likelihoods = chosen.call_likelihood.values
    return np.where(likelihoods.max(axis=2) > _LIKELY, likelihoods.argmax(axis=2), np.nan)


def _refuse_strangers(parts: Mapping[str, xr.Dataset], name: str, earlier: str, shared: pd.DataFrame) -> None:
    compared = shared.iloc[:_COMPARED_SITES]
    samples = np.intersect1d(parts[name].sample_id.values, parts[earlier].sample_id.values)[:_COMPARED_SAMPLES]
    ours = _genotypes(parts[name], compared.row.to_numpy(), samples)
    theirs = _genotypes(parts[earlier], compared.row_earlier.to_numpy(), samples)
    theirs = np.where((compared.ref != compared.ref_earlier).to_numpy()[:, None], 2 - theirs, theirs)
    usual = 2 * (np.nansum(ours + theirs - 2, axis=1, keepdims=True) > 0)
    is_telling = ~np.isnan(ours + theirs) & ((ours != usual) | (theirs != usual))
    if is_telling.sum() >= _FEWEST_TELLING and (differing := (ours != theirs)[is_telling].mean()) > _MOST_DIFFERING:
        raise InputError(
            f"{len(shared):,} variants of {name} are in an earlier input too ({earlier}), where {differing:.0%} of the "
            f"telling calls differ. So the same sample ids stand for other people. {_MEND}"
        )


def without_repeats(parts: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Inputs may overlap a little, as imputed chunks do. Those that mostly do are copies, or batches of samples."""
    kept = dict(parts)
    contigs = {
        name: set(map(plain_name, ds.contig_id.values[pd.unique(ds.variant_contig.values)]))
        for name, ds in parts.items()
    }
    inputs_with = Counter(chain.from_iterable(contigs.values()))
    tables = [
        _keyed_sites(ds, name)
        for name, ds in parts.items()
        if {"variant_position", "variant_allele"} <= set(ds) and max(map(inputs_with.__getitem__, contigs[name])) > 1
    ]
    if not tables:
        return kept
    sites = pd.concat(tables)
    sites = sites[(sites.key != 0) & sites.key.duplicated(keep=False)]
    pairs = sites.merge(sites.drop_duplicates("key"), on="key", suffixes=("", "_earlier"))
    for name, repeats in pairs[pairs.source != pairs.source_earlier].groupby("source", sort=False):
        if 2 * len(repeats) > parts[name].sizes["variants"]:
            raise InputError(f"Most variants of {name} are in an earlier input too. {_MEND}")
        for earlier, shared in repeats.groupby("source_earlier"):
            _refuse_strangers(parts, name, earlier, shared)
        log.info("%s: left out %s variants that are in an earlier input too", name, f"{len(repeats):,}")
        kept[name] = parts[name].drop_isel(variants=repeats.row.to_numpy())
    return kept
