"""Climbing the likelihood from one start.

An iteration takes a Newton step for every locus, then for every sample, moves along the ridge, and adds
Nesterov's momentum. If the last two lose likelihood, the next iteration falls back on the Newton steps alone.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from popscale.admixture.ridge import best_mixing, into_box, into_simplex, mix
from popscale.cohort.calls import LOCI, SAMPLES, Calls
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.newton import VALUE

# The ridge's model treats each bound alone, so it overshoots. Its share shrinks when moves reverse or fail.
_MOST_TRUST = 0.8
# Momentum may take a parameter this share of the way to 0 or 1.
_FURTHEST = 0.7
# A run that would need this many more iterations at its present pace to catch the best is given up.
_PATIENCE = 30


@dataclass(frozen=True)
class Climb:
    #: The best point so far, and the log-likelihood of the best after each iteration.
    q: Floats
    f: Floats
    trace: Doubles
    #: The point to try next, and whether it is more than Newton steps from the best.
    next_q: Floats
    next_f: Floats
    daring: bool
    #: Q's Newton step from the best point.
    safe_q: Floats
    #: The last point before its momentum was added, and how many iterations that has built up for.
    base_q: Floats
    base_f: Floats
    streak: int
    #: The last ridge move as proposed, and the share of such moves that is taken.
    move: Doubles
    trust: float
    converged: bool = False
    done: bool = False

    @classmethod
    def starting_at(cls, q: Floats, f: Floats) -> "Climb":
        return cls(q, f, np.empty(0), q, f, False, q, q, f, 0, np.zeros((q.shape[1],) * 2), _MOST_TRUST)

    @property
    def log_likelihood(self) -> float:
        return float(self.trace[-1]) if len(self.trace) else -np.inf


def _with_momentum(point: Floats, before: Floats, weight: float) -> Floats:
    return point + (weight * (point - before)).clip(-_FURTHEST * point, _FURTHEST * (1 - point))


def _iterate(state: Climb, calls: Calls, tolerance: float, pinned: NDArray[np.bool_] | None) -> Climb:
    loci = calls.newton(LOCI, state.next_f, state.next_q)
    f = loci.rows[:, VALUE].copy()
    samples = calls.newton(SAMPLES, state.next_q, f, pinned)
    gain = samples.log_likelihood - state.log_likelihood
    if state.daring and not gain > -tolerance:
        trace = np.append(state.trace, state.log_likelihood)
        return replace(
            state, trace=trace, next_q=state.safe_q, next_f=state.f, daring=False, streak=0, trust=state.trust / 2
        )

    # Samples of known ancestry leave no ridge.
    mixing, ridge_gain = best_mixing(samples.rows, loci.rows) if pinned is None else (np.eye(f.shape[1]), 0.0)
    move = mixing - np.eye(len(mixing))
    trust = 0.6 * state.trust if np.vdot(move, state.move) < 0 else min(_MOST_TRUST, 1.2 * state.trust)
    base_q, base_f = mix(samples.rows, loci.rows, np.eye(len(mixing)) + trust * move)
    # Momentum starts afresh when the step turns against it.
    streak = state.streak if np.vdot(base_q - state.next_q, base_q - state.base_q) > 0 else 0
    weight = streak / (streak + 3)
    still_to_gain = loci.predicted_gain + samples.predicted_gain + trust * ridge_gain
    return Climb(
        q=state.next_q,
        f=f,
        trace=np.append(state.trace, samples.log_likelihood),
        next_q=into_simplex(_with_momentum(base_q, state.base_q, weight)),
        next_f=into_box(_with_momentum(base_f, state.base_f, weight)),
        daring=True,
        safe_q=into_simplex(samples.rows[:, VALUE]),
        base_q=base_q,
        base_f=base_f,
        streak=streak + 1,
        move=move,
        trust=trust,
        converged=state.daring and still_to_gain < tolerance and gain < 2 * tolerance,
    )


def advance(
    state: Climb, calls: Calls, tolerance: float, most_iterations: int, to_beat: float, pinned: NDArray[np.bool_] | None
) -> Climb:
    """One iteration. The climb is done when it converges, runs out of iterations, or cannot reach `to_beat`."""
    state = _iterate(state, calls, tolerance, pinned)
    recent = state.trace[-4:]
    hopeless = len(recent) == 4 and recent[-1] + _PATIENCE * np.diff(recent).mean() < to_beat
    return replace(state, done=bool(state.converged or hopeless or len(state.trace) >= most_iterations))
