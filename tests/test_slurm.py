"""`deploy/slurm` against a real one-node SLURM on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import plain
import psutil
import pytest
import xarray as xr

import popscale

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module")
def slurm(needs):
    needs(all(map(shutil.which, ("munged", "slurmctld", "slurmd"))) and os.geteuid() == 0, "SLURM, munge and root")
    with ExitStack() as stack:
        # Sockets need a short path.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        folder.chmod(0o755)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        host = socket.gethostname().partition(".")[0]
        ports = [plain.free_port() for _ in range(2)]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, ports=ports, folder=folder))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
        plain.start(stack, "munged", "-F", f"--socket={folder}/munge.socket", *files)
        plain.wait_until((folder / "munge.socket").exists)
        plain.start(stack, "slurmctld", "-D")
        plain.start(stack, "slurmd", "-D")
        plain.wait_until(lambda: ask("sinfo", "-h", "-o", "%t") == "idle", 30)
        yield
        ask("scancel", "--user=root")
        plain.wait_until(lambda: not ask("squeue", "-h"))


def test_one_command_runs_a_fit_on_slurm_workers(slurm, big_fileset, tmp_path):
    options = ["--jobs", "2", "--cores", "1", "--memory", "2GB", "--interface", "lo"]
    command = [sys.executable, plain.REPOSITORY / "deploy/slurm/run.py", *options, "--", "fit", big_fileset, "-k", "4"]
    addresses = set()
    with subprocess.Popen([*command, "-o", "out"], cwd=tmp_path) as run:
        while run.poll() is None:
            listening = [each for each in psutil.net_connections() if each.status == "LISTEN" and each.pid]
            addresses |= {each.laddr.ip for each in listening if plain.directory_of(each.pid) == str(tmp_path)}
    assert run.returncode == 0
    assert addresses == {"127.0.0.1"}
    assert any("Registered to: " in (log := path.read_text()) and "tls://" in log for path in tmp_path.rglob("*.err"))
    assert not [path for path in (tmp_path / "popscale-logs").iterdir() if path.is_dir()], "the keys must be gone"
    expected = popscale.fit(popscale.read(big_fileset), k=4).sample_ancestry
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "out/result.zarr").sample_ancestry, expected)


def test_a_job_keeps_to_its_allocation(slurm):
    script = "from popscale.engine.resources import *; print(available_threads(), available_memory() >> 20)"
    job = f"{sys.executable} -c '{script}'"
    with tempfile.NamedTemporaryFile("r") as output:
        subprocess.run(["sbatch", "--wait", "-c", "1", "--mem", "900", "-o", output.name, "--wrap", job], check=True)
        assert output.read() == "1 900\n"
