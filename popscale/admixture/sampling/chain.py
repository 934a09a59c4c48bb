"""One chain: where it starts, a stretch of its sweeps, and its retuning between rounds."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from popscale.admixture.sampling.jumps import Jumper, fit_jumps
from popscale.admixture.sampling.moves import Counts, Mode, Model, Point, Sweeper, Tuning, draw_tie, locus_factors
from popscale.cohort.calls import Passes
from popscale.kernels.langevin import states_at
from popscale.kernels.likelihood import Doubles, Floats

# Step sizes are angles. They grow while more than this share of steps is accepted.
_ACCEPTANCE = 0.65
_SHORTEST, _FIRST, _LONGEST = 0.02, 1.2, 0.7 * np.pi
# The stream of a chain's start, apart from those of its sweeps.
_START = 2**40
# So that chains can disagree, each starts with its corners up to this share of the way to the others.
_DISPLACEMENT = 0.03


class Round(NamedTuple):
    """A run of sweeps with fixed tuning. Estimates come from the last round alone, so all before it is burn-in."""

    first: int
    length: int
    thin: int


class Origin(NamedTuple):
    mode: Mode
    #: Its posterior means of F and C.
    f: Floats


@dataclass
class Chain:
    mode: Mode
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


def _fresh(mode: Mode, point: Point, tuning: Tuning) -> Chain:
    counts = Counts(0, np.zeros(len(point.f)))
    return Chain(mode, point, tuning, counts, np.zeros((2, 2, *point.q.shape)), np.zeros((2, 2, *point.f.shape)))


def start(model: Model, passes: Passes, job: tuple[list[int], Origin]) -> Chain:
    """From an origin, displaced along the ridge and with each sample drawn afresh, by the random stream given."""
    stream, (mode, f) = job
    q, prior = mode.q, mode.prior
    rng, (samples, k) = np.random.default_rng([*stream, _START]), q.shape
    mixing = np.eye(k) + rng.uniform(0, _DISPLACEMENT, (k, 1)) * (rng.dirichlet(np.ones(k), k) - np.eye(k))
    loci = states_at(f @ mixing.T)
    point = Point(q, loci, np.zeros(samples, np.int64), np.zeros((k, k)))
    point.tie = draw_tie(point.f, model.weights, model.tied_loci, rng)
    jumps = fit_jumps(passes, model.power, prior, q, point.f)
    tuning = Tuning(jumps, locus_factors(passes, model, point), np.full(len(f), _FIRST))
    point.parts, point.q = Jumper(prior, jumps).first_draw(q, rng)
    return _fresh(mode, point, tuning)


def retune(model: Model, length: int, passes: Passes, chain: Chain) -> Chain:
    """Begin a round, with preconditioners from the means of the last one, which had `length` sweeps."""
    q, f = (sums[:, 0].sum(axis=0) / length for sums in (chain.q_sums, chain.f_sums))
    typical = Point(q, states_at(f), chain.point.parts, chain.point.tie)
    surplus = (chain.counts.accepted - _ACCEPTANCE * chain.counts.tried) / (chain.counts.tried + 5)
    steps = (chain.tuning.steps * np.exp(2.5 * surplus)).clip(_SHORTEST, _LONGEST)
    # A sample fits the mean frequencies better than it does any draw of them, so its jumps are fitted to a draw.
    jumps = fit_jumps(passes, model.power, chain.mode.prior, q, chain.point.f)
    tuning = Tuning(jumps, locus_factors(passes, model, typical), steps)
    return _fresh(chain.mode, chain.point, tuning)


def prolong(chain: Chain) -> Chain:
    """Make the round so far the first half of one twice as long."""
    q_sums, f_sums = (np.stack([sums.sum(axis=0), np.zeros_like(sums[0])]) for sums in (chain.q_sums, chain.f_sums))
    return replace(chain, q_sums=q_sums, f_sums=f_sums)


def _concentration(q: Doubles) -> Doubles:
    """That of the one Dirichlet with these proportions' means and spread. It follows a drift along the ridge."""
    means = q.mean(axis=0)
    return means * max(means @ (1 - means) / max(q.var(axis=0).sum(), 1e-12) - 1, 0.0)


def advance(
    model: Model, within: Round, sweeps: range, drawn_loci: int, passes: Passes, job: tuple[list[int], Chain]
) -> tuple[Chain, dict[int, Draw]]:
    """The chain after these sweeps, and its draws by their places in the round.

    Each sweep has a random stream of its own, so it does not matter how a round is cut into stretches.
    """
    stream, old = job
    chain = deepcopy(old, {id(old.tuning): old.tuning, id(old.mode): old.mode})
    point, draws = chain.point, {}
    sweeper = Sweeper(passes, model, chain.mode, chain.tuning, point, chain.counts)
    for sweep in sweeps:
        log_likelihood = sweeper.sweep(sweep, np.random.default_rng([*stream, sweep]))
        done = sweep - within.first
        for sums, values in ((chain.q_sums, point.q), (chain.f_sums, point.f.copy())):
            sums[2 * done // within.length, 0] += values
            sums[2 * done // within.length, 1] += values * values
        if (done + 1) % within.thin == 0:
            q, f = point.q.astype(np.float32), point.f[:drawn_loci].astype(np.float32)
            draws[done // within.thin] = Draw(q, f, _concentration(point.q[model.called]), log_likelihood)
    return chain, draws
