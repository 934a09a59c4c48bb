"""Genotype likelihoods at 32 bits each, and the per-genotype steps that take them in place of calls.

A block is `uint32[locus tiles, sample tiles, 64 samples, 64 loci]`. The likelihoods of a call are scaled to a mean of
`FLAT`. Those of its two homozygotes, less `FLAT`, are the two int16 halves. So no reads is 0, which pads a block.
"""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.calls import TILE
from popscale.kernels.jit import device, kernel
from popscale.kernels.simd import Vector, load, where

FLAT = 2**14 - 1

Packed = NDArray[np.uint32]
Tile = NDArray[np.float32]


@kernel
def pack_likelihoods(likelihoods: NDArray[np.float32], first_sample: int) -> Packed:
    """`[loci, samples, 3]`, summing to 1, as `[loci, sample tiles, 64]`, from a place in the first tile on."""
    packed = np.zeros((len(likelihoods), -(-(first_sample + likelihoods.shape[1]) // TILE) * TILE), np.uint32)
    for locus in range(len(packed)):
        for sample in range(likelihoods.shape[1]):
            ref = np.int32(likelihoods[locus, sample, 0] * (3 * FLAT) + 0.5)
            alt = min(np.int32(likelihoods[locus, sample, 2] * (3 * FLAT) + 0.5), 3 * FLAT - ref)
            packed[locus, first_sample + sample] = (ref - FLAT) & 0xFFFF | ((alt - FLAT) & 0xFFFF) << 16
    return packed.reshape(len(packed), -1, TILE)


@device
def read_likelihoods(words: Packed, by_sample: bool, own_tile: int, other_tile: int, tile: Tile) -> None:
    """Fill `[2, other rows, own rows]` with the homozygotes' likelihoods."""
    source = words[other_tile, own_tile] if by_sample else words[own_tile, other_tile]
    turned = tile[1].view(np.uint32)
    if by_sample:
        for row in range(TILE):
            for lane in range(TILE):
                turned[row, lane] = source[lane, row]
    flat = (turned if by_sample else source).ravel()
    refs = tile[0].ravel()
    alts = tile[1].ravel()
    for at in range(TILE * TILE):
        refs[at] = np.float32(np.int16(flat[at])) + np.float32(FLAT)
    for at in range(TILE * TILE):
        alts[at] = np.float32(np.int16(flat[at] >> 16)) + np.float32(FLAT)


@device
def _three(tile: Tile, row: int, lane: int) -> tuple[Vector, Vector, Vector, Vector]:
    """The likelihoods of a REF, a heterozygous and an ALT call, and whether there were any reads."""
    ref, alt = load(tile, (0, row, lane)), load(tile, (1, row, lane))
    return ref, 3 * FLAT - ref - alt, alt, (ref < FLAT) | (ref > FLAT) | (alt < FLAT) | (alt > FLAT)


@device
def likelihood_terms(
    tile: Tile, row: int, lane: int, h: Vector, h_less_one: Vector, slopes: Vector, curvatures: Vector
) -> Vector:
    """As for a call. Where the curvature would be negative, which Newton's method cannot use, it is 0."""
    ref, both, alt, read = _three(tile, row, lane)
    given_ref, given_alt = both * h - ref * h_less_one, alt * h - both * h_less_one
    probability = given_alt * h - given_ref * h_less_one
    inverse = where(read, 2 / probability, 0)
    slopes[row] = slope = (given_alt - given_ref) * inverse
    curvature = slope * slope - (ref + alt - 2 * both) * inverse
    curvatures[row] = where(curvature > 0, curvature, 0)
    return where(read, probability * (1 / FLAT), 1)


@device
def expected_code(tile: Tile, row: int, lane: int, codes: tuple[Vector, Vector, Vector], p: Vector) -> Vector:
    """The mean of the three calls' codes, given the reads and the ALT frequency. 0 with no reads."""
    ref, both, alt, read = _three(tile, row, lane)
    ref, both, alt = ref * ((1 - p) * (1 - p)), both * (2 * p * (1 - p)), alt * (p * p)
    return where(read, (ref * codes[0] + both * codes[1] + alt * codes[2]) / (ref + both + alt), 0)


def likeliest_calls(words: Packed) -> NDArray[np.uint64]:
    """A block of calls, missing where no genotype is likelier than the other two together."""
    halves = words.view(np.int16).swapaxes(2, 3).reshape(*words.shape[:2], TILE, 2, TILE).astype(np.int32) + FLAT
    ref, alt = halves[:, :, :, 0], halves[:, :, :, 1]
    both = 2 * (ref + alt) < 3 * FLAT
    planes = np.stack([both | (2 * ref > 3 * FLAT), both | (2 * alt > 3 * FLAT)], axis=2)
    return np.ascontiguousarray(np.packbits(planes, axis=4, bitorder="little")).view(np.uint64)[..., 0]
