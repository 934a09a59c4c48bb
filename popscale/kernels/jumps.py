"""Drawing a sample's proportions from nearly their posterior in a group, one proportion after another.

Expectation propagation gives a Gaussian for all K. Each proportion in turn is drawn from that Gaussian's conditional
with its own site taken out and its factor of the Dirichlet put back. The largest comes last, and takes what is left.
Densities are of the proportions' logarithms.
"""

import math

import numpy as np
from numpy.random import Generator

from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.proportions import gaussian, under_dirichlet
from popscale.kernels.tilted import VARIANCE, between, log_mass, table_place, tilted_mean

#: A proportion under this cannot change a float32 likelihood, so it is held as 0 and its value is integrated out.
NOTHING = 1e-7
#: A plan has a row for each turn: whose it is, its mean, its cavity's SD, the slope and intercept that take its
#: conditional mean to the cavity's in SDs, and from `FACTOR` on its row of the covariance's Cholesky factor.
ANCESTRY, CENTRE, SD, SLOPE, INTERCEPT, FACTOR = range(6)
# Draws are this much wider than the approximation, since one that is too narrow sticks.
_WIDENING = 1.08


@kernel
def plan_jumps(forms: Doubles, concentrations: Doubles, tables: Doubles) -> tuple[Floats, Doubles]:
    """`[samples, groups, K, 5 + K]` plans, and each one's log-evidence but for the Dirichlet's constant."""
    rows, (groups, k) = len(forms), concentrations.shape
    plans, evidence = np.zeros((rows, groups, k, FACTOR + k), np.float32), np.empty((rows, groups))
    mean, covariance, logs, room = np.empty(k), np.empty((k, k)), np.empty(k), np.empty(4 * k)
    sites, factor = room[: 2 * k].reshape(k, 2), np.zeros((k, k))
    for row in range(rows):
        for group in range(groups):
            alpha, plan = concentrations[group], plans[row, group]
            evidence[row, group] = under_dirichlet(forms[row], alpha, tables[group], mean, covariance, logs, room)
            gaussian(forms[row], sites, mean, covariance, logs)
            order = np.argsort(mean)
            for turn, a in enumerate(order):
                for before in range(min(turn + 1, k - 1)):
                    rest = covariance[a, order[before]]
                    for earlier in range(before):
                        rest -= factor[turn, earlier] * factor[before, earlier]
                    factor[turn, before] = (
                        math.sqrt(max(rest, 1e-14)) if before == turn else rest / factor[before, before]
                    )
                    plan[turn, FACTOR + before] = factor[turn, before]
                plan[turn, ANCESTRY], plan[turn, CENTRE] = a, mean[a]
                if turn < k - 1:
                    precision = factor[turn, turn] ** -2
                    sd = _WIDENING / math.sqrt(max(precision - sites[a, 0], 1.0))
                    plan[turn, SD] = sd
                    plan[turn, SLOPE] = precision * sd / _WIDENING**2
                    plan[turn, INTERCEPT] = -sites[a, 1] * sd / _WIDENING**2
    return plans, evidence


@device
def _two_gammas(alpha: float, table: Doubles, z: float) -> tuple[float, float, float, float]:
    """A mixture like the tilted normal: the weight and rate of one gamma, and the shape and rate of the other.

    The first has shape `alpha`, and so matches it at 0. The second makes up its mean and variance.
    """
    z = min(max(z, -1e4), 1e4)
    at, share = table_place(z)
    rate = (math.sqrt(z * z + 4 * (alpha + 1)) - z) / 2
    log_weight = math.lgamma(alpha) - alpha * math.log(rate) - max(z, 0.0) ** 2 / 2 - log_mass(table, at, share)
    weight = min(math.exp(log_weight), 0.98)
    mean = tilted_mean(table, at, share, z)
    square = between(table, at, share, VARIANCE) + mean * mean
    rest_mean = max((mean - weight * alpha / rate) / (1 - weight), mean)
    rest_square = (square - weight * alpha * (alpha + 1) / (rate * rate)) / (1 - weight)
    variance = min(max(rest_square - rest_mean**2, 0.5 * min(rest_mean**2 / (alpha + 1), 1.0)), rest_mean**2)
    return weight, rate, rest_mean**2 / variance, rest_mean / variance


@device
def _log_gamma_density(q: float, shape: float, rate: float) -> float:
    """Of `ln q` or, for 0, the logarithm of the chance of less than `NOTHING`."""
    scaled = rate * max(q, NOTHING)
    return shape * math.log(scaled) - scaled - math.lgamma(shape + (q == 0))


@device
def _log_dirichlet(q: Doubles, alpha: Doubles) -> float:
    """In the same terms, but for its constant."""
    total = 0.0
    for a in range(len(q)):
        total += alpha[a] * math.log(max(q[a], NOTHING)) - (math.log(alpha[a]) if q[a] == 0 else 0.0)
    return total


@kernel
def walk(
    q: Doubles,
    groups: Indices,
    plans: Floats,
    surprises: Doubles,
    concentrations: Doubles,
    tables: Doubles,
    drawing: bool,
    rng: Generator,
) -> Doubles:
    """For each sample with a group, the logarithm of its Dirichlet's density over the proposal's. If `drawing`, `q` is
    first drawn in place, and a draw that leaves no room for the largest has minus infinity.

    `surprises` is how far each gradient is from that of the likelihood which the plans were made for.
    """
    rows, k = q.shape
    weights, noise = np.zeros(rows), np.empty(k)
    for row in range(rows):
        if groups[row] < 0:
            continue
        plan, alpha, left = plans[row, groups[row]], concentrations[groups[row]], 1.0
        for turn in range(k - 1):
            a, sd, step = int(plan[turn, ANCESTRY]), np.float64(plan[turn, SD]), plan[turn, FACTOR + turn]
            centre, push = np.float64(plan[turn, CENTRE]), 0.0
            for before in range(turn):
                centre += plan[turn, FACTOR + before] * noise[before]
            for after in range(turn, k):
                push += plan[after, FACTOR + turn] * surprises[row, int(plan[after, ANCESTRY])]
            z = plan[turn, SLOPE] * (centre + step * push) + plan[turn, INTERCEPT]
            weight, first_rate, shape, rate = _two_gammas(alpha[a], tables[groups[row], a], z)
            if drawing:
                first = rng.random() < weight
                drawn = sd * rng.standard_gamma(alpha[a] if first else shape) / (first_rate if first else rate)
                q[row, a] = drawn if drawn >= NOTHING else 0.0
            of_first = math.log(max(weight, 1e-300)) + _log_gamma_density(q[row, a], alpha[a], first_rate / sd)
            of_second = math.log(1 - weight) + _log_gamma_density(q[row, a], shape, rate / sd)
            weights[row] -= np.logaddexp(of_first, of_second)
            noise[turn], left = (q[row, a] - centre) / step, left - q[row, a]

        largest = int(plan[k - 1, ANCESTRY])
        if drawing and not left >= NOTHING:
            q[row], weights[row] = 1 / k, -np.inf
            continue
        if drawing:
            q[row, largest] = left
        # No draw leaves the largest at 0, so there is no way back to such a point.
        weights[row] += _log_dirichlet(q[row], alpha) - math.log(q[row, largest]) if q[row, largest] > 0 else np.inf
    return weights
