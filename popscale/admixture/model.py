"""The priors on Q, F and C, which `fit`, `posterior` and `project` share. The likelihood is in `kernels.likelihood`.

Each person is unadmixed, and so sits in a *corner* of the simplex, or belongs to one of a few *groups*, each with a
Dirichlet distribution. Each frequency has Jeffreys's prior, and a Student's t *ties* a locus's K frequencies together.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.load import Cohort
from popscale.kernels.likelihood import Doubles
from popscale.kernels.linkage import Indices

#: The logarithm of each concentration has a normal prior, which spans sparse groups and tight ones.
LOG_CONCENTRATION_MEAN, LOG_CONCENTRATION_SD = -0.5, 3.0
#: The Wishart prior on the tie is worth K loci at this Fst.
PRIOR_DRIFT = 0.01
# A rarer allele cannot drift far, so it says little of the tie.
_LEAST_FREQUENCY = 0.02


@dataclass(frozen=True)
class ProportionPrior:
    #: The share of people in each of the K corners, and then in each group.
    weights: Doubles
    #: `[groups, K]`: each group's Dirichlet parameters.
    concentrations: Doubles


@dataclass(frozen=True)
class Frame:
    """A place along the ridge, and the prior that holds there.

    The calls cannot tell `(Q, F)` from `(Q inv(B), F B')`. The rows of `B`, the `corners`, say what each ancestry is as
    a mixture of those of an earlier estimate.
    """

    corners: Doubles
    prior: ProportionPrior

    def ordered(self, order: Indices) -> "Frame":
        """With the ancestries in another order."""
        weights = np.append(self.prior.weights[order], self.prior.weights[len(order) :])
        prior = ProportionPrior(weights, self.prior.concentrations.take(order, axis=1))
        return Frame(self.corners[order].take(order, axis=1), prior)


@cache
def contrasts(k: int) -> Doubles:
    """An orthonormal basis, `[K, K - 1]`, of the vectors that sum to zero."""
    return np.linalg.eigh(np.eye(k) - 1 / k)[1][:, 1:]


def tie_weights(cohort: Cohort) -> Doubles:
    """Each locus's `1 / p (1 - p)`, since drift's variance goes as its inverse."""
    # Half an allele of each kind keeps the weight of a monomorphic locus finite.
    p = (cohort.frequency.astype(np.float64) * cohort.trials + 0.5) / (cohort.trials + 1)
    return 1 / (p * (1 - p))


def tied_loci(cohort: Cohort) -> NDArray[np.bool_]:
    """Those that the tie is learned from."""
    return (np.abs(cohort.frequency - 0.5) < 0.5 - _LEAST_FREQUENCY) & (cohort.trials > 0)
