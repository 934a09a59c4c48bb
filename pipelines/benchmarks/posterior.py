"""The sampler's time to converge, and a run on two workers of which one is killed."""

import json
import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

import popscale
from pipelines.benchmarks.harness import POPSCALE, header, measure, parser, rmse, row, simulated, worker_processes
from pipelines.popstr_simulations import coverage


def until_converged(options: Any) -> None:
    made = simulated(options.scratch / "posterior.bed", samples=4000, variants=8000, k=6)
    out = options.scratch / "posterior"
    measure(POPSCALE, "posterior", made, "-k", 2, "--burn-in", 2, "--draws", 8, "--thin", 1, "-o", out)
    header("Cohort", "K", "posterior, s", "fit, s", "Sweeps", "Converged", "R-hat, 99% of Q")
    for name, bed, k in (("HapMap 3", options.data / "hapmap3-957/data.bed", 5), ("4,000 x 8,000", made, 6)):
        costs = [
            measure(POPSCALE, each, bed, "-k", k, "-t", options.threads, "-o", out) for each in ("fit", "posterior")
        ]
        (fit,) = json.loads((out / "summary.json").read_text())["fits"]
        chains = fit["posterior"]
        sweeps = chains["burn_in"] + chains["draws"] * chains["thin"]
        seconds = (f"{cost.seconds:.1f}" for cost in reversed(costs))
        row(name, k, *seconds, sweeps, fit["converged"], f"{chains['q_rhat_99']:.3f}")


def with_a_killed_worker(scratch: Path) -> None:
    ds = popscale.read(simulated(scratch / "large.zarr", samples=10_000, variants=50_000, k=3))
    with worker_processes(2) as client:
        victim = next(iter(client.run(os.getpid).values()))
        threading.Timer(45, os.kill, (victim, signal.SIGKILL)).start()
        began = time.perf_counter()
        result = popscale.posterior(ds, k=3)
        seconds = time.perf_counter() - began
        killed = victim not in client.run(os.getpid).values()
    truth = ds.true_sample_ancestry.values
    header("Seconds", "Worker killed", "Sweeps", "Converged", "R-hat, 99% of Q", "RMSE of Q", "Covered")
    sweeps = int(result.burn_in + result.thinning * result.sizes["draw"])
    rhat = result.sample_ancestry_rhat.quantile(0.99)
    accuracy = f"{rmse(result.sample_ancestry.values, truth):.4f}", f"{coverage(result, truth):.1%}"
    row(f"{seconds:.0f}", killed, sweeps, bool(result.converged), f"{rhat:.3f}", *accuracy)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=("converge", "workers"))
    arguments.add_argument("--data", type=Path, help="folder with the HapMap 3 data")
    options = arguments.parse_args()
    if options.part == "workers":
        with_a_killed_worker(options.scratch)
    else:
        until_converged(options)


if __name__ == "__main__":
    main()
