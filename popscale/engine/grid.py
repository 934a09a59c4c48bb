"""How a matrix is cut into blocks, and the order in which sums over blocks are taken.

Both follow from the matrix's shape alone. Tasks take *patches* of blocks that are whole subtrees of
one fixed tree of sums, so that the number of workers cannot change a bit of any result.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from numpy.typing import NDArray

#: The most rows or columns in a block: its sums then stay in a core's L2 cache.
BLOCK = 1024
#: Blocks start at multiples of this.
ALIGNMENT = 64
#: A sweep over fewer bytes than this takes less time than scheduling it.
SMALL_MATRIX = 8e6

Sums = tuple[NDArray[Any], ...]


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, int]

    @cached_property
    def extents(self) -> tuple[list[slice], ...]:
        """For each axis, the rows or columns of each block. Blocks are as even as alignment allows."""
        return tuple(_even_slices(length) for length in self.shape)

    def blocks(self, axis: int) -> range:
        return range(len(self.extents[axis]))

    def extent(self, axis: int, blocks: range) -> slice:
        """The rows or columns of a run of blocks."""
        return slice(self.extents[axis][blocks[0]].start, self.extents[axis][blocks[-1]].stop)

    def bands(self, patches: int) -> tuple[list[range], ...]:
        """Runs of blocks along each axis that cross in at least `patches` near-square patches, if there are blocks."""
        bands = [self.blocks(0)], [self.blocks(1)]
        while len(bands[0]) * len(bands[1]) < patches:
            longest = max(bands, key=lambda spans: max(map(len, spans)))
            if max(map(len, longest)) == 1:
                break
            longest[:] = [half for span in longest for half in halves(span)]
        return bands


def _even_slices(length: int) -> list[slice]:
    count, units = -(-length // BLOCK), -(-length // ALIGNMENT)
    edges = [min(length, units * block // count * ALIGNMENT) for block in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def halves(span: range) -> list[range]:
    """The children of a node in the tree of sums. A single block is its own only child."""
    return [half for half in (span[: len(span) // 2], span[len(span) // 2 :]) if half]


def tree_sum(span: range, known: Callable[[range], Sums | None]) -> Sums:
    """Add up a span by halving it, down to the subtrees whose sums are `known`."""
    sums = known(span)
    if sums is None:
        left, right = (tree_sum(half, known) for half in halves(span))
        sums = tuple(a + b for a, b in zip(left, right, strict=True))
    return sums


def subtrees(span: range, leaves: Mapping[range, Any], depth: int) -> list[range]:
    """The nodes `depth` levels below a span, stopping early at `leaves`."""
    if depth == 0 or span in leaves:
        return [span]
    return [node for half in halves(span) for node in subtrees(half, leaves, depth - 1)]
