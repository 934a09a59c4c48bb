"""Calling and phasing one batch of people in one stretch of a contig."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.haplotypes import WORD, Bits
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.phasing import SLOTS, UNCERTAIN, agreed_phase, prefix_orders, rebuild_phase, redraw_haplotypes
from popscale.local.phase_sets import has_several_sets, turns_within_sets

#: Genotype probabilities are kept as parts of this.
WHOLE = 2**16 - 1

# A cycle rebuilds the phase a few times and then redraws everything. Large cohorts need only half the cycles.
_REBUILDS, _BURN_IN, _CYCLES, _MANY_PEOPLE = 3, 3, 24, 250
# Few reads leave a chain with errors that its people agree on, so the cycles are split among several.
_CHAINS = 4
# A rebuild jumps less, and forgives more mismatches, than the model does.
_PATIENCE, _LENIENCE = 0.4, 3.0
# Jumps for each cM are at first this over the number of haplotypes, as for 10,000 people of constant size.
_POPULATION_RATE = 400
# A homozygote needs no redrawing if its reads and its allele's frequency both leave so little doubt.
_READ_DOUBT, _DOUBT = 0.02, 1e-3
# Outside phase sets, the input's phase is kept for a person who has it at this share of their heterozygotes.
_MOSTLY_PHASED = 0.9
_FLAT = 0.34


@dataclass(frozen=True)
class Phased:
    #: `[people, 2, sites]` alleles, eight to a byte.
    alleles: NDArray[np.uint8]
    #: `[sites, people, 2]` chances of one and of two ALT alleles. It has no sites if every call was given.
    probabilities: NDArray[np.uint16]
    #: The chance that a haplotype changes state after each site.
    jumps: Doubles
    #: For each person, whether they had any call or read.
    seen: NDArray[np.bool_]


def _alone(likelihoods: Floats) -> Floats:
    """Each genotype's posterior from its own site, with the frequency found by expectation-maximisation."""
    p = np.full(likelihoods.shape[1], 0.2, np.float32)
    for _ in range(6):
        posterior = likelihoods * np.column_stack([(1 - p) ** 2, 2 * p * (1 - p), p * p])
        totals = posterior @ np.ones(3, np.float32)
        p = (((posterior @ np.arange(3, dtype=np.float32)) / totals).sum(axis=0) + 0.1) / (2 * len(posterior) + 0.2)
    return posterior / totals[..., None]


def _from_likelihoods(
    likelihoods: Floats, rng: np.random.Generator
) -> tuple[NDArray[np.uint8], list[NDArray[np.uint8]]]:
    """The codes, and each chain's first draw of the genotypes."""
    alone = _alone(likelihoods)
    codes = np.full(alone.shape[:2], UNCERTAIN, np.uint8)
    for count in (0, 2):
        codes[(alone[..., count] > 1 - _DOUBT) & (likelihoods[..., count] > 1 - _READ_DOUBT)] = count
    uniforms = (rng.random(codes.shape, np.float32) for _ in range(_CHAINS))
    drawn = ((each > alone[..., 0]).view(np.uint8) + (each > 1 - alone[..., 2]) for each in uniforms)
    return codes, [np.where(codes == UNCERTAIN, each, codes) for each in drawn]


def _from_calls(calls: NDArray[np.int8], rng: np.random.Generator) -> tuple[NDArray[np.uint8], list[NDArray[np.uint8]]]:
    first, second = np.ascontiguousarray(calls.transpose(2, 1, 0))
    second = np.where(second < -1, first, second)
    counts, missing = (first > 0).view(np.uint8) + (second > 0), (first < 0) | (second < 0)
    p = np.where(missing, 0, counts).sum(axis=0) / np.maximum(2 * (~missing).sum(axis=0), 1)
    counts[missing] = rng.binomial(2, p[missing.nonzero()[1]])
    return np.where(missing, np.uint8(UNCERTAIN), counts), [counts]


def _packed(alleles: NDArray[Any]) -> Bits:
    """From `[people, 2, sites]`."""
    padded = np.pad(alleles.reshape(-1, alleles.shape[2]), ((0, 0), (0, -alleles.shape[2] % WORD)))
    return np.packbits(padded, axis=1, bitorder="little").view(np.uint32).T.copy()


def _phased_at_random(counts: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.bool_]:
    first = (counts == 2) | ((counts == 1) & rng.integers(2, size=counts.shape, dtype=bool))
    return np.stack([first, counts > first], axis=1)


def _keep_given_phase(
    alleles: NDArray[np.uint8], calls: NDArray[np.int8], phased: NDArray[np.bool_], sets: NDArray[Any]
) -> None:
    """Turn each stretch to agree with the last heterozygote that the input phases."""
    heterozygous = ((calls[..., 0] > 0) != (calls[..., 1] > 0)) & ((calls[..., 0] | calls[..., 1]) >= 0)
    given = heterozygous & phased
    given &= (sets >= 0) | (given.sum(axis=0) > _MOSTLY_PHASED * heterozygous.sum(axis=0))
    for person in np.flatnonzero(given.any(axis=0)):
        at = np.flatnonzero(given[:, person] & (alleles[person, 0] != alleles[person, 1]))
        if len(at):
            turns = turns_within_sets(alleles[person, 0, at] != (calls[at, person, 0] > 0), sets[at, person])
            turned = turns.repeat(np.diff([0, *at[1:], len(calls)]))
            alleles[person] = np.where(turned, alleles[person, ::-1], alleles[person])


class _Chain:
    """Everyone's haplotypes, and the rate of jumps, which is learned as it goes."""

    def __init__(self, counts: NDArray[np.uint8], known: Bits, cm: Doubles, rng: np.random.Generator) -> None:
        self.haplotypes = np.hstack([_packed(_phased_at_random(counts, rng)), known])
        self._own, self._cm, self._rng, self._backward = 2 * len(counts), cm, rng, False
        # Li and Stephens's chance of a mutation, from Watterson's estimator.
        count = self.haplotypes.shape[1]
        theta = 1 / (np.log(count) + 0.5)
        self._rate = _POPULATION_RATE / min(count, SLOTS)
        self._error = theta / (theta + count) / 2

    def _state(self) -> tuple[Bits, NDArray[np.int32], NDArray[np.int32]]:
        return self.haplotypes, *prefix_orders(self.haplotypes[: None if self.haplotypes.shape[1] > SLOTS + 2 else 0])

    def own(self) -> Bits:
        return self.haplotypes[:, : self._own].copy()

    def _key(self) -> np.uint64:
        return self._rng.integers(2**64, dtype=np.uint64)

    def rebuild(self, times: int) -> list[Bits]:
        """Phase the present genotypes afresh, from alternate ends, and return each outcome."""
        alleles = np.unpackbits(self.own().T.copy().view(np.uint8), axis=1, count=len(self._cm), bitorder="little")
        counts, outcomes = alleles[::2] + alleles[1::2], []
        for _ in range(times):
            self._backward = not self._backward
            rates = _PATIENCE * self._rate, _LENIENCE * self._error
            rebuild_phase(*self._state(), counts, self._cm, *rates, self._backward, self._key())
            outcomes.append(self.own())
        return outcomes

    def redraw(self, codes: NDArray[np.uint8], evidence: Floats, genotypes: Floats) -> Doubles:
        jumps = redraw_haplotypes(
            *self._state(), codes, evidence, self._cm, self._rate, self._error, self._key(), genotypes
        )
        self._rate = float((jumps.sum() + 1) / (self._own * np.ptp(self._cm) + 1 / self._rate))
        return jumps


def _sample(
    codes: NDArray[np.uint8],
    starts: list[NDArray[np.uint8]],
    evidence: Floats,
    known: Bits,
    cm: Doubles,
    rng: np.random.Generator,
) -> tuple[Bits, Floats, Doubles]:
    """From a chain for each start: the haplotypes after burn-in, and the mean genotype probabilities and jumps."""
    genotypes = np.zeros((len(codes) * (codes == UNCERTAIN).any(), len(cm), 3), np.float32)
    votes = []
    jumps = []
    for counts in starts:
        chain = _Chain(counts, known, cm, rng)
        chain.rebuild(_REBUILDS)
        for cycle in range(-_BURN_IN, _CYCLES // len(starts) // (1 if len(codes) <= _MANY_PEOPLE else 2)):
            rebuilt = chain.rebuild(_REBUILDS)
            found = chain.redraw(codes, evidence, genotypes[: None if cycle >= 0 else 0])
            if cycle >= 0:
                votes += [*rebuilt[1:], chain.own()]
                jumps.append(found)
    return np.array(votes), np.divide(genotypes, len(jumps), dtype=np.float32), np.mean(jumps, axis=0)


def _settled(
    calls: NDArray[np.int8], phased: NDArray[np.bool_], sets: NDArray[Any] | None, likelihoods: Floats | None
) -> NDArray[np.bool_]:
    """Who has both haplotypes given at every site, unless that is everyone."""
    first, second = calls[..., 0], calls[..., 1]
    settled = ((phased | (first == second)) & ((first | second) >= 0)).all(axis=0)
    if sets is not None:
        settled &= ~has_several_sets(calls, phased, sets)
    if likelihoods is not None:
        settled[settled] = (likelihoods[:, settled] == 1).any(axis=2).all(axis=0)
    return settled & ~settled.all()


def impute(
    cm: Doubles,
    stream: list[int],
    calls: NDArray[np.int8],
    phased: NDArray[np.bool_],
    likelihoods: Floats | None,
    sets: NDArray[Any] | None = None,
) -> Phased:
    """From `[sites, people, ...]` likelihoods, or with none from the calls. `sets` are the phase sets, or -1."""
    rng, settled = np.random.default_rng(stream), _settled(calls, phased, sets, likelihoods)
    alleles = np.empty((len(settled), 2, len(cm)), np.uint8)
    alleles[settled] = calls[:, settled].transpose(1, 2, 0) > 0
    rest, seen = ~settled if settled.any() else slice(None), np.ones(len(settled), bool)
    if likelihoods is None:
        evidence, (codes, starts) = np.empty((0, 0, 3), np.float32), _from_calls(calls[:, rest], rng)
        seen[rest] = (codes != UNCERTAIN).any(axis=1)
    else:
        evidence = np.ascontiguousarray(likelihoods[:, rest].swapaxes(0, 1)) + np.float32(1e-6)
        codes, starts = _from_likelihoods(evidence, rng)
        seen[rest] = evidence.max(axis=(1, 2)) > _FLAT
    rounds, genotypes, jumps = _sample(codes, starts, evidence, _packed(alleles[settled]), cm, rng)

    probabilities = np.zeros((len(cm) * bool(len(genotypes)), len(settled), 2), np.uint16)
    if len(genotypes):
        for count in (1, 2):
            probabilities[:, rest, count - 1] = WHOLE * (genotypes[..., count] + (codes == count)).clip(max=1).T
        probabilities[:, ~seen] = 0
        codes = np.where(codes == UNCERTAIN, genotypes.argmax(axis=2).astype(np.uint8), codes)
    agreed = agreed_phase(rounds, codes)
    sets = np.broadcast_to(np.int8(-1), phased.shape) if sets is None else sets
    _keep_given_phase(agreed, calls[:, rest], phased[:, rest], sets[:, rest])
    alleles[rest] = agreed
    return Phased(np.packbits(alleles, axis=2), probabilities, jumps / (2 * len(codes)), seen)
