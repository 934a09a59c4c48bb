"""From chunks of calls to blocks of bits.

Every called allele is one Bernoulli trial. A call with one trial (a CNV, a male's X, a half call) has half
the log-likelihood of the matching homozygote, so it is packed as that, in a layer of half the weight.
A layer of a block takes two bits a call, unless one of its calls is uncertain.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from popscale.cohort.ploidy import Ploidy
from popscale.engine.executor import Graph
from popscale.engine.grid import Sums
from popscale.engine.matrix import Piece
from popscale.errors import InputError
from popscale.io.lazy import add_tasks, slices
from popscale.kernels.calls import TILE, Words, pack_calls, place_lines
from popscale.kernels.uncertain import as_likelihoods, is_certain, likeliest_calls, pack_evidence
from popscale.variables import PADDING

TWO_TRIALS, ONE_TRIAL = 1.0, 0.5


class Loci(NamedTuple):
    """One source of rows for the matrix."""

    #: `[loci, samples, ploidy]`, as in `call_genotype`.
    calls: da.Array
    used: NDArray[np.bool_]
    #: With none, each call has the ploidy that it is written with.
    ploidy: Ploidy | None = None
    #: As in `call_likelihood` and `call_dosage`.
    likelihoods: da.Array | None = None
    dosages: da.Array | None = None

    @property
    def uncertain(self) -> bool:
        return self.likelihoods is not None or self.dosages is not None


def hard_calls(words: NDArray[Any]) -> Words:
    """A layer of a block as calls."""
    return words if words.dtype == np.uint64 else likeliest_calls(words)


def _widened(words: NDArray[Any]) -> NDArray[np.uint32]:
    """The lines of a piece, or a layer of a block, in the form that likelihoods have."""
    if words.dtype == np.uint32:
        return words
    columns = words.shape[3:] or (1,)
    packed = as_likelihoods(np.require(words, requirements=("C", "W")).reshape(-1, 2, *columns))
    return packed.reshape(*words.shape[:2], TILE, *words.shape[3:])


def in_one_form(parts: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
    return parts if all(part.dtype == np.uint64 for part in parts) else list(map(_widened, parts))


@dataclass(frozen=True)
class Block:
    """Packed calls or likelihoods, by the weight of their layer. Most blocks have one layer."""

    first_locus: int
    first_tile: int
    layers: dict[float, Words]

    @property
    def nbytes(self) -> int:
        return sum(words.nbytes for words in self.layers.values())

    def wide_layer(self, weight: float) -> NDArray[np.uint32]:
        """In the form that likelihoods have."""
        return _widened(self.layers[weight])

    def tobytes(self) -> bytes:
        return b"".join(repr(weight).encode() + words.tobytes() for weight, words in self.layers.items())

    def total(self, kernel: Callable[[Words], Sums]) -> Sums:
        """The weighted sum of a kernel's results over the layers."""
        if list(self.layers) == [TWO_TRIALS]:
            return kernel(self.layers[TWO_TRIALS])
        weighted = ([weight * part for part in kernel(words)] for weight, words in self.layers.items())
        return tuple(np.sum(parts, axis=0) for parts in zip(*weighted, strict=True))


class _Packed(NamedTuple):
    """One chunk of the input, as `[loci, sample tiles, 2 or 64]` in each layer that has calls."""

    first_locus: int
    first_tile: int
    layers: dict[float, NDArray[Any]]


def as_pairs(calls: NDArray[Any], used: NDArray[np.bool_], first_variant: int, first_sample: int) -> NDArray[np.int8]:
    """The used rows of a chunk of calls that begins at this variant and sample, with a ploidy of 2."""
    if (extra := calls[..., 2:] != PADDING).any():
        variant, sample, _ = np.argwhere(extra)[0] + (first_variant + 1, first_sample + 1, 0)
        raise InputError(
            f"Sample number {sample:,} has a polyploid call at variant number {variant:,}. "
            "Only haploid and diploid calls can be fitted: remove such samples or variants."
        )
    calls = calls[..., :2] if used.all() else calls[used, :, :2]
    if calls.dtype != np.int8:
        calls = calls.clip(max=127).astype(np.int8)
    return calls if calls.shape[2] == 2 else np.pad(calls, ((0, 0), (0, 0), (0, 1)), constant_values=PADDING)


def _used_floats(values: NDArray[Any] | None, used: NDArray[np.bool_], *last: int) -> NDArray[np.float32]:
    if values is None:
        return np.empty((0, 0, *last), np.float32)
    return np.require(values if used.all() else values[used], np.float32, ("C", "W"))


def _pack(
    used: NDArray[np.bool_],
    ploidy: Ploidy | None,
    corner: tuple[int, int],
    first_locus: int,
    names: Sequence[str],
    *chunks: NDArray[Any],
) -> _Packed:
    given = dict(zip(names, chunks, strict=True))
    calls = np.require(as_pairs(given.pop("calls"), used, *corner), requirements=("C", "W"))
    first_tile, first_bit = divmod(corner[1], TILE)
    layers: tuple[NDArray[Any], NDArray[Any]]
    if given:
        likelihoods, dosages = _used_floats(given.get("likelihoods"), used, 3), _used_floats(given.get("dosages"), used)
        one_copy = ploidy.one_copy() if ploidy else np.empty((0, 0), bool)
        layers = pack_evidence(calls, likelihoods, dosages, one_copy, first_bit)
    else:
        layers = pack_calls((ploidy.applied_to(calls) if ploidy else calls).reshape(len(calls), -1), first_bit)
    weighted = {TWO_TRIALS: layers[0], ONE_TRIAL: layers[1]}
    return _Packed(first_locus, first_tile, {weight: words for weight, words in weighted.items() if words.any()})


def add_packing(graph: Graph, source: Loci, first_locus: int) -> list[Piece]:
    """Add a task that packs each chunk with a used locus."""
    chunks = source.calls.chunks[:2]
    arrays = {
        name: array.rechunk((*chunks, -1)[: array.ndim])
        for name in ("calls", "likelihoods", "dosages")
        if (array := getattr(source, name)) is not None
    }
    work, extents = {}, []
    for row, loci in enumerate(slices(chunks[0])):
        used = source.used[loci]
        rows = slice(first_locus, first_locus + int(used.sum()))
        first_locus = rows.stop
        for column, samples in enumerate(slices(chunks[1]) if used.any() else ()):
            ploidy = source.ploidy and source.ploidy.part(loci.start + np.flatnonzero(used), samples)
            work[row, column] = partial(_pack, used, ploidy, (loci.start, samples.start), rows.start, list(arrays))
            extents.append((rows, samples))
    keys = add_tasks(graph, work, *arrays.values())
    return [Piece(key, *extent) for key, extent in zip(keys, extents, strict=True)]


def rows_of(rows: NDArray[np.int64], first_locus: int, blocks: Iterable[Block]) -> _Packed:
    """Some rows of a rectangle of blocks, as a piece of another matrix."""
    found: dict[float, dict[tuple[int, int], NDArray[Any]]] = {}
    edges: set[int] = set()
    for block in blocks:
        for weight, words in block.layers.items():
            first, stop = np.searchsorted(rows, (block.first_locus, block.first_locus + len(words) * TILE))
            tile, line = np.divmod(rows[first:stop] - block.first_locus, TILE)
            found.setdefault(weight, {})[first, block.first_tile] = words[tile, :, :, line]
            edges |= {block.first_tile, block.first_tile + words.shape[1]}
    first_tile, layers = min(edges), {}
    for weight, by_corner in found.items():
        parts = in_one_form(list(by_corner.values()))
        layers[weight] = np.zeros((len(rows), max(edges) - first_tile, parts[0].shape[2]), parts[0].dtype)
        for (row, column), part in zip(by_corner, parts, strict=True):
            layers[weight][row:, column - first_tile :][: len(part), : part.shape[1]] = part
    return _Packed(first_locus, first_tile, layers)


def overlap(first: int, count: int, wanted: range) -> tuple[slice, slice]:
    """The part that `count` items from `first` on share with `wanted`, as a slice of each."""
    start = max(first, wanted.start)
    stop = max(start, min(first + count, wanted.stop))
    return slice(start - first, stop - first), slice(start - wanted.start, stop - wanted.start)


def _layer(pieces: Sequence[_Packed], weight: float, rows: range, tiles: range) -> NDArray[Any]:
    parts, corners = [], []
    for piece in pieces:
        lines = piece.layers[weight]
        from_rows, to_rows = overlap(piece.first_locus, len(lines), rows)
        from_columns, to_columns = overlap(piece.first_tile, lines.shape[1], tiles)
        parts.append(np.require(lines[from_rows, from_columns], requirements=("C", "W")))
        corners.append((to_rows.start, to_columns.start))
    alike = in_one_form(parts)
    words = np.zeros((-(-len(rows) // TILE), len(tiles), alike[0].shape[2], TILE), alike[0].dtype)
    for part, corner in zip(alike, corners, strict=True):
        place_lines(part, words, *corner)
    return hard_calls(words) if words.dtype == np.uint32 and is_certain(words) else words


def assemble(pieces: Sequence[_Packed], loci: slice, samples: slice) -> Block:
    rows = range(loci.start, loci.stop)
    tiles = range(samples.start // TILE, -(-samples.stop // TILE))
    layers: dict[float, Words] = {}
    for weight in (TWO_TRIALS, ONE_TRIAL):
        holders = [piece for piece in pieces if weight in piece.layers]
        if holders and (words := _layer(holders, weight, rows, tiles)).max():
            layers[weight] = words
    shape = -(-len(rows) // TILE), len(tiles), 2, TILE
    return Block(rows.start, tiles.start, layers or {ONE_TRIAL: np.zeros(shape, np.uint64)})
