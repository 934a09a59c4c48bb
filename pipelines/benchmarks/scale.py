"""The maximum likelihood at K = 8 from 1e8 to 1e10 genotypes: in memory, under a limit, and on worker processes.

python -m pipelines.benchmarks.scale --scratch DIR
"""

import json
from datetime import datetime
from pathlib import Path

import numpy as np

from pipelines.benchmarks import harness

K = 8
SHAPES = {"1e8": (10_000, 10_000), "1e9": (31_623, 31_623), "1e10": (100_000, 100_000), "tall": (500_000, 10_000)}


def _seconds_fitting(log: Path) -> float:
    """From the calls being packed to the result, by the times in `run.log`."""
    lines = [line for line in log.read_text().splitlines() if " Fitting " in line or " log-likelihood " in line]
    began, ended = (datetime.fromisoformat(line[:23]) for line in lines)
    return (ended - began).total_seconds()


def run(bed: Path, shape: tuple[int, int], how: str, *options: object) -> None:
    out = bed.with_name(f"{bed.stem}-fit")
    cost = harness.measure(harness.POPSCALE, "fit", bed, "-k", K, "--estimate", "ml", "-o", out, *options)
    iterations = json.loads((out / "summary.json").read_text())["fits"][0]["iterations"]
    error = harness.rmse(np.loadtxt(out / f"{bed.stem}.{K}.Q"), np.loadtxt(bed.with_suffix(".truth.Q")))
    harness.row(
        "{:,} x {:,}".format(*shape),
        how,
        f"{cost.seconds:.1f}",
        iterations,
        f"{1e9 * _seconds_fitting(out / 'run.log') / iterations / np.prod(shape):.2f}",
        f"{cost.megabytes:,.0f}",
        f"{error:.4f}",
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--cases", nargs="*", choices=SHAPES, default=SHAPES)
    options = parser.parse_args()
    harness.warm_up(options.scratch)
    harness.header("Samples x SNPs", "Run", "s", "Iterations", "ns per genotype and iteration", "Peak MB", "RMSE of Q")
    for name in options.cases:
        samples, variants = shape = SHAPES[name]
        bed = harness.simulated(options.scratch / f"scale-{name}.bed", samples=samples, variants=variants, k=K, seed=7)
        run(bed, shape, f"{options.threads} threads", "-t", options.threads)
        if name == "1e9":
            with harness.worker_processes(options.threads) as client:
                # In their first fit, workers also import their libraries.
                for turn in ("first", "second"):
                    how = f"{options.threads} one-thread workers, their {turn} fit"
                    run(bed, shape, how, "--scheduler", client.scheduler.address)
        if name == "1e10":
            run(bed, shape, f"{options.threads} threads, `--memory 1.5GB`", "-t", options.threads, "--memory", "1.5GB")


if __name__ == "__main__":
    main()
