"""Learning the donors' ancestry, the generations and each person's proportions, and then painting everyone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from popscale import progress
from popscale.engine.checkpoint import Checkpoints
from popscale.kernels.likelihood import Doubles
from popscale.kernels.linkage import Indices
from popscale.kernels.tracts import CERTAIN
from popscale.local.haplotypes import Haplotypes, Job
from popscale.local.layout import Chunk
from popscale.local.painting import Batch, Donors, Painting, Rates, Tally
from popscale.local.panel import Panel

FIRST_GENERATIONS, _FIRST_SWITCH_ERRORS = 12.0, 0.05
_FEWEST_GENERATIONS, MOST_GENERATIONS, _MOST_SWITCH_ERRORS = 1.0, 300.0, 20.0
# Phasing made these haplotypes look like their donors, which hides its errors. So assume at least so many a cM.
_OWN_SWITCH_ERRORS = 2.5
# Expectation-maximisation creeps, so each rate's step is raised to this power.
_HASTE = 1.8
# Learning ends when the donors' probabilities and the generations move by less than these shares.
_SETTLED, _SETTLED_GENERATIONS, _MOST_ROUNDS = 0.004, 0.06, 14
_DONORS_PER_TASK, _PEOPLE_PER_TASK, _ROUGH_DONORS = 128, 256, 64
# A label is worth so many tracts of its ancestry, and leaves each other one this share.
_LABEL_WEIGHT, _STRAY = 50.0, 0.002


@dataclass(frozen=True)
class Learned:
    #: The donors', as in `Donors`.
    ancestry: NDArray[np.uint8]
    #: `[sets of labels, people, K]`. Contigs that could not be linked have labels of their own.
    redraws: Doubles
    generations: float
    switch_errors: float
    rounds: int = 0
    done: bool = False

    @classmethod
    def starting_at(cls, ancestry: NDArray[np.uint8], label_sets: int, people: int, generations: float) -> "Learned":
        return cls(ancestry, np.zeros((label_sets, people, ancestry.shape[1])), generations, _FIRST_SWITCH_ERRORS)


def _hastened(step: float) -> float:
    return float(np.clip(step**_HASTE, 0.3, 3))


def _stick_breaking(counts: Doubles) -> Doubles:
    """The posterior mean of the ancestries' weights, with Beta(1, 1) breaks taken from the largest down."""
    order = np.argsort(-counts, kind="stable")
    breaks = (counts[order] + 1) / (counts[order][::-1].cumsum()[::-1] + 2)
    weights = np.empty(len(counts))
    weights[order] = breaks * np.append(1, np.cumprod(1 - breaks[:-1]))
    return weights / weights.sum()


def _concentration(redraws: Doubles, weights: Doubles) -> float:
    """Of the Dirichlet that people's proportions come from, by the spread of their redraws."""
    totals = redraws.sum(axis=1, keepdims=True)
    spread = ((redraws - totals * weights) ** 2).sum() / (1 - weights @ weights + 1e-9)
    likeness = (spread - 0.5 * totals.sum()) / max((totals**2).sum(), 1e-9)
    return float(np.clip(1 / max(likeness, 1e-3) - 1, 0.5, 30))


@dataclass(frozen=True)
class Learner:
    haplotypes: Haplotypes
    panel: Panel
    chunks: list[Chunk]
    #: For each contig, its set of labels.
    label_sets: Indices
    fixed_generations: bool
    #: Whether the phase is our own.
    rephased: bool

    def _shares(self, state: Learned) -> Doubles:
        """Each person's proportions, for each set of labels."""
        labels, shares = self.panel.labels, np.empty_like(state.redraws)
        k, teaching = shares.shape[2], self.panel.teachers
        for redraws, share in zip(state.redraws, shares, strict=True):
            weights = _stick_breaking(redraws[teaching].sum(axis=0))
            prior = _concentration(redraws[teaching], weights) * weights if state.rounds else weights
            share[:] = redraws + np.where(labels[:, None] < 0, prior, _LABEL_WEIGHT * (np.eye(k)[labels] + _STRAY))
        return shares / shares.sum(axis=2, keepdims=True)

    def _rates(self, state: Learned) -> Rates:
        """The evidence is trusted more with many donors, and with short tracts, which need all of it."""
        donors = np.clip(np.log(2 * self.panel.donors / state.ancestry.shape[1] / 40) / np.log(5), 0, 1)
        return Rates(state.generations, state.switch_errors, 0.7 + 0.24 * donors * min(1, state.generations / 45))

    def _jobs(self, state: Learned, work: str, people: range, size: int, donors: Indices) -> list[Job]:
        shares, rates, jobs = self._shares(state), self._rates(state), []
        batches = [np.array(people[first : first + size]) for first in range(0, len(people), size)]
        ancestry = state.ancestry
        if len(donors) < self.panel.donors:
            ancestry = ancestry.take((2 * donors[:, None] + (0, 1)).ravel(), axis=2)
        for chunk, columns in product(self.chunks, batches):
            known = Donors(donors, self.panel.labels[donors] >= 0, ancestry[chunk.cells])
            batch = Batch(columns, shares[self.label_sets[chunk.contig], columns], known, rates)
            jobs.append(Job(getattr(batch, work), chunk, (columns, donors)))
        return jobs

    def _add_redraws(self, redraws: Doubles, job: Job, tally: Tally) -> None:
        redraws[self.label_sets[job.chunk.contig], job.groups[0]] += tally.redraws

    def _round(self, state: Learned) -> Learned:
        """Paint the donors from each other. References take a turn only now and then, as they seldom change."""
        panel, everyone = self.panel, np.arange(self.panel.donors)
        people = range(0 if state.rounds % 4 == 1 or not panel.unlabelled_donors else panel.references, panel.donors)
        jobs = self._jobs(state, "learn", people, _DONORS_PER_TASK, everyone)
        ancestry, redraws, totals, moved = state.ancestry.copy(), state.redraws.copy(), np.zeros(4), 0.0
        redraws[:, people.start : people.stop] = 0
        for job, (found, tally) in zip(jobs, self.haplotypes.run(jobs), strict=True):
            columns = job.groups[0]
            old = ancestry[job.chunk.core, :, 2 * columns[0] : 2 * columns[-1] + 2]
            change = found.astype(np.int16) - old
            old[:] = old + (change - (change >> 2) if state.rounds else change)
            moved += np.abs(change).sum() / 2
            self._add_redraws(redraws, job, tally)
            parts = tally.redraws.sum(axis=1), tally.haplotype_cm, tally.switches, tally.mixed_cm
            totals += np.array(parts) @ panel.teachers[columns]

        found_redraws, open_cm, found_switches, mixed_cm = totals
        generations = state.generations * _hastened((100 * found_redraws + 1) / (open_cm * state.generations + 1))
        generations = np.clip(generations, _FEWEST_GENERATIONS, MOST_GENERATIONS)
        generations = state.generations if self.fixed_generations else generations
        switch_step = (found_switches + 0.01) / (mixed_cm * state.switch_errors + 0.01)
        switch_errors = state.switch_errors * _hastened(switch_step)
        settled = moved < _SETTLED * CERTAIN * len(ancestry) * 2 * len(people) and switch_step < 1.15
        settled &= abs(np.log(generations / state.generations)) < _SETTLED_GENERATIONS
        done = bool(settled and state.rounds >= 2) or state.rounds + 1 >= _MOST_ROUNDS
        switch_errors = np.clip(switch_errors, _OWN_SWITCH_ERRORS if self.rephased else 1e-3, _MOST_SWITCH_ERRORS)
        return Learned(ancestry, redraws, float(generations), float(switch_errors), state.rounds + 1, done)

    def learn(self, checkpoints: Checkpoints, start: Learned) -> Learned:
        def step(state: Learned) -> Learned:
            state = self._round(state)
            report(f"{state.generations:.1f} generations")
            return state

        with progress.step("Learning the ancestries", "rounds") as report:
            state = checkpoints.iterate("learning", Learned, lambda: start, step)
        # The rest need proportions too, for which a few donors do.
        few = np.unique(np.linspace(0, self.panel.donors - 1, _ROUGH_DONORS).astype(int))
        jobs = self._jobs(state, "tally", range(self.panel.donors, len(self.panel.labels)), _PEOPLE_PER_TASK, few)
        redraws = state.redraws.copy()
        for job, tally in checkpoints.each("Estimating proportions", Tally, jobs, self.haplotypes.run):
            self._add_redraws(redraws, job, tally)
        return replace(state, redraws=redraws)

    def paint(self, checkpoints: Checkpoints, state: Learned) -> Iterator[tuple[Job, Painting]]:
        """Every sample of the input, in every chunk."""
        people = range(self.panel.first_sample, len(self.panel.labels))
        size = _DONORS_PER_TASK if len(people) < 8 * _PEOPLE_PER_TASK else _PEOPLE_PER_TASK
        jobs = self._jobs(state, "paint", people, size, np.arange(self.panel.donors))
        return checkpoints.each("Painting", Painting, jobs, self.haplotypes.run)
