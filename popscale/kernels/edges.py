"""Moves near the edges of the simplex, where a Dirichlet prior is a spike that no Langevin step can enter or leave.

A proportion under `NOTHING` cannot change a float32 likelihood, so it is held as 0 and its value is integrated out.
"""

import math

import numpy as np

from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Doubles, Floats

NOTHING = 1e-7
#: The logarithm of each concentration has a normal prior.
PRIOR_MEAN, PRIOR_SD = -1.0, 2.0

# A small proportion is redrawn from a histogram that reaches this many of its standard deviations.
_BINS, _REACH = 16, 5.0
# What the way back needs to know of each redraw.
_PARTNER, _SLOPE, _BEND, _OLD_BIN, _WIDTH = range(5)


@device
def _bins(alpha: Doubles) -> tuple[Doubles, Doubles]:
    """For each ancestry, the prior's mass below each edge, and the mean of the first bin. A bin is 1 wide."""
    masses = np.empty((len(alpha), _BINS + 1))
    for a in range(len(alpha)):
        for edge in range(_BINS + 1):
            masses[a, edge] = (edge / _BINS) ** alpha[a]
    return masses, alpha / (alpha + 1)


@device
def _weigh(masses: Doubles, first: float, slope: float, bend: float, heights: Doubles) -> float:
    """Fill each bin's `exp(slope * x - bend * x^2 / 2)`, and return the histogram's total."""
    slope = min(max(slope, -40.0), 40.0)
    heights[0] = np.exp(slope * (first - 0.5) - bend * (first * first - 0.25) / 2)
    ratio, shrink, height = np.exp(slope - bend), np.exp(-bend), 1.0
    total = heights[0] * masses[1]
    for at in range(1, _BINS):
        height *= ratio
        ratio *= shrink
        heights[at] = height
        total += height * (masses[at + 1] - masses[at])
    return total


@device
def _stiffness(curvature: Floats, a: int, b: int) -> float:
    return max(np.float64(curvature[a, a]) - 2.0 * curvature[a, b] + curvature[b, b], 1.0)


@kernel
def propose_edges(
    q: Doubles, slopes: Floats, alpha: Doubles, curvatures: Floats, backward: bool, uniforms: Doubles
) -> tuple[Doubles, Doubles, Doubles]:
    """Redraw each small proportion in turn against a large partner, under the prior and a quadratic likelihood.

    Returns proportions to try, the log-ratios so far, and a record of the redraws for `judge_edges`.
    """
    rows, k = q.shape
    tried, gains, record = q.copy(), np.zeros(rows), np.full((rows, k, 5), -1.0)
    masses, firsts = _bins(alpha)
    slope, appeal, heights = np.empty(k), np.empty(k), np.empty(_BINS)
    for row in range(rows):
        now, curvature, odds = tried[row], curvatures[row], 1.0
        for a in range(k):
            slope[a] = slopes[row, a]
        for turn in range(k):
            a = k - 1 - turn if backward else turn
            # A partner is likelier the larger it is, and the less the calls can tell the two apart.
            total = 0.0
            for b in range(k):
                appeal[b] = 0 if b == a else now[b] / _stiffness(curvature, a, b)
                total += appeal[b]
            b, left = 0, uniforms[row, a, 0] * total
            while b < k - 1 and left >= appeal[b]:
                left -= appeal[b]
                b += 1
            both, stiffness, old = now[a] + now[b], _stiffness(curvature, a, b), now[a]
            width = min(_REACH / np.sqrt(stiffness), both / 2) / _BINS
            if appeal[b] == 0 or old >= width * _BINS or width <= NOTHING:
                continue
            tilt = width * (slope[a] - slope[b] + stiffness * old - (alpha[b] - 1) / both)
            bend = stiffness * width * width
            whole = _weigh(masses[a], firsts[a], tilt, bend, heights)
            at, left = 0, uniforms[row, a, 1] * whole
            while at < _BINS - 1 and left >= heights[at] * (masses[a, at + 1] - masses[a, at]):
                left -= heights[at] * (masses[a, at + 1] - masses[a, at])
                at += 1
            new = width * _BINS * min(masses[a, at] + left / heights[at], masses[a, at + 1]) ** (1 / alpha[a])
            new = new if new >= NOTHING else 0.0
            record[row, a, _PARTNER], record[row, a, _OLD_BIN] = b, int(old / width)
            record[row, a, _SLOPE], record[row, a, _BEND], record[row, a, _WIDTH] = tilt, bend, width
            gains[row] += np.log(whole / heights[at])
            if new != old:
                # The partner's prior, and the chance of picking that partner on the way back.
                gains[row] += alpha[b] * np.log((both - new) / (both - old))
                odds *= total / (total + (old - new) / stiffness)
                now[a], now[b] = new, both - new
                for c in range(k):
                    slope[c] -= (curvature[c, a] - curvature[c, b]) * (new - old)
        gains[row] += np.log(odds)
    return tried, gains, record


@kernel
def judge_edges(
    q: Doubles, tried: Doubles, changes: Floats, alpha: Doubles, curvatures: Floats, record: Doubles
) -> Doubles:
    """The log-density of the way back, given how each gradient `changes` from `q` to `tried`."""
    rows, k = q.shape
    gains, (masses, firsts) = np.zeros(rows), _bins(alpha)
    surprise, heights = np.empty(k), np.empty(_BINS)
    for row in range(rows):
        # The quadratics about the two ends differ by this slope alone.
        for a in range(k):
            surprise[a] = changes[row, a]
            for b in range(k):
                surprise[a] += curvatures[row, a, b] * (tried[row, b] - q[row, b])
        for a in range(k):
            redraw = record[row, a]
            if redraw[_PARTNER] >= 0:
                tilt = redraw[_SLOPE] + redraw[_WIDTH] * (surprise[a] - surprise[int(redraw[_PARTNER])])
                whole = _weigh(masses[a], firsts[a], tilt, redraw[_BEND], heights)
                gains[row] += np.log(heights[int(redraw[_OLD_BIN])] / whole)
    return gains


@device
def _log_posterior(logs: Doubles, sums: Doubles, zeros: Doubles, samples: int) -> float:
    total = density = 0.0
    for a in range(len(logs)):
        alpha = np.exp(logs[a])
        total += alpha
        density += alpha * sums[a] - zeros[a] * logs[a] - samples * math.lgamma(alpha)
        density -= ((logs[a] - PRIOR_MEAN) / PRIOR_SD) ** 2 / 2
    return density + samples * math.lgamma(total)


@kernel
def draw_concentrations(q: Doubles, alpha: Doubles, noise: Doubles, margins: Doubles) -> Doubles:
    """Metropolis steps on the log scale, given `[rounds, K + 1]` draws: each concentration, then all together."""
    samples, k = q.shape
    sums, zeros = np.zeros(k), np.zeros(k)
    for row in range(samples):
        for a in range(k):
            sums[a] += np.log(max(q[row, a], NOTHING))
            zeros[a] += q[row, a] == 0
    logs, tried = np.log(alpha), np.empty(k)
    now = _log_posterior(logs, sums, zeros, samples)
    for repeat in range(len(noise)):
        for which in range(k + 1):
            # Only those with a share tell its size, and of each sample's shares one is spoken for.
            told = samples - zeros[which] if which < k else samples * (k - 1) - zeros.sum()
            for a in range(k):
                tried[a] = logs[a] + (which in (a, k)) * noise[repeat, which] * 2 / np.sqrt(told + 1)
            then = _log_posterior(tried, sums, zeros, samples)
            if then - now + margins[repeat, which] > 0:
                logs, tried, now = tried, logs, then
    return np.exp(logs)
