"""Writing a dataset as a VCF Zarr store or a PLINK fileset."""

from typing import Any

import numpy as np
import xarray as xr
from upath import UPath

from popscale import variables
from popscale.errors import OptionError
from popscale.io import plink
from popscale.io.cnv import write_cnv
from popscale.io.lazy import chunk_shape
from popscale.io.read import read
from popscale.io.staging import refuse_existing, staged
from popscale.io.store_writer import write_store
from popscale.io.tables import fixed_point, write_bytes, write_table
from popscale.paths import Location, locate, with_extension
from popscale.version import __version__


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


def _write_fileset(ds: xr.Dataset, prefix: UPath) -> None:
    plink.write_plink(ds, prefix)
    if "cnv_copy_number" in ds:
        write_cnv(ds, with_extension(prefix, ".cnv.tsv"))
    if "sample_label" in ds:
        labels = {"sample_id": ds.sample_id.values, "label": ds.sample_label.values}
        write_table(with_extension(prefix, ".labels.tsv"), labels)
    if "true_sample_ancestry" in ds:
        for extension, truth in ((".Q", ds.true_sample_ancestry), (".P", 1 - ds.true_variant_ancestry_frequency)):
            write_bytes(with_extension(prefix, f".truth{extension}"), fixed_point(truth.values, " "))


def _new_target(path: Location) -> UPath:
    target = locate(path)
    if target.suffix in (".vcf", ".gz", ".bgz", ".bcf", ".pgen", ".bgen", ".ped", ".bim", ".fam"):
        raise OptionError(f"Cannot write {target.name}. End the name in .zarr for a store, or .bed for PLINK 1.")
    refuse_existing(target)
    return target


def write(ds: xr.Dataset, path: Location) -> None:
    """Stream a dataset to a new VCF Zarr store or, if `path` ends in `.bed`, to a new PLINK fileset.

    Beside a fileset go `.cnv.tsv`, `.labels.tsv`, `.truth.Q` and `.truth.P`, if the dataset has those.
    Nothing appears at `path` until all is written, and nothing that is there is replaced.
    """
    target = _new_target(path)
    variables.require(ds, "sample_id")
    with staged(target.parent, replace=False) as staging:
        if target.suffix == ".bed":
            _write_fileset(ds, staging / target.stem)
        else:
            _write_vcf_zarr(ds, staging / target.name)


def convert(*inputs: Location, output: Location, **options: Any) -> None:
    """`read` the inputs with these options, and `write` them to `output`."""
    _new_target(output)
    write(read(*inputs, **options), output)
