"""Where task graphs run: on this process's threads, or on the current `distributed` client."""

import logging
import sys
import uuid
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import dask.config
import dask.threaded
from dask.core import get_dependencies
from dask.optimization import cull
from dask.task_spec import DataNode, Task
from dask.utils import format_bytes
from threadpoolctl import threadpool_limits
from upath import UPath

from popscale import progress
from popscale.engine.grid import SMALL_MATRIX
from popscale.engine.resources import available_threads, parse_memory
from popscale.engine.spill import Spill
from popscale.errors import OptionError, ResourceError
from popscale.paths import Location, is_local, locate

log = logging.getLogger(__name__)

Graph = dict[Hashable, Any]

# The interpreter with its libraries, and each thread's chunks while it reads.
_BASELINE = 400e6
_PER_THREAD = 50e6
_PIECES_PER_THREAD = 4
# Half of what the arrays of a chunk may take together.
_LARGEST_REUSED = 2**24
# The bytes of blocks in one task. It bounds the size of a task's sums, and the wait after Ctrl-C.
_BYTES_PER_TASK = 128e6


class Executor(Protocol):
    @property
    def width(self) -> int:
        """How many tasks can run at once."""

    def patches_for(self, nbytes: int) -> int:
        """How many patches a matrix of this size should be cut into."""

    def keeper(self, beside: bool) -> Callable[[Any], Any]:
        """A function for tasks to store a block with. It returns the block, or a function that does.

        This frees what the last keeper stored, unless the new blocks are to stand `beside` those.
        """

    def hold(self, graph: Graph, keys: Sequence[Hashable]) -> list[Any]:
        """Compute patches from their strips, and leave them where they are. The handles can be tasks' arguments."""

    def run(self, graph: Graph, keys: Sequence[Hashable], near: Mapping[Hashable, Any]) -> list[Any]:
        """Compute and fetch `keys`. `near` names the patch that a task should run beside."""

    def run_spread(self, graph: Graph, keys: Sequence[Hashable]) -> list[Any]:
        """Compute and fetch long tasks, shared evenly among the workers wherever their inputs lie."""

    def suits_whole_tasks(self, nbytes: int, tasks: int) -> bool:
        """Whether so many tasks that each take a whole matrix do better than sweeps spread over its patches."""

    def close(self) -> None: ...


class Threads:
    """Dask's threaded scheduler: no start-up and no open port."""

    def __init__(self, threads: int, room: int, spill_folder: Path | None) -> None:
        self._threads, self._room, self._spill_folder = threads, room, spill_folder
        self._spill, self.width = Spill(room, spill_folder), threads

    def patches_for(self, nbytes: int) -> int:
        # Small patches even out the threads' loads, but each task costs about as much as 1 MB of blocks.
        each = min(4, max(1, nbytes // (4_000_000 * self._threads)))
        return max(each * self._threads, int(nbytes / _BYTES_PER_TASK))

    def keeper(self, beside: bool) -> Callable[[Any], Any]:
        if not beside:
            self._spill.close()
            self._spill = Spill(self._room, self._spill_folder)
        return self._spill.keep

    def hold(self, graph: Graph, keys: Sequence[Hashable]) -> list[Any]:
        # Left to itself, Dask reads far ahead of the strips that would free what it read. So go in order, in batches.
        strips = sorted(strip for key in keys for strip in get_dependencies(graph, key))
        built: Graph = {}
        read: Graph = {}
        with progress.step("Packing calls", "parts", len(strips)) as advance:
            for batch, pieces in _batches(graph, strips, _PIECES_PER_THREAD * self._threads):
                read = {piece: read[piece] for piece in pieces if piece in read}
                read |= self._computed(graph, [piece for piece in pieces if piece not in read], {})
                built |= self._computed(graph, batch, read)
                for _ in batch:
                    advance("")
        patches = self.run(built | {key: graph[key] for key in keys}, keys, {})
        if self._spill.spilled:
            log.info("%s of blocks are past the memory limit, and stream from disk", format_bytes(self._spill.spilled))
        return patches

    def run(self, graph: Graph, keys: Sequence[Hashable], near: Mapping[Hashable, Any]) -> list[Any]:
        return list(dask.threaded.get(graph, list(keys), num_workers=self._threads))

    def run_spread(self, graph: Graph, keys: Sequence[Hashable]) -> list[Any]:
        return self.run(graph, keys, {})

    def suits_whole_tasks(self, nbytes: int, tasks: int) -> bool:
        return nbytes < SMALL_MATRIX or (tasks % self._threads == 0 and nbytes < _BYTES_PER_TASK)

    def _computed(self, graph: Graph, keys: Sequence[Hashable], inputs: Graph) -> Graph:
        """The values of `keys`, as nodes for a later graph. With `inputs`, those are all that they depend on."""
        tasks = inputs | {key: graph[key] for key in keys} if inputs else cull(graph, list(keys))[0]
        return {key: DataNode(key, value) for key, value in zip(keys, self.run(tasks, keys, {}), strict=True)}

    def close(self) -> None:
        self._spill.close()


def _batches(graph: Graph, strips: Sequence[Hashable], size: int) -> Iterator[tuple[list[Hashable], set[Hashable]]]:
    """Runs of strips, each with the `size` or more pieces that it is built from."""
    batch: list[Hashable] = []
    pieces: set[Hashable] = set()
    for strip in strips:
        if len(pieces) >= size and not graph[strip].dependencies <= pieces:
            yield batch, pieces
            batch, pieces = [], set()
        batch.append(strip)
        pieces |= graph[strip].dependencies
    yield batch, pieces


def map_tasks(executor: Executor, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`function(item)` for each item, a task each, for work that needs no block."""
    name = f"each-{uuid.uuid4().hex}"
    graph: Graph = {(name, at): Task((name, at), partial(function, item)) for at, item in enumerate(items)}
    return executor.run_spread(graph, list(graph))


def current_client() -> Any:
    """The default `distributed.Client`, or None. There is none unless someone imported that library."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def _thread_count(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise OptionError(f"Cannot run on {threads} threads. Give 1 or more, or leave it to use every core.")
    return threads or available_threads()


@contextmanager
def running_on(threads: int | None, scheduler: str | None) -> Iterator[None]:
    """Send all Dask work inside the block to this many threads, or to the scheduler at this address."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(num_workers=_thread_count(threads)))
        if scheduler:
            from popscale.engine.cluster import connect

            stack.enter_context(connect(scheduler))
        yield


@contextmanager
def here() -> Iterator[None]:
    """Compute on this process's threads even beside a cluster, for arrays whose data are here already."""
    with dask.config.set(scheduler="threads"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Running on a single-machine scheduler")
        yield


class Resources(NamedTuple):
    """What a job may use. None of it changes a result."""

    threads: int | None = None
    memory: int | str | None = None
    work_dir: Location | None = None

    @property
    def folder(self) -> UPath | None:
        return locate(self.work_dir) if self.work_dir else None

    @property
    def spill_folder(self) -> Path | None:
        return Path(folder.path) if (folder := self.folder) and is_local(folder) else None


def _reuse_freed_memory() -> None:
    """glibc gives back free memory past twice the largest block yet freed (mallopt(3), M_MMAP_THRESHOLD).

    Until one is large, each chunk's arrays have their pages faulted in anew, which takes a fifth of reading a VCF.
    """
    bytes(_LARGEST_REUSED)


@contextmanager
def open_executor(resources: Resources, reserved: int) -> Iterator[Executor]:
    """The executor for one job, whose coordinator needs `reserved` bytes for parameters."""
    threads = _thread_count(resources.threads)
    limit = parse_memory(resources.memory)
    client = current_client()
    needed = int(_BASELINE + reserved + (0 if client else threads * _PER_THREAD))
    if needed > limit:
        raise ResourceError(
            f"This run needs about {needed / 1e6:,.0f} MB before any genotypes, and the memory limit is "
            f"{limit / 1e6:,.0f} MB. Raise --memory or the job's allocation, or use fewer threads or a smaller K."
        )
    _reuse_freed_memory()
    executor: Executor
    if client:
        from popscale.engine.cluster import Cluster

        executor = Cluster(client)
    else:
        executor = Threads(threads, int(0.8 * (limit - needed)), resources.spill_folder)
    # BLAS splits its sums by thread, which would make results depend on the machine.
    with closing(executor), threadpool_limits(1):
        yield executor
