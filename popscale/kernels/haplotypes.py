"""Haplotypes as bits: `[words, 2, haplotypes]`, with 32 sites to a word, and a person's two side by side.

An allele that is not known is 0 in both planes, or 1 in the first if only its phase is unknown.
"""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.jit import kernel
from popscale.kernels.likelihood import Floats
from popscale.kernels.linkage import Indices

Bits = NDArray[np.uint32]
ALLELES, KNOWN = 0, 1
WORD = 32


@kernel
def pack_haplotypes(
    calls: NDArray[np.int8], phased: NDArray[np.bool_], swapped: NDArray[np.bool_], first_bit: int
) -> Bits:
    """From `[sites, people * 2]` calls. Any ALT is 1, or at a `swapped` site REF is."""
    bits = np.zeros((-(-(first_bit + len(calls)) // WORD), 2, calls.shape[1]), np.uint32)
    for site in range(len(calls)):
        word, shift = (first_bit + site) // WORD, np.uint32((first_bit + site) % WORD)
        line, alleles, known, flip = calls[site], bits[word, ALLELES], bits[word, KNOWN], swapped[site]
        for person in range(calls.shape[1] // 2):
            one, two = line[2 * person], line[2 * person + 1]
            unsure = ((one > 0) != (two > 0)) & (one >= 0) & (two >= 0) & ~phased[site, person]
            alleles[2 * person] |= np.uint32(unsure | ((one >= 0) & ((one > 0) != flip))) << shift
            alleles[2 * person + 1] |= np.uint32(unsure | ((two >= 0) & ((two > 0) != flip))) << shift
            known[2 * person] |= np.uint32((one >= 0) & ~unsure) << shift
            known[2 * person + 1] |= np.uint32((two >= 0) & ~unsure) << shift
    return bits


@kernel
def cut_windows(bits: Bits, edges: Indices) -> Bits:
    """A word for the sites between each two edges."""
    windows = np.empty((len(edges) - 1, 2, bits.shape[2]), np.uint32)
    for w in range(len(windows)):
        word, shift = edges[w] // WORD, np.uint64(edges[w] % WORD)
        mask = np.uint64((1 << (edges[w + 1] - edges[w])) - 1)
        for plane in range(2):
            low = bits[word, plane]
            high = bits[min(word + 1, len(bits) - 1), plane]
            line = windows[w, plane]
            for at in range(len(line)):
                line[at] = ((np.uint64(low[at]) | np.uint64(high[at]) << np.uint64(WORD)) >> shift) & mask
    return windows


def unpacked(windows: Bits, sizes: Indices) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The two planes as `[haplotypes, sites]`, given each window's number of sites."""
    flags = np.unpackbits(np.ascontiguousarray(windows.transpose(1, 2, 0)).view(np.uint8), axis=2, bitorder="little")
    alleles, known = flags[:, :, (np.arange(WORD) < sizes[:, None]).ravel()]
    return alleles & known, known


@kernel
def weighted_counts(windows: Bits, sizes: Indices, cells: Indices, weights: NDArray[np.uint8]) -> Floats:
    """`[2, sites, K]`: the ALT alleles and the known ones, summed with `[cells, K, haplotypes]` weights."""
    counts, site = np.empty((2, sizes.sum(), weights.shape[1]), np.float32), 0
    for w in range(len(windows)):
        alleles, known = windows[w, ALLELES], windows[w, KNOWN]
        for bit in range(sizes[w]):
            mask = np.uint32(1 << bit)
            for a in range(weights.shape[1]):
                weight, alts, seen = weights[cells[w], a], np.int32(0), np.int32(0)
                for at in range(len(weight)):
                    share = np.int32(weight[at]) if np.uint32(known[at] & mask) else np.int32(0)
                    seen = np.int32(seen + share)
                    alts = np.int32(alts + (share if np.uint32(alleles[at] & mask) else np.int32(0)))
                counts[0, site, a], counts[1, site, a] = alts, seen
            site += 1
    return counts
