"""A matrix of opaque blocks that stay where they were built, and passes over it."""

import hashlib
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef
from numpy.typing import NDArray

from popscale.engine.executor import Executor, Graph
from popscale.engine.grid import SMALL_MATRIX, Grid, Sums, subtrees, tree_sum

ROWS, COLUMNS = 0, 1

#: A block's share of the sums, given the block and its slices of the own and the other parameters.
Term = Callable[[Any, NDArray[Any], NDArray[Any]], Sums]
#: The result for one block of own rows, given their complete sums and their parameters.
Finish = Callable[[Sums, NDArray[Any]], Sums]
#: Builds the block at some rows and columns from the pieces that overlap it.
Assemble = Callable[[Sequence[Any], slice, slice], Any]

# One task adds up to 2**3 partial sums.
_LEVELS_PER_TASK = 3
# Parameters that so few patches need ride in their tasks. Others are sent once, and workers pass them on.
_MOST_COPIES = 2


class Piece(NamedTuple):
    """A task that yields part of the matrix, as the input happens to be chunked."""

    key: Hashable
    rows: slice
    columns: slice


@dataclass
class Patch:
    """Blocks by their place in the grid, each as the executor keeps it."""

    blocks: dict[tuple[int, int], Any]

    def block(self, axis: int, own: int, other: int) -> Any:
        kept = self.blocks[(own, other) if axis == ROWS else (other, own)]
        return kept() if callable(kept) else kept


@sizeof.register(Patch)
def _patch_size(patch: Patch) -> int:
    return sum(getattr(block, "nbytes", 0) for block in patch.blocks.values())


class BlockMatrix:
    def __init__(
        self,
        executor: Executor,
        shape: tuple[int, int],
        nbytes: int,
        graph: Graph,
        pieces: Iterable[Piece],
        assemble: Assemble,
        beside: bool = False,
    ) -> None:
        """Build the blocks, of about `nbytes` in all, from the `pieces` that `graph` computes.

        The executor's last matrix is freed, unless this one is to stand `beside` it.
        """
        self._executor, self._grid = executor, Grid(shape)
        self._bands = self._grid.bands(executor.patches_for(nbytes))
        self.shape, self._nbytes = shape, nbytes
        name, keep, graph = f"blocks-{uuid.uuid4().hex}", executor.keeper(beside), dict(graph)

        # A strip is one row of a patch's blocks. Pieces are freed strip by strip, which bounds memory.
        row_extents = self._grid.extents[ROWS]
        band_extents = [self._grid.extent(COLUMNS, band) for band in self._bands[COLUMNS]]
        sources: dict[tuple[int, int], list[TaskRef]] = {}
        for piece in pieces:
            for strip in product(_overlapping(row_extents, piece.rows), _overlapping(band_extents, piece.columns)):
                sources.setdefault(strip, []).append(TaskRef(piece.key))
        for (row, band), parts in sources.items():
            places = {
                (row, at): (row_extents[row], self._grid.extents[COLUMNS][at]) for at in self._bands[COLUMNS][band]
            }
            _add(graph, (f"strip-{name}", row, band), _build_strip, assemble, keep, places, *parts)
        keys = {
            (rows, columns): _add(
                graph, (name, rows.start, band), _join, *(TaskRef((f"strip-{name}", row, band)) for row in rows)
            )
            for rows, (band, columns) in product(self._bands[ROWS], enumerate(self._bands[COLUMNS]))
        }
        self._patches = dict(zip(keys, executor.hold(graph, list(keys.values())), strict=True))

    def sweep(
        self, axis: int, term: Term, own: NDArray[Any], other: NDArray[Any], finish: Finish | None = None
    ) -> Sums:
        """For each row along `axis`, sum `term` over the other axis and `finish` it.

        `own` has parameters for each row along `axis`, and `other` for each along the other axis. Only those
        and the sums travel. The graph refers to no earlier sweep, so a lost worker replays none.
        """
        plan = _Plan(_Sweep(self._grid, axis, term, finish), self._bands, own, other)
        keys = []
        for band in self._bands[axis]:
            patches = {spans[1 - axis]: patch for spans, patch in self._patches.items() if spans[axis] == band}
            keys.append(plan.total(band, self._grid.blocks(1 - axis), patches))
        return _joined([block for band in self._executor.run(plan.graph, keys, plan.near) for block in band])

    def map(self, function: Callable[["Sweeps", Any], Any], items: Sequence[Any]) -> list[Any]:
        """`function(matrix, item)` for each item, where the function makes many sweeps.

        If one task can hold the matrix, each call is a task and its sweeps cost no round trip. The bits are the same.
        """
        if not self._executor.suits_whole_tasks(self._nbytes, len(items)):
            return [function(self, item) for item in items]
        name = f"whole-{uuid.uuid4().hex}"
        graph: Graph = {}
        keys = [
            _add(graph, (name, index), partial(_with_whole, function, self._grid, item), *self._patches.values())
            for index, item in enumerate(items)
        ]
        return self._executor.run_spread(graph, keys)

    def map_parts(self, jobs: Sequence[tuple[NDArray[Any], NDArray[Any], Callable[[Iterator[Any]], Any]]]) -> list[Any]:
        """Give each job's function the blocks where any of its rows and columns cross. For work that is no sum."""
        stops = [[extent.stop for extent in extents] for extents in self._grid.extents]
        name, keys, near = f"parts-{uuid.uuid4().hex}", [], {}
        graph: Graph = {}
        for index, (*indices, function) in enumerate(jobs):
            rows, columns = (
                set(np.searchsorted(*pair, side="right").tolist()) for pair in zip(stops, indices, strict=True)
            )
            patches = [
                patch for spans, patch in self._patches.items() if rows & set(spans[0]) and columns & set(spans[1])
            ]
            keys.append(_add(graph, (name, index), partial(_with_blocks, function, rows, columns), *patches))
            near[keys[-1]] = patches[-1]
        # Patches come cheaply to any worker if they are small, and then an even load matters more.
        if self._nbytes < 16 * SMALL_MATRIX:
            return self._executor.run_spread(graph, keys)
        return self._executor.run(graph, keys, near)

    def of_rows(
        self, rows: NDArray[Any], extract: Callable[[NDArray[Any], int, Iterator[Any]], Any], assemble: Assemble
    ) -> "BlockMatrix":
        """A matrix of some rows, in rising order. `extract(rows, their new first, blocks)` makes a piece of them."""
        name, pieces = f"rows-{uuid.uuid4().hex}", []
        graph: Graph = {}
        extents = self._grid.extents[ROWS]
        firsts = np.searchsorted(rows, [0, *(extent.stop for extent in extents)]).tolist()
        for (band, span), patch in self._patches.items():
            used = [block for block in band if firsts[block] < firsts[block + 1]]
            # Blocks that give few rows share a task, up to about one block's worth.
            for _, together in groupby(used, lambda block: firsts[block] // extents[0].stop):
                blocks = list(together)
                part = slice(firsts[blocks[0]], firsts[blocks[-1] + 1])
                work = partial(_with_blocks, partial(extract, rows[part], part.start), set(blocks), set(span))
                key = _add(graph, (name, blocks[0], span.start), work, patch)
                pieces.append(Piece(key, part, self._grid.extent(COLUMNS, span)))
        shape = len(rows), self.shape[COLUMNS]
        return BlockMatrix(
            self._executor, shape, self._nbytes * len(rows) // self.shape[ROWS], graph, pieces, assemble, beside=True
        )

    def digest(self) -> str:
        """A fingerprint of every block and its place."""
        rows, columns = (np.arange(length) for length in self.shape)
        (sums,) = self.sweep(ROWS, _block_digest, rows, columns)
        return hashlib.sha256(repr(self.shape).encode() + sums.tobytes()).hexdigest()


@dataclass(frozen=True)
class _Whole:
    """The whole matrix, inside one task."""

    grid: Grid
    patch: Patch

    def sweep(
        self, axis: int, term: Term, own: NDArray[Any], other: NDArray[Any], finish: Finish | None = None
    ) -> Sums:
        spans = self.grid.blocks(axis), self.grid.blocks(1 - axis)
        return _joined(_Sweep(self.grid, axis, term, finish).over_patch(*spans, own, other, self.patch))


Sweeps = BlockMatrix | _Whole


def _with_whole(function: Callable[[Sweeps, Any], Any], grid: Grid, item: Any, *patches: Patch) -> Any:
    return function(_Whole(grid, _join(*patches)), item)


def _with_blocks(function: Callable[[Iterator[Any]], Any], rows: set[int], columns: set[int], *patches: Patch) -> Any:
    places = (
        (patch, row, column) for patch in patches for row, column in patch.blocks if row in rows and column in columns
    )
    return function(patch.block(ROWS, row, column) for patch, row, column in places)


def _joined(blocks: Sequence[Sums]) -> Sums:
    return tuple(np.concatenate(arrays) for arrays in zip(*blocks, strict=True))


@dataclass(frozen=True)
class _Sweep:
    """The tasks of one sweep. Each returns sums for every block of its band."""

    grid: Grid
    axis: int
    term: Term
    finish: Finish | None

    def _of_block(self, values: NDArray[Any], axis: int, band: range, block: int) -> NDArray[Any]:
        extent = self.grid.extents[axis][block]
        first = self.grid.extents[axis][band.start].start
        return values[extent.start - first : extent.stop - first]

    def _reduce(
        self, band: range, span: range, own: NDArray[Any], known: Callable[[int, NDArray[Any], range], Sums | None]
    ) -> list[Sums]:
        def for_block(block: int) -> Sums:
            mine = self._of_block(own, self.axis, band, block)
            sums = tree_sum(span, lambda part: known(block, mine, part))
            return self.finish(sums, mine) if self.finish and span == self.grid.blocks(1 - self.axis) else sums

        return [for_block(block) for block in band]

    def over_patch(self, band: range, span: range, own: NDArray[Any], other: NDArray[Any], patch: Patch) -> list[Sums]:
        def known(block: int, mine: NDArray[Any], part: range) -> Sums | None:
            if len(part) > 1:
                return None
            theirs = self._of_block(other, 1 - self.axis, span, part.start)
            return self.term(patch.block(self.axis, block, part.start), mine, theirs)

        return self._reduce(band, span, own, known)

    def over_parts(
        self, band: range, span: range, own: NDArray[Any], parts: Sequence[range], *sums: list[Sums]
    ) -> list[Sums]:
        found = dict(zip(parts, sums, strict=True))
        return self._reduce(
            band, span, own, lambda block, _, part: found[part][block - band.start] if part in found else None
        )


class _Plan:
    """The graph of one sweep."""

    def __init__(self, job: _Sweep, bands: Sequence[Sequence[range]], own: NDArray[Any], other: NDArray[Any]) -> None:
        self._job, self._bands, self._name = job, bands, uuid.uuid4().hex
        self._values = {job.axis: own, 1 - job.axis: other}
        self.graph: Graph = {}
        #: The patch that each pass should run beside.
        self.near: dict[Hashable, Any] = {}

    def _parameters(self, axis: int, band: range) -> TaskRef | NDArray[Any]:
        part = self._values[axis][self._job.grid.extent(axis, band)]
        if len(self._bands[1 - axis]) <= _MOST_COPIES:
            return part
        key = (f"parameters-{self._name}", axis, band.start)
        self.graph[key] = DataNode(key, part)
        return TaskRef(key)

    def total(self, band: range, span: range, patches: Mapping[range, Any]) -> Hashable:
        """Add the task that sums a band over a span. It finishes the band too, if the span is everything."""
        job, place = self._job, (band.start, span.start, span.stop)
        mine = self._parameters(job.axis, band)
        if span in patches:
            key, theirs = (f"pass-{self._name}", *place), self._parameters(1 - job.axis, span)
            self.near[key] = patches[span]
            return _add(self.graph, key, job.over_patch, band, span, mine, theirs, patches[span])
        parts = tuple(subtrees(span, patches, _LEVELS_PER_TASK))
        sums = [TaskRef(self.total(band, part, patches)) for part in parts]
        return _add(self.graph, (f"sum-{self._name}", *place), job.over_parts, band, span, mine, parts, *sums)


def _add(graph: Graph, key: Hashable, function: Callable[..., Any], *arguments: Any) -> Hashable:
    graph[key] = Task(key, function, *arguments)
    return key


def _overlapping(extents: Sequence[slice], wanted: slice) -> range:
    """Which of the consecutive `extents` share a row with `wanted`."""
    first = bisect_right(extents, wanted.start, key=lambda extent: extent.stop)
    return range(first, bisect_left(extents, wanted.stop, key=lambda extent: extent.start))


def _build_strip(
    assemble: Assemble, keep: Callable[[Any], Any], places: Mapping[tuple[int, int], tuple[slice, slice]], *pieces: Any
) -> Patch:
    return Patch({place: keep(assemble(pieces, *extents)) for place, extents in places.items()})


def _join(*strips: Patch) -> Patch:
    return Patch({place: block for strip in strips for place, block in strip.blocks.items()})


def _block_digest(block: Any, rows: NDArray[Any], columns: NDArray[Any]) -> Sums:
    digest = hashlib.sha256(f"{rows[0]},{columns[0]}".encode())
    digest.update(block.tobytes())
    return (np.frombuffer(digest.digest(), np.uint64),)
