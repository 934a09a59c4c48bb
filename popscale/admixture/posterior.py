"""The Bayesian posterior."""

import logging
from collections.abc import Iterable
from functools import partial

import xarray as xr

from popscale import variables
from popscale.admixture.fit import means_of_modes
from popscale.admixture.job import Job
from popscale.admixture.ks import Ks
from popscale.admixture.linkage import thinned
from popscale.admixture.model import tie_weights, tied_loci
from popscale.admixture.sampling.chain import Origin
from popscale.admixture.sampling.estimates import summarise
from popscale.admixture.sampling.moves import Mode, Model
from popscale.admixture.sampling.schedule import SamplerSettings, Schedule
from popscale.admixture.search import Optimum, Search, Settings
from popscale.defaults import BURN_IN, CHAINS, MAX_ITERATIONS, MAX_SWEEPS, MEAN, MOST_CHAINS
from popscale.engine.executor import Resources
from popscale.errors import OptionError, require_between
from popscale.paths import Location
from popscale.qc_options import QcOptions

log = logging.getLogger(__name__)

_DRAWS, _LARGE_COHORT_DRAWS, _LARGE_COHORT = 200, 100, 20_000
# A sample has a plan of its jumps for each group of the prior, which is learned only after memory is set aside.
_USUAL_GROUPS = 4


def _sample(settings: SamplerSettings, search: Search, optimum: Optimum, smaller: xr.Dataset | None) -> xr.Dataset:
    cohort, k = search.cohort, optimum.best.q.shape[1]
    result, means = means_of_modes(search, optimum, smaller)
    widening = 1.0 if settings.assume_unlinked else means[0].linkage_inflation
    if widening > 1:
        log.info("K=%d: the loci are linked, so Q's intervals are widened as for 1 locus in %.1f", k, widening)
    model = Model(tie_weights(cohort), int(tied_loci(cohort).sum()), 1 / widening, cohort.called)
    # The chains start where the likeliest runs ended, so that a rival mode shows as chains that disagree.
    ended = sorted((run for run in optimum.runs if run.mode >= 0), key=lambda run: -run.trace[-1])
    of_modes = [Origin(Mode(each.frame.prior, each.q, each.corner_errors), each.f) for each in means]
    origins = [of_modes[ended[chain % len(ended)].mode] for chain in range(settings.chains)]
    state = Schedule(cohort, model, settings, k).run(search.checkpoints, origins)
    estimates = summarise(cohort, state, means[0], widening)
    return result.assign(estimates).assign(variables.dataset(linkage_inflation=widening))


def _memory(ds: xr.Dataset, settings: SamplerSettings, ks: list[int]) -> int:
    """Each chain's state twice over, and the draws of every K."""
    samples = ds.sizes["samples"]
    loci = ds.sizes.get("variants", 0) + ds.sizes.get("cnvs", 0)
    k = ks[-1]
    rows = samples * _USUAL_GROUPS + loci
    states = 2 * settings.chains * rows * (4 * k * k + 64 * k) + 32 * (samples + loci) * k * k
    draws = (4 * settings.chains * settings.draws * each * (samples + settings.drawn_loci(loci, each)) for each in ks)
    return states + sum(draws) + 8 * settings.chains * settings.draws * k * samples


def posterior(
    ds: xr.Dataset,
    *,
    k: Ks,
    qc: bool | QcOptions = False,
    cv: bool | int = False,
    chains: int = CHAINS,
    burn_in: int = BURN_IN,
    draws: int | None = None,
    thin: int | None = None,
    max_sweeps: int = MAX_SWEEPS,
    assume_unlinked: bool = False,
    seed: int = 0,
    include: str | Iterable[str] = (),
    autosomes: str | Iterable[str] = (),
    sex_linked: str | Iterable[str] = (),
    threads: int | None = None,
    memory: int | str | None = None,
    work_dir: Location | None = None,
    merge: bool = True,
) -> xr.Dataset | xr.DataTree:
    """Sample the posterior of ancestry proportions and frequencies, from SNPs, CNVs or both.

    The result is as from `fit`, with posterior means for estimates, and their `_sd`, `_lower`, `_upper` and `_rhat`.
    Check `converged` before using it. The parameters not listed here are as for `fit`.

    Parameters
    ----------
    chains
        How many, each displaced at random from `fit`'s estimate.
    burn_in
        The least sweeps to discard. A round of sweeps that does not converge is discarded too.
    draws
        How many to keep from each chain. By default 200, or 100 past 20,000 samples.
    thin
        Sweeps for each draw. By default it grows until the chains converge. If given, the run has a fixed length.
    max_sweeps
        Where a run with no `thin` stops if it has not converged.
    assume_unlinked
        Whether to skip the thinning of loci and widening of intervals for linkage disequilibrium.
    """
    chains = int(require_between("--chains", chains, 1, MOST_CHAINS))
    usual = _DRAWS if ds.sizes.get("samples", 0) <= _LARGE_COHORT else _LARGE_COHORT_DRAWS
    draws = int(require_between("--draws", usual if draws is None else draws, 8, 10**6))
    if draws % 2 and thin is None:
        raise OptionError(f"--draws {draws} is odd, and a run that grows keeps every second draw. Give {draws + 1}.")
    settings = SamplerSettings(
        **vars(Settings.checked(seed, None, MAX_ITERATIONS, cv, MEAN)),
        chains=chains,
        burn_in=int(require_between("--burn-in", burn_in, 1, 10**8)),
        draws=draws,
        thin=None if thin is None else int(require_between("--thin", thin, 1, 10**6)),
        max_sweeps=int(require_between("--max-sweeps", max_sweeps, 1, 10**9)),
        assume_unlinked=bool(assume_unlinked),
    )
    if thin is None and max_sweeps < burn_in + settings.draws:
        raise OptionError(
            f"--max-sweeps {max_sweeps} leaves no room for {burn_in} of burn-in and {settings.draws} draws. "
            "Raise it, or lower --burn-in or --draws."
        )
    contigs = {"include": include, "autosomes": autosomes, "sex_linked": sex_linked}
    job = Job(ds, settings, contigs, Resources(threads, memory, work_dir), qc, merge)
    return job.for_each_k(
        "posterior", k, partial(_sample, settings), partial(_memory, ds, settings), None if assume_unlinked else thinned
    )
