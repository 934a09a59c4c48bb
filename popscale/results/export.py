"""A stored result in another program's layout."""

import numpy as np
import xarray as xr
from upath import UPath

from popscale import variables
from popscale.defaults import EXPORTS
from popscale.engine.executor import here
from popscale.errors import OptionError
from popscale.io.models import open_result, open_results, store_of
from popscale.io.read import read, stem_of
from popscale.io.sources import sources_in
from popscale.io.tables import as_text, fixed_point, write_bytes
from popscale.paths import Location, checked_prefix, locate
from popscale.report.gallery import as_results
from popscale.results import rfmix
from popscale.results.folder import written_into
from popscale.results.ledger import EXPORT, Writer, identity
from popscale.results.painted import with_haplotypes

_WITH_ALLELES = ("flare", "corrected", "vcf")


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


def _genotypes_in(result: xr.Dataset, folder: UPath | None) -> xr.Dataset:
    """Those that the result holds, or that its run wrote after phasing them."""
    if "call_genotype" in result:
        return result
    if not result.attrs.get("rephased"):
        raise OptionError("A result holds no genotypes. Give the files that were painted too, after its folder.")
    found = list(folder.glob("*.phased.vcf.gz")) if folder else []
    usual = [path for path in found if path.name == f"{stem_of(result)}.phased.vcf.gz"]
    if len(usual or found) != 1:
        raise OptionError("A result holds no genotypes. Give the .phased.vcf.gz that the run wrote, after its folder.")
    return read(*(usual or found), evidence="calls", keep_filtered=True)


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
        For the three VCFs, the dataset that was painted, unless the result or its folder holds it. Any other is
        refused.
    """
    if (format := format.lower()) not in EXPORTS:
        raise OptionError(f"Cannot export as {format}. The formats are {', '.join(EXPORTS)}.")
    ds = result if isinstance(result, xr.Dataset) else open_result(result)
    stem = checked_prefix(prefix) or stem_of(ds)
    if format != "pong":
        variables.require(ds, "tract_ancestry", source="The result")
    writer, inputs = Writer(EXPORT, identity(ds)), list(sources_in(ds))
    if format in _WITH_ALLELES:
        if genotypes is None:
            genotypes = _genotypes_in(ds, None if isinstance(result, xr.Dataset) else store_of(result).parent)
        inputs += sources_in(genotypes)
        ds = with_haplotypes(ds, genotypes)
    with written_into(locate(output), writer, inputs) as folder, here():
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
                rfmix.write_flare(ds, folder, stem)
            case "corrected":
                rfmix.write_corrected(ds, folder / f"{stem}.corrected.vcf.gz")
            case "vcf":
                rfmix.write_matching(ds, folder, stem)
