"""Calling and phasing one batch of people in one stretch of a contig."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.haplotypes import WORD, Bits
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.phasing import SLOTS, UNCERTAIN, prefix_orders, redraw_haplotypes

#: Genotype probabilities are kept as parts of this.
WHOLE = 2**16 - 1

# Rounds that forget the start, that average the genotypes, and then the powers at which the phase sets.
_BURN_IN, _AVERAGED, _COOLING = 10, 10, (1, 2, 2, 2, 4, 4, 4, 4)
# Jumps for each cM are at first this over the number of haplotypes, as for 10,000 people of constant size.
_POPULATION_RATE = 400
# A homozygote needs no redrawing if its reads and its allele's frequency both leave so little doubt.
_READ_DOUBT, _DOUBT = 0.02, 1e-3
# The input's own phase is kept for a person who has it at this share of their heterozygotes.
_MOSTLY_PHASED = 0.9


@dataclass(frozen=True)
class Phased:
    #: `[people, 2, sites]` alleles, eight to a byte.
    alleles: NDArray[np.uint8]
    #: `[sites, people, 2]` chances of one and of two ALT alleles. It has no sites if every call was given.
    probabilities: NDArray[np.uint16]
    #: The expected number of haplotypes that change state after each site.
    jumps: Doubles


def _alone(likelihoods: Floats) -> Floats:
    """Each genotype's posterior from its own site, with the frequency found by expectation-maximisation."""
    p = np.full(likelihoods.shape[1], 0.2, np.float32)
    for _ in range(6):
        posterior = likelihoods * np.column_stack([(1 - p) ** 2, 2 * p * (1 - p), p * p])
        totals = posterior @ np.ones(3, np.float32)
        p = (((posterior @ np.arange(3, dtype=np.float32)) / totals).sum(axis=0) + 0.1) / (2 * len(posterior) + 0.2)
    return posterior / totals[..., None]


def _from_likelihoods(likelihoods: Floats, rng: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The codes, and a first draw of the genotypes."""
    alone = _alone(likelihoods)
    codes = np.full(alone.shape[:2], UNCERTAIN, np.uint8)
    for count in (0, 2):
        codes[(alone[..., count] > 1 - _DOUBT) & (likelihoods[..., count] > 1 - _READ_DOUBT)] = count
    uniform = rng.random(codes.shape, np.float32)
    drawn = (uniform > alone[..., 0]).view(np.uint8) + (uniform > 1 - alone[..., 2])
    return codes, np.where(codes == UNCERTAIN, drawn, codes)


def _from_calls(calls: NDArray[np.int8], rng: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    first, second = np.ascontiguousarray(calls.transpose(2, 1, 0))
    second = np.where(second < -1, first, second)
    counts, missing = (first > 0).view(np.uint8) + (second > 0), (first < 0) | (second < 0)
    p = np.where(missing, 0, counts).sum(axis=0) / np.maximum(2 * (~missing).sum(axis=0), 1)
    counts[missing] = rng.binomial(2, p[missing.nonzero()[1]])
    return np.where(missing, np.uint8(UNCERTAIN), counts), counts


def _packed(counts: NDArray[np.uint8], first_is_alt: NDArray[Any]) -> Bits:
    """Haplotypes with these genotypes, and this phase at the heterozygotes."""
    first = (counts == 2) | ((counts == 1) & first_is_alt.astype(bool))
    alleles = np.stack([first, counts > first], axis=1).reshape(2 * len(counts), -1)
    padded = np.pad(alleles, ((0, 0), (0, -alleles.shape[1] % WORD)))
    return np.packbits(padded, axis=1, bitorder="little").view(np.uint32).T.copy()


def _unpacked(haplotypes: Bits, sites: int) -> NDArray[np.uint8]:
    return np.unpackbits(haplotypes.T.copy().view(np.uint8), axis=1, count=sites, bitorder="little").reshape(
        -1, 2, sites
    )


def _keep_given_phase(alleles: NDArray[np.uint8], calls: NDArray[np.int8], phased: NDArray[np.bool_]) -> None:
    """Turn each stretch to agree with the last heterozygote that the input phases."""
    heterozygous = ((calls[..., 0] > 0) != (calls[..., 1] > 0)) & ((calls[..., 0] | calls[..., 1]) >= 0)
    given = heterozygous & phased
    for person in np.flatnonzero(given.sum(axis=0) > _MOSTLY_PHASED * heterozygous.sum(axis=0)):
        at = np.flatnonzero(given[:, person] & (alleles[person, 0] != alleles[person, 1]))
        if len(at):
            turned = (alleles[person, 0, at] != (calls[at, person, 0] > 0)).repeat(np.diff([0, *at[1:], len(calls)]))
            alleles[person] = np.where(turned, alleles[person, ::-1], alleles[person])


class _Sampler:
    def __init__(
        self, codes: NDArray[np.uint8], counts: NDArray[np.uint8], cm: Doubles, rng: np.random.Generator
    ) -> None:
        self.codes, self.haplotypes = codes, _packed(counts, rng.integers(2, size=counts.shape, dtype=np.uint8))
        self._cm, self._rng, self._rounds, count = cm, rng, 0, 2 * len(codes)
        # Li and Stephens's chance of a mutation, from Watterson's estimator.
        theta = 1 / (np.log(count) + 0.5)
        self._rate, self._error = _POPULATION_RATE / min(count, SLOTS), theta / (theta + count) / 2

    def redraw(self, likelihoods: Floats, power: float, genotypes: Floats) -> Doubles:
        self._rounds += 1
        orders = prefix_orders(self.haplotypes if self.haplotypes.shape[1] > SLOTS + 2 else self.haplotypes[:0])
        settings = (
            self._rate,
            self._error,
            float(power),
            self._rounds % 2 == 0,
            self._rng.integers(2**64, dtype=np.uint64),
        )
        jumps = redraw_haplotypes(self.haplotypes, *orders, self.codes, likelihoods, self._cm, *settings, genotypes)
        self._rate = float((jumps.sum() + 1) / (self.haplotypes.shape[1] * np.ptp(self._cm) + 1 / self._rate))
        return jumps


def impute(
    cm: Doubles, stream: list[int], calls: NDArray[np.int8], phased: NDArray[np.bool_], likelihoods: Floats | None
) -> Phased:
    """From `[sites, people, ...]` likelihoods, or with none from the calls."""
    rng, nothing = np.random.default_rng(stream), np.empty((0, 0, 3), np.float32)
    evidence = nothing if likelihoods is None else np.ascontiguousarray(likelihoods.swapaxes(0, 1)) + np.float32(1e-6)
    codes, counts = _from_calls(calls, rng) if likelihoods is None else _from_likelihoods(evidence, rng)
    sampler, uncertain = _Sampler(codes, counts, cm, rng), codes == UNCERTAIN
    genotypes = np.zeros((*codes.shape, 3), np.float32) if uncertain.any() else nothing
    for _ in range(_BURN_IN):
        sampler.redraw(evidence, 1, nothing)
    jumps = np.mean([sampler.redraw(evidence, 1, genotypes) for _ in range(_AVERAGED)], axis=0)

    probabilities = np.empty((0, 0, 2), np.uint16)
    if len(genotypes):
        sampler.codes = np.where(uncertain, genotypes.argmax(axis=2).astype(np.uint8), codes)
        sampler.haplotypes = _packed(sampler.codes, _unpacked(sampler.haplotypes, len(cm))[:, 0])
        chances = (
            genotypes[..., count] * np.float32(WHOLE / _AVERAGED) + np.float32(WHOLE) * (codes == count)
            for count in (1, 2)
        )
        probabilities = np.stack([each.clip(max=WHOLE).astype(np.uint16).T for each in chances], axis=2)
    for power in _COOLING:
        sampler.redraw(nothing, power, nothing)
    alleles = _unpacked(sampler.haplotypes, len(cm))
    _keep_given_phase(alleles, calls, phased)
    return Phased(np.packbits(alleles, axis=2), probabilities, jumps)
