"""The marginal likelihood of the corners and of the prior on Q. It needs no pass over the calls."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.admixture.bayes.people import log_weights, times_corners
from popscale.admixture.model import LOG_CONCENTRATION_MEAN, LOG_CONCENTRATION_SD, Frame, ProportionPrior, contrasts
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.proportions import mixture_posteriors
from popscale.kernels.tilted import moment_tables

# A corner has a Cauchy prior of this scale about its anchor. So it stays there unless the people say otherwise, and
# then gives way at little cost.
_ANCHOR_SCALE = 0.05
# Each corner and group counts so many people more than it has, so that none has a weight of 0.
_PRIOR_MEMBERS = 0.05
# Where parts of the mixture overlap, scores understate the curvature. So this share is added of what it would be if
# each person's part and proportions were known.
_DAMPING = 0.1
# The last few people of a cline could pass for a corner's, and draw it in. So a corner's members cost this much times
# the logarithm of their number, which levels off at about so many.
_CORNER_COST, _SURE_CORNER = 2.0, 50
# Past these, a group is no sparser or tighter in effect, and its moments lose their precision.
_CONCENTRATIONS = 0.005, 5000.0
# Where K is too large a corner could be anywhere, which no Gaussian describes.
_LARGEST_ERROR = 0.1


class People(NamedTuple):
    """Those whom a frame is learned from."""

    forms: Doubles
    #: Each one's unconstrained maximum, and known ancestry or -1.
    estimates: Doubles
    known: Indices
    #: Each one's log-evidence as an outlier, whom no mixture of these ancestries explains. Outliers move nothing.
    as_outlier: Doubles
    #: The covariance of a typical person's estimate, in contrasts.
    noise: Doubles


class Point(NamedTuple):
    """A frame, and what it makes of each person."""

    frame: Frame
    log_posterior: float
    gradient: Doubles
    #: `[people, parameters]`: each one's part of the gradient.
    scores: Floats
    log_evidence: Doubles
    #: Of each corner and group.
    chances: Doubles
    means: Doubles


def _digamma(values: Doubles) -> Doubles:
    """By central differences, which spares the import of scipy.special."""
    log_gamma = np.vectorize(math.lgamma)
    return (log_gamma(values * 1.0001) - log_gamma(values * 0.9999)) / (0.0002 * values)


def as_vector(frame: Frame) -> Doubles:
    corners = frame.corners @ contrasts(len(frame.corners))
    return np.concatenate([corners.ravel(), np.log(frame.prior.concentrations).ravel(), np.log(frame.prior.weights)])


def as_frame(vector: Doubles, k: int) -> Frame:
    groups = (len(vector) - k * k) // (k + 1)
    corners, concentrations, weights = np.split(vector, np.cumsum([k * (k - 1), groups * k]))
    weights = np.exp(weights - weights.max())
    prior = ProportionPrior(weights / weights.sum(), np.exp(concentrations).clip(*_CONCENTRATIONS).reshape(groups, k))
    return Frame(corners.reshape(k, k - 1) @ contrasts(k).T + 1 / k, prior)


class Marginal:
    """As a function of `as_vector`.

    If the simplex is `held`, the groups stay in that of the `anchors`, and so a corner follows only the people in it.
    """

    def __init__(self, people: People, anchors: Doubles, held: bool) -> None:
        self.people, self.k = people, len(anchors)
        self._anchors, self._basis = anchors, contrasts(self.k)
        self._held_forms = self._in_frame(anchors)[1] if held else None

    def _in_frame(self, corners: Doubles) -> tuple[Doubles, Doubles]:
        """`B G` and `B G B'`."""
        half_turned = times_corners(self.people.forms, corners)
        return half_turned, (half_turned.reshape(-1, self.k) @ corners.T).reshape(half_turned.shape)

    def _anchor_stiffness(self, corners: Doubles) -> Doubles:
        return 1 / (_ANCHOR_SCALE**2 + ((corners - self._anchors) ** 2).sum(axis=1) / 2)

    def _log_prior(self, frame: Frame) -> tuple[float, Doubles]:
        weights, stiffness = frame.prior.weights, self._anchor_stiffness(frame.corners)
        oddness = (np.log(frame.prior.concentrations).ravel() - LOG_CONCENTRATION_MEAN) / LOG_CONCENTRATION_SD
        value = np.log(stiffness).sum() - oddness @ oddness / 2 + _PRIOR_MEMBERS * np.log(weights).sum()
        by_corner = stiffness[:, None] * (self._anchors - frame.corners) @ self._basis
        by_weight = _PRIOR_MEMBERS * (1 - len(weights) * weights)
        if self._held_forms is None:
            members = np.append(weights[: self.k] * len(self.people.forms), np.zeros(len(weights) - self.k))
            many = members + _SURE_CORNER
            value -= _CORNER_COST * np.log((1 + members) / many).sum()
            slopes = _CORNER_COST * (members / (1 + members) - members / many)
            by_weight -= slopes - weights * slopes.sum()
        return value, np.concatenate([by_corner.ravel(), -oddness / LOG_CONCENTRATION_SD, by_weight])

    def at(self, frame: Frame, possible: NDArray[np.bool_] | bool = True) -> Point:
        """`possible` says which groups each person might be in. The rest cost no time."""
        k, prior, people = self.k, frame.prior, self.people
        alpha, weights = prior.concentrations, log_weights(prior, people.known)
        weights[:, k:] = np.where(possible, weights[:, k:], -np.inf)
        if self._held_forms is None:
            half_turned, forms = self._in_frame(frame.corners)
        else:
            half_turned, forms = times_corners(people.forms, frame.corners), self._held_forms
            weights[:, :k] += (np.einsum("iaa->ia", forms) - np.einsum("iab,ab->ia", half_turned, frame.corners)) / 2
        inside, chances, squares, logs = mixture_posteriors(forms, weights, alpha, moment_tables(alpha))
        log_evidence = np.logaddexp(inside, people.as_outlier)
        explained = np.exp(inside - log_evidence)[:, None]

        slopes = (half_turned.reshape(-1, k) @ -self._basis).reshape(-1, k, k - 1)
        by_corner = squares @ slopes if self._held_forms is None else chances[:, :k, None] * slopes
        usual_logs = _digamma(alpha) - _digamma(alpha.sum(axis=1, keepdims=True))
        by_concentration = chances[:, k:, None] * alpha * (logs - usual_logs)
        by_weight = (chances - prior.weights) * (people.known < 0)[:, None]
        parts = [part.reshape(len(forms), -1) for part in (by_corner, by_concentration, by_weight)]
        scores = np.hstack(parts, dtype=np.float32)
        scores *= explained.astype(np.float32)

        log_prior, prior_gradient = self._log_prior(frame)
        gradient = scores.sum(axis=0, dtype=np.float64) + prior_gradient
        means = squares @ np.ones(k)
        return Point(frame, log_evidence.sum() + log_prior, gradient, scores, log_evidence, chances * explained, means)

    def curvature(self, point: Point) -> Doubles:
        """Minus the Hessian, from the outer products of the scores."""
        k, basis, prior = self.k, self._basis, point.frame.prior
        # A person far outside the simplex has a great score, but no more curvature than one who is just outside.
        pulls = np.einsum("iac->ic", point.scores[:, : k * (k - 1)].reshape(-1, k, k - 1))
        surprises = np.einsum("ia,ia->i", pulls @ self.people.noise, pulls) / (k + 1)
        scores = point.scores / np.sqrt(surprises.clip(1), dtype=np.float32)[:, None]
        curvature = (scores.T @ scores).astype(np.float64)

        # A few people's scores do not span their corner's curvature, but their forms do.
        members = point.chances.sum(axis=0)
        own_forms = (point.chances[:, :k].T @ self.people.forms.reshape(len(scores), -1)).reshape(k, k, k)
        for corner in range(k):
            block = slice(corner * (k - 1), (corner + 1) * (k - 1))
            curvature[block, block] += basis.T @ own_forms[corner] @ basis * k / (k + members[corner])

        of_priors = [
            self._anchor_stiffness(point.frame.corners).repeat(k - 1),
            LOG_CONCENTRATION_SD**-2 + _DAMPING**2 * members[k:].repeat(k),
            0.5 + _DAMPING * np.maximum(members, prior.weights * members.sum()),
        ]
        return curvature + np.diag(np.concatenate(of_priors) + 1e-5 * np.diag(curvature))

    def corner_errors(self, point: Point) -> Doubles:
        """`[K, K, K - 1]`: for each corner, a root of its covariance as a mixture of the frame's own ancestries."""
        k = self.k
        covariance = np.linalg.inv(self.curvature(point))[: k * (k - 1), : k * (k - 1)].reshape(k, k - 1, k, k - 1)
        variances, axes = np.linalg.eigh(np.einsum("acad->acd", covariance))
        to_shares = np.linalg.pinv(point.frame.corners).T @ self._basis
        errors = to_shares @ (axes * np.sqrt(variances.clip(0))[:, None])
        return errors / np.maximum(np.linalg.norm(errors, axis=1, keepdims=True) / _LARGEST_ERROR, 1)
