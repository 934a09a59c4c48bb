"""The commands for global ancestry."""

from typing import Annotated

from popscale.cli.app import command
from popscale.cli.options import Analysis, Contigs, Cv, Ks, Loci, option
from popscale.defaults import BURN_IN, CHAINS, MAX_ITERATIONS, MAX_SWEEPS


@command
def fit(
    *,
    source: Loci,
    k: Ks,
    cv: Cv = None,
    runs: Annotated[int | None, option("N", "Starts to climb from. By default as the data need.")] = None,
    max_iterations: Annotated[int, option("N", "Where a run stops unconverged.")] = MAX_ITERATIONS,
    contigs: Contigs,
    analysis: Analysis,
) -> None:
    """Estimate global ancestry from SNPs, CNVs or both."""
    folds = False if cv is None else cv
    analysis.run("fit", source, k=k, cv=folds, runs=runs, max_iterations=max_iterations, **vars(contigs))


@command
def posterior(
    *,
    source: Loci,
    k: Ks,
    cv: Cv = None,
    chains: Annotated[int, option("N", "Chains, each from its own start.")] = CHAINS,
    burn_in: Annotated[int, option("N", "The least sweeps to discard.")] = BURN_IN,
    draws: Annotated[int | None, option("N", "Draws to keep from each chain. By default 250.")] = None,
    thin: Annotated[int | None, option("N", "Sweeps for each draw. By default it grows until converged.")] = None,
    max_sweeps: Annotated[int, option("N", "Where a run stops unconverged.")] = MAX_SWEEPS,
    assume_unlinked: Annotated[bool, option(None, "Do not thin or widen for LD.", "--assume-unlinked")] = False,
    contigs: Contigs,
    analysis: Analysis,
) -> None:
    """Estimate global ancestry with 95% intervals, by sampling the posterior."""
    length = {"burn_in": burn_in, "draws": draws, "thin": thin, "max_sweeps": max_sweeps}
    options = {"cv": False if cv is None else cv, "chains": chains, "assume_unlinked": assume_unlinked}
    analysis.run("posterior", source, k=k, **options, **length, **vars(contigs))
