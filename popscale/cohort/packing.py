"""From chunks of calls to blocks of bits.

Every called allele is one Bernoulli trial. A call with one trial (a CNV, a male's X, a half call) has half
the log-likelihood of the matching homozygote, so it is packed as that, in a layer of half the weight.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from popscale.engine.executor import Graph
from popscale.engine.grid import Sums
from popscale.engine.matrix import Piece
from popscale.errors import InputError
from popscale.io.lazy import add_tasks, slices
from popscale.kernels.calls import TILE, Words, pack_calls, place_lines
from popscale.kernels.uncertain import pack_likelihoods
from popscale.variables import PADDING

TWO_TRIALS, ONE_TRIAL = 1.0, 0.5


class Loci(NamedTuple):
    """One source of rows for the matrix."""

    #: `[loci, samples, ploidy]`, as in `call_genotype`, or `[loci, samples, 3]` likelihoods.
    calls: da.Array
    used: NDArray[np.bool_]
    #: For each locus, a bit for each sex whose homozygous calls there are one trial.
    haploid_sexes: NDArray[np.uint8]


@dataclass(frozen=True)
class Block:
    """Packed calls or likelihoods, by the weight of their layer. Most blocks have one layer."""

    first_locus: int
    first_tile: int
    layers: dict[float, Words]

    @property
    def nbytes(self) -> int:
        return sum(words.nbytes for words in self.layers.values())

    def tobytes(self) -> bytes:
        return b"".join(repr(weight).encode() + words.tobytes() for weight, words in self.layers.items())

    def total(self, kernel: Callable[[Words], Sums]) -> Sums:
        """The weighted sum of a kernel's results over the layers."""
        if list(self.layers) == [TWO_TRIALS]:
            return kernel(self.layers[TWO_TRIALS])
        weighted = ([weight * part for part in kernel(words)] for weight, words in self.layers.items())
        return tuple(np.sum(parts, axis=0) for parts in zip(*weighted, strict=True))


class _Packed(NamedTuple):
    """One chunk of the input, as `[loci, sample tiles, 2]` in each layer that has calls."""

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


def _pack(
    used: NDArray[np.bool_],
    haploid_sexes: NDArray[np.uint8],
    sexes: NDArray[np.int8],
    first_variant: int,
    first_locus: int,
    first_sample: int,
    calls: NDArray[Any],
) -> _Packed:
    if calls.dtype.kind == "f":
        likelihoods = np.require(calls if used.all() else calls[used], np.float32, ("C", "W"))
        lines = pack_likelihoods(likelihoods, first_sample % TILE)
        return _Packed(first_locus, first_sample // TILE, {TWO_TRIALS: lines})
    calls = as_pairs(calls, used, first_variant, first_sample)
    if haploid_sexes.any():
        haploid = (haploid_sexes[used, None] >> sexes & 1 == 1) & (calls[..., 0] == calls[..., 1])
        calls = np.stack([calls[..., 0], np.where(haploid, PADDING, calls[..., 1])], axis=-1)
    flat = np.require(calls, requirements=("C", "W")).reshape(len(calls), -1)
    layers = zip((TWO_TRIALS, ONE_TRIAL), pack_calls(flat, first_sample % TILE), strict=True)
    return _Packed(first_locus, first_sample // TILE, {weight: words for weight, words in layers if words.any()})


def add_packing(graph: Graph, source: Loci, sexes: NDArray[np.int8], first_locus: int) -> list[Piece]:
    """Add a task that packs each chunk with a used locus."""
    calls, work, extents = source.calls.rechunk({2: -1}), {}, []
    for row, loci in enumerate(slices(calls.chunks[0])):
        used = source.used[loci]
        rows = slice(first_locus, first_locus := first_locus + int(used.sum()))
        for column, samples in enumerate(slices(calls.chunks[1]) if used.any() else ()):
            place = loci.start, rows.start, samples.start
            work[row, column] = partial(_pack, used, source.haploid_sexes[loci], sexes[samples], *place)
            extents.append((rows, samples))
    return [Piece(key, *extent) for key, extent in zip(add_tasks(graph, work, calls), extents, strict=True)]


def rows_of(rows: NDArray[np.int64], first_locus: int, blocks: Iterable[Block]) -> _Packed:
    """Some rows of blocks that lie side by side, as a piece of another matrix."""
    row = sorted(blocks, key=lambda block: block.first_tile)
    tile, line = np.divmod(rows - row[0].first_locus, TILE)
    stop = row[-1].first_tile + next(iter(row[-1].layers.values())).shape[1]
    layers: dict[float, Words] = {}
    for block in row:
        for weight, words in block.layers.items():
            if weight not in layers:
                layers[weight] = np.zeros((len(rows), stop - row[0].first_tile, words.shape[2]), words.dtype)
            layers[weight][:, block.first_tile - row[0].first_tile :][:, : words.shape[1]] = words[tile, :, :, line]
    return _Packed(first_locus, row[0].first_tile, layers)


def overlap(first: int, count: int, wanted: range) -> tuple[slice, slice]:
    """The part that `count` items from `first` on share with `wanted`, as a slice of each."""
    start = max(first, wanted.start)
    stop = max(start, min(first + count, wanted.stop))
    return slice(start - first, stop - first), slice(start - wanted.start, stop - wanted.start)


def assemble(pieces: Sequence[_Packed], loci: slice, samples: slice) -> Block:
    rows = range(loci.start, loci.stop)
    tiles = range(samples.start // TILE, -(-samples.stop // TILE))
    shape = -(-len(rows) // TILE), len(tiles)
    layers: dict[float, Words] = {}
    for piece in pieces:
        from_rows, to_rows = overlap(piece.first_locus, max(map(len, piece.layers.values()), default=0), rows)
        for weight, lines in piece.layers.items():
            from_columns, to_columns = overlap(piece.first_tile, lines.shape[1], tiles)
            if weight not in layers:
                layers[weight] = np.zeros((*shape, lines.shape[2], TILE), lines.dtype)
            part = np.require(lines[from_rows, from_columns], requirements=("C", "W"))
            place_lines(part, layers[weight], to_rows.start, to_columns.start)
    filled = {weight: layers[weight] for weight in sorted(layers, reverse=True) if layers[weight].max()}
    return Block(rows.start, tiles.start, filled or {ONE_TRIAL: np.zeros((*shape, 2, TILE), np.uint64)})
