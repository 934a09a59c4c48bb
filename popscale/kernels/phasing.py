"""The first layer on uncertain haplotypes: each person's pair is redrawn as two mosaics of everyone else's.

Haplotypes are `[words, haplotypes]` alleles. A person's site is *open* if it is heterozygous or uncertain. A *step*
of their chains is one open site with the closed ones around it in its word, or a whole word that has none.
"""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.copying import emission, mismatch_cost
from popscale.kernels.draws import splitmix
from popscale.kernels.haplotypes import WORD, Bits
from popscale.kernels.jit import device, kernel, summing_kernel
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.simd import count_bits

#: A call's code is its count of ALT alleles, or this.
UNCERTAIN = 3
#: The most donors that a person copies from at any site.
SLOTS = 128

_NEIGHBOURS = 4
_WORD, _CLOSED, _SITE, _OPEN = range(4)


@kernel
def prefix_orders(haplotypes: Bits) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """After each word, the haplotypes sorted by their alleles read backwards (Durbin's PBWT), and each one's rank."""
    orders, ranks = np.empty(haplotypes.shape, np.int32), np.empty(haplotypes.shape, np.int32)
    order, spare, starts = (
        np.arange(haplotypes.shape[1]),
        np.empty(haplotypes.shape[1], np.int64),
        np.empty(257, np.int64),
    )
    for word in range(len(haplotypes)):
        for shift in range(0, WORD, 8):
            starts[:] = 0
            for at in order:
                starts[(haplotypes[word, at] >> shift & 255) + 1] += 1
            for byte in range(256):
                starts[byte + 1] += starts[byte]
            for at in order:
                byte = haplotypes[word, at] >> shift & 255
                spare[starts[byte]] = at
                starts[byte] += 1
            order, spare = spare, order
        for rank in range(len(order)):
            orders[word, rank], ranks[word, order[rank]] = order[rank], rank
    return orders, ranks


@device
def _everyone_else(haplotypes: Bits, person: int, donors: Bits) -> None:
    for word in range(len(donors)):
        for slot in range(donors.shape[1]):
            donors[word, slot] = haplotypes[word, slot + 2 * (slot >= 2 * person)]


@device
def _neighbours(
    haplotypes: Bits, orders: NDArray[np.int32], ranks: NDArray[np.int32], person: int, slot_of: Indices, donors: Bits
) -> None:
    """Fill each slot with a run of neighbours in the PBWT. A newcomer replaces the one that was seen longest ago."""
    words, count = haplotypes.shape
    holders, since, seen = np.empty(SLOTS, np.int64), np.zeros(SLOTS, np.int64), np.full(SLOTS, -words, np.int32)
    for slot in range(SLOTS):
        holders[slot] = (2 * person + 2 + slot) % count
        slot_of[holders[slot]] = slot
    for word in range(words):
        for candidate in range(4 * _NEIGHBOURS):
            offset = (1 + candidate // 4) * (1 if candidate & 2 else -1)
            rank = ranks[word, 2 * person + (candidate & 1)] + offset
            if not 0 <= rank < count or orders[word, rank] // 2 == person:
                continue
            if (slot := slot_of[orders[word, rank]]) < 0:
                oldest = np.int32(2**30)
                for each in range(SLOTS):
                    oldest = min(oldest, np.int32(seen[each] * SLOTS + each))
                slot = oldest & (SLOTS - 1)
                handover = max(since[slot], (seen[slot] + word + 1) // 2)
                for earlier in range(since[slot], handover):
                    donors[earlier, slot] = haplotypes[earlier, holders[slot]]
                slot_of[holders[slot]], holders[slot], since[slot] = -1, orders[word, rank], handover
                slot_of[holders[slot]] = slot
            seen[slot] = word
    for slot in range(SLOTS):
        for word in range(since[slot], words):
            donors[word, slot] = haplotypes[word, holders[slot]]
        slot_of[holders[slot]] = -1


@device
def _list_steps(codes: NDArray[np.uint8], steps: Indices) -> int:
    count = 0
    for word in range(-(-len(codes) // WORD)):
        size, first, last = min(WORD, len(codes) - word * WORD), 0, -1
        for bit in range(size + 1):
            if bit < size and not codes[word * WORD + bit] & 1:
                continue
            if last >= 0 or bit == size:
                stop = size if bit == size else (last + bit + 1) // 2
                opened = 1 << last if last >= 0 else 0
                steps[count, _WORD], steps[count, _CLOSED] = word, (1 << stop) - (1 << first) - opened
                steps[count, _SITE], steps[count, _OPEN] = word * WORD + (last if last >= 0 else size // 2), opened
                count, first = count + 1, stop
            last = bit
    return count


@device
def _choose(odds: Doubles, power: float, uniform: float) -> int:
    if power != 1:
        most = odds.max()
        for option in range(8):
            odds[option] = (odds[option] / most) ** 2
            odds[option] *= odds[option] if power > 2 else 1
    left, option = uniform * odds.sum(), 0
    while option < 7 and (left >= odds[option]):
        left -= odds[option]
        option += 1
    return option if odds[option] > 0 else int(odds.argmax())


@summing_kernel
def redraw_haplotypes(
    haplotypes: Bits,
    orders: NDArray[np.int32],
    ranks: NDArray[np.int32],
    codes: NDArray[np.uint8],
    likelihoods: Floats,
    cm: Doubles,
    rate: float,
    error: float,
    power: float,
    backward: bool,
    key: np.uint64,
    genotypes: Floats,
) -> Doubles:
    """One round of Gibbs sampling, in place. Returns the expected jumps in the stretch that begins at each site.

    At each open site in turn it draws both alleles, and which of the two tails follows each, from their conditional
    raised to `power` (1, 2 or 4). `codes` is `[people, sites]`. `likelihoods` and `genotypes`, to which the
    conditional is added, are `[people, sites, 3]`, or have no people. Donors change `rate` times a cM.
    """
    people, sites = codes.shape
    count = min(SLOTS, 2 * people - 2)
    donors, slot_of = np.empty((len(haplotypes), count), np.uint32), np.full(2 * people, -1, np.int64)
    steps, chances = np.empty((sites + 1, 4), np.int64), np.empty(sites + 2, np.float32)
    ahead, behind, odds = np.empty((sites + 1, 2, count), np.float32), np.empty((2, count), np.float32), np.empty(8)
    jumps, fits, cost, wrong = (
        np.zeros(sites + 1),
        np.empty((2, 2, 2)),
        mismatch_cost(-np.log2(error)),
        np.float32(error),
    )
    one, flat = np.float32(1), np.float32(1 / count)
    for person in range(people):
        if count < 2 * people - 2:
            _neighbours(haplotypes, orders, ranks, person, slot_of, donors)
        else:
            _everyone_else(haplotypes, person, donors)
        total = _list_steps(codes[person], steps)
        path = steps[:total][::-1] if backward else steps[:total]
        chances[0] = chances[total] = 1
        for t in range(1, total):
            distance = rate * abs(cm[path[t, _SITE]] - cm[path[t - 1, _SITE]]) + 1e-6
            chances[t] = distance / (1 + distance)

        ahead[total - 1], scale0, scale1 = 1, one, one
        for t in range(total - 1, 0, -1):
            line, closed, opened = donors[path[t, _WORD]], np.uint32(path[t, _CLOSED]), np.uint32(path[t, _OPEN])
            first, second = haplotypes[path[t, _WORD], 2 * person], haplotypes[path[t, _WORD], 2 * person + 1]
            later0, later1, now0, now1 = ahead[t, 0], ahead[t, 1], ahead[t - 1, 0], ahead[t - 1, 1]
            sum0 = sum1 = np.float32(0)
            for d in range(count):
                shared = emission(count_bits(np.uint32((line[d] ^ first) & closed)), cost)
                now0[d] = later0[d] * shared * (wrong if np.uint32((line[d] ^ first) & opened) else one)
                now1[d] = later1[d] * shared * (wrong if np.uint32((line[d] ^ second) & opened) else one)
                sum0 += now0[d]
                sum1 += now1[d]
            jump = chances[t]
            scale0, scale1 = (one - jump) / (sum0 * flat), (one - jump) / (sum1 * flat)
            for d in range(count):
                now0[d], now1[d] = now0[d] * scale0 + jump, now1[d] * scale1 + jump

        behind[:], tails, was0, was1 = 0, 0, np.uint32(0), np.uint32(0)
        head0, head1, line, opened, stream = behind[0], behind[1], donors[0], np.uint32(0), splitmix(key, person)
        for t in range(total):
            word, site, jump = path[t, _WORD], path[t, _SITE], chances[t]
            sum0 = sum1 = np.float32(1e-30)
            for d in range(count):
                head0[d] *= wrong if np.uint32((line[d] ^ was0) & opened) else one
                head1[d] *= wrong if np.uint32((line[d] ^ was1) & opened) else one
                sum0 += head0[d]
                sum1 += head1[d]
            if t:
                # The messages ahead have a mean of 1, so the last step's fits give the chance that this one jumped.
                chance = jump * (sum0 / fits[0, tails, int(was0 > 0)] + sum1 / fits[1, 1 - tails, int(was1 > 0)])
                low, high = min(site, path[t - 1, _SITE]), max(site, path[t - 1, _SITE])
                share = min(chance, 2.0) / (cm[high] - cm[low] + 1e-6)
                jumps[low] += share
                jumps[high] -= share
            line, closed, opened = donors[word], np.uint32(path[t, _CLOSED]), np.uint32(path[t, _OPEN])
            first, tail0, tail1 = haplotypes[word, 2 * person], ahead[t, 0], ahead[t, 1]
            scale0, scale1, fresh = (one - jump) / sum0, (one - jump) / sum1, jump * flat
            ref00 = ref01 = ref10 = ref11 = alt00 = alt01 = alt10 = alt11 = np.float32(0)
            for d in range(count):
                shared = emission(count_bits(np.uint32((line[d] ^ first) & closed)), cost)
                head0[d] = h0 = (head0[d] * scale0 + fresh) * shared
                head1[d] = h1 = (head1[d] * scale1 + fresh) * shared
                is_alt = np.float32(np.uint32(line[d] & opened) > 0)
                alt0, alt1 = h0 * is_alt, h1 * is_alt
                ref0, ref1 = h0 - alt0, h1 - alt1
                ref00 += ref0 * tail0[d]
                ref01 += ref0 * tail1[d]
                ref10 += ref1 * tail0[d]
                ref11 += ref1 * tail1[d]
                alt00 += alt0 * tail0[d]
                alt01 += alt0 * tail1[d]
                alt10 += alt1 * tail0[d]
                alt11 += alt1 * tail1[d]
            for head, tail, ref, alt in (
                (0, 0, ref00, alt00),
                (0, 1, ref01, alt01),
                (1, 0, ref10, alt10),
                (1, 1, ref11, alt11),
            ):
                fits[head, tail, 0], fits[head, tail, 1] = ref + error * alt, alt + error * ref
            if not opened:
                continue

            code, whole = codes[person, site], 0.0
            for option in range(8):
                crossed, a, b = option >> 2, option >> 1 & 1, option & 1
                evidence = (
                    float(a + b == 1)
                    if code != UNCERTAIN
                    else likelihoods[person, site, a + b]
                    if len(likelihoods)
                    else 1.0
                )
                odds[option] = evidence * fits[0, crossed, a] * fits[1, 1 - crossed, b]
                whole += odds[option]
            if code == UNCERTAIN and len(genotypes):
                for option in range(8):
                    genotypes[person, site, (option >> 1 & 1) + (option & 1)] += odds[option] / whole
            option = _choose(odds, power, (splitmix(stream, t) >> np.uint64(11)) * 2.0**-53)
            tails, was0, was1 = option >> 2, np.uint32(opened * (option >> 1 & 1)), np.uint32(opened * (option & 1))
            haplotypes[word, 2 * person] = haplotypes[word, 2 * person] & ~opened | was0
            haplotypes[word, 2 * person + 1] = haplotypes[word, 2 * person + 1] & ~opened | was1

    density = 0.0
    for site in range(sites - 1):
        density += jumps[site]
        jumps[site] = max(density, 0.0) * (cm[site + 1] - cm[site])
    jumps[sites - 1] = 0
    return jumps[:sites]
