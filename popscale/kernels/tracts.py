"""The second layer: a chain of ancestries along each of a person's two haplotypes, which phase errors swap."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.simd import LANES, Vector, load, scratch, splat, store, where

#: A probability of 1, as a byte.
CERTAIN = 255


@device
def _margins(
    pairs: Vector, k: int, firsts: Vector, seconds: Vector, first_weights: Vector, second_weights: Vector
) -> Vector:
    """Sum out the second ancestry into `firsts` and the first into `seconds`, with weights. Returns the total."""
    total = splat(0)
    for a in range(k):
        firsts[a] = seconds[a] = splat(0)
        for b in range(k):
            firsts[a] += pairs[a * k + b] * second_weights[b]
            seconds[a] += pairs[b * k + a] * first_weights[b]
        total += firsts[a] * first_weights[a]
    return total


@device
def _swap(pairs: Vector, k: int, chance: Vector) -> None:
    for a in range(k):
        for b in range(a):
            flow = chance * (pairs[a * k + b] - pairs[b * k + a])
            pairs[a * k + b] -= flow
            pairs[b * k + a] += flow


@kernel
def ancestry_pairs(
    evidence: Floats, shares: Floats, switches: Floats, swaps: Floats, diploid: Floats
) -> tuple[Floats, Floats, Floats]:
    """Forward-backward over ordered pairs of ancestries. The last axis is people, padded to whole vectors.

    `evidence` is `[windows, 2, K, people]`. On entering window `w`, each haplotype redraws its ancestry from the
    person's `shares` with chance `switches[w]`, and then the two swap with chance `swaps[w]`.

    Returns the posterior `[windows, K * K, people]`; the expected redraws of each ancestry, `[windows, K, people]`;
    and `[windows, 2, people]` with the expected swaps of unlike ancestries, and the evidence's probability.
    """
    windows, _, k, people = evidence.shape
    posterior = np.empty((windows, k * k, people), np.float32)
    redraws = np.empty((windows, k, people), np.float32)
    events = np.empty((windows, 2, people), np.float32)
    pairs, earlier, share, ones = scratch(k * k), scratch(k * k), scratch(k), scratch(k)
    firsts, seconds, old_firsts, old_seconds, unswapped = scratch(k), scratch(k), scratch(k), scratch(k), scratch(k * k)
    for lane in range(0, people, LANES):
        can_swap = load(diploid, (lane,))
        for a in range(k):
            share[a], ones[a] = load(shares, (a, lane)), splat(1)
        for pair in range(k * k):
            pairs[pair] = share[pair // k] * share[pair % k]
        for w in range(windows):
            go, stay = switches[w], 1 - switches[w]
            _margins(pairs, k, firsts, seconds, ones, ones)
            for a in range(k):
                for b in range(k):
                    one_stays = firsts[a] * share[b] + share[a] * seconds[b]
                    pairs[a * k + b] = stay * (stay * pairs[a * k + b] + go * one_stays) + go * go * share[a] * share[b]
            _swap(pairs, k, can_swap * swaps[w])
            total = splat(0)
            for a in range(k):
                for b in range(k):
                    pairs[a * k + b] *= load(evidence, (w, 0, a, lane)) * load(evidence, (w, 1, b, lane))
                    total += pairs[a * k + b]
            store(events, (w, 1, lane), total)
            scale = 1 / total
            for pair in range(k * k):
                pairs[pair] *= scale
                store(posterior, (w, pair, lane), pairs[pair])

        for pair in range(k * k):
            pairs[pair] = splat(1)
        for w in range(windows - 1, -1, -1):
            go = switches[w]
            stay = 1 - switches[w]
            chance = can_swap * swaps[w]
            scale = 1 / load(events, (w, 1, lane))
            for a in range(k):
                for b in range(k):
                    at = a * k + b
                    earlier[at] = load(posterior, (w - 1, at, lane)) if w else share[a] * share[b]
                    store(posterior, (w, at, lane), load(posterior, (w, at, lane)) * pairs[at])
                    pairs[at] *= load(evidence, (w, 0, a, lane)) * load(evidence, (w, 1, b, lane)) * scale
                    unswapped[at] = pairs[at]
            _swap(pairs, k, chance)
            _margins(earlier, k, old_firsts, old_seconds, ones, ones)
            both = _margins(pairs, k, firsts, seconds, share, share)
            swapped = splat(0)
            for a in range(k):
                kept = splat(0)
                for b in range(k):
                    kept += old_seconds[b] * pairs[a * k + b] + old_firsts[b] * pairs[b * k + a]
                    swapped += earlier[a * k + b] * unswapped[b * k + a] if a != b else splat(0)
                store(redraws, (w, a, lane), go * share[a] * (stay * kept + go * (firsts[a] + seconds[a])))
            store(events, (w, 0, lane), where(chance > 0, stay * stay * chance * swapped, 0))
            for a in range(k):
                for b in range(k):
                    pairs[a * k + b] = stay * (stay * pairs[a * k + b] + go * (firsts[a] + seconds[b])) + go * go * both
    return posterior, redraws, events


def haplotype_margins(pairs: Floats) -> Floats:
    """`[windows, K * K, people]` as `[windows, K, haplotypes]`."""
    k = round(pairs.shape[1] ** 0.5)
    square = pairs.reshape(len(pairs), k, k, -1)
    return np.stack([square.sum(axis=2), square.sum(axis=1)], axis=3).reshape(len(pairs), k, -1)


@kernel
def best_pairs(pairs: Floats, diploid: NDArray[np.bool_]) -> NDArray[np.int8]:
    """`[haplotypes, windows]`: the likeliest pair of ancestries in its likelier order, or one and -2 for a haploid."""
    windows, k, people = len(pairs), round(pairs.shape[1] ** 0.5), pairs.shape[2]
    calls = np.empty((2 * people, windows), np.int8)
    for w in range(windows):
        for person in range(people):
            best, first, second = -1.0, 0, 0
            for a in range(k):
                alone = 0.0
                for b in range(k):
                    this, mirror = pairs[w, a * k + b, person], pairs[w, b * k + a, person]
                    alone += this
                    if diploid[person] and this >= mirror and this + mirror * (a != b) > best:
                        best, first, second = this + mirror * (a != b), a, b
                if not diploid[person] and alone > best:
                    best, first, second = alone, a, -2
            calls[2 * person, w], calls[2 * person + 1, w] = first, second
    return calls


@kernel
def fill_runs(runs: NDArray[np.int32], variants: Indices, first: int, values: NDArray[Any]) -> None:
    """Fill `[variants, haplotypes from first on]`, given rows of start, stop, haplotype and value, by their starts."""
    current = np.empty(values.shape[1], values.dtype)
    stops = np.zeros(values.shape[1], np.int32)
    taken = 0
    for row in range(len(variants)):
        variant, line = np.int32(variants[row]), values[row]
        while taken < len(runs) and runs[taken, 0] <= variant:
            at = runs[taken, 2] - first
            if 0 <= at < len(line):
                stops[at], current[at] = runs[taken, 1], runs[taken, 3]
            taken += 1
        for at in range(len(line)):
            line[at] = current[at] if variant < stops[at] else -1
