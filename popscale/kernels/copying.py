"""The first layer: each haplotype is a mosaic of the others, and jumps between them at recombinations.

Haplotypes come as `[windows, 2, haplotypes]` words of up to 32 SNPs: their alleles, and which are known.
"""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.haplotypes import ALLELES, KNOWN, Bits
from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.simd import (
    LANES,
    Vector,
    count_bits,
    differing,
    halved_per_bit,
    load,
    load_bits,
    load_words,
    scratch,
    splat,
    store,
    total,
    where,
)
from popscale.kernels.tracts import CERTAIN

# Targets that share each window's donors while those are in the cache.
_TOGETHER = 8
# Each mismatch halves a donor's chance so many times. Those in one window come together, so there is a limit.
_HALVINGS, _MOST_HALVINGS = 7, 10
# Each ancestry also copies from all donors alike, as if it had so many more.
_BORROWED = 4


@device
def matches(donors: Vector, alleles: int, sites: Vector, halvings: float, most: float) -> Vector:
    """The chance of these alleles at some of a word's sites, under each donor, relative to a perfect match."""
    return halved_per_bit(differing(donors, alleles, sites), halvings, most)


@kernel
def donor_weights(donors: Bits, cells: Indices, ancestry: NDArray[np.uint8]) -> Floats:
    """`[windows, K, donors]`, summing to 1 over donors. A mostly unknown one would match anything, so has none."""
    count, k = ancestry.shape[2], ancestry.shape[1]
    weights = np.zeros((len(donors), k, donors.shape[2]), np.float32)
    usable, pooled = np.empty(count, np.int32), np.empty(count, np.int32)
    for w in range(len(donors)):
        most, everyone, known, shares = np.int32(0), np.int32(0), donors[w, KNOWN], ancestry[cells[w]]
        for d in range(count):
            usable[d], pooled[d] = count_bits(known[d]), 2
            most = max(most, usable[d])
        for a in range(k):
            for d in range(count):
                pooled[d] += shares[a, d]
        for d in range(count):
            usable[d] = 4 * usable[d] >= 3 * most
            everyone = np.int32(everyone + pooled[d] * usable[d])
        for a in range(k):
            own = np.int32(_BORROWED * CERTAIN)
            for d in range(count):
                own = np.int32(own + shares[a, d] * usable[d])
            scale = np.float32(1 / own)
            borrowed = np.float32(_BORROWED * CERTAIN / everyone)
            weight = weights[w, a]
            for d in range(count):
                weight[d] = (
                    (np.float32(shares[a, d]) + borrowed * np.float32(pooled[d])) * scale * np.float32(usable[d])
                )
    return weights


@kernel
def copying_evidence(
    targets: Bits, donors: Bits, weights: Floats, allowed: NDArray[np.uint64], stretches: Indices, jumps: Floats
) -> Floats:
    """`[windows, K, targets]`: the probability of each window given those before, times that given those after.

    Under each ancestry a target copies donors in proportion to their `weights`, if their bit is set in
    `allowed[target's person, stretch of the window]`. `jumps[w]` is the chance of a jump into window `w`. Donors
    are padded to a multiple of 64.
    """
    windows, k, count = weights.shape
    vectors = count // LANES
    evidence = np.ones((windows, k, targets.shape[2]), np.float32)
    scales = np.empty((_TOGETHER, k), np.float32)
    states, fits = np.empty((_TOGETHER, k, count + LANES), np.float32), scratch(vectors)
    # Vectors that straddle cache lines take twice as long.
    aligned = (16 - np.int64(states.ctypes.data) // 4 % 16) % 16
    for first in range(0, targets.shape[2], _TOGETHER):
        for backward in range(2):
            states[:], scales[:] = 1, 1
            for step in range(windows):
                w = windows - 1 - step if backward else step
                jump = jumps[w + backward]
                for slot in range(min(_TOGETHER, targets.shape[2] - first)):
                    target = first + slot
                    alleles, known = targets[w, ALLELES, target], targets[w, KNOWN, target]
                    for at in range(vectors):
                        both = differing(load_words(donors, (w, KNOWN, at * LANES)), 0, known)
                        theirs = load_words(donors, (w, ALLELES, at * LANES))
                        # With no weight to hold it down, an unknown donor's state would overflow.
                        is_usable = load(weights, (w, 0, at * LANES)) > 0
                        fits[at] = where(is_usable, matches(theirs, alleles, both, _HALVINGS, _MOST_HALVINGS), 0)
                    for a in range(k):
                        stay = (np.float32(1) - jump) * scales[slot, a]
                        before = splat(1e-30)
                        after = splat(1e-30)
                        for at in range(vectors):
                            place = (slot, a, aligned + at * LANES)
                            is_open = load_bits(allowed, (target // 2, stretches[w], 0), at * LANES)
                            prior = where(is_open, load(states, place) * stay + jump, 0)
                            weight = load(weights, (w, a, at * LANES))
                            state = prior * fits[at]
                            store(states, place, state)
                            before += prior * weight
                            after += state * weight
                        scales[slot, a] = np.float32(1) / total(after)
                        evidence[w, a, target] /= scales[slot, a] * total(before)
    return evidence


@device
def _homozygous(window: Bits, person: int) -> tuple[np.uint32, np.uint32]:
    """The sites where a person has only ALT, and only REF."""
    first, second = window[KNOWN, 2 * person], window[KNOWN, 2 * person + 1]
    one, two = window[ALLELES, 2 * person], window[ALLELES, 2 * person + 1]
    alt, ref = (one & first) | (two & second), (~one & first) | (~two & second)
    return np.uint32(alt & ~ref), np.uint32(ref & ~alt)


@kernel
def opposite_homozygotes(targets: Bits, donors: Bits, stretches: Indices) -> NDArray[np.int32]:
    """`[target people, stretches, donor people]`: at how many SNPs two people share no allele."""
    counts = np.zeros((targets.shape[2] // 2, stretches[-1] + 1, donors.shape[2] // 2), np.int32)
    alts, refs = np.empty(counts.shape[2], np.uint32), np.empty(counts.shape[2], np.uint32)
    for w in range(len(stretches)):
        for donor in range(len(alts)):
            alts[donor], refs[donor] = _homozygous(donors[w], donor)
        for person in range(len(counts)):
            (alt, ref), row = _homozygous(targets[w], person), counts[person, stretches[w]]
            for donor in range(len(alts)):
                row[donor] += count_bits(np.uint32((alt & refs[donor]) | (ref & alts[donor])))
    return counts
