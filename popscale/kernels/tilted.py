"""A standard normal about `z`, tilted by `x ** (alpha - 1)` over positive x: one proportion's posterior, in its SDs."""

import math

import numpy as np

from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Doubles

# Its moments are tabled at even steps of asinh(z).
_STEP, _STEPS_EACH_WAY = 0.1, 100
# No integral needs more points than this on one side of its mode.
_MOST_POINTS = 500
#: Each less its trend in z, so that it interpolates well: the log of the integral and its slope along the table, the
#: mean, the variance, and the mean logarithm.
LOG_MASS, LOG_MASS_SLOPE, MEAN, VARIANCE, MEAN_LOG = range(5)


@device
def _moments(alpha: float, z: float, row: Doubles) -> None:
    """By the trapezoid rule in ln x, outward from the mode."""
    root = math.sqrt(z * z + 4 * alpha)
    mode = (z + root) / 2 if z > 0 else 2 * alpha / (root - z)
    step = min(0.5, 0.6 / math.sqrt(mode * mode + alpha))
    mass = first = second = logs = 0.0
    for direction in (1, -1):
        t = 0.0 if direction > 0 else -step
        x, ratio = mode * math.exp(t), math.exp(direction * step)
        for _ in range(_MOST_POINTS):
            gap = x - mode
            height = math.exp(alpha * t - gap * (gap / 2 + mode - z))
            mass, first, second, logs = (
                mass + height,
                first + height * gap,
                second + height * gap * gap,
                logs + height * t,
            )
            if height < 1e-10 * min(alpha, 1.0):
                break
            if direction < 0 and x * (abs(z) + 1) < 1e-3:
                # So near 0 only the power is left, and the rest of the sum is geometric.
                decay = math.exp(-alpha * step)
                rest = height * decay / (1 - decay)
                mass, first, second = mass + rest, first - rest * mode, second + rest * mode * mode
                logs += rest * (t - step / (1 - decay))
                break
            t, x = t + direction * step, x * ratio
    mean = mode + first / mass
    trend = mode * (mode - 2 * z) if z < 0 else (mode - z) ** 2
    row[LOG_MASS] = math.log(mass * step) + alpha * math.log(mode) - trend / 2
    row[MEAN] = mean - max(z, 0.0)
    row[LOG_MASS_SLOPE] = row[MEAN] * math.sqrt(1 + z * z) * _STEP
    row[VARIANCE] = second / mass - (first / mass) ** 2
    row[MEAN_LOG] = logs / mass + math.log(mode / mean)


@kernel
def moment_tables(concentrations: Doubles) -> Doubles:
    """`[groups, K, steps, 5]`."""
    groups, k = concentrations.shape
    tables = np.empty((groups, k, 2 * _STEPS_EACH_WAY + 1, 5))
    for group in range(groups):
        for a in range(k):
            for at in range(tables.shape[2]):
                _moments(concentrations[group, a], math.sinh((at - _STEPS_EACH_WAY) * _STEP), tables[group, a, at])
    return tables


@device
def table_place(z: float) -> tuple[int, float]:
    """The table's row below `z`, and the share of the way to the next."""
    steps = math.copysign(math.log(abs(z) + math.sqrt(z * z + 1)), z) / _STEP + _STEPS_EACH_WAY
    steps = min(max(steps, 0.0), 2 * _STEPS_EACH_WAY - 1e-9) if steps == steps else 0.0
    return int(steps), steps - int(steps)


@device
def between(table: Doubles, at: int, share: float, column: int) -> float:
    return table[at, column] + share * (table[at + 1, column] - table[at, column])


@device
def log_mass(table: Doubles, at: int, share: float) -> float:
    """By Hermite's cubic, since a large concentration bends it sharply."""
    rise = table[at + 1, LOG_MASS] - table[at, LOG_MASS]
    bend = (1 - share) * (table[at, LOG_MASS_SLOPE] - rise) + share * (rise - table[at + 1, LOG_MASS_SLOPE])
    return table[at, LOG_MASS] + share * (rise + (1 - share) * bend)


@device
def tilted_mean(table: Doubles, at: int, share: float, z: float) -> float:
    # For a tiny concentration the mean hugs 0 until z is about 3, and a chord of what is tabled dips under that.
    return max(
        between(table, at, share, MEAN) + max(z, 0.0), table[at, MEAN] if z <= 0 else table[_STEPS_EACH_WAY, MEAN]
    )
