"""Real worker processes, and real kills."""

import itertools
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, nullcontext

import dask
import numpy as np
import plain
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import popscale
from pipelines.local_cases import unphased
from popscale import InputError, ResourceError, progress
from popscale.engine import checkpoint, cluster

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def workers():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as running:
        yield running


@pytest.fixture
def client(workers):
    with Client(workers) as connected:
        connected.wait_for_workers(2)
        yield connected


def fit(path, **options):
    return popscale.fit(popscale.read(path), k=4, runs=2, merge=False, **options)


@pytest.fixture(scope="module")
def expected(big_fileset):
    return fit(big_fileset, threads=1)


def at_iteration(number, action, counted="iterations"):
    """Run `action` between two iterations of a fit."""
    count = itertools.count(1)

    def display(title, unit, total):
        return nullcontext(lambda note: unit == counted and next(count) == number and action())

    return progress.shown_by(display)


def patches_held(client):
    return [sum("blocks-" in str(key) for key in keys) for keys in client.has_what().values()]


def test_two_threads_give_the_same_bits(big_fileset, expected):
    xr.testing.assert_equal(fit(big_fileset, threads=2), expected)


def test_workers_give_the_same_bits_and_alone_touch_the_calls(big_fileset, expected, client, monkeypatch):
    monkeypatch.setattr("popscale.cohort.packing.pack_calls", None)
    held = []
    with at_iteration(3, lambda: held.extend(patches_held(client))):
        xr.testing.assert_equal(fit(big_fileset), expected)
    assert len(held) == 2 and min(held) >= 2


def test_killing_a_worker_changes_no_bit(big_fileset, expected, client):
    pids = list(client.run(os.getpid).values())
    with at_iteration(3, lambda: os.kill(pids[0], signal.SIGKILL)):
        xr.testing.assert_equal(fit(big_fileset), expected)
    assert pids[0] not in client.run(os.getpid).values()


def test_chains_on_workers_give_the_same_bits_when_one_is_killed(big_fileset, workers):
    ds = popscale.read(big_fileset)
    options = {"k": 4, "chains": 2, "burn_in": 4, "draws": 8, "thin": 1}
    with Client(workers) as client:
        client.wait_for_workers(2)
        victim = next(iter(client.run(os.getpid).values()))
        with at_iteration(3, lambda: os.kill(victim, signal.SIGKILL), "sweeps"):
            spread = popscale.posterior(ds, **options)
        assert victim not in client.run(os.getpid).values()
    np.testing.assert_array_equal(spread.draw_sample_ancestry, popscale.posterior(ds, **options).draw_sample_ancestry)


def test_painting_and_phasing_on_workers_give_the_same_bits(admixed, references, workers):
    ds = unphased(admixed.isel(variants=slice(1500)))
    with Client(workers):
        spread = popscale.local_ancestry(ds, reference=references, k=3, chunk_cm=2).compute()
    xr.testing.assert_equal(spread, popscale.local_ancestry(ds, reference=references, k=3, chunk_cm=2, threads=1))


def test_a_worker_that_joins_takes_a_share(big_fileset, expected, workers, client):
    def join():
        workers.scale(3)
        client.wait_for_workers(3)

    before = set(client.nthreads())
    with at_iteration(1, join):
        xr.testing.assert_equal(fit(big_fileset), expected)
    ran = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert [count > 10 for address, count in ran.items() if address not in before] == [True]
    workers.scale(2)
    plain.wait_until(lambda: len(client.nthreads()) == 2)


def test_workers_with_little_memory_spill_their_patches(big_fileset, expected):
    # The process is left alone, and everything past 1 MB of stored results goes to disk.
    limits = {"target": 0.001, "spill": False, "pause": False, "terminate": False}
    spilled = []
    with (
        dask.config.set({f"distributed.worker.memory.{name}": value for name, value in limits.items()}),
        LocalCluster(n_workers=1, threads_per_worker=1, memory_limit="1GB", **LOOPBACK) as small,
        Client(small) as client,
        at_iteration(3, lambda: spilled.extend(client.run(lambda dask_worker: len(dask_worker.data.disk)).values())),
    ):
        xr.testing.assert_equal(fit(big_fileset), expected)
    assert spilled[0] > 0


def test_a_lost_scheduler_is_explained(big_fileset):
    with ExitStack() as stack:
        address = f"127.0.0.1:{plain.free_port()}"
        http = ("--dashboard-address", "127.0.0.1:0")
        scheduler = plain.start(stack, sys.executable, "-m", "dask", "scheduler", "--host", address, *http)
        plain.start(stack, sys.executable, "-m", "dask", "worker", address, "--no-nanny", "--host", "127.0.0.1", *http)
        stack.enter_context(cluster.connect(address))
        stack.enter_context(dask.config.set({"distributed.comm.timeouts.connect": "2s"}))
        with at_iteration(3, scheduler.kill), pytest.raises(ResourceError, match="Lost the Dask scheduler"):
            fit(big_fileset)


def test_workers_convert_and_explain_bad_input(cohort, client, tmp_path):
    text = plain.vcf_text(cohort.call_genotype.values)
    (tmp_path / "good.vcf").write_text(text)
    (tmp_path / "bad.vcf").write_text(text[:-4] + "0/1/1\n")
    popscale.convert(tmp_path / "good.vcf", output=tmp_path / "a.zarr")
    np.testing.assert_array_equal(popscale.read(tmp_path / "a.zarr").call_genotype, cohort.call_genotype)
    assert (tmp_path / "a.zarr" / "call_genotype_phased" / "0.0").exists(), "an all-zero chunk must be written"
    with pytest.raises(InputError, match="polyploid"):
        popscale.fit(popscale.read(tmp_path / "bad.vcf"), k=2)


def test_a_worker_with_another_version_is_refused_by_name(cohort, client, tmp_path):
    (info := tmp_path / "popscale-9.9.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: popscale\nVersion: 9.9\n")
    command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address, "--name", "stranger"]
    options = ["--no-nanny", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(command + options, env=os.environ | {"PYTHONPATH": str(tmp_path)}) as stranger:
        try:
            client.wait_for_workers(3)
            with pytest.raises(ResourceError, match=r"Worker stranger at \S+ has popscale 9.9"):
                popscale.fit(cohort, k=2)
        finally:
            stranger.terminate()
    plain.wait_until(lambda: len(client.nthreads()) == 2)


def test_patches_move_as_little_as_they_can():
    shared = cluster.Cluster.__new__(cluster.Cluster)
    shared._owners, shared._threads = {}, {"a": 1, "b": 1}
    shared._share_out(range(8))
    before = dict(shared._owners)
    shared._threads = {"a": 1, "b": 1, "c": 2}
    shared._share_out(range(8))
    assert sorted(shared._owners.values()) == list("aabbcccc")
    assert all(owner in ("c", before[patch]) for patch, owner in shared._owners.items())


# The command line, which stops itself with a signal after some iterations, and counts them.
COORDINATOR = """
import os, sys
from popscale.admixture import climb
from popscale.cli import main
from popscale.engine import checkpoint

stop_after, signal, checkpoint.SECONDS_BETWEEN_SAVES = map(int, sys.argv[1:4])
iterate, count = climb._iterate, 0

def counted(*arguments):
    global count
    if count == stop_after:
        os.kill(os.getpid(), signal)
    count += 1
    print("iteration", flush=True)
    return iterate(*arguments)

climb._iterate = counted
main(sys.argv[4:])
"""


@pytest.mark.parametrize(
    ("stop", "code", "seconds_between_saves"),
    [(signal.SIGKILL, -9, 0), (signal.SIGTERM, 143, 999), (signal.SIGINT, 130, 999)],
)
def test_a_stopped_coordinator_resumes(big_fileset, expected, workers, tmp_path, stop, code, seconds_between_saves):
    def run(stop_after, *how):
        arguments = (
            stop_after,
            int(stop),
            seconds_between_saves,
            "fit",
            big_fileset,
            "-k",
            4,
            "--runs",
            2,
            "-o",
            tmp_path,
        )
        return subprocess.run(
            [sys.executable, "-c", COORDINATOR, *map(str, arguments), *how], capture_output=True, text=True
        )

    on_cluster = ("--scheduler", workers.scheduler_address) if stop != signal.SIGINT else ()
    total = int(expected.run_trace.count())
    first = run(total - 3, *on_cluster)
    assert first.returncode == code
    assert "Traceback" not in first.stderr
    assert not (tmp_path / "result.zarr").exists()

    second = run(-1, *on_cluster)
    assert second.stdout.count("iteration\n") == 3
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "result.zarr").sample_ancestry, expected.sample_ancestry)
    assert not list(tmp_path.glob(".popscale*"))
    # A kill loses what was done since the last save, so this is the bound on lost work.
    assert checkpoint.SECONDS_BETWEEN_SAVES <= 30
