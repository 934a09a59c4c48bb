"""The POPSTR paper's simulations: eight scenarios, each from SNPs, CNVs and both, and intervals on linked SNPs."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import popscale
from pipelines.benchmarks.harness import header, matching, measure, parser, rmse, row
from pipelines.popstr_scenarios import SCENARIOS, floor, hapmap_frequencies, simulate

SOURCES = {"both": (), "SNPs": ("cnvs",), "CNVs": ("variants",)}
#: Admixed people from each case, how many of them, and how many of each population join them with no label.
MOSAICS = (("chr22-3way", "g8-1000", 200, 100), ("coalescent-3way", "g8-1000", 200, 100), ("chr1-2way", "g8", 20, 16))


def coverage(result: Any, truth: NDArray[Any]) -> float:
    """A truth within 0.001 of an interval counts as inside."""
    result = result.isel(ancestries=matching(result.sample_ancestry.values, truth))
    return float(
        ((result.sample_ancestry_lower - 0.001 <= truth) & (truth <= result.sample_ancestry_upper + 0.001)).mean()
    )


def width(result: Any) -> float:
    return float((result.sample_ancestry_upper - result.sample_ancestry_lower).mean())


def errors(result: Any) -> list[float]:
    """The absolute bias and RMSE of Q, and of F or, with no SNPs, of C."""
    result = result.isel(ancestries=matching(result.sample_ancestry.values, result.true_sample_ancestry.values))
    names = "sample_ancestry", f"{'variant' if 'variants' in result.dims else 'cnv'}_ancestry_frequency"
    gaps = [result[name].values - result[f"true_{name}"].values for name in names]
    return [float(measure) for gap in gaps for measure in (np.abs(gap).mean(), np.sqrt((gap**2).mean()))]


def peer_error(ds: xr.Dataset, peer: Path, scratch: Path, threads: int) -> float:
    k = ds.sizes["populations"]
    if not (bed := scratch.with_suffix(".bed")).exists():
        popscale.write(ds.drop_dims("cnvs"), bed)
    measure(peer, "-b", scratch, "-k", k, "-t", threads, "-o", scratch)
    return rmse(np.loadtxt(next(scratch.parent.glob(f"{scratch.name}.K{k}*.Q"))), ds.true_sample_ancestry.values)


def scenarios(options: Any) -> None:
    frequencies, ratios = hapmap_frequencies(options.data), []
    of_posterior = "AB Q", "RMSE Q", "AB F", "RMSE F", "Covered", "Converged", "Seconds"
    header("Q from Dirichlet", *(f"fit: {name}" for name in SOURCES), "Floor", "Peer", *of_posterior)
    for number, mixture in enumerate(SCENARIOS):
        figures, k = [], len(mixture[0])
        for each in range(options.replicates):
            ds = simulate(frequencies, mixture, 100 * each + number)
            fits = [errors(popscale.fit(ds.drop_dims(dropped), k=k))[1] for dropped in SOURCES.values()]
            peer = peer_error(ds, options.fastmixture, options.scratch / f"scenario{number}-{each}", options.threads)
            began = time.perf_counter()
            result = popscale.posterior(ds, k=k, threads=options.threads)
            checks = coverage(result, ds.true_sample_ancestry.values), float(result.converged)
            seconds = time.perf_counter() - began
            figures.append([*fits, floor(ds, mixture), peer, *errors(result), *checks, seconds])
            ratios.append(fits[0] / peer)
        *means, covered, converged, seconds = np.mean(figures, axis=0)
        cells = *(f"{mean:.4f}" for mean in means), f"{covered:.1%}", f"{converged:.0%}", f"{seconds:.0f}"
        row(" + ".join(map(str, mixture)), *cells)
    print(f"fit's RMSE of Q over the peer's, geometric mean: {np.exp(np.log(ratios).mean()):.2f}\n")

    once = simulate(frequencies, SCENARIOS[2], 2).drop_dims("cnvs")
    repeated = once.isel(variants=np.arange(once.sizes["variants"]).repeat(4))
    print(
        "Interval width with each SNP once, and four times:",
        *(f"{width(popscale.posterior(ds, k=3)):.4f}" for ds in (once, repeated)),
    )


def mosaic(folder: Path, name: str, count: int, references: int) -> tuple[xr.Dataset, NDArray[Any]]:
    """Some admixed people and then unlabelled references, and the true proportions of the former."""
    admixed = popscale.read(folder / f"{name}.vcf.gz").isel(samples=slice(count))
    parts = [admixed, popscale.read(folder / f"ref{references}.vcf.gz")]
    ds = xr.concat(parts, "samples", data_vars="minimal", coords="minimal", compat="override").compute()
    truth = np.load(folder / f"{name}.truth.npz")
    k, lengths = len(truth["names"]), np.gradient(truth["position"].astype(float))
    of_haplotypes = np.average(np.eye(k)[truth["ancestry"][:, : 2 * count]], axis=0, weights=lengths)
    return ds, of_haplotypes.reshape(count, 2, k).mean(axis=1)


def mosaics(data: Path) -> None:
    header("Case", "People", "Covered", "Covered, assuming no LD")
    for case, name, count, references in MOSAICS:
        ds, shares = mosaic(data / "local-cases" / case, name, count, references)
        k = shares.shape[1]
        results = (popscale.posterior(ds, k=k, assume_unlinked=unlinked, max_sweeps=1200) for unlinked in (False, True))
        row(case, count, *(f"{coverage(result.isel(samples=slice(count)), shares):.1%}" for result in results))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--data", type=Path, required=True, help="folder with the HapMap 3 data and local-cases")
    arguments.add_argument("--fastmixture", type=Path, required=True, help="the fastmixture2 program")
    arguments.add_argument("--replicates", type=int, default=1, help="the paper has 10")
    options = arguments.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    scenarios(options)
    mosaics(options.data)


if __name__ == "__main__":
    main()
