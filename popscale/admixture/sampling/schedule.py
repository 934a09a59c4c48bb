"""Rounds of sweeps for all chains, until they agree."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from popscale import progress
from popscale.admixture.sampling.chain import Chain, Origin, Round, advance, prolong, retune, start
from popscale.admixture.sampling.moves import Model
from popscale.admixture.sampling.verdict import Draws, align, judge
from popscale.admixture.search import Settings
from popscale.cohort.load import Cohort
from popscale.engine.checkpoint import Checkpoints

# Burn-in is retuned at these shares of its length.
_RETUNINGS = np.array([1, 3]) / 3
_SHORTEST_ROUND = 200
# Chains in other modes get so many sweeps to find the best one.
_PATIENCE = 1500
# Draws of F are kept only if all chains' fit in so many bytes.
_MOST_LOCUS_DRAWS = 128e6
# Calls times K in a stretch, which is what one task does, and the most that an interruption loses: a few seconds.
_WORK_PER_STRETCH, _LONGEST_STRETCH = 2e10, 500


@dataclass(frozen=True)
class SamplerSettings(Settings):
    chains: int
    burn_in: int
    draws: int
    thin: int | None
    max_sweeps: int
    assume_unlinked: bool

    def drawn_loci(self, loci: int, k: int) -> int:
        return loci if 4 * self.chains * self.draws * loci * k <= _MOST_LOCUS_DRAWS else 0


@dataclass(frozen=True)
class Sampling:
    chains: list[Chain]
    draws: Draws
    sweeps: int
    #: The fields of the present `Round`.
    first: int
    length: int
    thin: int
    done: bool = False


@dataclass(frozen=True)
class Schedule:
    cohort: Cohort
    model: Model
    settings: SamplerSettings
    k: int

    def _stream(self, chain: int) -> list[int]:
        return [self.settings.seed, self.k, chain]

    def _burn_in_round(self, first: int) -> Round:
        ends = np.ceil(_RETUNINGS * self.settings.burn_in).astype(int)
        length = int(ends[ends > first][0]) - first
        return Round(first, length, thin=length + 1)

    def _begin(self, origins: list[Origin]) -> Sampling:
        calls, settings = self.cohort.calls, self.settings
        chains = calls.map(partial(start, self.model), [(self._stream(at), each) for at, each in enumerate(origins)])
        shape = settings.chains, settings.draws
        q, f = (
            np.zeros((*shape, n, self.k), np.float32) for n in (calls.samples, settings.drawn_loci(calls.loci, self.k))
        )
        return Sampling(chains, Draws(q, f, np.zeros((*shape, self.k)), np.zeros(shape)), 0, *self._burn_in_round(0))

    def _begin_round(self, state: Sampling, following: Round) -> Sampling:
        chains = self.cohort.calls.map(partial(retune, self.model, state.length), state.chains)
        return replace(state, chains=chains, **following._asdict())

    def _after_round(self, state: Sampling) -> Sampling:
        """Go on with burn-in, begin a longer round, double this one, or stop."""
        settings, now = self.settings, state.sweeps
        if now < settings.burn_in:
            return self._begin_round(state, self._burn_in_round(now))
        if now == settings.burn_in:
            wanted = min(-(-_SHORTEST_ROUND // settings.draws), (settings.max_sweeps - now) // settings.draws)
            thin = settings.thin or wanted
            return self._begin_round(state, Round(now, thin * settings.draws, thin))
        if settings.thin or now + state.length > settings.max_sweeps:
            return replace(state, done=True)
        alignment = align(state.chains, state.draws, state.length, self.cohort.called, None)
        verdict = judge(state.draws, alignment, self.cohort.called)
        if verdict.enough and (alignment.used.all() or now >= _PATIENCE):
            return replace(state, done=True)
        length, thin = 2 * state.length, 2 * state.thin
        if verdict.drifting and now + length <= settings.max_sweeps:
            return self._begin_round(state, Round(now, length, thin))
        return replace(
            state, chains=list(map(prolong, state.chains)), draws=state.draws.halved(), length=length, thin=thin
        )

    def _step(self, report: progress.Advance, state: Sampling) -> Sampling:
        calls, within = self.cohort.calls, Round(state.first, state.length, state.thin)
        stretch = int(np.clip(_WORK_PER_STRETCH / (calls.loci * calls.samples * self.k), 1, _LONGEST_STRETCH))
        sweeps = range(state.sweeps, min(state.sweeps + stretch, within.first + within.length))
        work = partial(advance, self.model, within, sweeps, state.draws.f.shape[2])
        results = calls.map(work, [(self._stream(at), chain) for at, chain in enumerate(state.chains)])
        for at, (_, draws) in enumerate(results):
            for place, draw in draws.items():
                for kept, value in zip(vars(state.draws).values(), draw, strict=True):
                    kept[at, place] = value
        for _ in sweeps:
            report(
                "burn-in" if within.first < self.settings.burn_in else f"next check at {within.first + within.length}"
            )

        state = replace(state, chains=[chain for chain, _ in results], sweeps=sweeps.stop)
        return state if sweeps.stop < within.first + within.length else self._after_round(state)

    def run(self, checkpoints: Checkpoints, origins: list[Origin]) -> Sampling:
        """From these origins, one for each chain, or from the checkpoint."""
        with progress.step(f"K={self.k}: sampling {self.settings.chains} chains", "sweeps") as report:
            begin, step = partial(self._begin, origins), partial(self._step, report)
            return checkpoints.iterate(f"K{self.k}-chains", Sampling, begin, step)
