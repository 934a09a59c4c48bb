"""Everyone's proportions, given their quadratic likelihoods, the corners and the prior."""

from functools import partial
from typing import NamedTuple

import numpy as np

from popscale.admixture.model import Frame, ProportionPrior
from popscale.engine.executor import Executor, map_tasks
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.newton import BOUND
from popscale.kernels.proportions import mixture_posteriors, quadratic_forms, simplex_steps
from popscale.kernels.tilted import moment_tables

# A task's forms then stay in the cache.
_NUMBERS_PER_TASK, _MOST_PEOPLE_PER_TASK = 2**19, 8192
# A sparse prior takes a small, true share nearly to 0, and is then too sure of it. So this share of the way that the
# prior has moved a proportion counts toward its error.
_PRIOR_DOUBT = 0.7
#: A simplex is taken as flat in any direction where it is this much narrower than at its widest.
LEAST_WIDTH = 1e-3


class Quadratics(NamedTuple):
    """Some people's log-likelihoods."""

    #: Rows of a gradient and a Hessian's lower triangle, already tempered for LD.
    sums: Floats
    #: Where they were taken.
    q: Floats
    #: Each one's known ancestry, or -1.
    known: Indices

    def of(self, rows: slice | Indices) -> "Quadratics":
        return Quadratics(np.ascontiguousarray(self.sums[rows]), self.q[rows], self.known[rows])

    def forms(self) -> Doubles:
        return quadratic_forms(self.sums, self.q)


class Proportions(NamedTuple):
    means: Doubles
    variances: Doubles
    #: `[K, K, K]`: the sum of people's covariances, each times their share of the first axis's ancestry.
    covariance_sums: Doubles


def unconstrained(people: Quadratics) -> Doubles:
    """Each person's maximum, which may lie outside the simplex. It stays put where the calls say nothing."""
    return people.q + simplex_steps(people.sums, people.q.shape[1])


def log_weights(prior: ProportionPrior, known: Indices) -> Doubles:
    """For each person. One of known ancestry can be only in that corner."""
    certain = np.where(known[:, None] == np.arange(len(prior.weights)), 0.0, -np.inf)
    return np.where(known[:, None] < 0, np.log(prior.weights), certain)


def times_corners(forms: Doubles, corners: Doubles) -> Doubles:
    """`corners @ forms`, for symmetric forms, as one matrix product."""
    k = len(corners)
    return (forms.reshape(-1, k) @ corners.T).reshape(-1, k, k).transpose(0, 2, 1).copy()


def _of_batch(frame: Frame, tables: Doubles, people: Quadratics) -> Proportions:
    k, prior = len(frame.corners), frame.prior
    forms = times_corners(people.forms(), frame.corners).reshape(-1, k) @ frame.corners.T
    weights = log_weights(prior, people.known)
    squares = mixture_posteriors(forms.reshape(-1, k, k), weights, prior.concentrations, tables)[2]
    means = squares.sum(axis=2)
    covariances = squares - means[:, :, None] * means[:, None]
    covariance_sums = (means.T @ covariances.reshape(len(means), -1)).reshape(k, k, k)
    means = means.clip(BOUND)
    means /= means.sum(axis=1, keepdims=True)
    shrinkage = (unconstrained(people) @ np.linalg.pinv(frame.corners, LEAST_WIDTH)).clip(0, 1) - means
    variances = np.einsum("iaa->ia", covariances) + (_PRIOR_DOUBT * shrinkage) ** 2 * (people.known < 0)[:, None]
    return Proportions(means, variances.clip(0, 0.25), covariance_sums)


def proportion_posteriors(executor: Executor, people: Quadratics, frame: Frame) -> Proportions:
    size = min(_MOST_PEOPLE_PER_TASK, _NUMBERS_PER_TASK // len(frame.corners) ** 2)
    batches = [people.of(slice(first, first + size)) for first in range(0, len(people.q), size)]
    parts = map_tasks(executor, partial(_of_batch, frame, moment_tables(frame.prior.concentrations)), batches)
    means, variances, covariance_sums = zip(*parts, strict=True)
    return Proportions(np.vstack(means), np.vstack(variances), np.sum(covariance_sums, axis=0))
