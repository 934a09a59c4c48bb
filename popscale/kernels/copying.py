"""The first layer: each haplotype is a mosaic of the others, and jumps between them at recombinations.

Haplotypes come as `[windows, 2, haplotypes]` words of up to 32 SNPs: their alleles, and which are known.
"""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.haplotypes import ALLELES, KNOWN, Bits
from popscale.kernels.jit import device, kernel, summing_kernel
from popscale.kernels.likelihood import Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.simd import count_bits, float_of_bits
from popscale.kernels.tracts import CERTAIN

# Targets that share each window's donors while those are in the cache.
_TOGETHER = 8
_ONE, _HALVING = 127 << 23, 1 << 23
# Each mismatch halves a donor's chance so many times. Those in one window come together, so there is a limit.
_HALVINGS, _MOST_HALVINGS = 7, 10
# Each ancestry also copies from all donors alike, as if it had so many more.
_BORROWED = 4


@device
def mismatch_cost(halvings: float) -> np.int32:
    return np.int32(min(halvings, 30) * _HALVING)


@device
def emission(mismatches: int, cost: np.int32, most_halvings: int = 24) -> np.float32:
    """About `2^-(mismatches * halvings)`, by lowering the exponent of 1."""
    total = np.int32(np.int32(min(np.int32(mismatches), np.int32(8))) * cost)
    return float_of_bits(np.int32(_ONE - min(total, np.int32(most_halvings * _HALVING))))


@summing_kernel
def donor_weights(donors: Bits, cells: Indices, ancestry: NDArray[np.uint8]) -> Floats:
    """`[windows, K, donors]`, summing to 1 over donors. One that is mostly unknown would match anything, so has none."""
    count, k = donors.shape[2], ancestry.shape[1]
    weights, known, pooled = (
        np.empty((len(donors), k, count), np.float32),
        np.empty(count, np.int32),
        np.empty(count, np.float32),
    )
    for w in range(len(donors)):
        most = np.int32(0)
        for d in range(count):
            known[d], pooled[d] = count_bits(donors[w, KNOWN, d]), 0.01 * CERTAIN
            most = max(most, known[d])
        for a in range(k):
            for d in range(count):
                pooled[d] += ancestry[cells[w], a, d]
        total = np.float32(0)
        for d in range(count):
            pooled[d] *= np.float32(4 * known[d] >= 3 * most)
            total += pooled[d]
        borrowed = np.float32(_BORROWED * CERTAIN) / total
        for a in range(k):
            weight, own, total = weights[w, a], ancestry[cells[w], a], np.float32(0)
            for d in range(count):
                weight[d] = np.float32(own[d]) * np.float32(pooled[d] > 0) + borrowed * pooled[d]
                total += weight[d]
            for d in range(count):
                weight[d] *= np.float32(1) / total
    return weights


@summing_kernel
def copying_evidence(
    targets: Bits, donors: Bits, weights: Floats, allowed: Floats, stretches: Indices, jumps: Floats
) -> Floats:
    """`[windows, K, targets]`: the probability of each window given those before, and given those after, multiplied.

    Under each ancestry a target copies donors in proportion to their `weights`, `[windows, K, donors]`, if they are
    `allowed[target's person, stretch of the window]`. `jumps[w]` is the chance of a jump into window `w`.
    """
    windows, k, count = weights.shape
    evidence, cost = np.ones((windows, k, targets.shape[2]), np.float32), mismatch_cost(_HALVINGS)
    states, scales = np.empty((_TOGETHER, k, count), np.float32), np.empty((_TOGETHER, k), np.float32)
    emissions = np.empty(count, np.float32)
    for first in range(0, targets.shape[2], _TOGETHER):
        for backward in range(2):
            states[:], scales[:] = 1, 1
            for step in range(windows):
                w = windows - 1 - step if backward else step
                jump = jumps[w + backward]
                for slot in range(min(_TOGETHER, targets.shape[2] - first)):
                    target = first + slot
                    alleles, known = targets[w, ALLELES, target], targets[w, KNOWN, target]
                    open_to = allowed[target // 2, stretches[w]]
                    for d in range(count):
                        differing = np.uint32((donors[w, ALLELES, d] ^ alleles) & donors[w, KNOWN, d] & known)
                        emissions[d] = emission(count_bits(differing), cost, _MOST_HALVINGS)
                    for a in range(k):
                        state, weight = states[slot, a], weights[w, a]
                        stay, before, after = (
                            (np.float32(1) - jump) * scales[slot, a],
                            np.float32(1e-30),
                            np.float32(1e-30),
                        )
                        for d in range(count):
                            prior = (state[d] * stay + jump) * open_to[d]
                            state[d] = prior * emissions[d]
                            before += prior * weight[d]
                            after += state[d] * weight[d]
                        scales[slot, a] = np.float32(1) / after
                        evidence[w, a, target] *= after / before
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
