"""Metropolis-adjusted Langevin moves, one for each row. A pass over the calls lies between proposing and settling.

With a preconditioner `L L'` and the whitened gradient `w = L^-1 g`, a step of size `angle` is
`L'^-1 ((1 - cos angle) w + sin angle * noise)`. A small angle is the textbook step, and a right angle draws a
Gaussian afresh. Past that the step overshoots the mean, which is what carries a chain along the ridge.
"""

import numpy as np

from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.newton import BOUND

#: The degrees of freedom of the prior that ties a locus's frequencies together.
TAILS = 8.0
#: A locus's prior: the weight of its tie, and 1 for Beta(1, 1) or 0 for a rare locus's Beta(1/4, 1/4).
WEIGHT, COMMON = range(2)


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


#: A locus's state is `[4, K]`: its frequencies as angles from 0 to pi / 2, the frequencies, their derivatives
#: in the angles, and the Beta prior's density in the angles.
ANGLE, FREQUENCY, RATE, DENSITY = range(4)


@kernel
def locus_states(angles: Doubles, priors: Doubles) -> Doubles:
    """A frequency is `s = sin(angle)^2`, or at a rare locus `s^2 (3 - 2s)`, which flattens the spike of its prior."""
    states = np.empty((len(angles), 4, angles.shape[1]))
    for row in range(len(angles)):
        for a in range(angles.shape[1]):
            f = s = np.sin(angles[row, a]) ** 2
            density = rate = 2 * np.sqrt(s * (1 - s))
            if not priors[row, COMMON]:
                f = s * s * (3 - 2 * s)
                rate = rate * 6 * s * (1 - s)
                density = ((3 - 2 * s) * (1 + 2 * s)) ** -0.75
            states[row, ANGLE, a], states[row, DENSITY, a] = angles[row, a], density
            states[row, FREQUENCY, a], states[row, RATE, a] = BOUND + (1 - 2 * BOUND) * f, rate
    return states


@device
def _locus_gradient(state: Doubles, slope: Floats, tie: Doubles, prior: Doubles, gradient: Doubles) -> float:
    """Fill the posterior's gradient in the angles, and return the square distance that the tie charges for."""
    k, distance = len(slope), 0.0
    for a in range(k):
        pull = 0.0
        for b in range(k):
            pull += tie[a, b] * state[FREQUENCY, b]
        gradient[a] = prior[WEIGHT] * pull
        distance += gradient[a] * state[FREQUENCY, a]
    softness = (TAILS + k - 1) / (TAILS + distance)
    for a in range(k):
        repulsion = prior[COMMON] * (2 - 4 * state[FREQUENCY, a]) / max(state[RATE, a], 1e-12)
        gradient[a] = state[RATE, a] * (slope[a] - softness * gradient[a]) + repulsion
    return distance


@kernel
def propose_frequencies(
    states: Doubles, slopes: Floats, tie: Doubles, priors: Doubles, factors: Floats, cosines: Doubles, noise: Doubles
) -> tuple[Doubles, Doubles, Doubles]:
    """Angles to try, the steps that would lead back, and each proposal's energy and starting distance."""
    rows, _, k = states.shape
    angles, back, kept = np.empty((rows, k)), np.empty((rows, k)), np.empty((rows, 2))
    gradient, step = np.empty(k), np.empty(k)
    for row in range(rows):
        kept[row, 1] = _locus_gradient(states[row], slopes[row], tie, priors[row], gradient)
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
    priors: Doubles,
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
        distance = _locus_gradient(tried[row], slopes[row], tie, priors[row], gradient)
        stretch = 1.0
        for a in range(k):
            stretch *= tried[row, DENSITY, a] / states[row, DENSITY, a]
        prior = (TAILS + k - 1) / 2 * np.log((TAILS + distances[row]) / (TAILS + distance))
        prior += np.log(stretch)
        if margins[row] + prior + kept[row, 0] > _energy(factors[row], gradient, k, cosines[row], back[row]):
            for part in range(4):
                for a in range(k):
                    states[row, part, a] = tried[row, part, a]
            distances[row] = distance
            accepted[row] += 1
    return distances


@device
def _face(q: Doubles, floors: Doubles, curvature: Floats, free: Indices, factor: Doubles) -> int:
    """List the proportions above their floors, and factor the curvature of all but the last, which balances them."""
    count = 0
    for a in range(len(q)):
        if q[a] > floors[a]:
            free[count] = a
            count += 1
    last = free[max(count - 1, 0)]
    for a in range(count - 1):
        for b in range(a + 1):
            one, two = free[a], free[b]
            total = (
                np.float64(curvature[one, two]) - curvature[one, last] - curvature[last, two] + curvature[last, last]
            )
            for c in range(b):
                total -= factor[a, c] * factor[b, c]
            factor[a, b] = np.sqrt(max(total, 1.0)) if a == b else total / factor[b, b]
    return count - 1


@device
def _sample_gradient(q: Doubles, slope: Floats, alpha: Doubles, free: Indices, size: int, gradient: Doubles) -> None:
    for a in range(size + 1):
        gradient[a] = slope[free[a]] + (alpha[free[a]] - 1) / q[free[a]]
    for a in range(size):
        gradient[a] -= gradient[size]


@kernel
def propose_proportions(
    q: Doubles, slopes: Floats, alpha: Doubles, curvatures: Floats, floors: Doubles, cosines: Doubles, noise: Doubles
) -> tuple[Doubles, Doubles]:
    """Proportions to try, and each proposal's energy. Those under their floors stay, and no other may sink there."""
    rows, k = q.shape
    tried, energies = q.copy(), np.full(rows, -np.inf)
    free, factor, gradient, step = np.zeros(k, np.int64), np.empty((k, k)), np.empty(k), np.empty(k)
    for row in range(rows):
        size = _face(q[row], floors[row], curvatures[row], free, factor)
        if size < 1:
            continue
        _sample_gradient(q[row], slopes[row], alpha, free, size, gradient)
        energy, inside = _step(factor, gradient, size, cosines[row], noise[row], step), True
        step[size] = 0
        for a in range(size):
            step[size] -= step[a]
        for a in range(size + 1):
            inside &= q[row, free[a]] + step[a] > floors[row, free[a]]
        if inside:
            energies[row] = energy
            for a in range(size + 1):
                tried[row, free[a]] += step[a]
    return tried, energies


@kernel
def judge_proportions(
    q: Doubles, tried: Doubles, slopes: Floats, alpha: Doubles, curvatures: Floats, floors: Doubles, cosines: Doubles
) -> Doubles:
    """For each row, its gain in log-prior less the energy of the way back. NaN where nothing could move."""
    rows, k = q.shape
    gains = np.full(rows, np.nan)
    free, factor, gradient, step = np.zeros(k, np.int64), np.empty((k, k)), np.empty(k), np.empty(k)
    for row in range(rows):
        size = _face(q[row], floors[row], curvatures[row], free, factor)
        if size < 1:
            continue
        _sample_gradient(tried[row], slopes[row], alpha, free, size, gradient)
        gain = 0.0
        for a in range(size + 1):
            step[a] = q[row, free[a]] - tried[row, free[a]]
            gain += (alpha[free[a]] - 1) * np.log(tried[row, free[a]] / q[row, free[a]])
        gains[row] = gain - _energy(factor, gradient, size, cosines[row], step)
    return gains


@kernel
def simplex_errors(curvatures: Floats) -> Floats:
    """The standard deviation of each proportion, under a Gaussian of this curvature among those that sum to 1."""
    rows, k, _ = curvatures.shape
    errors = np.empty((rows, k), np.float32)
    free = np.zeros(k, np.int64)
    factor = np.empty((k, k))
    ones, zeros, direction = np.ones(k), np.zeros(k), np.empty(k)
    for row in range(rows):
        size = _face(ones, zeros, curvatures[row], free, factor)
        for a in range(k):
            for b in range(size):
                direction[b] = a in (b, size)
            _whiten(factor, direction, size)
            variance = 0.0
            for b in range(size):
                variance += direction[b] * direction[b]
            errors[row, a] = np.sqrt(variance)
    return errors
