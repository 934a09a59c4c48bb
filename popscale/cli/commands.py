"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import logging
from typing import Annotated, Any

import typer
from typer import Option

import popscale
from popscale.cli.options import (
    Cnv,
    Folder,
    Inputs,
    Labels,
    NewStore,
    Quiet,
    Scheduler,
    Seed,
    Threads,
    WithOptionalFolds,
)
from popscale.cli.session import session
from popscale.defaults import ADMIXED, MAX_ITERATIONS, MISSING_CALLS, RARE

log = logging.getLogger(__name__)

app = typer.Typer(
    help="Population structure at biobank scale, from SNPs and CNVs.",
    epilog="Exit codes: 0 done, 1 a fault in popscale, 2 bad option, 3 bad input, "
    "4 no access to disk, memory or cluster, 130 and 143 stopped by a signal.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"popscale {popscale.__version__}")
        raise typer.Exit


@app.callback()
def _before_any(
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    pass


def _contigs(help_text: str) -> Any:
    return Option(metavar="CONTIGS", help=help_text, show_default=False)


@app.command()
def demo(output: Folder = "popscale-demo", seed: Seed = 0, threads: Threads = None, quiet: Quiet = False) -> None:
    """Simulate a small cohort with SNPs and CNVs, fit it, and write a report."""
    with session(threads=threads, scheduler=None, quiet=quiet) as kept:
        from popscale.results.folder import ResultFolder

        folder = ResultFolder(output, prefix="demo")
        cohort = popscale.simulate_cohort(samples=600, variants=20_000, cnvs=500, k=4, seed=seed)
        result = popscale.fit(cohort, k="2-4", seed=seed, threads=threads)
        print(f"Report: {folder.save(result, kept.getvalue())}")


@app.command(cls=WithOptionalFolds)
def fit(
    *,
    inputs: Inputs = None,
    k: Annotated[str, Option("-k", "-K", metavar="K", help="Ancestries, from 1 to 64: 5, a range 2-8, or a list 3,5.")],
    output: Folder,
    cnv: Cnv = None,
    labels: Labels = None,
    cv: Annotated[
        int | None, Option(metavar="[FOLDS]", help="Choose K by cross-validation, in 5 folds by default.")
    ] = None,
    runs: Annotated[int | None, Option(metavar="N", help="Starts to climb from. By default as the data need.")] = None,
    max_iterations: Annotated[int, Option(metavar="N", help="Where a run stops unconverged.")] = MAX_ITERATIONS,
    include: Annotated[str, _contigs("Sex-linked or mitochondrial contigs to fit too, as X,MT or all.")] = "",
    autosomes: Annotated[str, _contigs("Contigs to take as autosomes regardless, or all.")] = "",
    sex_linked: Annotated[str, _contigs("Contigs to take as an X, whatever their names.")] = "",
    prefix: Annotated[str | None, Option(metavar="STEM", help="Name of .Q and .P. By default the input's.")] = None,
    seed: Seed = 0,
    threads: Threads = None,
    memory: Annotated[str | None, Option(metavar="SIZE", help="Limit, such as 8GB. By default the job's.")] = None,
    scheduler: Scheduler = None,
    work_dir: Annotated[str | None, Option(metavar="DIR", help="For checkpoints and calls past the limit.")] = None,
    quiet: Quiet = False,
) -> None:
    """Estimate global ancestry from SNPs, CNVs or both."""
    with session(threads=threads, scheduler=scheduler, quiet=quiet) as kept:
        from popscale.results.folder import ResultFolder

        ds = popscale.read(*inputs or (), cnv=cnv, labels=labels)
        folder = ResultFolder(output, prefix)
        with folder.work_space(work_dir, job=(ds.attrs["inputs"], k, seed)) as work_space:
            result = popscale.fit(
                ds,
                k=k,
                cv=False if cv is None else cv,
                runs=runs,
                seed=seed,
                max_iterations=max_iterations,
                include=include,
                autosomes=autosomes,
                sex_linked=sex_linked,
                threads=threads,
                memory=memory,
                work_dir=work_space,
            )
            print(f"Report: {folder.save(result, kept.getvalue())}")


@app.command()
def convert(
    *,
    inputs: Inputs = None,
    output: NewStore,
    cnv: Cnv = None,
    labels: Labels = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Write genotypes, CNVs and labels to one VCF Zarr store."""
    with session(threads=threads, scheduler=scheduler, quiet=quiet):
        popscale.convert(*inputs or (), output=output, cnv=cnv, labels=labels)
        log.info("Wrote %s", output)


@app.command()
def simulate(
    *,
    output: NewStore,
    samples: Annotated[int, Option(metavar="N", help="People.")] = 1000,
    variants: Annotated[int, Option(metavar="N", help="SNPs.")] = 10_000,
    cnvs: Annotated[int, Option(metavar="N", help="CNVs.")] = 0,
    k: Annotated[int, Option("-k", "-K", metavar="K", help="Populations.")] = 3,
    fst: Annotated[float | None, Option(help="Drift on each branch of the tree. By default from 0.01 to 0.1.")] = None,
    admixed: Annotated[float, Option(help="Share of people with mixed ancestry.")] = ADMIXED,
    rare: Annotated[float, Option(help="Share of SNPs with a frequency under 0.05.")] = RARE,
    missing: Annotated[float, Option(help="Share of calls that are missing.")] = MISSING_CALLS,
    seed: Seed = 0,
    threads: Threads = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Simulate a cohort with known ancestry."""
    with session(threads=threads, scheduler=scheduler, quiet=quiet):
        cohort = popscale.simulate_cohort(
            samples=samples,
            variants=variants,
            cnvs=cnvs,
            k=k,
            fst=fst,
            admixed=admixed,
            rare=rare,
            missing=missing,
            seed=seed,
        )
        popscale.write(cohort, output)
        log.info("Wrote %s", output)
