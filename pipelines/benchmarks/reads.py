"""From reads or unphased calls: calling and phasing beside Beagle, local ancestry, and `fit` beside fastmixture2."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import popscale
from pipelines.benchmarks.harness import POPSCALE, Cost, header, matching, measure, parser, row, warm_up
from pipelines.benchmarks.local import Files
from pipelines.coalescent import populations
from pipelines.local_cases import COHORTS, PEERS, Case, error, phase_errors, unphased, wrong
from popscale.io.tables import fixed_point


def real_people(data: Path, count: int) -> tuple[xr.Dataset, Path]:
    """Europeans at the sites where they vary, and their map. Past 300 they are mosaics of those, in 2 cM segments."""
    ds = popscale.read(data / "kg-chr20-seq-3mb/reference.vcf.gz").compute()
    genetic_map = data / "maps/plink/plink.chr20.GRCh37.map"
    if count > ds.sizes["samples"]:
        founders = ds.assign(sample_label=("samples", np.full(ds.sizes["samples"], "EUR", object)))
        ds = popscale.simulate_admixture(founders, samples=count, segment_cm=2, map=genetic_map)[list(ds)].compute()
    ds = ds.isel(samples=np.sort(np.random.default_rng(0).permutation(ds.sizes["samples"])[:count]))
    return ds.isel(
        variants=(
            (ds.call_genotype > 0).any(("samples", "ploidy")) & (ds.call_genotype == 0).any(("samples", "ploidy"))
        ).values
    ), genetic_map


def called_alone(likelihoods: NDArray[Any], truth: NDArray[Any]) -> NDArray[Any]:
    """Each site by itself, given its true allele frequency."""
    p = (truth > 0).mean(axis=(1, 2))[:, None]
    counts = (likelihoods * np.stack([(1 - p) ** 2, 2 * p * (1 - p), p * p], axis=2)).argmax(axis=2)
    return np.stack([counts > 0, counts > 1], axis=2)


def calling(options: Any) -> None:
    header("People", "Depth", "% genotypes wrong", "Each site alone", "% switches")
    cases = [
        (f"{name} {cohort}", (case := Case(options.data / "local-cases" / name)).read(cohort), case.map, 8)
        for name in PEERS
        for cohort in COHORTS[: 3 if name[0:4] == "coal" else 1]
    ]
    for name, ds, genetic_map, depth in (
        *cases,
        *(("40 Europeans", *real_people(options.data, 40), depth) for depth in (8, 4, 2)),
    ):
        reads = popscale.simulate_reads(ds, depth=depth).compute()
        truth = ds.call_genotype.values
        genotypes, switches = phase_errors(popscale.phase(reads, map=genetic_map).call_genotype.values, truth)
        row(
            name,
            depth,
            f"{genotypes:.2f}",
            f"{phase_errors(called_alone(reads.call_likelihood.values, truth), truth)[0]:.2f}",
            f"{switches:.2f}",
        )


def beagle(path: Path, genetic_map: Path, threads: int, *more: str) -> tuple[Cost, Path]:
    output = path.with_name("beagle")
    return measure(
        "beagle", f"gt={path}", f"map={genetic_map}", f"out={output}", f"nthreads={threads}", *more
    ), output.with_suffix(".vcf.gz")


def phasing(options: Any) -> None:
    header("People", "% switches", "Beagle's", "CPU seconds", "Beagle's")
    for count in options.people:
        ds, genetic_map = real_people(options.data, count)
        path = options.scratch / f"unphased{count}.vcf.gz"
        if not path.exists():
            popscale.write(unphased(ds), path)
        results = "--prefix", "ours", "-o", options.scratch / "phased"
        ours = measure(POPSCALE, "phase", path, "--map", genetic_map, "-t", options.threads, *results)
        theirs, output = beagle(path, genetic_map, options.threads)
        errors = (
            phase_errors(popscale.read(each).call_genotype.values, ds.call_genotype.values)[1]
            for each in (options.scratch / "phased/ours.phased.vcf.gz", output)
        )
        row(count, *(f"{each:.2f}" for each in errors), f"{ours.cpu_seconds:.1f}", f"{theirs.cpu_seconds:.1f}")


def ancestry(options: Any) -> None:
    header("Case, g8", "References", "True haplotypes", "Unphased", "8x reads", "Beagle then FLARE")
    for name in PEERS:
        case = Case(options.data / "local-cases" / name)
        ds = case.read("g8")
        for size in (2, 4, 16):
            errors = [
                error(case.paint(each, size)) for each in (ds, unphased(ds), popscale.simulate_reads(ds, depth=8))
            ]
            if size < 16:
                files = Files(
                    options.scratch / f"{name}-{size}-unphased", unphased(ds), case.read(f"ref{size}"), case.map
                )
                calls = files.flare(
                    options,
                    beagle(files.query, files.folder / "plink.map", options.threads, f"ref={files.references}")[1],
                )[1]
                errors.append(wrong(calls, ds.true_call_ancestry.values))
            row(name, size, *(f"{each:.1f}" for each in errors), *[""] * (4 - len(errors)))


def the_papers_run(options: Any) -> None:
    people = populations(3, 44, 36, 120_000, 0.08, 0)
    is_reference = np.arange(people.sizes["samples"]) % 44 < 4
    admixed = popscale.simulate_admixture(people.isel(samples=~is_reference), samples=20).compute()
    files = Files(
        options.scratch / "paper", popscale.simulate_reads(admixed, depth=8), people.isel(samples=is_reference), None
    )
    cost, calls = files.popscale(options)
    print(
        f"{len(calls):,} SNPs, reads to local ancestry: {cost.seconds:.1f} s, "
        f"{wrong(calls, admixed.true_call_ancestry.values):.1f}% wrong"
    )


def write_beagle(ds: xr.Dataset, path: Path) -> None:
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(
            "\t".join(
                ["marker", "allele1", "allele2", *(f"Ind{each // 3}" for each in range(3 * ds.sizes["samples"]))]
            ).encode()
            + b"\n"
        )
        lines = (
            line
            for batch in fixed_point(ds.call_likelihood.values.reshape(ds.sizes["variants"], -1), "\t")
            for line in batch.splitlines(True)
        )
        file.writelines(f"1_{number + 1}\t0\t2\t".encode() + line for number, line in enumerate(lines))


def global_ancestry(options: Any) -> None:
    truth = popscale.simulate_cohort(samples=500, variants=100_000, k=4, missing=0)
    depths = np.random.default_rng(0).uniform(1, 8, 500)
    if not (path := options.scratch / "large.beagle.gz").exists():
        write_beagle(popscale.simulate_reads(truth, depth=depths), path)
    common, stem = ("-k", 4, "-t", options.threads), options.scratch / "theirs"
    measure(
        POPSCALE, "fit", options.data / "lowcov/ngsadmix/Demo1input.gz", *common, "-o", options.scratch / "likelihoods"
    )
    ours = measure(POPSCALE, "fit", path, *common, "-o", options.scratch / "likelihoods")
    means = np.loadtxt(options.scratch / "likelihoods/large.4.Q")
    measure(POPSCALE, "fit", path, *common, "--estimate", "ml", "-o", options.scratch / "likelihoods")
    theirs = measure(options.fastmixture, "--beagle", path, *common, "-o", stem)
    q, p = (np.loadtxt(options.scratch / f"likelihoods/large.4.{each}") for each in "QP")
    peer_q, peer_p = (np.loadtxt(next(options.scratch.glob(f"theirs.K4*.{each}"))) for each in "QP")
    likelihoods = popscale.read(path).call_likelihood.values

    def log_likelihood(q: NDArray[Any], f: NDArray[Any]) -> float:
        parts = ((likelihoods[rows], f[rows] @ q.T) for rows in np.array_split(np.arange(len(f)), 50))
        return sum(
            np.log(each[..., 0] * (1 - h) ** 2 + each[..., 1] * 2 * h * (1 - h) + each[..., 2] * h * h).sum()
            for each, h in parts
        )

    gain = log_likelihood(q, 1 - p) - max(log_likelihood(peer_q, peer_p), log_likelihood(peer_q, 1 - peer_p))
    gaps = means[:, matching(means, truth.true_sample_ancestry.values)] - truth.true_sample_ancestry.values
    header("Ours, s", "Peer, s", "Ratio", "Log-likelihood, ours less theirs", "Largest slope of Q's error on depth")
    row(
        f"{ours.seconds:.1f}",
        f"{theirs.seconds:.1f}",
        f"{theirs.seconds / ours.seconds:.1f}x",
        f"{gain:+.2f}",
        f"{np.abs(np.polyfit(depths, gaps, 1)[0]).max():.5f}",
    )


def main() -> None:
    parts = {part.__name__: part for part in (calling, phasing, ancestry, the_papers_run, global_ancestry)}
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=parts)
    arguments.add_argument(
        "--data", type=Path, required=True, help="folder with local-cases, kg-chr20-seq-3mb, lowcov and maps"
    )
    arguments.add_argument("--flare", type=Path, help="FLARE's jar")
    arguments.add_argument("--fastmixture", type=Path, help="the fastmixture2 program")
    arguments.add_argument("--people", type=int, nargs="+", default=(20, 50, 100, 300, 2000))
    options = arguments.parse_args()
    warm_up(options.scratch)
    parts[options.part](options)


if __name__ == "__main__":
    main()
