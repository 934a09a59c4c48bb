"""The commands that make data."""

import logging
from dataclasses import dataclass
from typing import Annotated, Any

import popscale
from popscale.cli.app import command
from popscale.cli.options import Folder, GeneticMap, LabelColumn, Machine, NewStore, Seed, option
from popscale.defaults import ADMIXED, GENERATIONS, MISSING_CALLS, RARE, SEGMENT_CM
from popscale.errors import OptionError

log = logging.getLogger(__name__)


@dataclass
class Unlinked:
    variants: Annotated[int, option("N", "SNPs.")] = 10_000
    cnvs: Annotated[int, option("N", "CNVs.")] = 0
    k: Annotated[int, option("K", "Populations.", "-k", "-K")] = 3
    fst: Annotated[float | None, option("X", "Drift on each branch of the tree. By default 0.01 to 0.1.")] = None
    admixed: Annotated[float, option("X", "Share of people with mixed ancestry.")] = ADMIXED
    rare: Annotated[float, option("X", "Share of SNPs with a frequency under 0.05.")] = RARE
    missing: Annotated[float, option("X", "Share of calls that are missing.")] = MISSING_CALLS


@dataclass
class Mosaics:
    founders: Annotated[list[str] | None, option("FILE", "Make mosaics of these phased people instead.")] = None
    labels: Annotated[str | None, option("FILE", "The founders' ids and populations.")] = None
    label_column: LabelColumn = None
    shares: Annotated[str | None, option("LIST", "Such as YRI=0.8,CEU=0.2. By default all alike.")] = None
    generations: Annotated[float, option("N", "Since the mosaics' admixture.")] = GENERATIONS
    segment_cm: Annotated[float, option("CM", "The mean length copied from one founder.")] = SEGMENT_CM
    switch_errors: Annotated[float, option("X", "Phase switch errors for each cM.")] = 0.0
    genotype_errors: Annotated[float, option("X", "Share of calls with a wrong allele.")] = 0.0

    def simulate(self, **options: Any) -> Any:
        own = dict(vars(self))
        try:
            shares = {
                name.strip(): float(share)
                for name, share in (pair.rsplit("=", 1) for pair in (own.pop("shares") or "").split(",") if pair)
            }
        except ValueError:
            raise OptionError(f"Cannot read --shares {self.shares}. Write it as YRI=0.8,CEU=0.2.") from None
        table = {name: own.pop(name) for name in ("labels", "label_column")}
        founders = popscale.read(*own.pop("founders"), **table, evidence="calls")
        return popscale.simulate_admixture(founders, shares=shares, **own, **options)


@command
def simulate(
    *,
    output: NewStore,
    samples: Annotated[int, option("N", "People.")] = 1000,
    unlinked: Unlinked,
    mosaics: Mosaics,
    genetic_map: GeneticMap,
    depth: Annotated[float | None, option("X", "Write reads at this mean depth, in place of calls.")] = None,
    seed: Seed = 0,
    machine: Machine,
) -> None:
    """Simulate a cohort with known ancestry: unlinked loci, or mosaics of real haplotypes."""
    with machine.session():
        if unlinked != Unlinked() if mosaics.founders else (mosaics, genetic_map) != (Mosaics(), GeneticMap()):
            raise OptionError(
                "The options from --variants to --missing are for unlinked loci, and those from --labels to --rate "
                "need --founders."
            )
        if mosaics.founders:
            cohort = mosaics.simulate(samples=samples, seed=seed, **vars(genetic_map))
        else:
            cohort = popscale.simulate_cohort(samples=samples, seed=seed, **vars(unlinked))
        popscale.write(cohort if depth is None else popscale.simulate_reads(cohort, depth=depth, seed=seed), output)
        log.info("Wrote %s", output)


@command
def demo(*, output: Folder = "popscale-demo", seed: Seed = 0, machine: Machine) -> None:
    """Simulate small cohorts, infer their global and local ancestry, and write the reports."""
    with machine.session() as kept:
        from popscale.results.folder import ResultFolder

        global_folder = ResultFolder(output, "demo")
        local_folder = ResultFolder(f"{output}/local", "demo")
        cohort = popscale.simulate_cohort(samples=600, variants=20_000, cnvs=500, k=4, seed=seed)
        result = popscale.fit(cohort, k="2-4", seed=seed, threads=machine.threads)
        print(f"Report: {global_folder.save(result, kept.getvalue())}")

        founders = popscale.simulate_cohort(samples=120, variants=10_000, k=3, admixed=0, contigs=1, seed=seed)
        founders = founders.assign(call_genotype_phased=~founders.call_genotype_phased)
        admixed = popscale.simulate_admixture(founders.isel(samples=slice(18, None)), samples=40, seed=seed)
        result = popscale.local_ancestry(
            admixed, reference=founders.isel(samples=slice(18)), seed=seed, threads=machine.threads
        )
        print(f"Local ancestry: {local_folder.save(result, kept.getvalue())}")
