"""The commands for global ancestry."""

from typing import Annotated, Any

from popscale.cli.app import command
from popscale.cli.options import Analysis, Contigs, Cv, Ks, Loci, option
from popscale.defaults import BURN_IN, CHAINS, MAX_ITERATIONS, MAX_SWEEPS, MEAN
from popscale.qc_options import QcOptions

Qc = Annotated[bool, option(None, "Run quality control first. Any of the options that follow implies it.", "--qc")]


def _switches(cv: int | None, qc: bool, thresholds: QcOptions) -> dict[str, Any]:
    return {"cv": False if cv is None else cv, "qc": thresholds if qc or thresholds != QcOptions() else False}


@command
def fit(
    *,
    source: Loci,
    k: Ks = None,
    estimate: Annotated[
        str, option("KIND", "mean: the posterior's. ml: the maximum likelihood, as ADMIXTURE's.")
    ] = MEAN,
    supervised: Annotated[str | None, option("FILE", "Known ancestries: ids and names, or a .pop file.")] = None,
    cv: Cv = None,
    runs: Annotated[int | None, option("N", "Starts to climb from. By default as the data need.")] = None,
    max_iterations: Annotated[int, option("N", "Where a run stops unconverged.")] = MAX_ITERATIONS,
    qc: Qc = False,
    thresholds: QcOptions,
    contigs: Contigs,
    analysis: Analysis,
) -> None:
    """Estimate global ancestry from SNPs, CNVs or both."""
    known = {"supervised": supervised, "label_column": source.label_column}
    options = {"estimate": estimate, "runs": runs, "max_iterations": max_iterations}
    analysis.run("fit", source, k=k, **known, **options, **_switches(cv, qc, thresholds), **vars(contigs))


@command
def posterior(
    *,
    source: Loci,
    k: Ks,
    cv: Cv = None,
    chains: Annotated[int, option("N", "Chains, each from its own start.")] = CHAINS,
    burn_in: Annotated[int, option("N", "The least sweeps to discard.")] = BURN_IN,
    draws: Annotated[int | None, option("N", "Draws to keep from each chain. By default 200.")] = None,
    thin: Annotated[int | None, option("N", "Sweeps for each draw. By default it grows until converged.")] = None,
    max_sweeps: Annotated[int, option("N", "Where a run stops unconverged.")] = MAX_SWEEPS,
    assume_unlinked: Annotated[bool, option(None, "Do not thin or widen for LD.", "--assume-unlinked")] = False,
    qc: Qc = False,
    thresholds: QcOptions,
    contigs: Contigs,
    analysis: Analysis,
) -> None:
    """Estimate global ancestry with 95% intervals, by sampling the posterior."""
    length = {"burn_in": burn_in, "draws": draws, "thin": thin, "max_sweeps": max_sweeps}
    options = {"chains": chains, "assume_unlinked": assume_unlinked}
    analysis.run("posterior", source, k=k, **options, **length, **_switches(cv, qc, thresholds), **vars(contigs))


@command
def project(
    *,
    source: Loci,
    model: Annotated[str, option("DIR|FILE.P", "A result of fit or posterior, or ADMIXTURE's frequencies.")],
    k: Annotated[int | None, option("K", "Which of the model's. By default its main one.", "-k", "-K")] = None,
    bim: Annotated[str | None, option("FILE", "The variants of a .P file. By default the .bim beside it.")] = None,
    analysis: Analysis,
) -> None:
    """Estimate new people's ancestry, with standard errors, from a saved model."""
    analysis.run("project", source, model=model, k=k, bim=bim)
