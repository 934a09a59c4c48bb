"""Moves along the ridge `(Q A, F inv(A).T)`, which need no pass over the data.

Every `q . f` is the same along the ridge, so only the bounds choose `A`, and alternating updates creep
along it for hundreds of passes. But each Newton step says how hard every parameter presses on its bound.
The best `A` eases the most pressure, less the cost of pushing others out of bounds.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.newton import BOUND, OVERSHOOT, VALUE
from popscale.kernels.ridge import bound_cost, steps_as_tiles

_NEWTON_STEPS = 3
_LONGEST_STEP = 0.3
_DAMPING = 1e-4
# New corners may take a frequency this share of the way to 0 or 1.
_FURTHEST = 0.7


def into_simplex(q: NDArray[Any]) -> Floats:
    """Proportions that sum to 1, none below the bound."""
    spare = np.maximum(q - BOUND, 1e-12, dtype=np.float32)
    return spare * ((1 - BOUND * q.shape[1]) / np.einsum("ik->i", spare))[:, None] + np.float32(BOUND)


def into_box(f: NDArray[Any]) -> Floats:
    return f.clip(BOUND, 1 - BOUND).astype(np.float32, copy=False)


def corners_of(earlier: NDArray[Any], q: NDArray[Any]) -> Doubles:
    """The ancestries of `earlier` proportions as mixtures of those of the same people's `q`, by least squares."""
    # An ancestry that nobody has stays as it is.
    shrinkage = 0.01 * np.eye(q.shape[1])
    return np.linalg.solve(earlier.T @ earlier + shrinkage, earlier.T @ q + shrinkage)


def mixed_frequencies(f: NDArray[Any], corners: NDArray[Any]) -> NDArray[Any]:
    """Those of new ancestries, each a mixture of the old with shares that may be negative."""
    return (f @ corners.T).clip((1 - _FURTHEST) * f, f + _FURTHEST * (1 - f))


class _Cost(NamedTuple):
    """The bounds' cost at some `A` less that at `I`, with its derivatives in `E` for `A (I + E)`."""

    value: float
    gradient: Doubles
    #: Q's bounds couple the entries within a column of `E`, and F's those within a row.
    by_column: Doubles
    by_row: Doubles

    def hessian_times(self, move: Doubles) -> Doubles:
        return (self.by_column @ move.T[..., None])[..., 0].T + (self.by_row @ move[..., None])[..., 0]


def _side(tiles: Floats, mixing: NDArray[Any], simplex: bool, with_hessian: bool) -> tuple[float, Doubles, Doubles]:
    """`bound_cost` for Q or for F, summed over the lanes and unpacked."""
    k = len(mixing)
    change = (mixing - np.eye(k)).astype(np.float32, order="C")
    sums = bound_cost(tiles, change, simplex, with_hessian).sum(axis=1, dtype=np.float64)
    hessian, (lower, upper) = np.zeros((k, k, k)), np.tril_indices(k)
    if with_hessian:
        hessian[:, lower, upper] = hessian[:, upper, lower] = sums[1 + k * k :].reshape(k, -1)
    return sums[0], sums[1 : 1 + k * k].reshape(k, k), hessian


def _cost(samples: Floats, loci: Floats, mixing: Doubles, with_hessian: bool) -> _Cost:
    q_cost, q_gradient, by_column = _side(samples, mixing, True, with_hessian)
    f_cost, f_gradient, by_row = _side(loci, np.linalg.inv(mixing).T, False, with_hessian)
    return _Cost(q_cost + f_cost, q_gradient.T - f_gradient, by_column, by_row)


def _newton_move(cost: _Cost) -> Doubles:
    """Solve for `E` by preconditioned conjugate gradients. Its rows sum to 0, which keeps Q's at 1."""
    diagonal = np.einsum("baa->ab", cost.by_column) + np.einsum("abb->ab", cost.by_row)
    damping = _DAMPING * diagonal.mean() + 1e-9
    inverse = 1 / (diagonal + damping)
    shares = inverse / inverse.sum(axis=1, keepdims=True)
    move, residual, direction, size, first = np.zeros_like(inverse), -cost.gradient, np.zeros_like(inverse), 1.0, None
    for _ in range(move.size):
        residual = residual - (residual * shares).sum(axis=1, keepdims=True)
        previous, size = size, np.vdot(residual, residual * inverse)
        first = size if first is None else first
        if size <= 1e-4 * first:
            break
        direction = residual * inverse + size / previous * direction
        image = cost.hessian_times(direction) + damping * direction
        length = size / np.vdot(direction, image)
        move, residual = move + length * direction, residual - length * image
    return move * min(1, _LONGEST_STEP / max(np.abs(move).max(), 1e-12))


def best_mixing(samples: Floats, loci: Floats) -> tuple[Doubles, float]:
    """`A`, and the log-likelihood that it should gain, from the Newton steps of all samples and loci."""
    mixing = np.eye(samples.shape[2])
    tiles = (steps_as_tiles(samples), steps_as_tiles(loci))
    cost = _cost(*tiles, mixing, with_hessian=True)
    for steps_left in reversed(range(_NEWTON_STEPS)):
        move = mixing @ _newton_move(cost)
        for length in (1, 0.3, 0.1):
            if (trial := _cost(*tiles, mixing + length * move, with_hessian=steps_left > 0)).value < cost.value:
                mixing, cost = mixing + length * move, trial
                break
        else:
            break
    return mixing, -float(cost.value)


def mix(samples: Floats, loci: Floats, mixing: Doubles) -> tuple[Floats, Floats]:
    """Q and F after the move. A parameter that pressed on its bound stays there until the move has eased it."""
    q = samples[:, VALUE] @ mixing.astype(np.float32) + samples[:, OVERSHOOT]
    f = loci[:, VALUE] @ np.linalg.inv(mixing).T.astype(np.float32) + loci[:, OVERSHOOT]
    return into_simplex(q), into_box(f)
