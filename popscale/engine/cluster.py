"""Running on a `distributed` cluster, whose workers may die or join at any time."""

import ctypes
import importlib.metadata
import logging
import math
import platform
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import cycle
from typing import TYPE_CHECKING, Any

import dask.config
from dask.core import get_dependencies
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from distributed import Client, KilledWorker, as_completed
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError

from popscale import progress
from popscale.engine.grid import SMALL_MATRIX
from popscale.errors import ResourceError
from popscale.version import __version__

if TYPE_CHECKING:
    from popscale.engine.executor import Graph

log = logging.getLogger(__name__)

_LARGEST_PATCH = 600e6
_LARGE_CLUSTER = 32


def patches_for(nbytes: int, threads: int, memory_per_thread: float = math.inf) -> int:
    """Enough to keep every thread busy, and small enough to spill.

    Two for each thread even out the loads, and leave something for workers that join. But each costs the scheduler
    milliseconds in every sweep, so a large cluster gets one for each thread where halving gives about that many.
    """
    one_will_do = threads >= _LARGE_CLUSTER and 2 ** math.ceil(math.log2(threads)) < 1.15 * threads
    return max(threads if one_will_do else 2 * threads, int(nbytes / min(_LARGEST_PATCH, memory_per_thread / 16)))


def _prepare_worker() -> None:
    """Undo the nanny's MALLOC_TRIM_THRESHOLD_, under which every block's sums get fresh pages from the system.

    That costs a quarter of a pass. These are the sizes that glibc reaches when left alone.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**26)


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Make a client of the scheduler at `address` the current one."""
    try:
        # A default client would stay the default even if it failed to connect.
        client = Client(address, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise ResourceError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Check the address, and the certificates for tls://."
        ) from None
    with closing(client), client.as_current():
        yield


@contextmanager
def _explained() -> Iterator[None]:
    try:
        # Parameters travel inside each step's graph, so that no worker's death can lose them.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            yield
    except KilledWorker as error:
        raise ResourceError(
            f"One task killed several workers in turn, lastly {error.last_worker.name}. They probably ran out of "
            "memory: give each more, and run the same command to resume."
        ) from None
    except (CommClosedError, FutureCancelledError) as error:
        raise ResourceError(f"Lost the Dask scheduler ({error}). Run the same command to resume.") from None


class Cluster:
    """Patches are futures, which Dask rebuilds from the input when their worker dies."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._threads: dict[str, int] = {}
        self._owners: dict[Hashable, str] = {}
        with _explained():
            self._refuse_other_version("The scheduler", self._scheduler_version())
            if not client.nthreads():
                log.info("Waiting for a worker")
                client.wait_for_workers(1)
            self._meet_workers()

    @property
    def width(self) -> int:
        return max(1, sum(self._threads.values()))

    def _scheduler_version(self) -> Any:
        try:
            return self._client.run_on_scheduler(importlib.metadata.version, "popscale")
        except ModuleNotFoundError as error:
            return error

    @staticmethod
    def _refuse_other_version(who: str, version: Any) -> None:
        if version != __version__:
            found = f"popscale {version}" if isinstance(version, str) else "no popscale"
            raise ResourceError(f"{who} has {found}, and this is {__version__}. Install the same version there.")

    def _meet_workers(self) -> None:
        """Note who is there now, and check the newcomers."""
        threads = self._client.nthreads()
        if newcomers := [address for address in threads if address not in self._threads]:
            versions = self._client.run(importlib.metadata.version, "popscale", workers=newcomers, on_error="return")
            names = self._client.scheduler_info(n_workers=-1)["workers"]
            for address, version in versions.items():
                if isinstance(version, OSError):
                    del threads[address]  # It has died since.
                else:
                    name = names.get(address, {}).get("name", address)
                    self._refuse_other_version(f"Worker {name} at {address}", version)
            self._client.run(_prepare_worker, workers=newcomers, on_error="ignore")
        if threads != self._threads:
            log.info("Workers: %d, with %d threads in all", len(threads), sum(threads.values()))
            self._threads = threads
            self._share_out(list(self._owners))

    def _share_out(self, patches: Sequence[Hashable]) -> None:
        """Give each worker its share of the patches, in runs, moving as few as possible."""
        if not self._threads:
            return
        shares: Counter[str] = Counter()
        held = Counter(self._owners.values())
        for _ in patches:
            shares[min(self._threads, key=lambda at: ((shares[at] + 1) / self._threads[at], -held[at]))] += 1
        loose = []
        for patch in patches:
            if shares[self._owners.get(patch, "")] > 0:
                shares[self._owners[patch]] -= 1
            else:
                loose.append(patch)
        self._owners.update(zip(loose, shares.elements(), strict=True))

    def _submit(self, graph: "Graph", keys: Sequence[Hashable], places: Mapping[Hashable, str]) -> list[Any]:
        placed = {key: task for key, task in graph.items() if key in places}
        free = {key: task for key, task in graph.items() if key not in places}
        wishes = {"workers": {key: [at] for key, at in places.items()}.get, "allow_other_workers": True}
        layers = {"free": MaterializedLayer(free), "placed": MaterializedLayer(placed, annotations=wishes)}
        return list(self._client.get(HighLevelGraph(layers, {"free": set(), "placed": {"free"}}), keys, sync=False))

    def _memory_per_thread(self) -> float:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] / worker["nthreads"] for worker in workers if worker["memory_limit"]]
        return float(min(limits, default=math.inf))

    def patches_for(self, nbytes: int) -> int:
        return patches_for(nbytes, sum(self._threads.values()), self._memory_per_thread())

    def keeper(self, beside: bool) -> Callable[[Any], Any]:
        # Workers spill whole patches themselves, under their own memory limits.
        return _unchanged

    def hold(self, graph: "Graph", keys: Sequence[Hashable]) -> list[Any]:
        self._owners = {}
        self._share_out(keys)
        places = {task: at for key, at in self._owners.items() for task in (key, *get_dependencies(graph, key))}
        with _explained(), progress.step("Packing calls", "parts", len(keys)) as advance:
            patches = self._submit(graph, keys, places)
            for patch in as_completed(patches):
                if patch.status in ("error", "cancelled"):
                    patch.result()  # Raises the task's error. A finished patch is never fetched.
                advance("")
        return patches

    def run(self, graph: "Graph", keys: Sequence[Hashable], near: Mapping[Hashable, Any]) -> list[Any]:
        places = {task: self._owners[patch.key] for task, patch in near.items() if patch.key in self._owners}
        return self._gather(graph, keys, places)

    def run_spread(self, graph: "Graph", keys: Sequence[Hashable]) -> list[Any]:
        seats = sorted((seat, at) for at, threads in self._threads.items() for seat in range(threads))
        return self._gather(graph, keys, {key: at for key, (_, at) in zip(keys, cycle(seats), strict=False)})

    def suits_whole_tasks(self, nbytes: int, tasks: int) -> bool:
        busy = tasks >= sum(self._threads.values()) and nbytes < min(_LARGEST_PATCH, self._memory_per_thread() / 4)
        return busy or nbytes < 4 * SMALL_MATRIX

    def _gather(self, graph: "Graph", keys: Sequence[Hashable], places: Mapping[Hashable, str]) -> list[Any]:
        with _explained():
            results = self._client.gather(self._submit(graph, keys, places))
            self._meet_workers()
        return list(results)

    def close(self) -> None:
        self._owners = {}


def _unchanged(block: Any) -> Any:
    return block
