"""The files of one fit."""

import json
from datetime import UTC, datetime

import xarray as xr
from upath import UPath

from popscale import variables
from popscale.io.read import stem_of
from popscale.io.store_writer import write_store
from popscale.report.page import render
from popscale.results.draws import write_draws
from popscale.results.summary import summarise
from popscale.results.text import write_estimates, write_loci

#: Raised, with a migration, when what an earlier `result.zarr` holds changes its meaning.
FORMAT_VERSION = 1
FORMAT_ATTRIBUTE = "popscale_result_format"
STORE, REPORT = "result.zarr", "report.html"

# Each attribute, and its value where a result lacks it.
_PROVENANCE: dict[str, object] = {
    "popscale_version": None,
    "inputs": [],
    "settings": {},
    "left_out_contigs": {},
    "recommended_k": None,
}
_CHUNKS = dict.fromkeys(("variants", "samples", "cnvs"), 2**18) | {"runs": 1}


def _by_k(result: xr.Dataset | xr.DataTree) -> dict[int, xr.Dataset]:
    """For each K, the estimates and annotations of the loci that were used. No genotypes."""
    if isinstance(result, xr.DataTree):
        fits = [result.root.to_dataset().assign(node.to_dataset()) for node in result.leaves]
    else:
        fits = [result]
    by_k = {}
    for fit in fits:
        variables.require(fit, "sample_id", "sample_ancestry", "run_trace", source="The result")
        kept = fit[[name for name in (*variables.ANNOTATIONS, *variables.RESULT_VARIABLES) if name in fit]]
        used = {f"{kind}s": f"{kind}_used" for kind in ("variant", "cnv") if f"{kind}_used" in fit}
        kept = kept.isel({dim: fit[name].values for dim, name in used.items()}).drop_vars(used.values())
        kept.attrs = {name: fit.attrs.get(name, absent) for name, absent in _PROVENANCE.items()}
        by_k[fit.sizes["ancestries"]] = kept.compute()
    return dict(sorted(by_k.items()))


def write_files(result: xr.Dataset | xr.DataTree, folder: UPath, prefix: str | None, log: str) -> None:
    results = _by_k(result)
    for k, fit in results.items():
        if "draw" in fit.dims:
            results[k] = write_draws(fit, folder / f"draws.{k}.zarr")
    summary = summarise(results)
    main = results.get(summary["recommended_k"], results[max(results)])
    stem = prefix or stem_of(main)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    groups = {"": main.assign_attrs({FORMAT_ATTRIBUTE: FORMAT_VERSION, "created": created})}
    for k, fit in results.items():
        groups[f"k/{k}"] = fit.drop_vars(set(variables.ANNOTATIONS) - {"sample_id"}, errors="ignore")
        # Scripts written for ADMIXTURE look for these lines.
        log += f"Result for K={k}\nLoglikelihood: {float(fit.log_likelihood):.6f}\n"
        log += f"CV error (K={k}): {float(fit.cv_error):.5f}\n" if "cv_error" in fit else ""

    write_store(folder / STORE, groups, _CHUNKS)
    write_loci(main, folder)
    for fit in results.values():
        write_estimates(fit, folder, stem)
    texts = {
        "summary.json": json.dumps(summary, indent=2) + "\n",
        "run.log": log,
        REPORT: render(stem, results, summary),
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
