"""What one iteration costs on a cluster, and a forecast for a biobank. Linux only.

python -m pipelines.benchmarks.cluster --scratch DIR --nanoseconds 1.3

The workers share this machine's cores, so it measures bytes and CPU time, not speed-up.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from distributed import Client

import popscale
from pipelines.benchmarks import harness
from popscale import progress
from popscale.engine.cluster import patches_for
from popscale.engine.grid import Grid

K = 8
MEASURED, BIOBANK = (24_000, 20_000), (600_000, 500_000)
BYTES_PER_SECOND = 1e9


class Load(NamedTuple):
    """An iteration's demands, from the grid alone."""

    patches: int
    #: Parameters out and steps back, which the coordinator and the scheduler both handle.
    central_bytes: float
    #: At most: each patch fetches its parameters, and all but one in a band send their sums.
    worker_bytes: float


def load(shape: tuple[int, int], threads: int) -> Load:
    loci, samples = shape
    rows, columns = map(len, Grid(shape).bands(patches_for(loci * samples // 4, threads)))
    parameters, sums = 4 * K, 4 * (K + K * (K + 1) // 2) + 8
    worker_bytes = 2 * parameters * (columns * loci + rows * samples) + sums * (
        (columns - 1) * loci + (rows - 1) * samples
    )
    return Load(rows * columns, 5 * parameters * (loci + samples), worker_bytes)


@contextmanager
def _cluster(workers: int, scratch: Path) -> Iterator[tuple[Client, psutil.Process]]:
    """The scheduler is a process of its own, so that its CPU time can be told apart."""
    address = scratch / "scheduler.json"
    address.unlink(missing_ok=True)
    common = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", str(address)]
    roles = [["scheduler", "--port", "0"]] + [
        ["worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
    ] * workers
    with ExitStack() as stack:
        processes = []
        for role in roles:
            command = [sys.executable, "-m", "dask", *role, *common]
            processes.append(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)))
            stack.callback(processes[-1].kill)
        client = stack.enter_context(Client(scheduler_file=str(address)))
        client.wait_for_workers(workers)
        yield client, psutil.Process(processes[0].pid)


def per_iteration(bed: Path, scheduler: psutil.Process) -> list[float]:
    """Bytes on loopback, and CPU seconds of the scheduler and of the coordinator."""
    readings = []

    def read(_: str) -> None:
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        readings.append((sent, sum(scheduler.cpu_times()[:2]), time.process_time()))

    def display(title: str, unit: str, total: Any) -> Any:
        return nullcontext(read if unit == "iterations" else lambda note: None)

    with progress.shown_by(display):
        popscale.fit(popscale.read(bed), k=K, runs=1, estimate="ml")
    return list(np.diff(readings[1:], axis=0).mean(axis=0))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--nanoseconds", type=float, required=True, help="one core's, per genotype and iteration")
    options = parser.parse_args()
    harness.warm_up(options.scratch)
    harness.header(
        "Samples x SNPs", "Workers", "Patches", "MB moved", "MB, at most", "Scheduler CPU ms", "Coordinator CPU ms"
    )
    demands, costs = [], []
    # The last shape has many parameters and few patches, which tells their costs apart.
    for shape, workers in [*((MEASURED, count) for count in (2, 4, 8, 16)), ((300_000, 1_000), 2)]:
        bed = options.scratch / f"cluster-{shape[0]}.bed"
        harness.simulated(bed, variants=shape[0], samples=shape[1], k=K)
        with _cluster(workers, options.scratch) as (_, scheduler):
            moved, *seconds = per_iteration(bed, scheduler)
        needs = load(shape, workers)
        demands.append((needs.patches, sum(shape)))
        costs.append(sum(seconds))
        sizes = moved, 2 * needs.central_bytes + needs.worker_bytes
        cells = *(f"{size / 1e6:.0f}" for size in sizes), *(f"{1e3 * each:.0f}" for each in seconds)
        harness.row(f"{shape[1]:,} x {shape[0]:,}", workers, needs.patches, *cells)

    per_patch, per_row = np.linalg.lstsq(demands, costs)[0]
    print(f"\nCentral CPU: {1e3 * per_patch:.1f} ms a patch and {1e6 * per_row:.2f} microseconds a sample or SNP\n")
    harness.header(
        "One-core workers", "Patches", "Calls each, GB", "Compute s", "Network s", "Central s", "Iteration s"
    )
    for workers in (16, 64, 256):
        needs, genotypes = load(BIOBANK, workers), BIOBANK[0] * BIOBANK[1]
        busiest = np.ceil(needs.patches / workers) / needs.patches
        parts = (
            busiest * genotypes * options.nanoseconds * 1e-9,
            (needs.central_bytes + busiest * needs.worker_bytes) / BYTES_PER_SECOND,
            per_patch * needs.patches + per_row * sum(BIOBANK),
        )
        harness.row(
            workers, needs.patches, f"{busiest * genotypes / 4e9:.1f}", *(f"{s:.1f}" for s in (*parts, sum(parts)))
        )


if __name__ == "__main__":
    main()
