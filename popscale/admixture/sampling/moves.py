"""One sweep of a chain: five gradient passes, and moves that need none."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from popscale.cohort.calls import LOCI, SAMPLES, Passes, Slope
from popscale.cohort.load import Cohort
from popscale.kernels import edges, langevin
from popscale.kernels.langevin import COMMON, FREQUENCY, RATE, TAILS, WEIGHT
from popscale.kernels.likelihood import Doubles, Floats

#: The Wishart prior on the tie is worth K loci at this Fst.
PRIOR_DRIFT = 0.01
_RARITY, _NEVER_RARE, _LOST = 1.5, 0.16, 0.02
_CONCENTRATION_ROUNDS = 4
_BLIND_SHARE, _SWAP_SHARE = 0.4, 0.1


class Model(NamedTuple):
    #: For each locus, the weight of its tie and whether it is common, as `locus_priors` gives them.
    priors: Doubles
    #: The power of the likelihood in the updates of Q. It is below 1 where loci are linked.
    power: float

    @property
    def tied_loci(self) -> float:
        """Only common loci add to the Wishart's degrees of freedom, since the bounds cut off the ties of the rest."""
        return float(self.priors[:, COMMON].sum())

    @property
    def weights(self) -> Doubles:
        return self.priors[:, WEIGHT]


@dataclass
class Point:
    q: Doubles
    #: As `langevin.locus_states` lays them out.
    loci: Doubles
    concentration: Doubles
    #: The prior precision of the differences among a locus's frequencies.
    tie: Doubles

    @property
    def f(self) -> Doubles:
        return self.loci[:, FREQUENCY]


@dataclass(frozen=True)
class Tuning:
    """What burn-in adapts."""

    #: Minus the Hessian of each sample, and the proportions under which the Langevin step leaves off.
    curvatures: Floats
    floors: Doubles
    #: The gradient at Q = 0 of the quadratic about each sample's typical point.
    intercepts: Doubles
    #: The Cholesky factor of each locus's preconditioner.
    factors: Floats
    #: Step sizes, as angles.
    sample_steps: Doubles
    locus_steps: Doubles


@dataclass
class Counts:
    """Langevin steps tried and accepted for each sample, as two rows, and accepted for each locus."""

    samples: Doubles
    loci: Doubles


@cache
def contrasts(k: int) -> Doubles:
    """An orthonormal basis, `[K, K - 1]`, of the vectors that sum to zero."""
    return np.linalg.eigh(np.eye(k) - 1 / k)[1][:, 1:]


def locus_priors(cohort: Cohort, f: Floats) -> Doubles:
    """A locus is rare if the drift in a fit `f` could easily have lost its minor allele from an ancestry."""
    # Half an allele of each kind keeps the weight of a monomorphic locus finite.
    p = (cohort.frequency.astype(np.float64) * cohort.trials + 0.5) / (cohort.trials + 1)
    spread = p * (1 - p)
    drift = f.var(axis=1).sum(dtype=np.float64) / spread.sum()
    lost = np.minimum(f, 1 - f).min(axis=1) < _LOST * spread
    return np.column_stack([1 / spread, ~lost | (spread > min(_RARITY * drift, _NEVER_RARE))])


def draw_tie(f: Doubles, weights: Doubles, loci: float, rng: Generator) -> Doubles:
    """From its Wishart conditional, by Bartlett's decomposition."""
    k = f.shape[1]
    basis = contrasts(k)
    scatter = basis.T @ ((f.T * weights) @ f) @ basis + k * PRIOR_DRIFT * np.eye(k - 1)
    root = np.tril(rng.standard_normal((k - 1, k - 1)), -1) + np.diag(rng.chisquare(loci + k - np.arange(k - 1)) ** 0.5)
    root = basis @ np.linalg.solve(np.linalg.cholesky(scatter).T, root)
    return root @ root.T


def preconditioners(passes: Passes, model: Model, at: Point) -> tuple[Floats, Doubles, Doubles, Floats]:
    """The first four fields of `Tuning`, from the curvature at a typical point."""
    k = at.q.shape[1]
    identity = np.eye(k, dtype=np.float32)
    # The prior's share keeps the steps of a sample with few calls inside the simplex.
    slopes, hessians = passes.curvature(SAMPLES, at.q, at.f)
    curvatures = model.power * hessians + k * (at.concentration.sum() + 1) * identity
    intercepts = model.power * slopes + np.einsum("iab,ib->ia", curvatures, at.q)
    own = np.einsum("iaa->ia", curvatures)
    stiffness = (own[:, :, None] + own[:, None] - 2 * curvatures).sum(axis=2) / max(k - 1, 1)
    floors = np.minimum(np.maximum(stiffness, 1) ** -0.5, 0.2 / k)

    slopes, hessians = passes.curvature(LOCI, at.f, at.q)
    pulls = at.f @ at.tie * model.weights[:, None]
    softness = (TAILS + k - 1) / (TAILS + (pulls * at.f).sum(axis=1))
    rates = at.loci[:, RATE]
    metrics = (hessians + (softness * model.weights)[:, None, None] * at.tie) * rates[:, :, None] * rates[:, None]
    # A frequency that presses on a bound is held by its slope, and one with no calls by the angle's range.
    common = model.priors[:, COMMON, None]
    bends = np.where(common, 2, 0.75 * rates**2 / (at.f * (1 - at.f)))
    pressure = np.maximum((slopes - softness[:, None] * pulls) * (2 * at.f - 1) * bends, 0)
    metrics += (pressure + 4 * (1 + common / (rates**2 + 1e-4)) + 1e-5 * np.einsum("jaa->ja", metrics))[
        :, None
    ] * identity
    return (
        np.ascontiguousarray(curvatures, np.float32),
        floors,
        intercepts,
        np.linalg.cholesky(metrics).astype(np.float32),
    )


class Sweeper:
    """Moves a point in place, and counts how its Langevin steps fare."""

    def __init__(self, passes: Passes, model: Model, tuning: Tuning, point: Point, counts: Counts) -> None:
        self._counts = counts
        self._passes, self._model, self._tuning, self._point = passes, model, tuning, point
        self._sample_cosines, self._locus_cosines = np.cos(tuning.sample_steps), np.cos(tuning.locus_steps)

    def sweep(self, rng: Generator) -> float:
        """Update everything once, and return the log-likelihood."""
        point = self._point
        if point.q.shape[1] > 1:
            f = point.f.astype(np.float32)
            here = self._sample_slope(point.q, f)
            self._step_proportions(here, f, rng)
            (self._swap_corners if rng.random() < _SWAP_SHARE else self._redraw_edges)(here, f, rng)
            shape = _CONCENTRATION_ROUNDS, point.q.shape[1] + 1
            draws = rng.standard_normal(shape), rng.standard_exponential(shape)
            point.concentration = edges.draw_concentrations(point.q, point.concentration, *draws)
        return self._step_frequencies(rng)

    def _sample_slope(self, q: Doubles, f: Floats) -> Slope:
        gradient, log_likelihood = self._passes.slope(SAMPLES, q, f)
        return Slope(np.float32(self._model.power) * gradient, self._model.power * log_likelihood)

    def _accept(self, here: Slope, there: Slope, tried: Doubles, gains: Doubles, rng: Generator) -> NDArray[np.bool_]:
        accepted = there.log_likelihood - here.log_likelihood + gains + rng.standard_exponential(len(gains)) > 0
        np.copyto(self._point.q, tried, where=accepted[:, None])
        np.copyto(here.gradient, there.gradient, where=accepted[:, None])
        np.copyto(here.log_likelihood, there.log_likelihood, where=accepted)
        return accepted

    def _step_proportions(self, here: Slope, f: Floats, rng: Generator) -> None:
        q, tuning = self._point.q, self._tuning
        fixed = self._point.concentration, tuning.curvatures, tuning.floors, self._sample_cosines
        tried, energies = langevin.propose_proportions(q, here.gradient, *fixed, rng.standard_normal(q.shape))
        there = self._sample_slope(tried, f)
        gains = langevin.judge_proportions(q, tried, there.gradient, *fixed)
        self._counts.samples += ~np.isnan(gains), self._accept(here, there, tried, gains + energies, rng)

    def _typical_gradient(self, q: Doubles) -> Floats:
        return (self._tuning.intercepts - np.einsum("iab,ib->ia", self._tuning.curvatures, q)).astype(np.float32)

    def _redraw_edges(self, here: Slope, f: Floats, rng: Generator) -> None:
        q, fixed = self._point.q, (self._point.concentration, self._tuning.curvatures)
        draws = rng.random() < 0.5, rng.random((*q.shape, 2))
        # A private allele makes the gradient near an edge misleading, so at times go by the typical quadratic alone.
        blind = rng.random() < _BLIND_SHARE
        slopes = self._typical_gradient(q) if blind else here.gradient
        tried, gains, record = edges.propose_edges(q, slopes, *fixed, *draws)
        there = self._sample_slope(tried, f)
        changes = (self._typical_gradient(tried) if blind else there.gradient) - slopes
        gains += edges.judge_edges(q, tried, changes, *fixed, record)
        self._accept(here, there, tried, gains, rng)

    def _swap_corners(self, here: Slope, f: Floats, rng: Generator) -> None:
        """Swap each sample's largest proportion with another. One with few calls may belong in any corner."""
        q, alpha, rows = self._point.q, self._point.concentration, np.arange(len(self._point.q))
        largest = q.argmax(axis=1)
        other = (largest + rng.integers(1, len(alpha), len(q))) % len(alpha)
        tried, large, small = q.copy(), q[rows, largest], q[rows, other]
        tried[rows, largest], tried[rows, other] = small, large
        gains = (alpha[other] - alpha[largest]) * np.log(large / np.maximum(small, edges.NOTHING))
        gains += np.where(small == 0, np.log(alpha[other] / alpha[largest]), 0)
        self._accept(here, self._sample_slope(tried, f), tried, gains, rng)

    def _step_frequencies(self, rng: Generator) -> float:
        point, weights, q = self._point, self._model.weights, self._point.q.astype(np.float32)
        fixed = point.tie, self._model.priors, self._tuning.factors, self._locus_cosines
        here = self._passes.slope(LOCI, point.f, q)
        noise = rng.standard_normal(point.f.shape)
        angles, back, kept = langevin.propose_frequencies(point.loci, here.gradient, *fixed, noise)
        tried = langevin.locus_states(angles, self._model.priors)
        there = self._passes.slope(LOCI, tried[:, FREQUENCY], q)
        margins = there.log_likelihood - here.log_likelihood + rng.standard_exponential(len(weights))
        distances = langevin.settle_frequencies(
            point.loci, tried, there.gradient, *fixed, back, kept, margins, self._counts.loci
        )
        # Student's t is a normal whose precision has a gamma factor, which makes the tie conjugate.
        factors = rng.chisquare(TAILS + q.shape[1] - 1, len(weights)) / (TAILS + distances)
        point.tie = draw_tie(point.f, weights * factors, self._model.tied_loci, rng)
        return float(here.log_likelihood.sum())
