"""Both layers, for one batch of people in one chunk."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.genome import REACH_CM
from popscale.kernels.copying import copying_evidence, donor_weights, opposite_homozygotes
from popscale.kernels.haplotypes import KNOWN
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.simd import LANES
from popscale.kernels.tracts import CERTAIN, ancestry_pairs, best_pairs, haplotype_margins
from popscale.local.haplotypes import People
from popscale.local.layout import Chunk
from popscale.local.similarity import are_related
from popscale.variables import MISSING

# Jumps between donors for each cM, and at the least for each window.
_JUMPS_PER_CM, _LEAST_JUMP = 20, 0.02
# Relatives are looked for in each stretch of this length.
_STRETCH_CM = 4.0


class Rates(NamedTuple):
    generations: float
    #: Phase switch errors for each cM.
    switch_errors: float
    #: The power to which the evidence is raised, for the LD that the first layer misses.
    power: float


class Donors(NamedTuple):
    columns: Indices
    labelled: NDArray[np.bool_]
    #: `[cells, K, haplotypes]`, from 0 to `CERTAIN`.
    ancestry: NDArray[np.uint8]


@dataclass(frozen=True)
class Tally:
    """What each person's chains did in a core: `[people, K]` redraws, phase switches, and the cM open to each."""

    redraws: Doubles
    switches: Doubles
    haplotype_cm: Doubles
    mixed_cm: Doubles


@dataclass(frozen=True)
class Painting:
    """A core, with haplotypes as the input phases them."""

    #: `[groups, K, haplotypes]`, from 0 to `CERTAIN`.
    probabilities: NDArray[np.uint8]
    #: The haplotype, first cell and ancestry of each run of calls.
    runs: NDArray[np.int32]
    #: `[people, K]` expected cM.
    lengths: Doubles


def _allowed(
    chunk: Chunk, targets: People, columns: Indices, people: People, donors: Donors
) -> tuple[NDArray[np.uint64], Indices]:
    """Whom each person may copy in each stretch: not themselves, nor an unlabelled relative, who would echo them."""
    stretches = (chunk.window_cm // _STRETCH_CM - chunk.window_cm[0] // _STRETCH_CM).astype(np.int64)
    opposites = opposite_homozygotes(targets.windows, people.windows, stretches)
    barred = are_related(opposites) & ~donors.labelled
    barred |= (columns[:, None] == donors.columns)[:, None]
    flags = np.pad((~barred).repeat(2, axis=2), ((0, 0), (0, 0), (0, -2 * len(donors.columns) % 64)))
    return np.packbits(flags, axis=2, bitorder="little").view(np.uint64), stretches


def _evidence(chunk: Chunk, targets: People, columns: Indices, people: People, donors: Donors, power: float) -> Floats:
    """`[cells, 2, K, people]`, padded to whole vectors."""
    stays = (1 - _LEAST_JUMP) * np.exp(-_JUMPS_PER_CM * np.diff(chunk.window_cm, prepend=-np.inf, append=np.inf))
    padded = np.pad(people.windows, ((0, 0), (0, 0), (0, -people.windows.shape[2] % 64)))
    weights = donor_weights(padded, chunk.window_cells, donors.ancestry)
    allowed, stretches = _allowed(chunk, targets, columns, people, donors)
    logs = np.log(
        copying_evidence(targets.windows, padded, weights, allowed, stretches, (1 - stays).astype(np.float32))
    )
    if len(logs) > len(chunk.cell_cm):
        logs = np.add.reduceat(logs, np.flatnonzero(np.diff(chunk.window_cells, prepend=-1)))
    # Each window was predicted twice, from the left and from the right. The floor keeps products inside float32.
    tempered = np.exp(np.maximum((logs - logs.max(axis=1, keepdims=True)) * np.float32(power / 2), -12))
    cells, k, haplotypes = tempered.shape
    evidence = np.ones((cells, 2, k, -(-haplotypes // (2 * LANES)) * LANES), np.float32)
    evidence[..., : haplotypes // 2] = tempered.reshape(cells, k, -1, 2).transpose(0, 3, 1, 2)
    return evidence


def _out_of_reach(chunk: Chunk, targets: People) -> NDArray[np.bool_]:
    """`[core cells, haplotypes]`: where a person has no allele near enough to tell an ancestry by."""
    seen = np.pad((targets.windows[:, KNOWN, ::2] > 0).cumsum(axis=0, dtype=np.int32), ((1, 0), (0, 0)))
    first, stop = (np.searchsorted(chunk.window_cm, chunk.cell_cm[chunk.inner] + way) for way in (-REACH_CM, REACH_CM))
    return (seen[first] == seen[stop]).repeat(2, axis=1)


class Batch(NamedTuple):
    """What is known of some people before their chains are run."""

    columns: Indices
    #: `[people, K]`
    shares: Doubles
    donors: Donors
    rates: Rates

    def _chains(self, chunk: Chunk, targets: People, people: People) -> tuple[Floats, Tally, Doubles]:
        """The core's posterior of pairs, its tally, and each cell's cM."""
        evidence = _evidence(chunk, targets, self.columns, people, self.donors, self.rates.power)
        count = len(self.columns)
        inner = chunk.inner
        gaps = np.diff(chunk.cell_cm, prepend=chunk.cell_cm[0])
        padding = (0, evidence.shape[3] - count)
        shares = np.pad(self.shares.T, ((0, 0), padding), "edge")
        diploid = np.pad(targets.diploid, padding)
        chances = -np.expm1(-self.rates.generations * gaps / 100), -np.expm1(-2 * self.rates.switch_errors * gaps) / 2
        arguments = (np.ascontiguousarray(each, np.float32) for each in (shares, *chances, diploid))
        pairs, redraws, events = (each[inner, :, :count] for each in ancestry_pairs(evidence, *arguments))
        k = len(shares)
        mixed = gaps[inner] @ (1 - pairs[:, :: k + 1].sum(axis=1)) * targets.diploid
        open_cm = np.full(count, 200 * chances[0][inner].sum() / self.rates.generations)
        tally = Tally(redraws.sum(axis=0, dtype=float).T, events[:, 0].sum(axis=0, dtype=float), open_cm, mixed)
        return pairs, tally, (np.gradient(chunk.cell_cm) if len(gaps) > 1 else np.ones(1))[inner]

    def learn(self, chunk: Chunk, targets: People, people: People) -> tuple[NDArray[np.uint8], Tally]:
        """As donors, these people's ancestry in the core."""
        pairs, tally, _ = self._chains(chunk, targets, people)
        return np.rint(CERTAIN * haplotype_margins(pairs)).astype(np.uint8), tally

    def tally(self, chunk: Chunk, targets: People, people: People) -> Tally:
        return self._chains(chunk, targets, people)[1]

    def paint(self, chunk: Chunk, targets: People, people: People) -> Painting:
        pairs, _, widths = self._chains(chunk, targets, people)
        margins = haplotype_margins(pairs)
        calls = best_pairs(np.ascontiguousarray(pairs), targets.diploid)
        margins[:, :, 2 * np.flatnonzero(~targets.diploid) + 1] = 0
        if (unknown := _out_of_reach(chunk, targets)).any():
            margins *= ~unknown[:, None]
            calls[unknown.T] = MISSING
        firsts = np.flatnonzero(np.diff(chunk.cell_groups[chunk.inner], prepend=-1))
        means = (
            np.add.reduceat(margins, firsts) / np.diff(firsts, append=len(margins)).astype(np.float32)[:, None, None]
        )
        haplotypes, cells = np.nonzero(np.diff(calls, axis=1, prepend=np.int8(-100)))
        runs = np.column_stack([haplotypes, cells + chunk.core.start, calls[haplotypes, cells]]).astype(np.int32)
        lengths = np.einsum("c,ckh->hk", widths.astype(np.float32), margins).astype(float)
        return Painting(np.rint(CERTAIN * means).astype(np.uint8), runs, lengths[::2] + lengths[1::2])
