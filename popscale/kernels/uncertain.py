"""Genotype likelihoods at 32 bits each, and the per-genotype steps that take them in place of calls.

A block is `uint32[locus tiles, sample tiles, 64 samples, 64 loci]`. The likelihoods of a call are scaled to a mean of
`FLAT`. Those of its two homozygotes, less `FLAT`, are the two int16 halves. So no reads is 0, which pads a block.

An imputed dosage d is a posterior mean, and takes no prior again: it counts as d ALT alleles and 2 - d REF alleles.
Its word has d in the lower half, and in the upper half a value that no likelihood has.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.calls import HAS_ALT, HAS_REF, TILE, Words
from popscale.kernels.jit import device, kernel
from popscale.kernels.powers import power
from popscale.kernels.simd import Vector, any_lane, load, where

FLAT = 2**14 - 1
_IS_DOSAGE, _PER_ALLELE = 0x8000, 2**13
# The words of a REF, a heterozygous and an ALT call.
_NONE, _ALL = -FLAT & 0xFFFF, 2 * FLAT
_REF, _BOTH, _ALT = _ALL | _NONE << 16, _NONE | _NONE << 16, _NONE | _ALL << 16
SHARE_BINS = 257

Packed = NDArray[np.uint32]
Tile = NDArray[np.float32]


@device
def _of_likelihoods(ref: Any, alt: Any) -> int:
    """From the homozygotes' shares."""
    scaled_ref = np.int32(ref * (3 * FLAT) + 0.5)
    scaled_alt = min(np.int32(alt * (3 * FLAT) + 0.5), 3 * FLAT - scaled_ref)
    return int((scaled_ref - FLAT) & 0xFFFF | ((scaled_alt - FLAT) & 0xFFFF) << 16)


@device
def _of_haploid(ref: Any, alt: Any) -> int:
    """For a layer of half the weight, where the likelihood of one allele is the root of that of two like it."""
    total = ref * ref + ref * alt + alt * alt
    return _of_likelihoods(ref * ref / total, alt * alt / total) if total > 0 else 0


@device
def _of_dosage(dosage: float) -> int:
    scaled = int(min(dosage, 2) * _PER_ALLELE + 0.5)
    if scaled % _PER_ALLELE:
        return scaled | _IS_DOSAGE << 16
    return _REF if scaled == 0 else _BOTH if scaled == _PER_ALLELE else _ALT


@device
def _of_call(has_ref: bool, has_alt: bool) -> int:
    return (_BOTH if has_alt else _REF) if has_ref else (_ALT if has_alt else 0)


@kernel
def pack_evidence(
    calls: NDArray[np.int8],
    likelihoods: NDArray[np.float32],
    dosages: NDArray[np.float32],
    one_copy: NDArray[np.bool_],
    first_sample: int,
) -> tuple[Packed, Packed]:
    """As `pack_calls`, but each as `[loci, sample tiles, 64]`. A dosage goes first, then likelihoods, then the call.

    `likelihoods`, `dosages` and `one_copy` may have no rows. Where `one_copy` is set, all but a heterozygote have one.
    """
    loci, samples = calls.shape[:2]
    two = np.zeros((loci, -(-(first_sample + samples) // TILE) * TILE), np.uint32)
    one = np.zeros(two.shape, np.uint32)
    for locus in range(loci):
        for sample in range(samples):
            first, second = calls[locus, sample, 0], calls[locus, sample, 1]
            is_single = (first >= 0) != (second >= 0)
            may_be_single = len(one_copy) > 0 and one_copy[locus, sample]
            ref = both = alt = np.float32(0)
            if len(likelihoods):
                ref, both = likelihoods[locus, sample, 0], likelihoods[locus, sample, 1]
                alt = likelihoods[locus, sample, 2]
            # The likelihoods of half a call are flat, unless it has reads.
            is_half = is_single and second != -2 and ref == both == alt
            if len(dosages) and dosages[locus, sample] >= 0:
                word = _of_dosage(dosages[locus, sample] * (2 if second == -2 else 1))
                is_single = second == -2 or (may_be_single and word != _BOTH)
            elif len(likelihoods) and not is_half:
                # No reads of a diploid could favour both homozygotes over the heterozygote.
                is_haploid = both == 0 and (second == -2 or min(ref, alt) > 0)
                is_single = is_haploid or (may_be_single and both <= max(ref, alt))
                word = _of_haploid(ref, alt) if is_single else _of_likelihoods(ref, alt)
            else:
                word = _of_call(first == 0 or second == 0, first > 0 or second > 0)
                is_single = is_single or (may_be_single and word != _BOTH)
            (one if is_single else two)[locus, first_sample + sample] = word
    return two.reshape(loci, -1, TILE), one.reshape(loci, -1, TILE)


@kernel
def as_likelihoods(words: Words) -> Packed:
    """`[rows, 2, columns]` calls as `[rows, 64, columns]` words."""
    packed = np.empty((len(words), TILE, words.shape[2]), np.uint32)
    for row in range(len(words)):
        for sample in range(TILE):
            bit = np.uint64(1) << np.uint64(sample)
            for column in range(words.shape[2]):
                has_ref, has_alt = words[row, HAS_REF, column] & bit, words[row, HAS_ALT, column] & bit
                packed[row, sample, column] = _of_call(has_ref != 0, has_alt != 0)
    return packed


@kernel
def is_certain(words: Packed) -> bool:
    """Whether a block holds nothing but calls."""
    uncertain = 0
    for word in words.ravel():
        uncertain += (word != 0) & (word != _REF) & (word != _BOTH) & (word != _ALT)
    return uncertain == 0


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
def _dosages(ref: Vector) -> Vector:
    return (ref - FLAT) * (1 / _PER_ALLELE)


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
    probability = where(read, probability * (1 / FLAT), 1)
    is_dosage = alt < 0
    if any_lane(is_dosage):
        dosage = where(is_dosage, _dosages(ref), 0)
        by_alt, by_ref = 1 / h, 1 / h_less_one
        of_alt, of_ref = dosage * by_alt, (2 - dosage) * by_ref
        slopes[row] = where(is_dosage, of_alt + of_ref, slopes[row])
        curvatures[row] = where(is_dosage, of_alt * by_alt + of_ref * by_ref, curvatures[row])
        probability = where(is_dosage, h_less_one * h_less_one * power(h * by_ref, dosage), probability)
    return probability


@device
def expected_code(tile: Tile, row: int, lane: int, codes: tuple[Vector, Vector, Vector], p: Vector) -> Vector:
    """The mean of the three calls' codes, given the reads and the ALT frequency. 0 with no reads."""
    ref, both, alt, read = _three(tile, row, lane)
    is_dosage, excess = alt < 0, _dosages(ref) - 1
    ref, both, alt = ref * ((1 - p) * (1 - p)), both * (2 * p * (1 - p)), alt * (p * p)
    mean = where(read, (ref * codes[0] + both * codes[1] + alt * codes[2]) / (ref + both + alt), 0)
    # A dosage lies between two calls.
    return where(is_dosage, codes[1] + excess * where(excess > 0, codes[2] - codes[1], codes[1] - codes[0]), mean)


@kernel
def likeliest_calls(words: Packed) -> Words:
    """A block of calls, missing where no genotype is likelier than the other two together. Dosages are rounded."""
    calls = np.zeros((len(words), words.shape[1], 2, TILE), np.uint64)
    for locus_tile in range(len(words)):
        for tile in range(words.shape[1]):
            for sample in range(TILE):
                for row in range(TILE):
                    word = words[locus_tile, tile, sample, row]
                    ref, alt = np.int16(word) + FLAT, np.int16(word >> 16) + FLAT
                    is_both = 2 * (ref + alt) < 3 * FLAT
                    has_ref = 2 * (ref - FLAT) < 3 * _PER_ALLELE if alt < 0 else is_both | (2 * ref > 3 * FLAT)
                    has_alt = 2 * (ref - FLAT) > _PER_ALLELE if alt < 0 else is_both | (2 * alt > 3 * FLAT)
                    calls[locus_tile, tile, HAS_REF, row] |= np.uint64(has_ref) << np.uint64(sample)
                    calls[locus_tile, tile, HAS_ALT, row] |= np.uint64(has_alt) << np.uint64(sample)
    return calls


@kernel
def count_heterozygous_shares(words: Packed, chosen: NDArray[np.bool_]) -> NDArray[np.int32]:
    """For each sample, a histogram over the chosen loci of L(heterozygote) / (that + L(homozygote of either kind))."""
    counts = np.zeros((words.shape[1] * TILE, SHARE_BINS), np.int32)
    for locus in np.flatnonzero(chosen):
        for sample in range(len(counts)):
            word = words[locus // TILE, sample // TILE, sample % TILE, locus % TILE]
            ref, alt = np.int16(word) + FLAT, np.int16(word >> 16) + FLAT
            # Neither a missing call nor a dosage tells.
            if word and alt >= 0:
                both = 3 * FLAT - ref - alt
                counts[sample, round((SHARE_BINS - 1) * both / (both + (ref + alt) / 2))] += 1
    return counts


@kernel
def dosage_variances(words: NDArray[Any]) -> NDArray[np.float64]:
    """For each locus, the sum of the least variances that genotypes with its dosages can have."""
    sums = np.zeros((len(words), TILE))
    for locus_tile in range(len(words)):
        for line in words[locus_tile].reshape(-1, TILE):
            for row in range(TILE):
                fraction = (line[row] & _PER_ALLELE - 1) / _PER_ALLELE
                sums[locus_tile, row] += fraction * (1 - fraction) * (line[row] >> 16 == _IS_DOSAGE)
    return sums.ravel()
