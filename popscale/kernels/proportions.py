"""The posterior of a sample's proportions, under a quadratic log-likelihood and a mixture of corners and Dirichlets.

Proportions sum to 1, so a quadratic in them is one symmetric *form*: the log-likelihood is `-q' G q / 2`. Under a
Dirichlet, expectation propagation (EP) replaces each factor `q ** (alpha - 1)` in turn by a Gaussian *site*.
"""

import math

import numpy as np

from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.tilted import MEAN_LOG, VARIANCE, between, log_mass, table_place, tilted_mean

# EP has converged when no mean moves by more than this share of its cavity's SD.
_SETTLED, _MOST_SWEEPS = 0.02, 12
# A site keeps this precision, so that every cavity is proper, even with no calls.
_LEAST_PRECISION = 1.0
# A group that is this much less likely than the best, in logs, adds nothing.
_NEGLIGIBLE = 20.0


@device
def gaussian(form: Doubles, sites: Doubles, mean: Doubles, covariance: Doubles, work: Doubles) -> float:
    """Fill the moments of the likelihood times the sites, and return the log-determinant of the first K - 1."""
    last = len(form) - 1
    corner = form[last, last] + sites[last, 0]
    for a in range(last):
        for b in range(last):
            covariance[a, b] = form[a, b] - form[a, last] - form[last, b] + corner
        covariance[a, a] += sites[a, 0]
        work[a] = corner - form[a, last] + sites[a, 1] - sites[last, 1]
    # Gauss-Jordan inversion in place.
    determinant, exponent = 1.0, 0.0
    for a in range(last):
        inverse = 1 / max(covariance[a, a], _LEAST_PRECISION)
        determinant *= inverse
        if determinant < 1e-200:
            determinant, exponent = 1.0, exponent + math.log(determinant)
        covariance[a, a] = 1
        for b in range(last):
            covariance[a, b] *= inverse
            mean[b] = covariance[a, b]
        for c in range(last):
            if c != a:
                factor, covariance[c, a] = covariance[c, a], 0
                for b in range(last):
                    covariance[c, b] -= factor * mean[b]
    mean[last], covariance[last, last] = 1, 0
    for a in range(last):
        total = along = 0.0
        for b in range(last):
            total += covariance[a, b]
            along += covariance[a, b] * work[b]
        mean[a] = along
        mean[last] -= along
        covariance[a, last] = covariance[last, a] = -total
        covariance[last, last] += total
    return math.log(determinant) + exponent


@device
def _add_outer(covariance: Doubles, vector: Doubles, scale: float) -> None:
    for a in range(len(vector)):
        factor = scale * vector[a]
        for b in range(len(vector)):
            covariance[a, b] += factor * vector[b]


@device
def _cavity(sites: Doubles, mean: Doubles, covariance: Doubles, a: int) -> tuple[float, float]:
    """The SD of proportion `a` without its site, and its mean in those SDs."""
    inverse = 1 / covariance[a, a]
    sd = 1 / math.sqrt(max(inverse - sites[a, 0], _LEAST_PRECISION / len(mean)))
    return sd, (mean[a] * inverse - sites[a, 1]) * sd


@device
def under_dirichlet(
    form: Doubles, alpha: Doubles, tables: Doubles, mean: Doubles, covariance: Doubles, logs: Doubles, room: Doubles
) -> float:
    """Fill the posterior's moments and mean logarithms. Return the log-evidence, but for the Dirichlet's constant.

    `room` has 4 K numbers. It is left with each site's precision and slope at its start.
    """
    k, total = len(alpha), alpha.sum()
    sites, work, spare = room[: 2 * k].reshape(k, 2), room[2 * k : 3 * k], room[3 * k :]
    for a in range(k):
        sites[a, 0] = max((alpha[a] - 1) * (total / alpha[a]) ** 2, _LEAST_PRECISION)
        sites[a, 1] = max(2 * (alpha[a] - 1) * total / alpha[a], 0.0)
    log_determinant = gaussian(form, sites, mean, covariance, work)

    for _ in range(_MOST_SWEEPS):
        largest_move, shrinkage = 0.0, 1.0
        for a in range(k):
            sd, z = _cavity(sites, mean, covariance, a)
            at, share = table_place(z)
            tilted = tilted_mean(tables[a], at, share, z)
            precision = max((1 / between(tables[a], at, share, VARIANCE) - 1) / (sd * sd), _LEAST_PRECISION)
            move, variance, added = sd * tilted - mean[a], covariance[a, a], precision - sites[a, 0]
            sites[a, 0], sites[a, 1] = precision, (tilted - z) / sd + precision * sd * tilted
            for b in range(k):
                work[b] = covariance[a, b]
                mean[b] += work[b] * (move / variance)
            _add_outer(covariance, work, -added / (1 + added * variance))
            shrinkage *= 1 + added * variance
            largest_move = max(largest_move, abs(move) / sd)
        log_determinant -= math.log(shrinkage)
        if largest_move < _SETTLED:
            break

    evidence = (log_determinant - math.log(2 * math.pi)) / 2
    for a in range(k):
        sd, z = _cavity(sites, mean, covariance, a)
        at, share = table_place(z)
        x = mean[a] / sd
        evidence += log_mass(tables[a], at, share) + (x * (x - 2 * z) if z < 0 else (x - z) ** 2) / 2
        evidence += alpha[a] * math.log(sd) - math.log(covariance[a, a]) / 2
        tilted = sd * tilted_mean(tables[a], at, share, z)
        logs[a] = between(tables[a], at, share, MEAN_LOG) + math.log(max(mean[a], tilted / 2, 1e-30))
        spare[a] = sd * sd * between(tables[a], at, share, VARIANCE) / covariance[a, a] - 1
        for b in range(k):
            evidence -= mean[a] * form[a, b] * mean[b] / 2
    # A concentration under 1 can widen a proportion, which no site may do. That width is put back here.
    for a in range(k):
        if spare[a] > 0.01:
            work[:] = covariance[a]
            _add_outer(covariance, work, spare[a] / work[a])
    return evidence


@kernel
def quadratic_forms(sums: Floats, q: Floats) -> Doubles:
    """`[samples, K, K]`, from rows of a gradient and a Hessian's lower triangle at `q`, where the form gives 0."""
    rows, k = q.shape
    forms, pulls = np.empty((rows, k, k)), np.empty(k)
    for row in range(rows):
        form, level = forms[row], 0.0
        for a in range(k):
            for b in range(a + 1):
                form[a, b] = form[b, a] = sums[row, k + a * (a + 1) // 2 + b]
        for a in range(k):
            pulls[a] = sums[row, a]
            for b in range(k):
                pulls[a] += form[a, b] * q[row, b]
            level += (pulls[a] + sums[row, a]) * q[row, a]
        for a in range(k):
            for b in range(k):
                form[a, b] += level - pulls[a] - pulls[b]
    return forms


@kernel
def simplex_steps(sums: Floats, k: int) -> Doubles:
    """From the same rows, each Newton step among those that sum to 0. The least precision damps it."""
    steps = np.empty((len(sums), k))
    hessian, sites, covariance, work = np.empty((k, k)), np.zeros((k, 2)), np.empty((k, k)), np.empty(k)
    sites[:, 0] = _LEAST_PRECISION
    for row in range(len(sums)):
        for a in range(k):
            for b in range(a + 1):
                hessian[a, b] = hessian[b, a] = sums[row, k + a * (a + 1) // 2 + b]
        gaussian(hessian, sites, steps[row], covariance, work)
        for a in range(k):
            steps[row, a] = 0
            for b in range(k):
                steps[row, a] += covariance[a, b] * sums[row, b]
    return steps


@kernel
def mixture_posteriors(
    forms: Doubles, log_weights: Doubles, concentrations: Doubles, tables: Doubles
) -> tuple[Doubles, Doubles, Doubles, Doubles]:
    """For each sample: its log-evidence, its chances of each corner and group, `E[q q']`, and `E[ln q]` by group.

    `log_weights` has a row for each sample. The mean of `q` is the sum of the rows of `E[q q']`.
    """
    rows, (groups, k) = len(forms), concentrations.shape
    evidence, chances = np.empty(rows), np.empty((rows, k + groups))
    squares, logs = np.zeros((rows, k, k)), np.zeros((rows, groups, k))
    means, covariances, room = np.empty((groups, k)), np.empty((groups, k, k)), np.empty(4 * k)
    constants = np.empty(groups)
    for group in range(groups):
        constants[group] = math.lgamma(concentrations[group].sum())
        for a in range(k):
            constants[group] -= math.lgamma(concentrations[group, a])

    for row in range(rows):
        form, chance = forms[row], chances[row]
        for a in range(k):
            chance[a] = log_weights[row, a] - form[a, a] / 2
        for group in range(groups):
            chance[k + group] = log_weights[row, k + group] + constants[group]
            if chance[k + group] > -np.inf:
                moments = means[group], covariances[group], logs[row, group]
                found = under_dirichlet(form, concentrations[group], tables[group], *moments, room)
                chance[k + group] += found if math.isfinite(found) else -np.inf
        best, total = chance.max(), 0.0
        for part in range(k + groups):
            chance[part] = math.exp(chance[part] - best) if chance[part] > best - _NEGLIGIBLE else 0.0
            total += chance[part]
        evidence[row] = best + math.log(total)
        for part in range(k + groups):
            chance[part] /= total
        for a in range(k):
            squares[row, a, a] = chance[a]
        for group in range(groups):
            if chance[k + group] == 0:
                logs[row, group] = 0
                continue
            for a in range(k):
                for b in range(k):
                    square = covariances[group, a, b] + means[group, a] * means[group, b]
                    squares[row, a, b] += chance[k + group] * square
    return evidence, chances, squares, logs
