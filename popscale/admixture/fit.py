"""The maximum-likelihood fit."""

from collections.abc import Iterable
from typing import Any

import xarray as xr

from popscale import variables
from popscale.admixture.choice import bic, cross_validation_error
from popscale.admixture.job import Job, Ks
from popscale.admixture.result import describe
from popscale.admixture.search import Run, Search, Settings
from popscale.defaults import MAX_ITERATIONS
from popscale.engine.executor import Resources
from popscale.io.labels import Labels
from popscale.paths import Location
from popscale.qc_options import QcOptions


def fit_one(search: Search, k: int, smaller: xr.Dataset | None) -> tuple[xr.Dataset, list[Run]]:
    """The result for one K, and where each run ended."""
    best, runs, scores = search.best_of_runs(k)
    criteria: dict[str, Any] = {"bic": bic(search.cohort, best), "sample_component": scores}
    if search.settings.cv:
        criteria["cv_error"] = cross_validation_error(search, best, search.settings.cv)
    return describe(search, best, runs, smaller).assign(variables.dataset(**criteria)), runs


def fit(
    ds: xr.Dataset,
    *,
    k: Ks | None = None,
    supervised: Labels = None,
    label_column: str | int | None = None,
    qc: bool | QcOptions = False,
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
    supervised
        Some samples' ancestries, as a label table, an ADMIXTURE `.pop` file or a mapping from ids. Those samples are
        fixed, the ancestries take their names, and K is by default their number.
    label_column
        The column of `supervised` that holds the ancestry, by its header or its number from 1.
    qc
        Whether to run quality control first, or its options. Close relatives are then projected, not fitted.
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
    settings = Settings.checked(seed, runs, max_iterations, cv)
    contigs = {"include": include, "autosomes": autosomes, "sex_linked": sex_linked}
    job = Job(ds, settings, contigs, Resources(threads, memory, work_dir), qc, merge, supervised, label_column)
    return job.for_each_k("fit", k, lambda *each: fit_one(*each)[0])
