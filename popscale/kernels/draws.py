"""Simulated calls. Each draw is a hash of its place, so a cohort does not depend on how it is chunked."""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.jit import device, kernel

_FIELD = 21


@device
def splitmix(key: np.uint64, counter: int) -> np.uint64:
    """Draw number `counter` of the SplitMix64 stream that starts at `key`."""
    x = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@device
def _uniform(bits: np.uint64, field: int) -> np.float32:
    """One of the three uniform numbers that 64 random bits hold."""
    return np.float32(np.int32((bits >> np.uint64(field * _FIELD)) & np.uint64(2**_FIELD - 1))) / np.float32(2**_FIELD)


@kernel
def draw_calls(
    frequencies: NDArray[np.float32], keys: NDArray[np.uint64], proportions: NDArray[np.float32], missing: float
) -> NDArray[np.int8]:
    """`[loci, samples, 2]` alleles, given `[loci, K]` frequencies, a key per locus and `[K, samples]` proportions."""
    k, samples = proportions.shape
    calls = np.empty((len(frequencies), samples, 2), np.int8)
    h = np.empty(samples, np.float32)
    for locus in range(len(calls)):
        h[:] = 0
        for a in range(k):
            frequency = frequencies[locus, a]
            for sample in range(samples):
                h[sample] += frequency * proportions[a, sample]
        key = keys[locus]
        for sample in range(samples):
            bits = splitmix(key, sample)
            lost = -np.int8(_uniform(bits, 2) < np.float32(missing))
            calls[locus, sample, 0] = np.int8(_uniform(bits, 0) < h[sample]) | lost
            calls[locus, sample, 1] = np.int8(_uniform(bits, 1) < h[sample]) | lost
    return calls
