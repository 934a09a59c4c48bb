"""What the bounds cost along the ridge. `popscale.admixture.ridge` explains the move."""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.jit import kernel
from popscale.kernels.likelihood import Floats
from popscale.kernels.newton import BOUND, OVERSHOOT, STIFFNESS, VALUE

Doubles = NDArray[np.float64]

_FLOOR = float(np.float32(BOUND))


@kernel
def bound_cost(steps: Floats, mixing: Doubles, upper: float) -> tuple[float, Doubles, Doubles]:
    """Half the stiffness-weighted squares by which `targets @ mixing` leaves `[BOUND, upper]`.

    Also its gradient `[a, b]` and Hessian `[a, b, c]` in `E`, for `mixing @ (I + E.T)`: the Hessian
    couples `E[a, b]` with `E[a, c]` alone.
    """
    k = len(mixing)
    cost, gradient, hessian = 0.0, np.zeros((k, k)), np.zeros((k, k, k))
    moved = np.empty(k)
    for row in range(len(steps)):
        for a in range(k):
            moved[a] = 0
        for b in range(k):
            target = steps[row, VALUE, b]
            for a in range(k):
                moved[a] += target * mixing[b, a]
        for a in range(k):
            wanted = moved[a] + steps[row, OVERSHOOT, a]
            excess = wanted - min(max(wanted, _FLOOR), upper)
            if excess != 0:
                stiffness = np.float64(steps[row, STIFFNESS, a])
                cost += 0.5 * stiffness * excess * excess
                for b in range(k):
                    weight = stiffness * moved[b]
                    gradient[a, b] += weight * excess
                    for c in range(k):
                        hessian[a, b, c] += weight * moved[c]
    return cost, gradient, hessian
