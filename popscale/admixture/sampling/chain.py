"""One chain: where it starts, a stretch of its sweeps, and its retuning between rounds."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from popscale.admixture.sampling.moves import Counts, Model, Point, Sweeper, Tuning, draw_tie, preconditioners
from popscale.cohort.calls import Passes
from popscale.kernels.edges import NOTHING
from popscale.kernels.langevin import COMMON, locus_states
from popscale.kernels.likelihood import Doubles, Floats

# Step sizes are angles. They grow while more than this share of steps is accepted.
_ACCEPTANCE = 0.65
_SHORTEST, _FIRST, _LONGEST = 0.02, 1.2, 0.7 * np.pi
# The stream of a chain's start, apart from those of its sweeps.
_START = 2**40


class Round(NamedTuple):
    """A run of sweeps with fixed tuning. Estimates come from the last round alone, so all before it is burn-in."""

    first: int
    length: int
    thin: int


@dataclass
class Chain:
    point: Point
    tuning: Tuning
    counts: Counts
    #: Over the round so far: `[half, power, rows, K]` sums of Q or F and their squares.
    q_sums: Doubles
    f_sums: Doubles


class Draw(NamedTuple):
    q: Floats
    f: Floats
    concentration: Doubles
    log_likelihood: float


def _at_frequencies(model: Model, f: Doubles) -> Doubles:
    squared_sines = np.where(model.priors[:, COMMON, None], f, 0.5 - np.sin(np.arcsin(1 - 2 * f) / 3))
    return locus_states(np.arcsin(np.sqrt(squared_sines)), model.priors)


def _fresh(point: Point, tuning: Tuning) -> Chain:
    counts = Counts(np.zeros((2, len(point.q))), np.zeros(len(point.f)))
    return Chain(point, tuning, counts, np.zeros((2, 2, *point.q.shape)), np.zeros((2, 2, *point.f.shape)))


def start(model: Model, passes: Passes, origin: tuple[list[int], Floats, Floats]) -> Chain:
    """From an optimum, displaced along the ridge and with its own concentrations, by the random stream given."""
    stream, q, f = origin
    rng, k = np.random.default_rng([*stream, _START]), q.shape[1]
    # Maximum likelihood leaves the corners too far out. Each moves up to a tenth of the way to the others.
    mixing = np.eye(k) + rng.uniform(0, 0.1, (k, 1)) * (rng.dirichlet(np.ones(k), k) - np.eye(k))
    moved = (q @ np.linalg.inv(mixing)).clip(10 * NOTHING)
    loci = _at_frequencies(model, f @ mixing.T)
    # One ancestry's concentration has no effect and never moves, so all chains must share it.
    concentration = np.exp(rng.uniform(-2, 0.5, k) * (k > 1))
    point = Point(moved / moved.sum(axis=1, keepdims=True), loci, concentration, np.zeros((k, k)))
    point.tie = draw_tie(point.f, model.weights, model.tied_loci, rng)
    return _fresh(
        point, Tuning(*preconditioners(passes, model, point), np.full(len(q), _FIRST), np.full(len(f), _FIRST))
    )


def _adapted(steps: Doubles, accepted: Doubles, tried: Doubles | int) -> Doubles:
    return (steps * np.exp(2.5 * (accepted - _ACCEPTANCE * tried) / (tried + 5))).clip(_SHORTEST, _LONGEST)


def retune(model: Model, length: int, passes: Passes, chain: Chain) -> Chain:
    """Begin a round, with preconditioners from the means of the last one, which had `length` sweeps."""
    q, f = (sums[:, 0].sum(axis=0) / length for sums in (chain.q_sums, chain.f_sums))
    typical = Point(q, _at_frequencies(model, f), chain.point.concentration, chain.point.tie)
    sample_steps = _adapted(chain.tuning.sample_steps, chain.counts.samples[1], chain.counts.samples[0])
    locus_steps = _adapted(chain.tuning.locus_steps, chain.counts.loci, length)
    return _fresh(chain.point, Tuning(*preconditioners(passes, model, typical), sample_steps, locus_steps))


def prolong(chain: Chain) -> Chain:
    """Make the round so far the first half of one twice as long."""
    q_sums, f_sums = (np.stack([sums.sum(axis=0), np.zeros_like(sums[0])]) for sums in (chain.q_sums, chain.f_sums))
    return replace(chain, q_sums=q_sums, f_sums=f_sums)


def advance(
    model: Model, within: Round, sweeps: range, drawn_loci: int, passes: Passes, job: tuple[list[int], Chain]
) -> tuple[Chain, dict[int, Draw]]:
    """The chain after these sweeps, and its draws by their places in the round.

    Each sweep has a random stream of its own, so it does not matter how a round is cut into stretches.
    """
    stream, old = job
    chain = deepcopy(old, {id(old.tuning): old.tuning})
    point, draws = chain.point, {}
    sweeper = Sweeper(passes, model, chain.tuning, point, chain.counts)
    for sweep in sweeps:
        log_likelihood = sweeper.sweep(np.random.default_rng([*stream, sweep]))
        done = sweep - within.first
        for sums, values in ((chain.q_sums, point.q), (chain.f_sums, point.f.copy())):
            sums[2 * done // within.length, 0] += values
            sums[2 * done // within.length, 1] += values * values
        if (done + 1) % within.thin == 0:
            q, f = point.q.astype(np.float32), point.f[:drawn_loci].astype(np.float32)
            draws[done // within.thin] = Draw(q, f, point.concentration, log_likelihood)
    return chain, draws
