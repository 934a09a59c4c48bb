"""Linkage disequilibrium between loci, from lines of bits: `[loci, 2, words]`, with the planes of a block."""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.calls import HAS_ALT, HAS_REF, TILE, Words
from popscale.kernels.jit import device, kernel
from popscale.kernels.simd import count_bits

Indices = NDArray[np.int64]

# So many rows of a tile share a cache line.
_ROWS_TOGETHER = 8


@kernel
def add_lines(words: Words, rows: Indices, tiles: Indices, lines: Words, first: int) -> None:
    """Copy some rows and tiles of a block into their lines, from word `first` on."""
    for start in range(0, len(rows), _ROWS_TOGETHER):
        for at in range(len(tiles)):
            for line in range(start, min(start + _ROWS_TOGETHER, len(rows))):
                locus_tile, row = divmod(np.uint64(rows[line]), np.uint64(TILE))
                for plane in range(2):
                    lines[line, plane, first + at] |= words[locus_tile, tiles[at], plane, row]


@device
def _squared_correlation(lines: Words, a: int, b: int) -> float:
    """Of ALT counts less 1, over the samples called at both loci."""
    count = alts_a = squares_a = alts_b = squares_b = products = opposed = 0
    for word in range(lines.shape[2]):
        ref_a = lines[a, HAS_REF, word]
        alt_a = lines[a, HAS_ALT, word]
        ref_b = lines[b, HAS_REF, word]
        alt_b = lines[b, HAS_ALT, word]
        both = (ref_a | alt_a) & (ref_b | alt_b)
        pure_a, pure_b = (ref_a ^ alt_a) & both, (ref_b ^ alt_b) & both
        count += count_bits(both)
        squares_a += count_bits(pure_a)
        squares_b += count_bits(pure_b)
        alts_a += count_bits(pure_a & alt_a)
        alts_b += count_bits(pure_b & alt_b)
        products += count_bits(pure_a & pure_b)
        opposed += count_bits(pure_a & pure_b & (alt_a ^ alt_b))
    sum_a, sum_b = 2 * alts_a - squares_a, 2 * alts_b - squares_b
    covariance = np.float64(count * (products - 2 * opposed) - sum_a * sum_b)
    variances = np.float64(count * squares_a - sum_a * sum_a) * np.float64(count * squares_b - sum_b * sum_b)
    return covariance * covariance / variances if variances > 0 else 0.0


@kernel
def squared_correlations(
    lines: Words, later: Indices, others: Indices, starts: Indices, stops: Indices
) -> NDArray[np.float32]:
    """For each of the `later` lines in turn, its r-squared with each of `others` from its start to its stop."""
    values, at = np.empty((stops - starts).sum(), np.float32), 0
    for a in range(len(starts)):
        for b in range(starts[a], stops[a]):
            values[at] = _squared_correlation(lines, later[a], others[b])
            at += 1
    return values


@kernel
def prune(later: Indices, earlier: Indices, minor_frequency: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which loci stay, if of each pair in turn that is still whole the rarer goes, or in a tie the later."""
    kept = np.ones(len(minor_frequency), np.bool_)
    for pair in range(len(later)):
        a, b = earlier[pair], later[pair]
        if kept[a] and kept[b]:
            kept[a if minor_frequency[a] < minor_frequency[b] else b] = False
    return kept
