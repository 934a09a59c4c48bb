"""The first layer on uncertain haplotypes: each person's pair is redrawn as two mosaics of everyone else's.

Haplotypes are `[words, haplotypes]` alleles. Any past the people's own are only copied from. A person's site is *open*
if it is heterozygous or uncertain. A *step* of their chains is one open site with the closed ones around it in its
word, or a whole word that has none.
"""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.copying import matches
from popscale.kernels.draws import splitmix
from popscale.kernels.haplotypes import WORD, Bits
from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.simd import (
    LANES,
    Vector,
    any_bit,
    count_bits,
    differing,
    load,
    load_words,
    scratch,
    splat,
    store,
    total,
    where,
)

#: A call's code is its count of ALT alleles, or this.
UNCERTAIN = 3
#: The most donors that a person copies from at any site.
SLOTS = 64

_NEIGHBOURS, _MOST_HALVINGS = 4, 18
_SAVED, _FORGETTING, _SHARPNESS = 16, 0.35, 1.5
# Keeps the messages clear of float32's slow subnormal numbers.
_TINY = 1e-25
# What is kept of each step. Its terms begin with the evidence for donors that have 0, 1 and 2 ALT alleles.
_WORD, _CLOSED, _SITE, _OPEN = range(4)
_JUMP, _STAY, _ONE, _BOTH = range(3, 7)
_SUMS, _FITS, _BESIDE = range(3)


@kernel
def prefix_orders(haplotypes: Bits) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """After each word, the haplotypes sorted by their alleles read backwards (Durbin's PBWT), and each one's rank."""
    orders = np.empty(haplotypes.shape, np.int32)
    ranks = np.empty(haplotypes.shape, np.int32)
    order = np.arange(haplotypes.shape[1])
    spare = np.empty(haplotypes.shape[1], np.int64)
    starts = np.empty(257, np.int64)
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
        for slot in range(haplotypes.shape[1] - 2):
            donors[word, slot] = haplotypes[word, slot + 2 * (slot >= 2 * person)]


@device
def _neighbours(
    haplotypes: Bits, orders: NDArray[np.int32], ranks: NDArray[np.int32], person: int, slot_of: Indices, donors: Bits
) -> None:
    """Fill each slot with a run of neighbours in the PBWT. A newcomer replaces the one that was seen longest ago."""
    words, count = haplotypes.shape
    holders = np.empty(SLOTS, np.int64)
    since = np.zeros(SLOTS, np.int64)
    seen = np.full(SLOTS, -words, np.int32)
    for slot in range(SLOTS):
        holders[slot] = (2 * person + 2 + slot) % count
        slot_of[holders[slot]] = slot
    for word in range(words):
        for candidate in range(4 * _NEIGHBOURS):
            offset = (1 + candidate // 4) * (1 if candidate & 2 else -1)
            rank = ranks[word, 2 * person + (candidate & 1)] + offset
            if not 0 <= rank < count or orders[word, rank] // 2 == person:
                continue
            slot = slot_of[orders[word, rank]]
            if slot < 0:
                oldest = np.int32(2**30)
                for each in range(SLOTS):
                    oldest = min(oldest, np.int32(seen[each] * SLOTS + each))
                slot = int(oldest) & (SLOTS - 1)
                handover = max(since[slot], (seen[slot] + word + 1) // 2)
                for earlier in range(since[slot], handover):
                    donors[earlier, slot] = haplotypes[earlier, holders[slot]]
                slot_of[holders[slot]] = -1
                holders[slot], since[slot] = orders[word, rank], handover
                slot_of[holders[slot]] = slot
            seen[slot] = word
    for slot in range(SLOTS):
        for word in range(since[slot], words):
            donors[word, slot] = haplotypes[word, holders[slot]]
        slot_of[holders[slot]] = -1


@device
def _choose_donors(
    haplotypes: Bits, orders: NDArray[np.int32], ranks: NDArray[np.int32], person: int, slot_of: Indices, donors: Bits
) -> None:
    if haplotypes.shape[1] - 2 > SLOTS:
        _neighbours(haplotypes, orders, ranks, person, slot_of, donors)
    else:
        _everyone_else(haplotypes, person, donors)


@device
def _has(donors: Bits, word: int, lane: int, bit: int) -> Vector:
    """Which of a vector of donors have ALT at a site."""
    return any_bit(differing(load_words(donors, (word, lane)), 0, bit))


@device
def _jump(rate: float, here: float, there: float) -> float:
    distance = rate * abs(here - there) + 1e-6
    return distance / (1 + distance)


@device
def _list_steps(codes: NDArray[np.uint8], steps: Indices) -> int:
    """Fill the steps, and return their number."""
    count = 0
    for word in range(-(-len(codes) // WORD)):
        size, opened, first = min(WORD, len(codes) - word * WORD), 0, 0
        for bit in range(size):
            opened |= (codes[word * WORD + bit] & 1) << bit
        while first < size:
            lowest = opened & -opened
            opened ^= lowest
            bit = count_bits(lowest - 1) if lowest else size // 2
            stop = (bit + count_bits((opened & -opened) - 1) + 1) // 2 if opened else size
            steps[count, _WORD], steps[count, _CLOSED] = word, (1 << stop) - (1 << first) - lowest
            steps[count, _SITE], steps[count, _OPEN] = word * WORD + bit, lowest
            count, first = count + 1, stop
    return count


@device
def _uniform(stream: np.uint64, counter: int) -> float:
    return (splitmix(stream, counter) >> np.uint64(11)) * 2.0**-53


@device
def _pick(odds: Floats, count: int, uniform: float) -> int:
    whole = 0.0
    for option in range(count):
        whole += odds[option]
    left, chosen = uniform * whole, 0
    for option in range(count):
        if odds[option] > 0:
            chosen, left = option, left - odds[option]
            if left < 0:
                break
    return chosen


@device
def _evidence(code: int, likelihoods: Floats, person: int, site: int) -> tuple[float, float, float]:
    """The likelihood of 0, 1 and 2 ALT alleles."""
    if code != UNCERTAIN:
        return 0.0, 1.0, 0.0
    if not len(likelihoods):
        return 1.0, 1.0, 1.0
    return (
        np.float64(likelihoods[person, site, 0]),
        np.float64(likelihoods[person, site, 1]),
        np.float64(likelihoods[person, site, 2]),
    )


@device
def _forward(
    homozygous: Bits,
    donors: Bits,
    count: int,
    steps: Indices,
    length: int,
    halvings: float,
    terms: Floats,
    trail: Floats,
    saved: Floats,
) -> None:
    """The forward messages over ordered pairs of donors. They are symmetric, and each row follows from its own past.

    So only every few are `saved` whole. `terms` and `trail` keep what `_recall` needs to rebuild any entry between.
    """
    width = donors.shape[1]
    pairs, real = np.zeros((count, width), np.float32), np.zeros(width, np.float32)
    real[:count] = 1
    trail[0, _SUMS], whole = 0, np.float32(1)
    for t in range(length):
        word, jump, step = steps[t, _WORD], terms[t, _JUMP], trail[t]
        stay = np.float32(1) - jump
        both_stay, one_jumps, both_jump = stay * stay / whole, stay * jump / (whole * count), (jump / count) ** 2
        terms[t, _STAY], terms[t, _ONE], terms[t, _BOTH] = both_stay, one_jumps, both_jump
        if t % _SAVED == 0:
            for row in range(count):
                for lane in range(0, width, LANES):
                    store(saved, (t // _SAVED, row, lane), load(pairs, (row, lane)))
        for lane in range(0, width, LANES):
            line = load_words(donors, (word, lane))
            store(
                step,
                (_FITS, lane),
                matches(line, homozygous[word], steps[t, _CLOSED], halvings, _MOST_HALVINGS) * load(real, (lane,)),
            )
        everything = splat(0)
        for lane in range(0, width, LANES):
            is_alt, fits = _has(donors, word, lane, steps[t, _OPEN]), load(step, (_FITS, lane))
            with_ref = fits * where(is_alt, terms[t, 1], terms[t, 0])
            with_alt = fits * where(is_alt, terms[t, 2], terms[t, 1])
            store(step, (_BESIDE, lane), with_ref)
            store(step, (_BESIDE + 1, lane), with_alt)
            arriving, sums = load(step, (_SUMS, lane)) * one_jumps + both_jump, splat(0)
            for row in range(count):
                beside = load(step, (_BESIDE + (donors[word, row] & steps[t, _OPEN] > 0), lane)) * step[_FITS, row]
                value = (
                    load(pairs, (row, lane)) * both_stay + (arriving + step[_SUMS, row] * one_jumps)
                ) * beside + _TINY
                store(pairs, (row, lane), value)
                sums += value
            store(trail, (t + 1, _SUMS, lane), sums)
            everything += sums
        whole = total(everything)


@device
def _recall(
    donors: Bits, steps: Indices, terms: Floats, trail: Floats, saved: Floats, row: int, last: int, rows: Floats
) -> None:
    """Rebuild one row of the forward messages, from the last that was saved up to step `last`."""
    for lane in range(0, donors.shape[1], LANES):
        value = load(saved, (last // _SAVED, row, lane))
        for t in range(last - last % _SAVED, last + 1):
            beside = (
                load(trail, (t, _BESIDE + (donors[steps[t, _WORD], row] & steps[t, _OPEN] > 0), lane))
                * trail[t, _FITS, row]
            )
            arriving = (load(trail, (t, _SUMS, lane)) + trail[t, _SUMS, row]) * terms[t, _ONE] + terms[t, _BOTH]
            value = (value * terms[t, _STAY] + arriving) * beside + _TINY
            store(rows, (t % _SAVED, lane), value)


@kernel
def redraw_haplotypes(
    haplotypes: Bits,
    orders: NDArray[np.int32],
    ranks: NDArray[np.int32],
    codes: NDArray[np.uint8],
    likelihoods: Floats,
    cm: Doubles,
    rate: float,
    error: float,
    key: np.uint64,
    genotypes: Floats,
) -> Doubles:
    """One round of Gibbs sampling, in place. Returns how many chains jumped after each site.

    Each person's pair of donors is drawn along the whole stretch by forward filtering and backward sampling, and
    then their open alleles, which differ from the donors' with chance `error`. Donors change `rate` times a cM.
    `codes` is `[people, sites]`. `likelihoods`, and `genotypes` to which each uncertain call's conditional is
    added, are `[people, sites, 3]` or have no people.
    """
    people, sites = codes.shape
    count = min(SLOTS, haplotypes.shape[1] - 2)
    width = -(-count // LANES) * LANES
    donors = np.zeros((len(haplotypes), width), np.uint32)
    slot_of = np.full(haplotypes.shape[1], -1, np.int64)
    steps, terms = np.empty((sites, 4), np.int64), np.empty((sites, 7), np.float32)
    trail = np.empty((sites + 1, 4, width), np.float32)
    saved = np.empty((sites // _SAVED + 1, count, width), np.float32)
    rows = np.empty((_SAVED, width), np.float32)
    odds = np.empty(4, np.float32)
    jumps = np.zeros(sites)
    right = 1 - error
    for person in range(people):
        _choose_donors(haplotypes, orders, ranks, person, slot_of, donors)
        length, stream = _list_steps(codes[person], steps), splitmix(key, person)
        for t in range(length):
            ref, both, alt = (
                _evidence(codes[person, steps[t, _SITE]], likelihoods, person, steps[t, _SITE])
                if steps[t, _OPEN]
                else (1.0, 1.0, 1.0)
            )
            terms[t, 0] = ref * right * right + 2 * both * right * error + alt * error * error
            terms[t, 1] = (ref + alt) * right * error + both * (right * right + error * error)
            terms[t, 2] = alt * right * right + 2 * both * right * error + ref * error * error
            terms[t, _JUMP] = _jump(rate, cm[steps[t, _SITE]], cm[steps[t - 1, _SITE]]) if t else 1
        _forward(haplotypes[:, 2 * person], donors, count, steps, length, -np.log2(error), terms, trail, saved)

        first, second, recalled = -1, -1, -1
        for t in range(length - 1, -1, -1):
            sums, moves = trail[t + 1, _SUMS], 3
            if t < length - 1:
                if recalled != first or t % _SAVED == _SAVED - 1:
                    _recall(donors, steps, terms, trail, saved, first, t, rows)
                    recalled = first
                odds[0], odds[3] = rows[t % _SAVED, second] * terms[t + 1, _STAY], terms[t + 1, _BOTH]
                odds[1], odds[2] = sums[first] * terms[t + 1, _ONE], sums[second] * terms[t + 1, _ONE]
                moves = _pick(odds, 4, _uniform(stream, 4 * t))
                jumps[(steps[t, _SITE] + steps[t + 1, _SITE] - 1) // 2] += (moves + 1) // 2
            if moves:
                kept = (
                    first if moves == 1 else second if moves == 2 else _pick(sums, count, _uniform(stream, 4 * t + 1))
                )
                _recall(donors, steps, terms, trail, saved, kept, t, rows)
                other, recalled = _pick(rows[t % _SAVED], count, _uniform(stream, 4 * t + 2)), kept
                first, second = (other, kept) if moves == 2 else (kept, other)
            word, site, opened = steps[t, _WORD], steps[t, _SITE], steps[t, _OPEN]
            if opened:
                ref, both, alt = _evidence(codes[person, site], likelihoods, person, site)
                one = right if donors[word, first] & opened else error
                two = right if donors[word, second] & opened else error
                odds[0] = ref * (1 - one) * (1 - two)
                odds[1] = both * (1 - one) * two
                odds[2] = both * one * (1 - two)
                odds[3] = alt * one * two
                for option in range(4 if codes[person, site] == UNCERTAIN and len(genotypes) else 0):
                    genotypes[person, site, (option + 1) // 2] += odds[option] / (odds[0] + odds[1] + odds[2] + odds[3])
                option = _pick(odds, 4, _uniform(stream, 4 * t + 3))
                haplotypes[word, 2 * person] = haplotypes[word, 2 * person] & ~opened | opened * (option >> 1)
                haplotypes[word, 2 * person + 1] = haplotypes[word, 2 * person + 1] & ~opened | opened * (option & 1)
    return jumps


@kernel
def rebuild_phase(
    haplotypes: Bits,
    orders: NDArray[np.int32],
    ranks: NDArray[np.int32],
    counts: NDArray[np.uint8],
    cm: Doubles,
    rate: float,
    error: float,
    backward: bool,
    key: np.uint64,
) -> None:
    """Phase each person afresh from one end, in place, looking ahead only at their homozygous sites.

    Under Gibbs sampling, people who share a wrong phase hold each other to it. This lets it go.
    """
    people, sites = counts.shape
    count = min(SLOTS, haplotypes.shape[1] - 2)
    vectors, halvings = -(-count // LANES), -np.log2(error)
    donors = np.zeros((len(haplotypes), vectors * LANES), np.uint32)
    slot_of = np.full(haplotypes.shape[1], -1, np.int64)
    steps, chances = np.empty((sites, 4), np.int64), np.ones(sites + 1, np.float32)
    ahead = np.empty((sites, 2, vectors * LANES), np.float32)
    even = np.zeros(vectors * LANES, np.float32)
    heads, fits, even[:count] = scratch(2 * vectors), np.empty((2, 2), np.float32), 1 / count
    for person in range(people):
        _choose_donors(haplotypes, orders, ranks, person, slot_of, donors)
        length, stream = _list_steps(counts[person], steps), splitmix(key, person)
        path = steps[:length][::-1] if backward else steps[:length]
        ahead[length - 1, 0] = 1
        for t in range(length - 1, -1, -1):
            word, mean = path[t, _WORD], splat(0)
            for lane in range(0, vectors * LANES, LANES):
                fit = matches(
                    load_words(donors, (word, lane)),
                    haplotypes[word, 2 * person],
                    path[t, _CLOSED],
                    halvings,
                    _MOST_HALVINGS,
                )
                store(ahead, (t, 1, lane), where(load(even, (lane,)) > 0, fit, 0))
                mean += load(ahead, (t, 0, lane)) * fit * load(even, (lane,))
            if t:
                chances[t] = _jump(rate, cm[path[t, _SITE]], cm[path[t - 1, _SITE]])
                scale = (np.float32(1) - chances[t]) / total(mean)
                for lane in range(0, vectors * LANES, LANES):
                    store(
                        ahead,
                        (t - 1, 0, lane),
                        load(ahead, (t, 0, lane)) * load(ahead, (t, 1, lane)) * scale + chances[t],
                    )

        for at in range(2 * vectors):
            heads[at] = splat(1)
        for t in range(length):
            word, opened = path[t, _WORD], path[t, _OPEN]
            for copy in range(2):
                mass = refs = alts = splat(0)
                for at in range(vectors):
                    mass += heads[2 * at + copy]
                stay = (np.float32(1) - chances[t]) / total(mass)
                for at in range(vectors):
                    head = (heads[2 * at + copy] * stay + load(even, (at * LANES,)) * chances[t]) * load(
                        ahead, (t, 1, at * LANES)
                    )
                    is_alt = _has(donors, word, at * LANES, opened)
                    both = head * load(ahead, (t, 0, at * LANES))
                    heads[2 * at + copy] = head
                    refs = refs + where(is_alt, 0, both)
                    alts = alts + where(is_alt, both, 0)
                ref, alt = total(refs), total(alts)
                fits[copy, 0], fits[copy, 1] = ref + error * alt, alt + error * ref
            odds = (np.float64(fits[0, 1]) * fits[1, 0] / (np.float64(fits[0, 0]) * fits[1, 1])) ** _SHARPNESS
            first = _uniform(stream, t) * (1 + odds) < odds
            for copy in range(2 if opened else 0):
                alt = first != copy
                haplotypes[word, 2 * person + copy] = haplotypes[word, 2 * person + copy] & ~opened | opened * alt
                for at in range(vectors):
                    heads[2 * at + copy] *= where(
                        _has(donors, word, at * LANES, opened), 1 if alt else error, error if alt else 1
                    )


@kernel
def agreed_phase(rounds: Bits, counts: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """`[people, 2, sites]` alleles with these counts of ALT, phased by a vote of `[rounds, words, haplotypes]`.

    Which haplotype is which differs between rounds, so each votes by how it agreed on the last few heterozygotes.
    """
    alleles = np.empty((len(counts), 2, counts.shape[1]), np.uint8)
    trust = np.empty(len(rounds))
    votes = np.empty(len(rounds))
    for person in range(len(counts)):
        trust[:], trust[0] = 0, 1e-3
        for site in range(counts.shape[1]):
            first = counts[person, site] // 2
            if counts[person, site] == 1:
                word, bit, tally = site // WORD, site % WORD, 0.0
                for each in range(len(rounds)):
                    votes[each] = (rounds[each, word, 2 * person] >> bit & 1) - 1.0 * (
                        rounds[each, word, 2 * person + 1] >> bit & 1
                    )
                    tally += votes[each] * trust[each]
                first = int(tally > 0)
                for each in range(len(rounds)):
                    trust[each] += _FORGETTING * abs(votes[each]) * (votes[each] * (2 * first - 1) - trust[each])
            alleles[person, 0, site], alleles[person, 1, site] = first, counts[person, site] - first
    return alleles
