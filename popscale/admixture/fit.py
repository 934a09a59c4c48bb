"""The maximum-likelihood fit."""

import logging
import operator
import re
from collections.abc import Iterable
from pathlib import Path
from typing import SupportsIndex

import xarray as xr

from popscale import variables
from popscale.admixture.choice import bic, cross_validation_error
from popscale.admixture.cohort import load_cohort
from popscale.admixture.components import bytes_per_sample
from popscale.admixture.result import as_tree, describe
from popscale.admixture.search import Search, Settings
from popscale.defaults import FOLDS, LARGEST_K, MAX_ITERATIONS
from popscale.engine.checkpoint import Checkpoints
from popscale.engine.executor import open_executor
from popscale.errors import OptionError, require_between
from popscale.paths import Location, is_local, locate
from popscale.version import __version__

log = logging.getLogger(__name__)

# The climb's state twice over, the steps, and what is written at the end.
_BYTES_PER_PARAMETER = 4 * 24
# Ids and tallies.
_BYTES_PER_ROW = 400


def _ends(part: SupportsIndex | str) -> list[int]:
    """The first and last K of `5`, `"5"` or `"2-8"`."""
    return list(map(int, re.split(r"-|:|\.\.", part, maxsplit=1))) if isinstance(part, str) else [operator.index(part)]


def _parse_ks(k: SupportsIndex | str | Iterable[int]) -> list[int]:
    try:
        spans = list(map(_ends, k.split(",") if isinstance(k, str) else k if isinstance(k, Iterable) else [k]))
    except (TypeError, ValueError):
        spans = []
    if not spans or not all(1 <= ends[0] <= ends[-1] <= LARGEST_K for ends in spans):
        raise OptionError(
            f"Cannot fit K = {k}. K is a whole number from 1 to {LARGEST_K}, a range like 2-8, or a list like 3,5."
        )
    return sorted({each for ends in spans for each in range(ends[0], ends[-1] + 1)})


def _refuse_too_many(k: int, samples: int) -> None:
    if k > samples:
        raise OptionError(f"Cannot fit K = {k} to {samples:,} samples with calls. Give a K of {samples:,} or less.")


def _settings(seed: int, runs: int | None, max_iterations: int, cv: bool | int) -> Settings:
    folds = FOLDS if cv is True else cv
    return Settings(
        seed=int(require_between("--seed", seed, 0, 2**63)),
        runs=None if runs is None else int(require_between("--runs", runs, 1, 1000)),
        max_iterations=int(require_between("--max-iterations", max_iterations, 1, 10**6)),
        cv=None if folds is False else int(require_between("--cv", folds, 2, 100)),
    )


def _fit_each(search: Search, ks: list[int]) -> dict[int, xr.Dataset]:
    results: dict[int, xr.Dataset] = {}
    for k in ks:
        best, runs = search.best_of_runs(k)
        criteria = {"bic": bic(search.cohort, best)}
        if search.settings.cv:
            criteria["cv_error"] = cross_validation_error(search, best, search.settings.cv)
        smaller = results[max(results)] if results else None
        results[k] = describe(search, best, runs, smaller).assign(variables.dataset(**criteria))
    return results


def fit(
    ds: xr.Dataset,
    *,
    k: SupportsIndex | str | Iterable[int],
    cv: bool | int = False,
    runs: int | None = None,
    seed: int = 0,
    max_iterations: int = MAX_ITERATIONS,
    include: str | Iterable[str] = (),
    autosomes: str | Iterable[str] = (),
    sex_linked: str | Iterable[str] = (),
    threads: int | None = None,
    memory: int | str | None = None,
    work_dir: Location | None = None,
    merge: bool = True,
) -> xr.Dataset | xr.DataTree:
    """Estimate ancestry proportions and frequencies from SNPs, CNVs or both, by maximum likelihood.

    It runs on the current `distributed.Client` if there is one. The same calls and seed give the same
    result on any number of threads or workers.

    Parameters
    ----------
    ds
        Has `call_genotype`, `cnv_copy_number` or both, as from `popscale.read`.
    k
        The number of ancestries, from 1 to 64, or several: `range(2, 9)`, `[3, 5]` or `"2-8"`.
    cv
        Whether to cross-validate, or in how many folds (5 if `True`). Over several K, the one with the
        lowest `cv_error` becomes the attribute `recommended_k`.
    runs
        How many starts to climb from. By default one, or up to ten where the data leave the start in doubt.
    max_iterations
        Where a run stops if it has not converged.
    include, autosomes, sex_linked
        Contig names, or `"all"`: sex-linked and mitochondrial contigs to fit with their ploidy; contigs to
        take as autosomes regardless; and contigs to take as an X.
    threads, memory
        By default, what the job was given. Calls past the memory limit, such as `"8GB"`, stream from disk.
    work_dir
        Where to keep checkpoints and streamed calls. The same call then resumes where it stopped.
    merge
        Whether the result keeps every variable of `ds`, or only the ids and places of its samples and loci.

    Returns
    -------
    For one K, a dataset with `sample_ancestry` and the other result variables. For several, a tree with each
    result at `k/K` and what they share at the root.
    """
    ks, settings = _parse_ks(k), _settings(seed, runs, max_iterations, cv)
    variables.require(ds, "sample_id")
    _refuse_too_many(ks[-1], ds.sizes["samples"])
    rows = sum(ds.sizes.get(dim, 0) for dim in ("samples", "variants", "cnvs"))
    working = max(rows * _BYTES_PER_PARAMETER * ks[-1], ds.sizes["samples"] * bytes_per_sample(ks[-1]))
    reserved = working + rows * (8 * sum(ks) + _BYTES_PER_ROW)
    folder = locate(work_dir) if work_dir else None
    spill_folder = Path(folder.path) if folder and is_local(folder) else None

    with open_executor(threads=threads, memory=memory, reserved=reserved, spill_folder=spill_folder) as executor:
        cohort = load_cohort(ds, executor, include=include, autosomes=autosomes, sex_linked=sex_linked)
        counts = (f"{used.sum():,} {'SNPs' if kind == 'variant' else 'CNVs'}" for kind, used in cohort.used.items())
        log.info("Fitting %s samples at %s", f"{cohort.calls.samples:,}", " and ".join(counts))
        _refuse_too_many(ks[-1], int(cohort.called.sum()))
        checkpoints = Checkpoints(folder, lambda: f"{settings} {cohort.calls.digest()}")
        with checkpoints.saving_at_exit():
            results = _fit_each(Search(cohort, settings, checkpoints), ks)

    recommended = min(ks, key=lambda each: float(results[each].cv_error)) if settings.cv and len(ks) > 1 else None
    if recommended:
        log.info("Cross-validation recommends K=%d", recommended)
    kept = ds if merge else ds[[name for name in variables.ANNOTATIONS if name in ds]]
    shared = kept.drop_vars(variables.FIT_VARIABLES, errors="ignore").assign_attrs(
        popscale_version=__version__,
        settings=vars(settings),
        left_out_contigs=cohort.left_out,
        recommended_k=recommended,
    )
    return shared.assign(results[ks[0]]) if str(k).strip().isdecimal() else as_tree(shared, results)
