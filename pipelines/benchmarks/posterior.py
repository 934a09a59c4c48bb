"""The sampler's speed: beside NumPyro's NUTS, in gradient passes, and on two workers of which one is killed."""

import os
import signal
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

import popscale
from pipelines.benchmarks.harness import header, measure, parser, rmse, row, simulated, worker_processes
from pipelines.popstr_scenarios import SCENARIOS, dosages, hapmap_frequencies, simulate
from pipelines.popstr_simulations import coverage
from popscale.admixture.sampling import chain, moves
from popscale.admixture.sampling.diagnostics import diagnose
from popscale.cohort.calls import SAMPLES, Passes
from popscale.cohort.load import load_cohort
from popscale.engine.executor import Resources, open_executor
from popscale.kernels import edges, langevin


def write_problem(ds: Any, result: Any, path: Path) -> None:
    """The data and priors, with one of our draws as a start, so that NUTS needs no burn-in."""
    k, fit = result.sizes["ancestries"], popscale.fit(ds, k=result.sizes["ancestries"])
    with open_executor(Resources(), 0) as executor:
        optimum = np.vstack([fit.variant_ancestry_frequency, fit.cnv_ancestry_frequency])
        model = moves.Model(moves.locus_priors(load_cohort(ds, executor), optimum), 1)
    draw = result.isel(chain=0, draw=-1)
    q = draw.draw_sample_ancestry.values.clip(1e-4)
    q = q / q.sum(axis=1, keepdims=True)
    f = np.vstack([draw.draw_variant_ancestry_frequency, draw.draw_cnv_ancestry_frequency])
    tie = moves.draw_tie(f, model.weights, model.tied_loci, np.random.default_rng(0))
    snps, cnvs = dosages(ds)
    alt = np.vstack([snps, cnvs])
    ref = np.vstack([2 - snps, 1 - cnvs])
    basis = moves.contrasts(k)
    start = {
        "q": q,
        "f": f,
        "alpha": draw.draw_ancestry_concentration,
        "root": np.linalg.cholesky(basis.T @ tie @ basis),
    }
    calls = {"alt": alt, "ref": ref, "offsets": (alt * np.log(f @ q.T) + ref * np.log1p(-f @ q.T)).sum(axis=1)}
    priors: dict[str, Any] = {
        "weights": model.weights,
        "common": model.priors[:, langevin.COMMON] > 0,
        "contrasts": basis,
    }
    priors |= {"tails": langevin.TAILS, "prior_drift": moves.PRIOR_DRIFT}
    np.savez(path, **start, **calls, **priors, prior_mean=edges.PRIOR_MEAN, prior_sd=edges.PRIOR_SD)


def beside_nuts(options: Any) -> None:
    ds, problem, output = (
        simulate(hapmap_frequencies(options.data), SCENARIOS[2], 2),
        *(options.scratch / name for name in ("problem.npz", "nuts.npz")),
    )
    popscale.posterior(ds, k=3, burn_in=2, draws=8, thin=1)
    began = time.perf_counter()
    result = popscale.posterior(ds, k=3, threads=options.threads)
    ours = time.perf_counter() - began, float(result.sample_ancestry_ess.quantile(0.01))
    write_problem(ds, result, problem)
    measure(options.numpyro, Path(__file__).with_name("nuts.py"), problem, output, *options.nuts)
    nuts = np.load(output)
    theirs = float(nuts["seconds"]), float(np.quantile(diagnose(nuts["q"][None])[1], 0.01))
    header("Sampler", "Seconds", "ESS of Q's slowest 1%", "ESS a second", "RMSE of Q")
    for name, (seconds, ess), q in (
        ("popscale, all included", ours, result.sample_ancestry.values),
        (f"NUTS after warm-up, {nuts['steps'].mean():.0f} steps a draw", theirs, nuts["q"].mean(axis=0)),
    ):
        row(
            name,
            f"{seconds:.1f}",
            f"{ess:.0f}",
            f"{ess / seconds:.2f}",
            f"{rmse(q, ds.true_sample_ancestry.values):.4f}",
        )


def passes_per_sweep(samples: int, variants: int, k: int) -> None:
    ds = popscale.simulate_cohort(samples=samples, variants=variants, k=k)
    q = ds.true_sample_ancestry.values
    f = ds.true_variant_ancestry_frequency.values.clip(1e-3, 1 - 1e-3)
    repeats = int(np.clip(3e8 / (samples * variants), 2, 100))

    def timed(passes: Passes, model: moves.Model) -> tuple[float, float]:
        begun, times = chain.start(model, passes, ([0], q, f)), [time.perf_counter()]
        for axis in (SAMPLES, 1 - SAMPLES) * repeats:
            passes.slope(axis, *((q, f) if axis == SAMPLES else (f, q)))
        times.append(time.perf_counter())
        chain.advance(model, chain.Round(0, repeats, repeats), range(repeats), 0, passes, ([0], begun))
        return (times[1] - times[0]) / (2 * repeats), (time.perf_counter() - times[1]) / repeats

    with open_executor(Resources(threads=1), 0) as executor:
        cohort = load_cohort(ds, executor)
        ((one_pass, sweep),) = cohort.calls.map(timed, [moves.Model(moves.locus_priors(cohort, f), 1)])
    row(f"{samples:,} x {variants:,}", k, f"{1e3 * one_pass:.1f}", f"{1e3 * sweep:.1f}", f"{sweep / one_pass:.1f}")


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
    arguments.add_argument("part", choices=("nuts", "passes", "workers"))
    arguments.add_argument("--data", type=Path, help="folder with the HapMap 3 data")
    arguments.add_argument("--numpyro", type=Path, help="a Python that has NumPyro")
    arguments.add_argument("--nuts", type=int, nargs=3, default=(60, 60, 7), metavar=("WARM_UP", "DRAWS", "DEPTH"))
    options = arguments.parse_args()
    if options.part == "nuts":
        beside_nuts(options)
    elif options.part == "workers":
        with_a_killed_worker(options.scratch)
    else:
        header("Samples x SNPs", "K", "Pass, ms", "Sweep, ms", "Passes a sweep")
        for shape in ((1000, 3300, 3), (1000, 3300, 3), (300, 100_000, 3), (2000, 20_000, 8), (10_000, 50_000, 5)):
            passes_per_sweep(*shape)


if __name__ == "__main__":
    main()
