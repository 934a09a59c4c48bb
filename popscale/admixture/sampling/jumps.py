"""The samples' moves. No small step leads into or out of a corner, so each sample *jumps*.

It draws a corner or a group, and proportions there, from an approximation to its own posterior, which
Metropolis-Hastings then corrects.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from popscale.admixture.model import ProportionPrior
from popscale.admixture.passes import sample_derivatives
from popscale.cohort.calls import Passes
from popscale.kernels.jumps import NOTHING, plan_jumps, walk
from popscale.kernels.likelihood import Doubles, Floats, symmetric
from popscale.kernels.linkage import Indices
from popscale.kernels.proportions import quadratic_forms
from popscale.kernels.tilted import moment_tables

# The approximation may be off. So a part is tried by this power of its chance there, a corner at least so often
# and a group 100 times that. A sample in a group tries it again in this share of its jumps besides.
_FLATTENING, _LEAST_CHANCE, _STAYING = 0.6, 1e-6, 0.3
# A private allele makes the gradient near an edge misleading, so this share of jumps goes by the approximation alone.
_BLIND_SHARE = 0.2
# A sample whose calls have this much curvature draws from the prior itself half of the time, and one with more seldom.
_FEW_CALLS = 10.0


@dataclass(frozen=True)
class Jumps:
    """Each sample's approximation, which is fixed through a round."""

    #: Its gradient is `intercepts - curvatures @ q`.
    intercepts: Doubles
    curvatures: Floats
    #: Of each corner and group, and of drawing from the prior instead.
    chances: Doubles
    from_prior: Doubles
    #: As `plan_jumps` makes them.
    plans: Floats


class Proposal(NamedTuple):
    parts: Indices
    q: Doubles
    #: The logarithm of the prior's density over the proposal's.
    gains: Doubles
    #: Which samples followed their plans, and of those which followed their gradients too.
    planned: NDArray[np.bool_]
    sighted: NDArray[np.bool_]


def _log_constants(prior: ProportionPrior) -> Doubles:
    """The logarithm of each part's weight, and of its Dirichlet's constant."""
    of_groups = [math.lgamma(alpha.sum()) - sum(map(math.lgamma, alpha)) for alpha in prior.concentrations]
    return np.log(prior.weights) + np.append(np.zeros(prior.concentrations.shape[1]), of_groups)


def fit_jumps(passes: Passes, power: float, prior: ProportionPrior, q: Doubles, f: Doubles) -> Jumps:
    """From the curvature at a typical point."""
    k, at = q.shape[1], q.astype(np.float32)
    sums = np.float32(power) * sample_derivatives(passes, at, f)[0]
    curvatures, forms = symmetric(sums[:, k:], k), quadratic_forms(sums, at)
    plans, of_groups = plan_jumps(forms, prior.concentrations, moment_tables(prior.concentrations))
    logs = np.hstack([-np.einsum("iaa->ia", forms) / 2, np.nan_to_num(of_groups, nan=-np.inf)]) + _log_constants(prior)
    chances = np.exp(_FLATTENING * (logs - logs.max(axis=1, keepdims=True))) + _LEAST_CHANCE
    chances[:, k:] += 100 * _LEAST_CHANCE
    stiffness = np.einsum("iaa->i", curvatures) / k - curvatures.mean(axis=(1, 2))
    return Jumps(
        intercepts=sums[:, :k] + np.einsum("iab,ib->ia", curvatures, q),
        curvatures=curvatures,
        chances=chances / chances.sum(axis=1, keepdims=True),
        from_prior=_FEW_CALLS / (_FEW_CALLS + stiffness.astype(np.float64).clip(0)),
        plans=plans,
    )


def _draw_index(chances: Doubles, rng: Generator) -> Indices:
    return (chances.cumsum(axis=1)[:, :-1] <= rng.random((len(chances), 1))).sum(axis=1)


def _draw_dirichlet(alpha: Doubles, rng: Generator) -> Doubles:
    """On the log scale, since a gamma of small shape underflows."""
    logs = np.log(rng.standard_gamma(alpha + 1)) - rng.standard_exponential(alpha.shape) / alpha
    drawn = np.exp(logs - logs.max(axis=1, keepdims=True))
    drawn[drawn < NOTHING * drawn.sum(axis=1, keepdims=True)] = 0
    return drawn / drawn.sum(axis=1, keepdims=True)


class Jumper:
    def __init__(self, prior: ProportionPrior, jumps: Jumps) -> None:
        self._prior, self._jumps, self._k = prior, jumps, prior.concentrations.shape[1]
        self._tables, self._log_constants = moment_tables(prior.concentrations), _log_constants(prior)
        self._unused = np.random.default_rng(0)

    def _surprises(self, sighted: NDArray[np.bool_], gradients: NDArray[np.floating], q: Doubles) -> Doubles:
        typical = self._jumps.intercepts - np.einsum("iab,ib->ia", self._jumps.curvatures, q.astype(np.float32))
        return (gradients - typical) * sighted[:, None]

    def _chances_from(self, parts: Indices) -> Doubles:
        """A jump to the corner that a sample is in would change nothing, so it is never tried."""
        own, in_corner = parts[:, None] == np.arange(len(self._log_constants)), parts[:, None] < self._k
        chances = np.where(in_corner, self._jumps.chances * ~own, (1 - _STAYING) * self._jumps.chances + _STAYING * own)
        return chances / chances.sum(axis=1, keepdims=True)

    def _gains(
        self,
        chances: Doubles,
        parts: Indices,
        q: Doubles,
        planned: NDArray[np.bool_],
        surprises: Doubles,
        rng: Generator | None,
    ) -> Doubles:
        """With `rng`, this draws the proportions of those in groups."""
        groups, plans = np.where(planned, parts - self._k, -1), self._jumps.plans
        fixed = surprises, self._prior.concentrations, self._tables
        within = walk(q, groups, plans, *fixed, rng is not None, rng or self._unused)
        chance = np.where(planned, chances[np.arange(len(q)), parts], 1)
        return within + planned * (self._log_constants[parts] - np.log(chance))

    def _drawn(self, chances: Doubles, sighted: NDArray[np.bool_], surprises: Doubles, rng: Generator) -> Proposal:
        k, planned = self._k, rng.random(len(sighted)) >= self._jumps.from_prior
        parts = _draw_index(np.where(planned[:, None], chances, self._prior.weights), rng)
        q, unplanned = np.eye(k)[parts.clip(max=k - 1)], ~planned & (parts >= k)
        q[unplanned] = _draw_dirichlet(self._prior.concentrations[parts[unplanned] - k], rng)
        return Proposal(parts, q, self._gains(chances, parts, q, planned, surprises, rng), planned, sighted)

    def first_draw(self, q: Doubles, rng: Generator) -> tuple[Indices, Doubles]:
        """A start in each sample's likeliest part, since a jump seldom leads back from one that is far off."""
        chances = np.eye(len(self._log_constants))[self._jumps.chances.argmax(axis=1)]
        drawn = self._drawn(chances, np.zeros(len(q), bool), 0 * q, rng)
        usable = (drawn.planned & np.isfinite(drawn.gains))[:, None]
        parts = chances.argmax(axis=1)
        return parts, np.where(parts[:, None] < self._k, chances[:, : self._k], np.where(usable, drawn.q, q))

    def propose(self, gradients: NDArray[np.floating], parts: Indices, q: Doubles, rng: Generator) -> Proposal:
        """From the present point, given the likelihood's gradients there."""
        sighted = rng.random(len(q)) >= _BLIND_SHARE
        return self._drawn(self._chances_from(parts), sighted, self._surprises(sighted, gradients, q), rng)

    def way_back(self, proposal: Proposal, gradients: NDArray[np.floating], parts: Indices, q: Doubles) -> Doubles:
        """The `gains` of a proposal of the present point, given the gradients at the one proposed."""
        surprises = self._surprises(proposal.sighted, gradients, proposal.q)
        return self._gains(self._chances_from(proposal.parts), parts, q, proposal.planned, surprises, None)
