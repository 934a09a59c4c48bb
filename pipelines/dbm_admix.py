"""The DBM-Admix paper's experiments: with references, with none, and stratification; then harder simulations."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import popscale
from pipelines.benchmarks.harness import header, row
from pipelines.coalescent import populations
from pipelines.local_cases import COHORTS, PEERS, Case, calibration, error, together


def with_references(data: Path) -> None:
    ratios: dict[str, list[float]] = {"2 and 4 references": [], "16 and 100": [], "switched": []}
    right: list[Any] = []
    header("Case", "References", *COHORTS)
    for name, sizes in PEERS.items():
        case = Case(data / "local-cases" / name)
        for size, peers in sizes.items():
            results = [case.paint(case.read(cohort), size) for cohort in COHORTS]
            errors, right = list(map(error, results)), right + list(map(calibration, results))
            row(name, size, *(f"{ours:.2f} / {theirs}" for ours, theirs in zip(errors, peers, strict=True)))
            for group, ours, theirs in zip([list(ratios)[size > 4]] * 3 + ["switched"], errors, peers, strict=True):
                ratios[group].append(ours / theirs)
    print({group: f"{np.exp(np.log(values).mean()):.2f}" for group, values in ratios.items()})
    print(f"Calls made at 0.9 are right {np.concatenate(right).mean():.1%} of the time")


def without_references(data: Path) -> None:
    header("Case", "Cohort", "Labelled", "Unlabelled, K given", "K found")
    for name in PEERS:
        case = Case(data / "local-cases" / name)
        for cohort in COHORTS[:2]:
            ds, references = case.read(cohort), case.read("ref2")
            mixed, k = together(ds, references), len(set(references.sample_label.values))
            given = error(popscale.local_ancestry(mixed, k=k, map=case.map), ds.true_call_ancestry.values, relabel=True)
            found = popscale.local_ancestry(mixed, map=case.map).sizes["ancestries"]
            row(name, cohort, f"{error(case.paint(ds, 2)):.1f}", f"{given:.1f}", found)
    case = Case(data / "local-cases/chr22-3way")
    alone = popscale.local_ancestry(case.read("g8-1000"), map=case.map)
    print(f"1,000 people, nothing given: K = {alone.sizes['ancestries']}, {error(alone, relabel=True):.1f}% wrong")
    chunked, whole = (error(case.paint(case.read("g24"), 4, chunk_cm=length)) for length in (10, 1000))
    print(f"In chunks of 10 cM {chunked:.2f}% wrong, and in one {whole:.2f}%")


def adjusted_rand(one: Any, other: Any) -> float:
    table = np.histogram2d(one, other, [np.arange(each.max() + 2) for each in (one, other)])[0]
    both, first, second, every = (
        (each * (each - 1) / 2).sum() for each in (table, table.sum(axis=0), table.sum(axis=1), table.sum())
    )
    chance = first * second / every
    return float((both - chance) / ((first + second) / 2 - chance)) if first + second > 2 * chance else 1.0


def stratification(_: Path) -> None:
    header("K", "Seeds that found it", "Mean ARI", "Lowest ARI")
    for k in range(1, 5):
        results = [popscale.stratify(populations(k, 20, 8, 10_000, 0.03, seed)) for seed in range(10)]
        indices = [adjusted_rand(result.sample_population.values, np.arange(k).repeat(20)) for result in results]
        row(
            k,
            sum(result.sizes["ancestries"] == k for result in results),
            f"{np.mean(indices):.3f}",
            f"{min(indices):.3f}",
        )


def with_relatives(ds: xr.Dataset) -> xr.Dataset:
    """Each of the first ten is there twice, and has a child with the next."""
    children = ds.isel(samples=slice(10))
    for name in ("call_genotype", "true_call_ancestry"):
        children[name] = (
            children[name].dims,
            np.stack([ds[name].values[:, :10, 0], ds[name].values[:, 1:11, 1]], axis=2),
        )
    family = xr.concat(
        [ds, ds.isel(samples=slice(10)), children], "samples", data_vars="minimal", coords="minimal", compat="override"
    )
    return family.assign(sample_id=("samples", np.arange(family.sizes["samples"]).astype(str).astype(object)))


def fresh_cohorts(data: Path) -> Iterator[tuple[str, xr.Dataset, xr.Dataset, Any]]:
    """Each with its references, 4 for each population and none of them a founder, and its map."""
    ds = popscale.read(data / "kg1-chr22/chr22.snps.vcf.gz", labels=data / "kg1-chr22/labels.tsv").compute()
    sequence = populations(3, 54, 20, None, 0.08, 0)
    thirds = sequence.assign(
        contig_id=("contigs", np.array(list("123"), object)),
        variant_contig=(sequence.variant_position * 3 // 20_000_001).astype(np.int32),
    )
    real = ds.isel(samples=np.isin(ds.sample_label, ("YRI", "CEU", "CHB")))
    genetic_map = data / "kg1-chr22/chr22.map"
    variations: dict[str, tuple[xr.Dataset, dict[str, Any]]] = {
        "Even shares": (real, {"map": genetic_map}),
        "80/20 shares": (real, {"map": genetic_map, "shares": {"YRI": 0.8, "CEU": 0.2}}),
        "Long shared haplotypes": (real, {"map": genetic_map, "segment_cm": 10}),
        "0.5% genotype error": (real, {"map": genetic_map, "genotype_errors": 0.005}),
        "Trios and duplicates": (real, {"map": genetic_map}),
        "Sequence density": (sequence, {}),
        "Three chromosomes": (thirds, {}),
    }
    for name, (people, options) in variations.items():
        labels = people.sample_label.values
        chosen = np.concatenate(
            [np.flatnonzero(labels == each)[:4] for each in options.get("shares", sorted(set(labels)))]
        )
        admixed = popscale.simulate_admixture(people.drop_isel(samples=chosen), samples=20, seed=1, **options).compute()
        yield (
            name,
            with_relatives(admixed) if name.startswith("Trios") else admixed,
            people.isel(samples=chosen),
            options.get("map"),
        )


def african_americans(data: Path) -> None:
    ds = popscale.read(data / "kg1-chr22/chr22.snps.vcf.gz", labels=data / "kg1-chr22/labels.tsv").compute()
    ds = ds.isel(samples=np.isin(ds.sample_label, ("YRI", "CEU", "ASW")))
    panel = {
        name: label for name, label in zip(ds.sample_id.values, ds.sample_label.values, strict=True) if label != "ASW"
    }
    results = (
        popscale.local_ancestry(ds, panel=panel, map=data / "kg1-chr22/chr22.map"),
        popscale.fit(ds, supervised=panel),
    )
    local, overall = (float(result.sample_ancestry[ds.sample_label == "ASW", 1].mean()) for result in results)
    print(
        f"ASW: {local:.1%} African by local, in {results[0].sizes['ancestries']} ancestries, and {overall:.1%} by fit"
    )


def main() -> None:
    parts = {part.__name__: part for part in (with_references, without_references, stratification, african_americans)}
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, help="folder with local-cases and kg1-chr22")
    arguments.add_argument("--only", choices=parts)
    options = arguments.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options.data)


if __name__ == "__main__":
    main()
