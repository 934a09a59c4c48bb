"""The samples' leading principal components, by a randomised block Krylov method."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from popscale import progress
from popscale.cohort.calls import LOCI, SAMPLES
from popscale.cohort.load import Cohort
from popscale.engine.checkpoint import Checkpoints
from popscale.kernels.likelihood import Doubles, Floats

#: How many a result keeps.
SHOWN_COMPONENTS = 4
_SPARE_COMPONENTS = 6
_ROUNDS, _PROBES = 5, 64
# Added to each locus's variance, so that a few rare alleles cannot make a component.
_VARIANCE_FLOOR = 0.03


@dataclass(frozen=True)
class _Krylov:
    """Orthonormal columns, and the samples' Gram matrix times each."""

    basis: Floats
    images: Floats
    done: bool


def bytes_per_sample(k: int) -> int:
    """The most that finding the components takes: a basis and its images, each twice while they grow."""
    return 4 * 4 * _ROUNDS * (k + _SPARE_COMPONENTS)


def centred_coding(cohort: Cohort) -> NDArray[np.float32]:
    """Each call's ALT count less its expectation."""
    return np.arange(3, dtype=np.float32) - 2 * cohort.frequency[:, None]


def scaling(cohort: Cohort, floor: float = _VARIANCE_FLOOR) -> Floats:
    """The weight of each locus in the samples' Gram matrix."""
    return np.reciprocal(cohort.frequency * (1 - cohort.frequency) + floor, dtype=np.float32)


def _own_variance(cohort: Cohort, weights: Floats, rng: np.random.Generator) -> Floats:
    """Each sample's diagonal entry, from random signs: a mean cannot be squared inside a product."""
    design = np.sqrt(weights) * rng.choice(np.array([-1, 1], np.float32), (len(weights), _PROBES))
    return (cohort.calls.product(SAMPLES, centred_coding(cohort), design) ** 2).mean(axis=1, keepdims=True)


def principal_components(
    cohort: Cohort, count: int, rng: np.random.Generator, checkpoints: Checkpoints, name: str
) -> tuple[Doubles, Doubles]:
    """`count` components and a few spare ones, as `[samples, components]`, with their eigenvalues."""
    calls, coding = cohort.calls, centred_coding(cohort)
    weights = scaling(cohort)[:, None]
    # A sample's heterozygotes estimate the noise on its diagonal entry. Left in, its spread hides weak components.
    noise = calls.product(SAMPLES, (0, 1, 0), weights)
    if calls.uncertain:
        # Few reads pull each call to the mean. That lowers the whole diagonal entry, by the variance they leave.
        noise = _own_variance(cohort, weights, rng)
    noise = np.where(cohort.called[:, None], noise - noise[cohort.called].mean(), 0)
    width, rounds = count + _SPARE_COMPONENTS, _ROUNDS
    if calls.samples <= width * rounds:
        width, rounds = calls.samples, 1

    def extend(state: _Krylov) -> _Krylov:
        block = (
            state.images[:, -width:] if state.basis.size else rng.standard_normal((calls.samples, width), np.float32)
        )
        for _ in range(2):
            block = np.linalg.qr(block - state.basis @ (state.basis.T @ block))[0]
        images = calls.product(SAMPLES, coding, calls.product(LOCI, coding, block) * weights) - noise * block
        advance("")
        basis = np.hstack([state.basis, block])
        return _Krylov(basis, np.hstack([state.images, images]), done=basis.shape[1] == width * rounds)

    nothing = np.empty((calls.samples, 0), np.float32)
    with progress.step("Finding principal components", "rounds", rounds) as advance:
        space = checkpoints.iterate(name, _Krylov, lambda: _Krylov(nothing, nothing, done=False), extend)
    values, vectors = np.linalg.eigh((space.basis.T @ space.images).astype(np.float64))
    kept = slice(None, -count - _SPARE_COMPONENTS - 1, -1)
    components = (space.images @ vectors[:, kept].astype(np.float32)).astype(np.float64)
    return components / np.maximum(np.linalg.norm(components, axis=0), 1e-30), np.maximum(values[kept], 1e-30)


def as_scores(cohort: Cohort, components: Doubles, values: Doubles, count: int) -> Floats:
    """The first `count`, scaled by their spread, with NaN for a sample or component that is not there."""
    scores = np.full((len(components), count), np.nan, np.float32)
    scores[cohort.called, : len(values)] = (components * np.sqrt(values / cohort.calls.loci))[cohort.called, :count]
    return scores


def leading_scores(cohort: Cohort, count: int, seed: int) -> Floats:
    found = principal_components(cohort, count, np.random.default_rng(seed), Checkpoints(None, str), "")
    return as_scores(cohort, *found, count)
