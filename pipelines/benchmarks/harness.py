"""Timing whole processes, and judging their results from the files that they write."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from distributed import Client, LocalCluster
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

import popscale

POPSCALE = Path(sys.executable).with_name("popscale")

# A small launcher stands between, because a child's peak memory starts from its parent's.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_maxrss * 1024 / 1e6, used.ru_utime + used.ru_stime)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--scratch", type=Path, required=True, help="folder for cohorts and results")
    options.add_argument("--threads", type=int, default=2)
    return options


def measure(*command: object) -> Cost:
    done = subprocess.run([sys.executable, "-c", _LAUNCHER, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return Cost(*map(float, done.stdout.split()))


def warm_up(scratch: Path) -> None:
    """Fill the compile cache."""
    measure(POPSCALE, "demo", "-o", scratch / "demo")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    row(*names)
    print("|---" * len(names) + "|")


def simulated(path: Path, *, polymorphic: bool = False, **options: Any) -> Path:
    """A simulated cohort at `path`, made if it is not there."""
    if not path.exists():
        ds = popscale.simulate_cohort(**options)
        if polymorphic:
            has = ((ds.call_genotype == allele).any(("samples", "ploidy")).values for allele in (0, 1))
            ds = ds.isel(variants=np.logical_and(*has))
        popscale.write(ds, path)
    return path


def log_likelihoods(ds: xr.Dataset, *fits: tuple[NDArray[Any], NDArray[Any]]) -> NDArray[np.float64]:
    """In float64, for each Q and its frequencies of ALT."""
    totals, calls = np.zeros(len(fits)), ds.call_genotype.data
    for chunk, first in enumerate(np.cumsum((0, *calls.chunks[0][:-1]))):
        alleles = calls.blocks[chunk].compute()
        ref, alt = ((alleles[..., 0] == code).view(np.int8) + (alleles[..., 1] == code) for code in (0, 1))
        for index, (q, f) in enumerate(fits):
            h = f[first : first + len(alleles)] @ q.T
            totals[index] += np.vdot(alt, np.log(h)) + np.vdot(ref, np.log1p(-h))
    return totals


def matching(q: NDArray[Any], truth: NDArray[Any]) -> NDArray[np.intp]:
    """The order of Q's columns that is nearest the truth."""
    return linear_sum_assignment(truth.T @ q, maximize=True)[1]


def rmse(q: NDArray[Any], truth: NDArray[Any]) -> float:
    return float(np.sqrt(np.mean((q[:, matching(q, truth)] - truth) ** 2)))


@contextmanager
def worker_processes(count: int) -> Iterator[Client]:
    """One-thread workers on loopback."""
    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, host="127.0.0.1", memory_limit=0, **loopback) as cluster,
        Client(cluster) as client,
    ):
        yield client
