"""Quality control, on its own or before a fit."""

import logging
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort.calls import Lines, dosages
from popscale.cohort.components import SHOWN_COMPONENTS, bytes_per_sample, leading_scores
from popscale.cohort.load import Cohort, load_cohort
from popscale.engine.executor import Resources, open_executor
from popscale.errors import InputError, require_seed
from popscale.kernels.likelihood import Floats
from popscale.kernels.linkage import Indices
from popscale.paths import Location
from popscale.qc_options import QcOptions
from popscale.quality.filters import STEPS, Sieve

log = logging.getLogger(__name__)

_MOST_PCA_SNPS, _SHOWN_SNPS, _SHOWN_SAMPLE_WORDS = 20_000, 60, 64


class Controlled(NamedTuple):
    #: With every row, and only the samples that passed.
    cohort: Cohort
    rows: Indices
    #: Who passed but for being a relative.
    related: NDArray[np.bool_]
    findings: xr.Dataset


def _linkage(cohort: Cohort, snps: Indices) -> dict[str, Floats]:
    """r-squared and D' among some neighbouring SNPs, from the correlation of their genotypes."""
    rows = snps[len(snps) // 2 :][:_SHOWN_SNPS]
    tiles = np.arange(min(_SHOWN_SAMPLE_WORDS, -(-cohort.calls.samples // 64)))
    (g,) = cohort.calls.map_lines([Lines(rows, partial(dosages, slice(None)), tiles)])
    p = cohort.frequency[rows]
    x = np.nan_to_num(g - 2 * p[:, None])
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-9)
    r, spread = x @ x.T, np.sqrt(p * (1 - p))
    reach = np.where(
        r > 0, np.minimum(np.outer(p, 1 - p), np.outer(1 - p, p)), np.minimum(np.outer(p, p), np.outer(1 - p, 1 - p))
    )
    return {"ld_r2": r * r, "ld_d_prime": (np.abs(r) * np.outer(spread, spread) / np.maximum(reach, 1e-9)).clip(max=1)}


def _components(sieve: Sieve, seed: int) -> dict[str, NDArray[Any]]:
    snps, cnvs = sieve.kept(snps=True), sieve.kept(snps=False)
    snps = snps[:: max(1, -(-len(snps) // _MOST_PCA_SNPS))]
    parts = {"sample_component": np.append(snps, cnvs)} | (
        {"sample_snp_component": snps, "sample_cnv_component": cnvs} if len(snps) and len(cnvs) else {}
    )
    return {
        name: leading_scores(sieve.cohort.narrowed(np.sort(rows)), SHOWN_COMPONENTS, seed)
        for name, rows in parts.items()
    }


def _steps(sieve: Sieve) -> dict[str, NDArray[np.int8]]:
    steps, rest = {"sample_qc_step": sieve.sample_steps}, sieve.row_steps
    for kind, used in sieve.cohort.used.items():
        steps[f"{kind}_qc_step"] = whole = np.full(len(used), STEPS.index("contig"), np.int8)
        whole[used], rest = np.split(rest, [used.sum()])
    for reason, variants in sieve.cohort.implausible.items():
        steps["variant_qc_step"][variants] = STEPS.index(reason)
    return steps


def control(ds: xr.Dataset, cohort: Cohort, options: QcOptions, seed: int, projecting: bool = True) -> Controlled:
    """`projecting` says that relatives are only set aside, and will have estimates too."""
    options.check()
    sieve = Sieve(ds, cohort, options)
    for step in (
        sieve.missing_samples,
        sieve.missing_loci,
        sieve.close_relatives,
        sieve.frequencies,
        sieve.snps_in_cnvs,
        sieve.spacing,
    ):
        step()
    if not projecting:
        sieve.protect_groups(sieve.sample_steps > 0, "as close relatives. Give --no-relatives")
    figures: dict[str, NDArray[Any]] = _linkage(sieve.cohort, snps) if len(snps := sieve.kept(snps=True)) > 2 else {}
    sieve.linked_snps()
    sieve.linked_cnvs()

    steps = _steps(sieve)
    counts = np.array(
        [np.bincount(steps.get(f"{kind}_qc_step", []), minlength=len(STEPS)) for kind in variables.QC_KINDS]
    )
    for name, row in zip(variables.QC_KINDS.values(), counts, strict=True):
        if row.any():
            removed = ", ".join(f"{step} {count:,}" for step, count in zip(STEPS[1:], row[1:], strict=True) if count)
            log.info(
                "Quality control keeps %s of %s %s%s",
                f"{row[0]:,}",
                f"{row.sum():,}",
                name,
                removed and f" ({removed})",
            )
    if not len(rows := np.flatnonzero(sieve.row_steps == 0)):
        raise InputError("Quality control leaves no locus. Loosen --max-missing or --min-maf.")
    findings = variables.dataset(
        qc_step_id=np.array(STEPS, object),
        qc_count=counts,
        pair_sample=sieve.relatives.pairs,
        pair_kinship=sieve.relatives.kinship,
        **steps,
        **figures,
        **(_components(sieve, seed) if options.pca else {}),
    )
    return Controlled(sieve.cohort, rows, sieve.sample_steps == STEPS.index("relative"), findings)


def qc(
    ds: xr.Dataset,
    *,
    seed: int = 0,
    include: str | Iterable[str] = (),
    autosomes: str | Iterable[str] = (),
    sex_linked: str | Iterable[str] = (),
    threads: int | None = None,
    memory: int | str | None = None,
    work_dir: Location | None = None,
    merge: bool = True,
    **thresholds: Any,
) -> xr.Dataset:
    """Mark the samples and loci that fail quality control, find relatives, and find principal components.

    `sample_qc_step`, `variant_qc_step` and `cnv_qc_step` are 0 for those kept, and otherwise index `qc_step_id`.
    `thresholds` are the fields of `QcOptions`, and the other parameters are as for `fit`.
    """
    variables.require(ds, "sample_id")
    options = QcOptions(**thresholds)
    loci = ds.sizes.get("variants", 0) + ds.sizes.get("cnvs", 0)
    with open_executor(
        Resources(threads, memory, work_dir), 500 * loci + ds.sizes["samples"] * bytes_per_sample(SHOWN_COMPONENTS)
    ) as executor:
        cohort = load_cohort(ds, executor, include=include, autosomes=autosomes, sex_linked=sex_linked)
        findings = control(ds, cohort, options, require_seed(seed), projecting=False).findings
    settings = {"seed": seed, "qc": recorded(options)}
    return (
        variables.carried_over(ds, merge, "qc", settings)
        .assign(findings)
        .assign_attrs(left_out_contigs=cohort.left_out)
    )


def recorded(options: QcOptions) -> dict[str, Any]:
    """For a result, which names no path."""
    return asdict(options) | {"kinship": bool(options.kinship)}
