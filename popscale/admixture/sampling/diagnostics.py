"""R-hat and effective sample size as Vehtari et al. (2021) define them, for many parameters at once.

ArviZ gives the same values, but loops over the parameters in Python.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtri

from popscale.kernels.likelihood import Doubles
from popscale.kernels.ranks import doubled_ranks

_NUMBERS_PER_BATCH = 2**20


def rhat_of_moments(means: NDArray[Any], variances: NDArray[Any], length: float) -> Doubles:
    """Given each chain's mean and unbiased variance along the first axis. A parameter that never moves has 1."""
    within, between = variances.mean(axis=0), means.var(axis=0, ddof=1)
    return np.where(between > 0, np.sqrt((length - 1) / length + between / np.maximum(within, 1e-30)), 1.0)


def _normal_scores(values: NDArray[Any]) -> NDArray[np.float32]:
    """`[parameters, chains, draws]`, each replaced by the normal quantile of its rank."""
    flat = values.reshape(len(values), -1)
    scores = ndtri((np.arange(2 * flat.shape[1] - 1) / 2 + 5 / 8) / (flat.shape[1] + 1 / 4)).astype(np.float32)
    return scores[doubled_ranks(flat, flat.argsort(axis=1))].reshape(values.shape)


def _rhat(scores: NDArray[Any]) -> Doubles:
    return rhat_of_moments(scores.mean(axis=2).T, scores.var(axis=2, ddof=1).T, scores.shape[2])


def _ess(scores: NDArray[Any]) -> Doubles:
    """By Geyer's initial monotone sequence."""
    _, chains, length = scores.shape
    means = scores.mean(axis=2, keepdims=True)
    size = fft.next_fast_len(2 * length, real=True)
    power = (np.abs(fft.rfft(scores - means, size)) ** 2).mean(axis=1)
    covariances = fft.irfft(power, size)[:, : length // 2 * 2] / length
    total = np.maximum(covariances[:, :1] + means.var(axis=1, ddof=1), 1e-30)
    correlations = 1 - (covariances[:, :1] * length / (length - 1) - covariances) / total
    correlations[:, 0] = 1
    pairs = np.minimum.accumulate(correlations[:, ::2] + correlations[:, 1::2], axis=1).clip(0)
    time = np.where(total[:, 0] > 1e-30, 2 * pairs.sum(axis=1) - 1, 1)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def diagnose(draws: NDArray[Any]) -> tuple[Doubles, Doubles]:
    """The rank-normalised split R-hat, and the bulk effective sample size, of `[chains, draws, ...]`."""
    chains, half = len(draws), draws.shape[1] // 2
    flat = draws.reshape(*draws.shape[:2], -1)
    rhats, sizes = np.empty((2, flat.shape[2]))
    step = max(1, _NUMBERS_PER_BATCH // (chains * 2 * half))
    for part in (slice(first, first + step) for first in range(0, flat.shape[2], step)):
        split = (
            np.concatenate([flat[:, :half, part], flat[:, -half:, part]], dtype=np.float32).transpose(2, 0, 1).copy()
        )
        bulk = _normal_scores(split)
        tails = _normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
        rhats[part], sizes[part] = np.maximum(_rhat(bulk), _rhat(tails)), _ess(bulk)
    return rhats.reshape(draws.shape[2:]), sizes.reshape(draws.shape[2:])
