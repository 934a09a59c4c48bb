"""The files of one run."""

import json
import logging
from datetime import UTC, datetime

import xarray as xr
from upath import UPath

from popscale import variables
from popscale.defaults import MOST_MSP_CALLS
from popscale.errors import InputError
from popscale.io.lazy import chunk_shape, given_phase
from popscale.io.models import FORMAT_ATTRIBUTE, FORMAT_VERSION, STORE
from popscale.io.read import stem_of
from popscale.io.store_writer import write_store
from popscale.io.vcf_writer import write_vcf
from popscale.report.gallery import as_results
from popscale.report.page import render
from popscale.results import rfmix, text
from popscale.results.draws import write_draws
from popscale.results.summary import libraries, summarise

log = logging.getLogger(__name__)

REPORT, SUMMARY, LOG = "report.html", "summary.json", "run.log"
EVERY_RUN = (STORE, REPORT, SUMMARY, LOG)


def _is_plainly_unphased(ds: xr.Dataset) -> bool:
    return "call_likelihood" in ds or ("call_genotype" in ds and not given_phase(ds).blocks[0, 0].any().compute())


def foreseen_names(method: str, ds: xr.Dataset, stem: str, ks: list[int], qc: bool) -> list[str]:
    """The files that a run of this API function will write, as far as can be told before it starts."""
    names = [*EVERY_RUN, *(name for k in ks for name in (f"ancestry.{k}.tsv", f"{stem}.{k}.Q"))]
    if method in ("fit", "posterior") and "variants" in ds.dims:
        names += ["variants.tsv", *(f"{stem}.{k}.P" for k in ks)]
    if method == "qc" or qc:
        names += [stem + suffix for suffix in text.QC_SUFFIXES]
    if method == "local_ancestry":
        names.append(f"{stem}.tracts.bed")
    if method == "phase" or (method == "local_ancestry" and _is_plainly_unphased(ds)):
        names.append(f"{stem}.phased.vcf.gz")
    return names


def main_result(results: dict[int, xr.Dataset]) -> xr.Dataset:
    """That of the recommended K, or else the largest."""
    largest = results[max(results)]
    if "analysis" not in largest.attrs:
        raise InputError("This dataset is no result. Give what fit or another analysis returned, with its attributes.")
    return results.get(largest.attrs.get("recommended_k", -1), largest)


def _stored(result: xr.Dataset) -> xr.Dataset:
    """The estimates and annotations of the loci that were used. No genotypes."""
    kept = result[[name for name in (*variables.ANNOTATIONS, *variables.made_by_analysis(result)) if name in result]]
    used = {f"{kind}s": f"{kind}_used" for kind in ("variant", "cnv") if f"{kind}_used" in result}
    kept = kept.isel({dim: result[name].values for dim, name in used.items()}).drop_vars(used.values())
    kept.attrs = {name: result.attrs.get(name, absent) for name, absent in variables.PROVENANCE.items()} | {
        "libraries": libraries()
    }
    return kept.assign({name: kept[name].compute() for name in variables.ANNOTATIONS if name in kept})


def _write_store(results: dict[int, xr.Dataset], main: xr.Dataset, path: UPath) -> None:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    groups = {"": main.assign_attrs({FORMAT_ATTRIBUTE: FORMAT_VERSION, "created": created})}
    shared = {*variables.ANNOTATIONS, *variables.QC_VARIABLES} - {"sample_id"}
    groups |= {
        f"k/{k}": fit.drop_vars(shared, errors="ignore") for k, fit in results.items() if "log_likelihood" in fit
    }
    chunks = dict.fromkeys(("variants", "samples", "cnvs"), 2**18) | {"runs": 1, "tracts": 2**20}
    if "windows" in main.dims:
        rows, columns = chunk_shape(main.sizes["samples"])
        chunks |= {"variants": rows, "samples": columns, "windows": max(16, rows // 16)}
    write_store(path, groups, chunks)


def _write_local(result: xr.Dataset, folder: UPath, stem: str) -> None:
    rfmix.write_bed(result, folder / f"{stem}.tracts.bed")
    if (calls := rfmix.msp_calls(result)) <= MOST_MSP_CALLS:
        rfmix.write_msp(result, folder)
    else:
        log.info(
            "The .msp.tsv files would hold %s calls, so they are left to popscale export --format msp", f"{calls:,}"
        )


def write_files(result: xr.Dataset | xr.DataTree, folder: UPath, prefix: str | None, run_log: str) -> None:
    whole = as_results(result)
    results = {k: _stored(each) for k, each in whole.items()}
    results |= {
        k: write_draws(each, folder / f"draws.{k}.zarr")
        for k, each in results.items()
        if "draw_sample_ancestry" in each
    }
    summary = summarise(results)
    main = main_result(results)
    stem = prefix or stem_of(main)
    _write_store(results, main, folder / STORE)

    for k, each in results.items():
        if "sample_ancestry" in each:
            text.write_proportions(each, folder, stem)
        if "log_likelihood" in each:
            text.write_frequencies(each, folder, stem)
            # Scripts written for ADMIXTURE look for these lines.
            run_log += f"Result for K={k}\nLoglikelihood: {float(each.log_likelihood):.6f}\n"
            run_log += f"CV error (K={k}): {float(each.cv_error):.5f}\n" if "cv_error" in each else ""
    if "log_likelihood" in main:
        text.write_loci(main, folder)
    if "qc_count" in main:
        text.write_qc(whole[max(whole)], folder, stem)
    if "tract_ancestry" in main:
        _write_local(main, folder, stem)
    if summary["analysis"] == "phase" or summary["rephased"]:
        write_vcf(whole[max(whole)], folder / f"{stem}.phased.vcf.gz", {})
    texts = {SUMMARY: json.dumps(summary, indent=2) + "\n", LOG: run_log, REPORT: render(stem, results, summary)}
    for name, content in texts.items():
        (folder / name).write_bytes(content.encode())
