"""The maximum-likelihood fit."""

from collections.abc import Iterable

import xarray as xr

from popscale import variables
from popscale.admixture.choice import bic, cross_validation_error
from popscale.admixture.job import Ks, for_each_k
from popscale.admixture.result import describe
from popscale.admixture.search import Run, Search, Settings
from popscale.defaults import MAX_ITERATIONS
from popscale.engine.executor import Resources
from popscale.paths import Location


def fit_one(search: Search, k: int, smaller: xr.Dataset | None) -> tuple[xr.Dataset, list[Run]]:
    """The result for one K, and where each run ended."""
    best, runs = search.best_of_runs(k)
    criteria = {"bic": bic(search.cohort, best)}
    if search.settings.cv:
        criteria["cv_error"] = cross_validation_error(search, best, search.settings.cv)
    return describe(search, best, runs, smaller).assign(variables.dataset(**criteria)), runs


def fit(
    ds: xr.Dataset,
    *,
    k: Ks,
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
    settings = Settings.checked(seed, runs, max_iterations, cv)
    contigs = {"include": include, "autosomes": autosomes, "sex_linked": sex_linked}
    resources = Resources(threads, memory, work_dir)
    return for_each_k(ds, k, lambda *job: fit_one(*job)[0], settings, contigs, resources, merge)
