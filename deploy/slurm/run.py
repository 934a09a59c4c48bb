"""Run a popscale command on workers that SLURM starts.

    python deploy/slurm/run.py --jobs 8 --cores 16 --memory 32GB -- fit cohort.zarr -k 8 -o results

This process is the scheduler and the coordinator, so run it inside a job of its own (see docs/clusters.md).
"""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client

from popscale.cli import main

# Dask opens an HTTP port on every interface unless it is told where.
LOOPBACK = "127.0.0.1:0"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, required=True, help="worker jobs to submit")
    parser.add_argument("--cores", type=int, required=True, help="cores in each")
    parser.add_argument("--memory", required=True, help="memory of each, such as 32GB")
    parser.add_argument("--walltime", default="04:00:00")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="network to use, such as ib0")
    parser.add_argument("--scratch", type=Path, help="where workers spill calls; by default their temporary folder")
    parser.add_argument("--logs", type=Path, default=Path("popscale-logs"), help="a folder that every node sees")
    parser.add_argument("command", nargs="+", help="after --, the popscale command")
    return parser.parse_args()


def run(options: argparse.Namespace) -> None:
    options.logs.mkdir(parents=True, exist_ok=True)
    # Only its owner can enter this folder, which holds the keys that last as long as the run.
    with (
        tempfile.TemporaryDirectory(dir=options.logs.absolute()) as keys,
        SLURMCluster(
            n_workers=options.jobs,
            cores=options.cores,
            processes=1,
            memory=options.memory,
            walltime=options.walltime,
            queue=options.partition,
            account=options.account,
            interface=options.interface,
            local_directory=options.scratch and shlex.quote(str(options.scratch)),
            log_directory=str(options.logs),
            job_name="popscale-worker",
            python=shlex.quote(sys.executable),
            security=True,
            shared_temp_directory=keys,
            scheduler_options={"dashboard": False, "dashboard_address": LOOPBACK},
            worker_extra_args=["--no-dashboard", "--dashboard-address", LOOPBACK],
        ) as cluster,
        Client(cluster),
    ):
        main(options.command)


if __name__ == "__main__":
    run(parse_options())
