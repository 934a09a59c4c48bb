"""The search for the best optimum at one K: climbs from one start or several."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale import progress
from popscale.admixture.ancestries import MODES_APART, largest_gap
from popscale.admixture.climb import Climb, advance
from popscale.admixture.start import Starts
from popscale.cohort.calls import Calls
from popscale.cohort.load import Cohort
from popscale.defaults import ESTIMATES, FOLDS
from popscale.engine.checkpoint import Checkpoints
from popscale.engine.executor import Executor
from popscale.errors import OptionError, require_between, require_seed
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices

log = logging.getLogger(__name__)

# Two optima are level within 1e-8 for each genotype, or 1. A climb stops at a fiftieth of that.
_LEVEL_PER_GENOTYPE = 1e-8
_TOLERANCE = 0.02
# When the start is in doubt, a small cohort gets more runs than a large one.
_FEWEST_RIVAL_RUNS, _MOST_RIVAL_RUNS, _RIVAL_GENOTYPES = 3, 10, 7e7


@dataclass(frozen=True)
class Settings:
    """All that shapes a result, besides the calls and K."""

    seed: int
    runs: int | None
    max_iterations: int
    cv: int | None
    estimate: str

    @staticmethod
    def checked(seed: int, runs: int | None, max_iterations: int, cv: bool | int, estimate: str) -> "Settings":
        if str(estimate).lower() not in ESTIMATES:
            raise OptionError(f"--estimate cannot be {estimate}. Give mean, or ml for the maximum likelihood.")
        folds = FOLDS if cv is True else cv
        return Settings(
            seed=require_seed(seed),
            runs=None if runs is None else int(require_between("--runs", runs, 1, 1000)),
            max_iterations=int(require_between("--max-iterations", max_iterations, 1, 10**6)),
            cv=None if folds is False else int(require_between("--cv", folds, 2, 100)),
            estimate=estimate.lower(),
        )


class Run(NamedTuple):
    q: Floats
    trace: Doubles
    converged: bool
    #: Its place among the modes, or -1 if it was given up on the way.
    mode: int


class Mode(NamedTuple):
    """The best of the runs that ended with much the same proportions."""

    q: Floats
    f: Floats
    log_likelihood: float


class Optimum(NamedTuple):
    """All that the search for one K found."""

    #: The likeliest first.
    modes: list[Mode]
    runs: list[Run]
    #: The principal components that the runs started from.
    scores: Floats

    @property
    def best(self) -> Mode:
        return self.modes[0]


def _place_among(modes: list[Mode], end: Climb, called: NDArray[np.bool_]) -> int:
    """Count a run's end toward its mode, which is a new one if none is like it, and return that mode's place."""
    found = Mode(end.q, end.f, end.log_likelihood)
    for place, mode in enumerate(modes):
        if largest_gap(end.q[called], mode.q[called]) < MODES_APART:
            modes[place] = max(mode, found, key=lambda each: each.log_likelihood)
            return place
    modes.append(found)
    return len(modes) - 1


@dataclass(frozen=True)
class Search:
    cohort: Cohort
    settings: Settings
    executor: Executor
    checkpoints: Checkpoints
    #: In a supervised fit, each sample's ancestry or -1, and the ancestries' names.
    known: Indices | None = None
    names: tuple[str, ...] = ()

    @property
    def _genotypes(self) -> int:
        return self.cohort.calls.loci * self.cohort.calls.samples

    @property
    def level(self) -> float:
        """Log-likelihoods closer than this count as equal."""
        return max(1.0, _LEVEL_PER_GENOTYPE * self._genotypes)

    def climb(
        self, name: str, title: str, calls: Calls, start: Callable[[], tuple[Floats, Floats]], to_beat: float = -np.inf
    ) -> Climb:
        """From `start()`, or from the checkpoint of this name."""

        pinned = None if self.known is None else self.known >= 0

        def step(state: Climb) -> Climb:
            state = advance(state, calls, _TOLERANCE * self.level, self.settings.max_iterations, to_beat, pinned)
            report(f"log-likelihood {state.log_likelihood:,.1f}")
            return state

        with progress.step(title, "iterations") as report:
            return self.checkpoints.iterate(name, Climb, lambda: Climb.starting_at(*start()), step)

    def optimum(self, k: int) -> Optimum:
        starts = Starts(self.cohort, k, self.settings.seed, self.checkpoints, self.known)
        asked = self.settings.runs
        rivals = int(np.clip(_RIVAL_GENOTYPES / self._genotypes, _FEWEST_RIVAL_RUNS, _MOST_RIVAL_RUNS))
        count = asked or (rivals if starts.in_doubt else 1)
        modes: list[Mode] = []
        runs, best = [], -np.inf
        for run in range(count):
            # Runs that the user asked for go to their ends, so that the count of those at the best is fair.
            to_beat = -np.inf if asked else best - self.level
            names = f"K{k}-run{run + 1}", f"K={k}: run {run + 1} of {count}"
            end = self.climb(*names, self.cohort.calls, partial(starts.point, run), to_beat)
            ended = end.converged or end.log_likelihood > best
            place = _place_among(modes, end, self.cohort.called) if ended else -1
            runs.append(Run(end.q, end.trace, end.converged, place))
            best = max(best, end.log_likelihood)

        order = sorted(range(len(modes)), key=lambda place: -modes[place].log_likelihood)
        runs = [run._replace(mode=order.index(run.mode)) if run.mode >= 0 else run for run in runs]
        winner = max(runs, key=lambda run: run.trace[-1])
        level = sum(run.trace[-1] >= best - self.level for run in runs)
        reached = f"; {level} of {count} runs reached it" if count > 1 else ""
        log.info("K=%d: log-likelihood %.2f after %d iterations%s", k, best, len(winner.trace), reached)
        if not winner.converged:
            log.warning(
                "K=%d did not converge in %d iterations. Raise --max-iterations, or lower K", k, len(winner.trace)
            )
        return Optimum([modes[place] for place in order], runs, starts.scores)
