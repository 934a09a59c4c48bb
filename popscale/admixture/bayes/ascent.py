"""The maximum of a marginal likelihood, by L-BFGS about the curvature that the people's scores give."""

import numpy as np

from popscale.admixture.bayes.marginal import Marginal, Point, as_frame, as_vector
from popscale.admixture.model import Frame
from popscale.kernels.likelihood import Doubles

# The most that one step changes a corner, the logarithm of a concentration, and that of a weight.
_LONGEST_STEPS = 0.15, 1.0, 2.0
# An ascent ends when a step would gain less than this for each of the corners' K x K numbers, in logs. Each is then
# within a tenth of its own error.
_ENOUGH_GAIN = 0.005
_MOST_STEPS, _REMEMBERED_STEPS = 20, 6

#: Steps, each with the fall in the gradient along it.
History = list[tuple[Doubles, Doubles]]


def _direction(marginal: Marginal, point: Point, history: History) -> Doubles:
    rest, shares = point.gradient.copy(), []
    for step, change in reversed(history):
        shares.append(step @ rest / (step @ change))
        rest -= shares[-1] * change
    direction = np.linalg.solve(marginal.curvature(point), rest)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction += step * (share - change @ direction / (step @ change))

    k, prior = marginal.k, point.frame.prior
    limits = np.repeat(_LONGEST_STEPS, [k * (k - 1), prior.concentrations.size, len(prior.weights)])
    clipped = direction.clip(-limits, limits)
    if clipped @ point.gradient > direction @ point.gradient / 2:
        return clipped
    return direction / max(1, np.abs(direction / limits).max())


def maximum(marginal: Marginal, start: Frame) -> Point:
    k, point = marginal.k, marginal.at(start)
    # Anyone may be in the first group, but nobody joins another that they are very far from.
    possible = (point.chances[:, k:] > 0) | (np.arange(len(start.prior.concentrations)) == 0)
    history: History = []
    for _ in range(_MOST_STEPS):
        direction = _direction(marginal, point, history)
        if direction @ point.gradient / 2 < _ENOUGH_GAIN * k * k:
            break
        for step in (direction, 0.25 * direction):
            tried = marginal.at(as_frame(as_vector(point.frame) + step, k), possible)
            if tried.log_posterior > point.log_posterior:
                break
        else:
            break
        change = point.gradient - tried.gradient
        # A step along which the slope hardly falls says nothing of the curvature.
        if step @ change > 0.02 * step @ point.gradient:
            history = [*history, (step, change)][-_REMEMBERED_STEPS:]
        point = tried
    return point
