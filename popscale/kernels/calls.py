"""Calls at two bits each.

A block is `uint64[locus tiles, sample tiles, 2, 64]`. A tile has one word for each of its 64 loci in
each of two planes, and one bit for each of its 64 samples: whether the call has a REF allele, and
whether it has an ALT allele. A missing call has neither, so zeros pad a block.
"""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.jit import device, kernel
from popscale.kernels.simd import compare_pairs, count_bits, transpose_bits

TILE = 64
HAS_REF, HAS_ALT = 0, 1

Words = NDArray[np.uint64]


@kernel
def pack_calls(calls: NDArray[np.int8], first_bit: int) -> tuple[Words, Words]:
    """Calls with two alleles, and calls with one, each as `[loci, sample tiles, 2]`.

    `calls` is `[loci, samples * 2]`, and its first sample goes to bit `first_bit` of the first tile.
    """
    tiles = -(-(first_bit + calls.shape[1] // 2) // TILE)
    two = np.empty((len(calls), tiles, 2), np.uint64)
    one = np.empty((len(calls), tiles, 2), np.uint64)
    line = np.full(tiles * TILE * 2, -1, np.int8)
    filled = line[2 * first_bit :]
    for locus in range(len(calls)):
        for allele in range(calls.shape[1]):
            filled[allele] = calls[locus, allele]
        for tile in range(tiles):
            first_ref, first_alt, second_ref, second_alt = compare_pairs(line, (tile * TILE * 2,))
            both = (first_ref | first_alt) & (second_ref | second_alt)
            for plane, bits in ((HAS_REF, first_ref | second_ref), (HAS_ALT, first_alt | second_alt)):
                two[locus, tile, plane] = bits & both
                one[locus, tile, plane] = bits & ~both
    return two, one


@kernel
def place_lines(lines: Words, words: Words, first_locus: int, first_tile: int) -> None:
    """Add `[loci, sample tiles, planes]` to a block."""
    for locus in range(len(lines)):
        locus_tile, row = divmod(first_locus + locus, TILE)
        for tile in range(lines.shape[1]):
            for plane in range(lines.shape[2]):
                words[locus_tile, first_tile + tile, plane, row] |= lines[locus, tile, plane]


@kernel
def count_genotypes(words: Words) -> NDArray[np.int64]:
    """`[loci, 3]` counts of REF, heterozygous and ALT calls."""
    counts = np.zeros((len(words), 3, TILE), np.int64)
    for locus_tile in range(len(words)):
        for tile in range(words.shape[1]):
            for row in range(TILE):
                ref, alt = words[locus_tile, tile, HAS_REF, row], words[locus_tile, tile, HAS_ALT, row]
                counts[locus_tile, 0, row] += count_bits(ref & ~alt)
                counts[locus_tile, 1, row] += count_bits(ref & alt)
                counts[locus_tile, 2, row] += count_bits(alt & ~ref)
    return counts.transpose(0, 2, 1).copy().reshape(-1, 3)


@kernel
def count_by_sample(words: Words, groups: Words) -> NDArray[np.int32]:
    """`[samples, groups, 3]` counts of REF, heterozygous and ALT calls. `groups` has a word for each locus tile."""
    counts = np.zeros((words.shape[1], len(groups), 3, TILE), np.int32)
    bits = np.empty((2, TILE), np.uint64)
    for locus_tile in range(len(words)):
        for tile in range(words.shape[1]):
            for plane in range(2):
                transpose_bits(words, (locus_tile, tile, plane, 0), bits, (plane, 0))
            for group in range(len(groups)):
                loci = groups[group, locus_tile]
                for sample in range(TILE if loci else 0):
                    ref, alt = bits[HAS_REF, sample] & loci, bits[HAS_ALT, sample] & loci
                    counts[tile, group, 0, sample] += count_bits(ref & ~alt)
                    counts[tile, group, 1, sample] += count_bits(ref & alt)
                    counts[tile, group, 2, sample] += count_bits(alt & ~ref)
    return counts.transpose(0, 3, 1, 2).copy().reshape(-1, len(groups), 3)


@device
def is_empty(words: Words, by_sample: bool, own_tile: int, other_tile: int) -> bool:
    """Whether a tile has no call, as most do in a block that mixes SNPs and CNVs."""
    locus_tile, sample_tile = (other_tile, own_tile) if by_sample else (own_tile, other_tile)
    for row in range(TILE):
        if words[locus_tile, sample_tile, HAS_REF, row] | words[locus_tile, sample_tile, HAS_ALT, row]:
            return False
    return True


@device
def read_tile(words: Words, by_sample: bool, own_tile: int, other_tile: int, bits: Words) -> None:
    """Copy a tile so that it has a word for each other row, and a bit for each own row."""
    for plane in range(2):
        if by_sample:
            for row in range(TILE):
                bits[plane, row] = words[other_tile, own_tile, plane, row]
        else:
            transpose_bits(words, (own_tile, other_tile, plane, 0), bits, (plane, 0))
