"""The search for the best optimum at one K: climbs from one start or several."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from popscale import progress
from popscale.admixture.climb import Climb, advance
from popscale.admixture.start import Starts
from popscale.cohort.calls import Calls
from popscale.cohort.load import Cohort
from popscale.defaults import FOLDS, MOST_CHAINS
from popscale.engine.checkpoint import Checkpoints
from popscale.errors import require_between, require_seed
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

    @staticmethod
    def checked(seed: int, runs: int | None, max_iterations: int, cv: bool | int) -> "Settings":
        folds = FOLDS if cv is True else cv
        return Settings(
            seed=require_seed(seed),
            runs=None if runs is None else int(require_between("--runs", runs, 1, 1000)),
            max_iterations=int(require_between("--max-iterations", max_iterations, 1, 10**6)),
            cv=None if folds is False else int(require_between("--cv", folds, 2, 100)),
        )


class Run(NamedTuple):
    q: Floats
    #: Kept only for the first few runs.
    f: Floats | None
    trace: Doubles
    converged: bool


@dataclass(frozen=True)
class Search:
    cohort: Cohort
    settings: Settings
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

    def best_of_runs(self, k: int) -> tuple[Climb, list[Run], Floats]:
        """The best climb, how each went, and the principal components that they started from."""
        starts = Starts(self.cohort, k, self.settings.seed, self.checkpoints, self.known)
        asked = self.settings.runs
        rivals = int(np.clip(_RIVAL_GENOTYPES / self._genotypes, _FEWEST_RIVAL_RUNS, _MOST_RIVAL_RUNS))
        count = asked or (rivals if starts.in_doubt else 1)
        best: Climb | None = None
        runs = []
        for run in range(count):
            # Runs that the user asked for go to their ends, so that the count of those at the best is fair.
            to_beat = best.log_likelihood - self.level if best and not asked else -np.inf
            names = f"K{k}-run{run + 1}", f"K={k}: run {run + 1} of {count}"
            end = self.climb(*names, self.cohort.calls, partial(starts.point, run), to_beat)
            runs.append(Run(end.q, end.f if run < MOST_CHAINS else None, end.trace, end.converged))
            if best is None or end.log_likelihood > best.log_likelihood:
                best = end
        assert best
        level = sum(run.trace[-1] >= best.log_likelihood - self.level for run in runs)
        reached = f"; {level} of {count} runs reached it" if count > 1 else ""
        log.info("K=%d: log-likelihood %.2f after %d iterations%s", k, best.log_likelihood, len(best.trace), reached)
        if not best.converged:
            log.warning(
                "K=%d did not converge in %d iterations. Raise --max-iterations, or lower K", k, len(best.trace)
            )
        return best, runs, starts.scores
