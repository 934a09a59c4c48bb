"""One sweep of a chain: a jump for every sample and, every third time, a Langevin step for every locus."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from popscale.admixture.model import PRIOR_DRIFT, ProportionPrior, contrasts
from popscale.admixture.ridge import corners_of
from popscale.admixture.sampling.jumps import Jumper, Jumps
from popscale.cohort.calls import LOCI, SAMPLES, Passes, Slope
from popscale.kernels import langevin
from popscale.kernels.frequencies import TAILS
from popscale.kernels.langevin import FREQUENCY, RATE
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices

# The frequencies move once in so many sweeps. Their step takes three passes, and a jump of the proportions one.
_SWEEPS_PER_LOCUS_STEP = 3


class Model(NamedTuple):
    #: Of each locus's tie, and how many loci add to the degrees of freedom of its Wishart.
    weights: Doubles
    tied_loci: int
    #: The power of the likelihood in the updates of Q. It is below 1 where loci are linked.
    power: float
    #: Which samples have calls.
    called: NDArray[np.bool_]


@dataclass(frozen=True)
class Mode:
    """What `fit` learned in one mode, which its chains take as given."""

    prior: ProportionPrior
    #: The posterior means, and the errors of their corners.
    q: Doubles
    corner_errors: Doubles


@dataclass
class Point:
    q: Doubles
    #: As `langevin.locus_states` lays them out.
    loci: Doubles
    #: Each sample's corner or, from K on, its group.
    parts: Indices
    #: The prior precision of the differences among a locus's frequencies.
    tie: Doubles

    @property
    def f(self) -> Doubles:
        return self.loci[:, FREQUENCY]


@dataclass(frozen=True)
class Tuning:
    """What burn-in adapts."""

    jumps: Jumps
    #: The Cholesky factor of each locus's preconditioner, and its step size as an angle.
    factors: Floats
    steps: Doubles


@dataclass
class Counts:
    """The loci's Langevin steps: how many were tried, and how many each accepted."""

    tried: int
    accepted: Doubles


def _eased(moves: Doubles, f: Doubles) -> Doubles:
    """No frequency moves over a twentieth of the way to 0 or 1, since random moves of more would drive it there."""
    return moves / (1 + (10 * moves / np.minimum(f, 1 - f)) ** 2)


def draw_tie(f: Doubles, weights: Doubles, loci: float, rng: Generator) -> Doubles:
    """From its Wishart conditional, by Bartlett's decomposition."""
    k = f.shape[1]
    basis = contrasts(k)
    scatter = basis.T @ ((f.T * weights) @ f) @ basis + k * PRIOR_DRIFT * np.eye(k - 1)
    root = np.tril(rng.standard_normal((k - 1, k - 1)), -1) + np.diag(rng.chisquare(loci + k - np.arange(k - 1)) ** 0.5)
    root = basis @ np.linalg.solve(np.linalg.cholesky(scatter).T, root)
    return root @ root.T


def locus_factors(passes: Passes, model: Model, at: Point) -> Floats:
    """The Cholesky factor of each locus's preconditioner, from the curvature at a typical point."""
    k = at.q.shape[1]
    slopes, hessians = passes.curvature(LOCI, at.f, at.q)
    pulls = at.f @ at.tie * model.weights[:, None]
    softness = (TAILS + k - 1) / (TAILS + (pulls * at.f).sum(axis=1))
    rates = at.loci[:, RATE]
    metrics = (hessians + (softness * model.weights)[:, None, None] * at.tie) * rates[:, :, None] * rates[:, None]
    # A frequency that presses on a bound is held by its slope, and one with no calls by the angle's range.
    pressure = np.maximum(2 * (slopes - softness[:, None] * pulls) * (2 * at.f - 1), 0)
    floors = pressure + 4 + 1e-5 * np.einsum("jaa->ja", metrics)
    return np.linalg.cholesky(metrics + floors[:, None] * np.eye(k)).astype(np.float32)


class Sweeper:
    """Moves a point in place, and counts how its Langevin steps fare."""

    def __init__(self, passes: Passes, model: Model, mode: Mode, tuning: Tuning, point: Point, counts: Counts) -> None:
        self._passes, self._model, self._tuning, self._point, self._counts = passes, model, tuning, point, counts
        self._jumper, self._cosines = Jumper(mode.prior, tuning.jumps), np.cos(tuning.steps)
        self._mode = mode
        #: The samples' slopes at the point, until the frequencies move.
        self._here: Slope | None = None

    def sweep(self, number: int, rng: Generator) -> float:
        """Return the log-likelihood."""
        log_likelihood = self._jump(rng)
        if number % _SWEEPS_PER_LOCUS_STEP == 0:
            self._step_frequencies(rng)
            self._draw_corners(rng)
            self._here = None
        return log_likelihood

    def _jump(self, rng: Generator) -> float:
        point, power, f = self._point, self._model.power, self._point.f.astype(np.float32)
        here = self._here = self._here or self._passes.slope(SAMPLES, point.q, f)
        if point.q.shape[1] > 1:
            proposal = self._jumper.propose(power * here.gradient, point.parts, point.q, rng)
            there = self._passes.slope(SAMPLES, proposal.q, f)
            gains = proposal.gains - self._jumper.way_back(proposal, power * there.gradient, point.parts, point.q)
            gains += power * (there.log_likelihood - here.log_likelihood)
            accepted = gains + rng.standard_exponential(len(gains)) > 0
            point.parts[accepted], point.q[accepted] = proposal.parts[accepted], proposal.q[accepted]
            here.gradient[accepted] = there.gradient[accepted]
            here.log_likelihood[accepted] = there.log_likelihood[accepted]
        return float(here.log_likelihood.sum())

    def _step_frequencies(self, rng: Generator) -> None:
        point, weights, q = self._point, self._model.weights, self._point.q.astype(np.float32)
        fixed = point.tie, weights, self._tuning.factors, self._cosines
        here = self._passes.slope(LOCI, point.f, q)
        noise = rng.standard_normal(point.f.shape)
        angles, back, kept = langevin.propose_frequencies(point.loci, here.gradient, *fixed, noise)
        tried = langevin.locus_states(angles)
        there = self._passes.slope(LOCI, tried[:, FREQUENCY], q)
        margins = there.log_likelihood - here.log_likelihood + rng.standard_exponential(len(weights))
        distances = langevin.settle_frequencies(
            point.loci, tried, there.gradient, *fixed, back, kept, margins, self._counts.accepted
        )
        # Student's t is a normal whose precision has a gamma factor, which makes the tie conjugate.
        factors = rng.chisquare(TAILS + q.shape[1] - 1, len(weights)) / (TAILS + distances)
        point.tie = draw_tie(point.f, weights * factors, self._model.tied_loci, rng)
        self._counts.tried += 1

    def _draw_corners(self, rng: Generator) -> None:
        """Move along the ridge, with no pass over the calls. The proportions follow in their next jumps.

        Q and F hold each other so tightly that turns of each would take hundreds of sweeps to cross it. So the corners
        are drawn from the fit's Gaussian for them, in which both are integrated out.
        """
        point, mode, called = self._point, self._mode, self._model.called
        if mode.corner_errors.size:
            noise = rng.standard_normal(mode.corner_errors.shape[::2])
            drawn = np.eye(len(noise)) + np.einsum("abc,ac->ab", mode.corner_errors, noise)
            corners = drawn @ corners_of(mode.q[called], point.q[called])
            point.loci = langevin.states_at(point.f + _eased(point.f @ corners.T - point.f, point.f))
