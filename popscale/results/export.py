"""A stored result in another program's layout."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.defaults import EXPORTS
from popscale.engine.executor import here
from popscale.errors import InputError, OptionError, some
from popscale.io.lazy import as_lazy, given_phase
from popscale.io.models import open_result, open_results
from popscale.io.read import stem_of
from popscale.io.sources import sources_in
from popscale.io.tables import as_text, fixed_point, write_bytes
from popscale.io.vcf_writer import write_vcf
from popscale.paths import Location, checked_prefix, locate
from popscale.report.gallery import as_results
from popscale.results import rfmix
from popscale.results.folder import written_into
from popscale.results.ledger import EXPORT, Writer, identity

_JUDGED_VARIANTS = 2000


def write_pong(results: dict[int, xr.Dataset], folder: UPath, stem: str) -> None:
    """Every run's Q, pong's map of those files, and each sample's population if there are labels."""
    lines = []
    for k, result in results.items():
        variables.require(result, "sample_ancestry", source="The result")
        has_runs = "run_sample_ancestry" in result and "chain" not in result.dims
        for run, q in enumerate(result.run_sample_ancestry.values if has_runs else [result.sample_ancestry.values], 1):
            name = "_".join(f"{stem}.K{k}.run{run}.Q".split())
            write_bytes(folder / name, fixed_point(np.nan_to_num(q, nan=1 / k), " "))
            lines.append(f"K{k}run{run}\t{k}\t{name}\n")
    write_bytes(folder / "pong_filemap.txt", ["".join(lines).encode()])
    if "sample_label" in result:
        labels = (as_text("_".join(label.split())) or "unlabelled" for label in result.sample_label.values)
        write_bytes(folder / "pong_ind2pop.txt", ["".join(f"{label}\n" for label in labels).encode()])


def _keys(ds: xr.Dataset) -> dict[str, pd.MultiIndex]:
    """What tells each sample and each variant from the others, even from its repeats."""
    sites = ds.contig_id.values[ds.variant_contig.values], ds.variant_position.values, *ds.variant_allele.values.T[:2]
    tables = {"samples": pd.DataFrame({"id": ds.sample_id.values}), "variants": pd.DataFrame(dict(enumerate(sites)))}
    return {
        dim: pd.MultiIndex.from_frame(table.assign(copy=table.groupby(list(table)).cumcount()))
        for dim, table in tables.items()
    }


def _unphased(genotypes: xr.Dataset) -> NDArray[np.bool_]:
    """Whose heterozygotes are mostly not phased, among the first variants."""
    head = genotypes.isel(variants=slice(_JUDGED_VARIANTS))
    calls = as_lazy(head.call_genotype)
    heterozygous = (calls[..., 0] != calls[..., -1]) & (calls.min(axis=2) >= 0)
    return (2 * (heterozygous & ~given_phase(head)).sum(axis=0) > heterozygous.sum(axis=0) + 10).compute()


def _with_genotypes(result: xr.Dataset, genotypes: xr.Dataset | None) -> xr.Dataset:
    """The calls of the result's own samples and variants."""
    if genotypes is None:
        if "call_genotype" in result:
            return result
        raise OptionError("A result holds no genotypes. Give the files that were painted too, after its folder.")
    ours, theirs = _keys(result), _keys(genotypes)
    for dim in ours:
        if ((places := theirs[dim].get_indexer(ours[dim])) < 0).any():
            raise InputError(
                f"The genotypes lack {(places < 0).sum():,} of the result's {dim}. Give the files that were painted."
            )
        genotypes = genotypes if ours[dim].equals(theirs[dim]) else genotypes.isel({dim: places})
    if (unphased := _unphased(genotypes)).any():
        wanted = "its .phased.vcf.gz, since the run phased its input" if result.attrs.get("rephased") else "those"
        raise InputError(
            f"These samples are not phased: {some(result.sample_id.values[unphased])}. "
            f"The ancestries follow the haplotypes that were painted. Give {wanted}."
        )
    return result.assign(genotypes[[name for name in ("call_genotype", "call_genotype_phased") if name in genotypes]])


def export(
    result: xr.Dataset | Location,
    output: Location,
    *,
    format: str,
    genotypes: xr.Dataset | None = None,
    prefix: str | None = None,
) -> None:
    """Stream a result, or the one in a folder, into the folder `output`.

    Parameters
    ----------
    format
        `pong` for global ancestry. For local ancestry: `msp` or `fb` (RFMix's), `bed`, `flare` (a VCF with each
        allele's ancestry), `corrected` (the same with phase switches undone), or `vcf` (the calls that match `msp`).
    genotypes
        For the three VCFs, the dataset that was painted, unless the result holds it.
    """
    if (format := format.lower()) not in EXPORTS:
        raise OptionError(f"Cannot export as {format}. The formats are {', '.join(EXPORTS)}.")
    ds = result if isinstance(result, xr.Dataset) else open_result(result)
    stem = checked_prefix(prefix) or stem_of(ds)
    if format != "pong":
        variables.require(ds, "tract_ancestry", source="The result")
    inputs = list(sources_in(ds, genotypes))
    with written_into(locate(output), Writer(EXPORT, identity(ds)), inputs) as folder, here():
        match format:
            case "pong":
                results = as_results(result) if isinstance(result, xr.Dataset) else open_results(result)
                write_pong(results, folder, stem)
            case "msp":
                rfmix.write_msp(ds, folder)
            case "fb":
                rfmix.write_msp(ds, folder)
                rfmix.write_fb(ds, folder)
            case "bed":
                rfmix.write_bed(ds, folder / f"{stem}.tracts.bed")
            case "flare":
                rfmix.write_flare(_with_genotypes(ds, genotypes), folder, stem)
            case "corrected":
                rfmix.write_corrected(_with_genotypes(ds, genotypes), folder / f"{stem}.corrected.vcf.gz")
            case "vcf":
                write_vcf(_with_genotypes(ds, genotypes), folder / f"{stem}.matching.vcf.gz", {})
