"""Writing a dataset as a VCF Zarr store, a PLINK fileset or a VCF."""

import logging
from typing import Any

import numpy as np
import xarray as xr
from upath import UPath

from popscale import variables
from popscale.errors import OptionError
from popscale.io import plink
from popscale.io.cnv_table import write_cnv
from popscale.io.lazy import chunk_shape
from popscale.io.read import read
from popscale.io.staging import refuse_existing, settle, staged
from popscale.io.store_writer import write_store
from popscale.io.tables import fixed_point, write_bytes, write_table
from popscale.io.vcf_writer import write_vcf
from popscale.paths import Location, locate, with_extension
from popscale.version import __version__

log = logging.getLogger(__name__)

_VCF = ".vcf.gz"


def _region_index(ds: xr.Dataset, rows: int) -> xr.Dataset:
    """For each run of one contig in a chunk: the chunk, contig, first and last start, furthest end and count."""
    contig, start = ds.variant_contig.values, ds.variant_position.values
    end, chunk = start + ds.variant_length.values - 1, np.arange(len(start)) // rows
    first = np.flatnonzero(np.diff(contig, prepend=-1) | np.diff(chunk, prepend=-1))
    last = np.append(first[1:], len(start)) - 1
    columns = chunk[first], contig[first], start[first], start[last], np.maximum.reduceat(end, first), last - first + 1
    return variables.dataset(region_index=np.column_stack(columns).astype(start.dtype))


def _write_vcf_zarr(ds: xr.Dataset, path: UPath) -> None:
    rows, columns = chunk_shape(ds.sizes["samples"])
    ds = ds.drop_vars("region_index", errors="ignore").assign_attrs(
        vcf_zarr_version="0.5", source=f"popscale-{__version__}"
    )
    if "variant_length" in ds:
        ds = ds.assign(_region_index(ds, rows))
    write_store(path, {"": ds}, {"variants": rows, "cnvs": rows, "samples": columns})


def _write_companions(ds: xr.Dataset, prefix: UPath) -> None:
    """What neither PLINK nor VCF can hold."""
    if "cnv_copy_number" in ds:
        write_cnv(ds, with_extension(prefix, ".cnv.tsv"))
    if "sample_label" in ds:
        labels = {"sample_id": ds.sample_id.values, "label": ds.sample_label.values}
        write_table(with_extension(prefix, ".labels.tsv"), labels)
    if "true_sample_ancestry" in ds:
        write_bytes(with_extension(prefix, ".truth.Q"), fixed_point(ds.true_sample_ancestry.values, " "))
    if "true_variant_ancestry_frequency" in ds:
        write_bytes(with_extension(prefix, ".truth.P"), fixed_point(1 - ds.true_variant_ancestry_frequency.values, " "))
    if truths := [name for name in ("true_call_ancestry", "true_call_genotype") if name in ds]:
        names = [name for name in (*variables.ANNOTATIONS, "population_id") if name in ds]
        _write_vcf_zarr(ds[[*names, *truths]], with_extension(prefix, ".truth.zarr"))


def _new_target(path: Location) -> UPath:
    target = locate(path)
    others = (".vcf", ".gz", ".bgz", ".bcf", ".pgen", ".bgen", ".ped", ".bim", ".fam")
    if target.suffix in others and not target.name.endswith(_VCF):
        raise OptionError(
            f"Cannot write {target.name}. End the name in .zarr for a store, .bed for PLINK 1, or {_VCF}."
        )
    settle(target.parent)
    refuse_existing(target)
    return target


def write(ds: xr.Dataset, path: Location) -> None:
    """Stream a dataset to a new VCF Zarr store or, if `path` ends in `.bed` or `.vcf.gz`, to that format.

    Beside those go `.cnv.tsv`, `.labels.tsv` and a simulation's `.truth` files, if the dataset has them.
    Nothing appears at `path` until all is written, and nothing that is there is replaced.
    """
    target = _new_target(path)
    variables.require(ds, "sample_id")
    is_vcf, is_plink = target.name.endswith(_VCF), target.suffix == ".bed"
    if "call_likelihood" in ds and (is_plink or (is_vcf and "call_AD" not in ds)):
        raise OptionError(
            f"{target.name} cannot hold likelihoods. Write a .zarr store, or call genotypes with phase. "
            "If the input has calls too, give --evidence calls."
        )
    if (is_plink or is_vcf) and "call_genotype" not in ds:
        raise OptionError(f"{target.name} cannot hold CNVs alone. Write a .zarr store, or give genotypes too.")
    if is_plink and "call_dosage" in ds:
        log.warning("%s holds the calls alone. To keep the imputed dosages, write a store or a VCF", target.name)
    with staged(target.parent) as staging:
        if is_plink:
            plink.write_plink(ds, staging / target.stem)
            _write_companions(ds, staging / target.stem)
        elif is_vcf:
            write_vcf(ds, staging / target.name)
            _write_companions(ds, staging / target.name.removesuffix(_VCF))
        else:
            _write_vcf_zarr(ds, staging / target.name)


def convert(*inputs: Location, output: Location, **options: Any) -> None:
    """`read` the inputs with these options, and `write` them to `output`.

    A store or a VCF keeps the records that fail FILTER, since it can say that they do.
    """
    if _new_target(output).suffix != ".bed":
        options["keep_filtered"] = options.get("keep_filtered") or "sites"
    write(read(*inputs, **options), output)
