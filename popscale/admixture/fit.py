"""The fit: posterior means without sampling, or the maximum likelihood."""

from collections.abc import Iterable

import xarray as xr

from popscale import variables
from popscale.admixture.bayes.means import Means, posterior_means
from popscale.admixture.choice import bic, cross_validation_error
from popscale.admixture.job import Job
from popscale.admixture.ks import Ks
from popscale.admixture.result import ancestry_order, describe_maximum, describe_means, describe_search
from popscale.admixture.search import Optimum, Search, Settings
from popscale.defaults import MAX_ITERATIONS, MEAN, ML
from popscale.engine.executor import Resources
from popscale.io.labels import Labels
from popscale.io.sources import with_sources
from popscale.paths import Location
from popscale.qc_options import QcOptions


def criteria(search: Search, optimum: Optimum) -> xr.Dataset:
    """For choosing K. They are of the maximum, whichever estimate the result holds."""
    found = {"bic": bic(search.cohort, optimum.best)}
    if search.settings.cv:
        found["cv_error"] = cross_validation_error(search, optimum.best, search.settings.cv)
    return variables.dataset(**found)


def maximum_likelihood(search: Search, optimum: Optimum, smaller: xr.Dataset | None) -> xr.Dataset:
    best = optimum.best
    order = ancestry_order(search, best.q, smaller)
    estimates = describe_maximum(search.cohort, best.q[:, order], best.f[:, order])
    runs = describe_search(search, optimum, order, [mode.q for mode in optimum.modes])
    return estimates.assign(runs).assign(criteria(search, optimum))


def means_of_modes(search: Search, optimum: Optimum, smaller: xr.Dataset | None) -> tuple[xr.Dataset, list[Means]]:
    """The result, and the posterior means in each mode. The best mode's have the result's order."""
    means = [posterior_means(search, mode.q, mode.f) for mode in optimum.modes]
    order = ancestry_order(search, means[0].q, smaller)
    runs = describe_search(search, optimum, order, [each.q for each in means])
    means[0] = means[0].ordered(order)
    return describe_means(search.cohort, means[0]).assign(runs).assign(criteria(search, optimum)), means


def fit(
    ds: xr.Dataset,
    *,
    k: Ks | None = None,
    estimate: str = MEAN,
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
    """Estimate ancestry proportions and frequencies from SNPs, CNVs or both.

    It runs on the current `distributed.Client` if there is one. The same calls and seed give the same
    result on any number of threads or workers.

    Parameters
    ----------
    ds
        Has `call_genotype`, `cnv_copy_number` or both, as from `popscale.read`.
    k
        The number of ancestries, from 1 to 64, or several: `range(2, 9)`, `[3, 5]` or `"2-8"`.
    estimate
        `"mean"` gives posterior means with their standard errors, under priors learned from the cohort. Relatives or a
        region that would make an ancestry are left out of the fit, and homozygous samples count one allele a site.
        `"ml"` gives the maximum likelihood of every call as written, as ADMIXTURE does.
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
    settings = Settings.checked(seed, runs, max_iterations, cv, estimate)
    contigs = {"include": include, "autosomes": autosomes, "sex_linked": sex_linked}
    job = Job(
        with_sources(ds, supervised),
        settings,
        contigs,
        Resources(threads, memory, work_dir),
        qc,
        merge,
        supervised,
        label_column,
    )
    method = maximum_likelihood if settings.estimate == ML else lambda *each: means_of_modes(*each)[0]
    return job.for_each_k("fit", k, method)
