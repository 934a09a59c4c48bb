"""The commands that make and convert data."""

import logging
from typing import Annotated

import popscale
from popscale.cli.app import command
from popscale.cli.options import Folder, Loci, Machine, NewStore, Seed, option
from popscale.defaults import ADMIXED, MISSING_CALLS, RARE

log = logging.getLogger(__name__)


@command
def convert(*, source: Loci, output: NewStore, machine: Machine) -> None:
    """Write genotypes, CNVs and labels to one VCF Zarr store."""
    with machine.session():
        options = dict(vars(source))
        popscale.convert(*options.pop("inputs") or (), output=output, **options)
        log.info("Wrote %s", output)


@command
def simulate(
    *,
    output: NewStore,
    samples: Annotated[int, option("N", "People.")] = 1000,
    variants: Annotated[int, option("N", "SNPs.")] = 10_000,
    cnvs: Annotated[int, option("N", "CNVs.")] = 0,
    k: Annotated[int, option("K", "Populations.", "-k", "-K")] = 3,
    fst: Annotated[float | None, option("X", "Drift on each branch of the tree. By default 0.01 to 0.1.")] = None,
    admixed: Annotated[float, option("X", "Share of people with mixed ancestry.")] = ADMIXED,
    rare: Annotated[float, option("X", "Share of SNPs with a frequency under 0.05.")] = RARE,
    missing: Annotated[float, option("X", "Share of calls that are missing.")] = MISSING_CALLS,
    seed: Seed = 0,
    machine: Machine,
) -> None:
    """Simulate a cohort with known ancestry."""
    with machine.session():
        shares = {"admixed": admixed, "rare": rare, "missing": missing}
        cohort = popscale.simulate_cohort(
            samples=samples, variants=variants, cnvs=cnvs, k=k, fst=fst, seed=seed, **shares
        )
        popscale.write(cohort, output)
        log.info("Wrote %s", output)


@command
def demo(*, output: Folder = "popscale-demo", seed: Seed = 0, machine: Machine) -> None:
    """Simulate a small cohort with SNPs and CNVs, fit it, and write a report."""
    with machine.session() as kept:
        from popscale.results.folder import ResultFolder

        folder = ResultFolder(output, prefix="demo")
        cohort = popscale.simulate_cohort(samples=600, variants=20_000, cnvs=500, k=4, seed=seed)
        result = popscale.fit(cohort, k="2-4", seed=seed, threads=machine.threads)
        print(f"Report: {folder.save(result, kept.getvalue())}")
