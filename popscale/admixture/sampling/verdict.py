"""Comparing the chains at the end of a round."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.admixture.ancestries import MODES_APART, order_like
from popscale.admixture.sampling.chain import Chain
from popscale.admixture.sampling.diagnostics import diagnose
from popscale.defaults import RHAT_LIMIT
from popscale.kernels.likelihood import Doubles, Floats

# A run is judged by at most so many of Q's values. If that is not all, they must be well inside the limit.
_JUDGED_PROPORTIONS, _RHAT_GOAL, _ESS_GOAL = 6000, 1.04, 100
_DRIFTING = 1.2
# Two chains sit in different modes if an ancestry's means differ as two fits' must, and by so many SDs, as RMS.
_APART_SDS = 3.0


@dataclass(frozen=True)
class Draws:
    """Each is `[chains, draws, ...]`."""

    q: Floats
    f: Floats
    concentration: Doubles
    log_likelihood: Doubles

    def halved(self) -> "Draws":
        """Every second draw, with room for as many again."""
        return Draws(*(np.concatenate([each[:, 1::2]] * 2, axis=1) for each in vars(self).values()))


class Alignment(NamedTuple):
    #: For each chain, the order of its ancestries that matches the best chain's.
    orders: NDArray[np.intp]
    #: Whether it sits in the mode of the chain with the highest log-likelihood.
    used: NDArray[np.bool_]

    def apply(self, by_chain: Any) -> NDArray[Any]:
        """Stack an array for each chain, with the last axis in the common order."""
        return np.stack([values[..., order] for values, order in zip(by_chain, self.orders, strict=True)])


def align(chains: list[Chain], draws: Draws, length: int, called: NDArray[np.bool_], like: Doubles | None) -> Alignment:
    """The common order is that which matches `like`, a Q."""
    means, squares = np.stack([chain.q_sums.sum(axis=0)[:, called] / length for chain in chains], axis=1)
    best = int(draws.log_likelihood.mean(axis=1).argmax())
    order = order_like(means[best], like)
    target = means[best][:, order]
    spread = np.sqrt((squares[best] - means[best] ** 2).mean(axis=0).clip(0))[order]
    orders = np.array([order_like(each, target) for each in means])
    gaps = np.sqrt([((each[:, own] - target) ** 2).mean(axis=0) for each, own in zip(means, orders, strict=True)])
    return Alignment(orders, (gaps < np.maximum(MODES_APART, _APART_SDS * spread)).all(axis=1))


class Verdict(NamedTuple):
    #: Whether the chains of the best mode agree, and whether they are so far apart that they must still be burning in.
    enough: bool
    drifting: bool


def judge(draws: Draws, alignment: Alignment, called: NDArray[np.bool_]) -> Verdict:
    judged = np.flatnonzero(called)[:: -(-called.sum() * draws.q.shape[3] // _JUDGED_PROPORTIONS)]
    q_rhat, q_ess = diagnose(alignment.apply(draws.q[:, :, judged])[alignment.used])
    worst = diagnose(alignment.apply(draws.concentration)[alignment.used])[0].max()
    rhat, ess = np.quantile(q_rhat, 0.99), np.quantile(q_ess, 0.01)
    goal = RHAT_LIMIT if len(judged) == called.sum() else _RHAT_GOAL
    enough = worst < RHAT_LIMIT and rhat < goal and ess >= min(_ESS_GOAL, alignment.used.sum() * draws.q.shape[1] / 8)
    return Verdict(bool(enough), bool(rhat > _DRIFTING or worst > _DRIFTING**2 or not alignment.used.all()))
