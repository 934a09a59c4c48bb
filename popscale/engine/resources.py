"""The cores and memory that this job was really given."""

import os
from collections.abc import Iterator
from pathlib import Path

import dask.system
import dask.utils
import psutil

from popscale.errors import OptionError

_MEBIBYTE = 2**20


def _slurm(*names: str) -> int:
    """The first of these SLURM variables that is set, or 0."""
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), 0)


def available_threads() -> int:
    """The smallest of the CPU affinity, the cgroup's quota and SLURM's allocation."""
    return min(filter(None, (dask.system.cpu_count(), _slurm("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"))))


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limit of our cgroup and of each above it: SLURM sets it on the job, not on the task."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):
            mount = root / "sys/fs/cgroup" / ("memory" if controllers else "")
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                limit = mount / level / ("memory.limit_in_bytes" if controllers else "memory.max")
                if limit.exists() and (text := limit.read_text().strip()).isdigit():
                    yield int(text)


def available_memory() -> int:
    """The smallest of the machine's memory, the cgroups' limits and SLURM's allocation, in bytes."""
    slurm = _slurm("SLURM_MEM_PER_NODE") or _slurm("SLURM_MEM_PER_CPU") * _slurm("SLURM_CPUS_ON_NODE")
    return min(filter(None, (psutil.virtual_memory().total, slurm * _MEBIBYTE, *cgroup_limits())))


def parse_memory(memory: int | str | None) -> int:
    """A limit in bytes, from a number or text such as `1.5GB`."""
    try:
        return available_memory() if memory is None else int(dask.utils.parse_bytes(memory))
    except ValueError:
        raise OptionError(f"Cannot read the memory limit {memory!r}. Write it as 1.5GB or 800MB.") from None
