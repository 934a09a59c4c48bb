"""The exact test of Hardy-Weinberg proportions, and kinship."""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.calls import HAS_ALT, HAS_REF, TILE, Words, read_tile
from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.simd import count_bits

# Terms this much smaller than the observed one, or than the mode, change no sum.
_NEGLIGIBLE, _SMALLEST = 1e-12, 1e-280


@device
def _next_term(term: float, heterozygotes: int, rare: int, people: int, step: int) -> float:
    """The probability of two heterozygotes more or fewer, given the allele counts."""
    rare_pairs = (rare - heterozygotes) // 2
    common_pairs = people - heterozygotes - rare_pairs
    if step > 0:
        return term * (4.0 * rare_pairs * common_pairs) / ((heterozygotes + 2.0) * (heterozygotes + 1.0))
    return term * (heterozygotes * (heterozygotes - 1.0)) / (4.0 * (rare_pairs + 1) * (common_pairs + 1))


@kernel
def hardy_weinberg(counts: NDArray[np.int64], excess_only: bool) -> Doubles:
    """For rows of the three genotypes' counts, Wigginton's p-value, or that of as many heterozygotes or more."""
    values = np.ones(len(counts))
    for row in range(len(counts)):
        seen, people = counts[row, 1], counts[row, 0] + counts[row, 1] + counts[row, 2]
        rare = 2 * min(counts[row, 0], counts[row, 2]) + seen
        mode = rare * (2 * people - rare) // max(2 * people, 1)
        mode += (mode + rare) % 2
        observed, at, toward = 1.0, mode, 2 if seen > mode else -2
        while at != seen and observed > _SMALLEST:
            observed, at = _next_term(observed, at, rare, people, toward), at + toward
        whole = tail = 0.0
        for step in (2, -2):
            term, at = (1.0, mode) if step > 0 else (_next_term(1.0, mode, rare, people, step), mode + step)
            while term > _NEGLIGIBLE * observed:
                whole += term
                tail += term * (at >= seen if excess_only else term <= observed * (1 + 1e-9))
                term, at = _next_term(term, at, rare, people, step), at + step
        values[row] = tail / whole
    return values


@kernel
def by_sample(lines: Words) -> Words:
    """`[loci, 2, sample words]` as `[samples, 2, locus words]`, padded to whole words."""
    tiles = -(-len(lines) // TILE)
    turned = np.empty((lines.shape[2] * TILE, 2, tiles), np.uint64)
    tile = np.empty((1, 1, 2, TILE), np.uint64)
    bits = np.empty((2, TILE), np.uint64)
    for locus_tile in range(tiles):
        for word in range(lines.shape[2]):
            for plane in range(2):
                for row in range(TILE):
                    locus = locus_tile * TILE + row
                    tile[0, 0, plane, row] = lines[locus, plane, word] if locus < len(lines) else np.uint64(0)
            read_tile(tile, False, 0, 0, bits)
            for plane in range(2):
                for row in range(TILE):
                    turned[word * TILE + row, plane, locus_tile] = bits[plane, row]
    return turned


@kernel
def kinships(people: Words, first: Indices, second: Indices, fewest: int, diversities: Floats) -> Floats:
    """Between each of `first` and each earlier one of `second`: 1 less their distance over their diversity.

    The distance is the chance that an allele of each differs. The diversity is the lower of the two heterozygosities,
    which makes this KING-robust, unless both have one in `diversities`. It is 0 with too few calls to tell by.
    """
    values = np.zeros((len(first), len(second)), np.float32)
    for start in range(0, len(second), TILE):
        for row in range(len(first)):
            for column in range(start, min(start + TILE, len(second))):
                a, b = first[row], second[column]
                if b >= a:
                    continue
                mine = theirs = both = opposite = shared = 0
                for word in range(people.shape[2]):
                    ref_a = people[a, HAS_REF, word]
                    alt_a = people[a, HAS_ALT, word]
                    ref_b = people[b, HAS_REF, word]
                    alt_b = people[b, HAS_ALT, word]
                    mine += count_bits(ref_a & alt_a & (ref_b | alt_b))
                    theirs += count_bits(ref_b & alt_b & (ref_a | alt_a))
                    both += count_bits(ref_a & alt_a & ref_b & alt_b)
                    opposite += count_bits((ref_a ^ alt_a) & (ref_a ^ ref_b) & (alt_a ^ alt_b))
                if diversities[a] > 0 and diversities[b] > 0:
                    for word in range(people.shape[2]):
                        called = people[a, HAS_REF, word] | people[a, HAS_ALT, word]
                        shared += count_bits(called & (people[b, HAS_REF, word] | people[b, HAS_ALT, word]))
                    # Their few heterozygotes are errors or what inbreeding has yet to fix, so they do not count.
                    if shared >= 4 * fewest:
                        values[row, column] = 1 - opposite / (shared * min(diversities[a], diversities[b]))
                elif diversities[a] == diversities[b] and min(mine, theirs) >= fewest:
                    values[row, column] = 0.5 - (4 * opposite + mine + theirs - 2 * both) / (4 * min(mine, theirs))
    return values
