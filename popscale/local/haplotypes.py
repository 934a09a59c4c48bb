"""Everyone's haplotypes as one matrix of sites by people on the engine, with the donors in the first columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from popscale.cohort.packing import as_pairs, overlap
from popscale.engine.executor import Executor, Graph
from popscale.engine.grid import Sums
from popscale.engine.matrix import COLUMNS, BlockMatrix, Piece
from popscale.io.lazy import add_tasks, slices
from popscale.kernels.haplotypes import ALLELES, KNOWN, WORD, Bits, cut_windows, pack_haplotypes
from popscale.kernels.linkage import Indices
from popscale.local.layout import Chunk

# A person is haploid in a chunk with this few second alleles for each first one.
_SECOND_ALLELES = 0.2


class Source(NamedTuple):
    calls: da.Array
    phased: da.Array
    #: For each variant, whether it is a row, and whether its REF counts as ALT.
    used: NDArray[np.bool_]
    swapped: NDArray[np.bool_]
    #: Each sample's column.
    columns: Indices


@dataclass(frozen=True)
class _Part:
    first_word: int
    columns: Indices
    bits: Bits

    @property
    def nbytes(self) -> int:
        return self.bits.nbytes

    def tobytes(self) -> bytes:
        return self.bits.tobytes()


class People(NamedTuple):
    """Some people in one chunk. A haploid's second haplotype is all unknown."""

    windows: Bits
    diploid: NDArray[np.bool_]


def _pack(
    used: NDArray[np.bool_],
    swapped: NDArray[np.bool_],
    first_row: int,
    columns: Indices,
    corner: tuple[int, int],
    calls: NDArray[Any],
    phased: NDArray[Any],
) -> _Part:
    pairs = as_pairs(calls, used, *corner)
    flat, flags = (np.require(each, requirements=("C", "W")) for each in (pairs.reshape(len(pairs), -1), phased[used]))
    return _Part(first_row // WORD, columns, pack_haplotypes(flat, flags, swapped[used], first_row % WORD))


def _gather(parts: Iterable[_Part], rows: slice, columns: Indices) -> _Part:
    """The words that hold some rows, for some columns in rising order."""
    words = range(rows.start // WORD, -(-rows.stop // WORD))
    # As 64 bits, a person's two haplotypes move together.
    pairs = np.zeros((len(words), 2, len(columns)), np.uint64)
    for part in parts:
        theirs, ours = overlap(part.first_word, len(part.bits), words)
        _, wanted, found = np.intersect1d(columns, part.columns, assume_unique=True, return_indices=True)
        pairs[ours, :, _as_slice(wanted)] |= part.bits.view(np.uint64)[theirs, :, _as_slice(found)]
    return _Part(words.start, columns, pairs.view(np.uint32))


def _as_slice(indices: Indices) -> Indices | slice:
    """Slicing is several times faster, and most selections are runs."""
    return slice(indices[0], indices[-1] + 1) if len(indices) and (np.diff(indices) == 1).all() else indices


def _assemble(parts: Sequence[_Part], rows: slice, columns: slice) -> _Part:
    return _gather(parts, rows, np.arange(columns.start, columns.stop))


def _count(bits: Bits) -> NDArray[np.int64]:
    return np.bitwise_count(bits).sum(axis=0, dtype=np.int64)


def _heterozygotes(bits: Bits) -> NDArray[np.int64]:
    return _count((bits[:, ALLELES, ::2] ^ bits[:, ALLELES, 1::2]) & bits[:, KNOWN, ::2] & bits[:, KNOWN, 1::2])


def _phase_tally(block: _Part, *_: NDArray[Any]) -> Sums:
    return (
        _heterozygotes(block.bits),
        _count(block.bits[:, ALLELES, ::2] & ~block.bits[:, KNOWN, ::2]),
        _count(block.bits[:, KNOWN, ::2]),
    )


def _people(chunk: Chunk, blocks: list[_Part], columns: Indices) -> People:
    part = _gather(blocks, slice(chunk.rows[0], chunk.rows[-1]), columns)
    windows = cut_windows(part.bits, chunk.rows - part.first_word * WORD)
    known = _count(windows[chunk.same_ploidy, KNOWN])
    diploid = known[1::2] >= _SECOND_ALLELES * known[::2]
    windows[:, :, 2 * np.flatnonzero(~diploid) + 1] = 0
    return People(windows, diploid)


def _with_people(work: Callable[..., Any], chunk: Chunk, groups: Sequence[Indices], blocks: Iterator[_Part]) -> Any:
    kept = list(blocks)
    return work(chunk, *(_people(chunk, kept, columns) for columns in groups))


class Job(NamedTuple):
    """`work(chunk, *people)`, for these groups of columns."""

    work: Callable[..., Any]
    chunk: Chunk
    groups: Sequence[Indices]


class Haplotypes:
    def __init__(self, executor: Executor, sources: Sequence[Source], donors: int) -> None:
        graph: Graph = {}
        pieces = []
        for source in sources:
            calls, work, first = source.calls.rechunk({2: -1}), {}, 0
            for row, sites in enumerate(slices(calls.chunks[0])):
                rows = slice(first, first := first + int(source.used[sites].sum()))
                for column, samples in enumerate(slices(calls.chunks[1]) if rows.stop > rows.start else ()):
                    columns = source.columns[samples]
                    corner = sites.start, samples.start
                    pack = partial(_pack, source.used[sites], source.swapped[sites], rows.start, columns, corner)
                    work[row, column] = pack, rows, columns
            keys = add_tasks(
                graph, {place: each[0] for place, each in work.items()}, calls, source.phased.rechunk(calls.chunks[:2])
            )
            for key, (_, rows, columns) in zip(keys, work.values(), strict=True):
                runs = columns[columns < donors], columns[columns >= donors]
                pieces += [Piece(key, rows, slice(run.min(), run.max() + 1)) for run in runs if len(run)]
        shape = int(sources[0].used.sum()), sum(len(source.columns) for source in sources)
        self._matrix = BlockMatrix(executor, shape, shape[0] * shape[1] // 2, graph, pieces, _assemble)
        self.digest = self._matrix.digest

    def tallies(self) -> Sums:
        """For each column: its phased heterozygotes, its unphased ones, and its known first alleles."""
        rows, columns = (np.empty((length, 0)) for length in self._matrix.shape)
        return self._matrix.sweep(COLUMNS, _phase_tally, columns, rows)

    def run(self, jobs: Sequence[Job]) -> list[Any]:
        parts = [(np.append(job.chunk.rows[:-1], job.chunk.rows[-1] - 1), np.concatenate(job.groups)) for job in jobs]
        return self._matrix.map_parts(
            [(*part, partial(_with_people, *job)) for part, job in zip(parts, jobs, strict=True)]
        )
