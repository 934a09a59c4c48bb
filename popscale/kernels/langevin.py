"""Metropolis-adjusted Langevin moves, one for each locus. A pass over the calls lies between proposing and settling.

With a preconditioner `L L'` and the whitened gradient `w = L^-1 g`, a step of size `angle` is
`L'^-1 ((1 - cos angle) w + sin angle * noise)`. A small angle is the textbook step, and a right angle draws a
Gaussian afresh. Past that the step overshoots the mean, which is what carries a chain along the ridge.
"""

import numpy as np

from popscale.kernels.frequencies import TAILS
from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.newton import BOUND
from popscale.kernels.proportions import gaussian


@device
def _whiten(factor: Doubles, vector: Doubles, size: int) -> None:
    for a in range(size):
        total = vector[a]
        for b in range(a):
            total -= factor[a, b] * vector[b]
        vector[a] = total / factor[a, a]


@device
def _step(factor: Doubles, gradient: Doubles, size: int, cosine: float, noise: Doubles, step: Doubles) -> float:
    """Fill `step`, and return minus its log-density up to a constant."""
    _whiten(factor, gradient, size)
    sine, energy = np.sqrt(1 - cosine * cosine), 0.0
    for a in range(size - 1, -1, -1):
        total = (1 - cosine) * gradient[a] + sine * noise[a]
        for b in range(a + 1, size):
            total -= factor[b, a] * step[b]
        step[a] = total / factor[a, a]
        energy += noise[a] * noise[a] / 2
    return energy


@device
def _energy(factor: Doubles, gradient: Doubles, size: int, cosine: float, step: Doubles) -> float:
    """Minus the log-density of a given step, up to the same constant."""
    _whiten(factor, gradient, size)
    energy = 0.0
    for a in range(size):
        noise = -(1 - cosine) * gradient[a]
        for b in range(a, size):
            noise += factor[b, a] * step[b]
        energy += noise * noise
    return energy / (2 * (1 - cosine * cosine))


#: A locus's state is `[3, K]`: its frequencies as angles from 0 to pi / 2, in which Jeffreys's prior is flat; the
#: frequencies, which are their squared sines; and their derivatives in the angles.
ANGLE, FREQUENCY, RATE = range(3)


def states_at(f: Doubles) -> Doubles:
    squared_sines = ((f - BOUND) / (1 - 2 * BOUND)).clip(0, 1)
    return _states(np.arcsin(np.sqrt(squared_sines)), squared_sines)


def locus_states(angles: Doubles) -> Doubles:
    return _states(angles, np.sin(angles) ** 2)


@kernel
def _states(angles: Doubles, squared_sines: Doubles) -> Doubles:
    states = np.empty((len(angles), 3, angles.shape[1]))
    for row in range(len(angles)):
        for a in range(angles.shape[1]):
            s = squared_sines[row, a]
            states[row, ANGLE, a] = angles[row, a]
            states[row, FREQUENCY, a] = BOUND + (1 - 2 * BOUND) * s
            states[row, RATE, a] = 2 * np.sqrt(s * (1 - s))
    return states


@device
def _locus_gradient(state: Doubles, slope: Floats, tie: Doubles, weight: float, gradient: Doubles) -> float:
    """Fill the posterior's gradient in the angles, and return the square distance that the tie charges for."""
    k, distance = len(slope), 0.0
    for a in range(k):
        pull = 0.0
        for b in range(k):
            pull += tie[a, b] * state[FREQUENCY, b]
        gradient[a] = weight * pull
        distance += gradient[a] * state[FREQUENCY, a]
    softness = (TAILS + k - 1) / (TAILS + distance)
    for a in range(k):
        gradient[a] = state[RATE, a] * (slope[a] - softness * gradient[a])
    return distance


@kernel
def propose_frequencies(
    states: Doubles, slopes: Floats, tie: Doubles, weights: Doubles, factors: Floats, cosines: Doubles, noise: Doubles
) -> tuple[Doubles, Doubles, Doubles]:
    """Angles to try, the steps that would lead back, and each proposal's energy and starting distance."""
    rows, _, k = states.shape
    angles, back, kept = np.empty((rows, k)), np.empty((rows, k)), np.empty((rows, 2))
    gradient, step = np.empty(k), np.empty(k)
    for row in range(rows):
        kept[row, 1] = _locus_gradient(states[row], slopes[row], tie, weights[row], gradient)
        kept[row, 0] = _step(factors[row], gradient, k, cosines[row], noise[row], step)
        for a in range(k):
            # A step bounces off 0 and pi / 2, and the way back retraces its path.
            angle = states[row, ANGLE, a] + step[a]
            angle -= np.pi * np.rint(angle / np.pi)
            angles[row, a], back[row, a] = abs(angle), step[a] if angle < 0 else -step[a]
    return angles, back, kept


@kernel
def settle_frequencies(
    states: Doubles,
    tried: Doubles,
    slopes: Floats,
    tie: Doubles,
    weights: Doubles,
    factors: Floats,
    cosines: Doubles,
    back: Doubles,
    kept: Doubles,
    margins: Doubles,
    accepted: Doubles,
) -> Doubles:
    """Accept in place, count it, and return each locus's distance.

    `margins` is the gain in log-likelihood plus an exponential draw, and `slopes` are those at `tried`.
    """
    rows, _, k = states.shape
    gradient, distances = np.empty(k), kept[:, 1].copy()
    for row in range(rows):
        distance = _locus_gradient(tried[row], slopes[row], tie, weights[row], gradient)
        prior = (TAILS + k - 1) / 2 * np.log((TAILS + distances[row]) / (TAILS + distance))
        if margins[row] + prior + kept[row, 0] > _energy(factors[row], gradient, k, cosines[row], back[row]):
            for part in range(3):
                for a in range(k):
                    states[row, part, a] = tried[row, part, a]
            distances[row] = distance
            accepted[row] += 1
    return distances


@kernel
def simplex_errors(curvatures: Floats) -> Floats:
    """The standard deviation of each proportion, under a Gaussian of this curvature among those that sum to 1."""
    rows, k, _ = curvatures.shape
    errors = np.empty((rows, k), np.float32)
    sites, mean, covariance, work = np.zeros((k, 2)), np.empty(k), np.empty((k, k)), np.empty(k)
    for row in range(rows):
        gaussian(curvatures[row].astype(np.float64), sites, mean, covariance, work)
        for a in range(k):
            errors[row, a] = np.sqrt(covariance[a, a])
    return errors
