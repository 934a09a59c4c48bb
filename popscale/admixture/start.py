"""Starting points. K ancestries put the samples in a simplex in the first K - 1 principal components."""

import numpy as np

from popscale.admixture.ancestries import order_like
from popscale.admixture.ridge import into_box, into_simplex
from popscale.cohort.calls import LOCI
from popscale.cohort.components import SHOWN_COMPONENTS, as_scores, centred_coding, principal_components
from popscale.cohort.load import Cohort
from popscale.engine.checkpoint import Checkpoints
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices

# A component's likelihood follows its eigenvalue only to about this factor, so closer ones are rivals.
_RIVALRY = 1.12
# No frequency starts below this share of the cohort's: Newton's method climbs slowly from near 0.
_LEAST_SHARE = 0.2


def _corners(points: Doubles) -> list[int]:
    """As many points as dimensions, each the furthest from the span of those before (successive projection)."""
    rest, corners = points.copy(), []
    for _ in range(points.shape[1]):
        lengths = np.einsum("ij,ij->i", rest, rest)
        corners.append(corner := int(lengths.argmax()))
        rest -= np.outer(rest @ rest[corner], rest[corner] / max(lengths[corner], 1e-300))
    return corners


class Starts:
    """The numbered starting points for one K."""

    def __init__(
        self, cohort: Cohort, k: int, seed: int, checkpoints: Checkpoints, known: Indices | None = None
    ) -> None:
        self._cohort, self._k, self._seed, self._known = cohort, k, seed, known
        self._components, self._values = np.empty((cohort.calls.samples, 0)), np.empty(0)
        if k > 1:
            rng = np.random.default_rng([seed, k])
            self._components, self._values = principal_components(cohort, k - 1, rng, checkpoints, f"K{k}-start")

    @property
    def in_doubt(self) -> bool:
        """Whether the last component used has a rival, which may lead to another optimum."""
        return (
            self._known is None
            and len(self._values) >= self._k
            and self._values[self._k - 2] < _RIVALRY * self._values[self._k - 1]
        )

    @property
    def scores(self) -> Floats:
        return as_scores(self._cohort, self._components, self._values, SHOWN_COMPONENTS)

    def _pinned(self, q: Floats, known: Indices) -> Floats:
        """Put the corners in the order of the known ancestries, and their samples in those corners."""
        certain = np.eye(self._k)[known] * (known >= 0)[:, None]
        return into_simplex(np.where(known[:, None] < 0, q[:, order_like(q, certain[:, : known.max() + 1])], certain))

    def _proportions(self, run: int) -> Floats:
        """Run 0 takes the leading components. Later ones shuffle rivals, and seek corners among some samples."""
        rng = np.random.default_rng([self._seed, self._k, run + 1])
        ranks = -np.log(self._values) + (np.log(_RIVALRY) * rng.standard_normal(len(self._values)) if run else 0)
        components = self._components[:, np.argsort(ranks)[: self._k - 1]]
        points = np.column_stack([components, np.full(len(components), len(components) ** -0.5)])
        candidates = points[self._cohort.called]
        if run:
            candidates = rng.permutation(candidates)[: max(self._k, 3 * len(candidates) // 4)]
        return into_simplex(points @ np.linalg.pinv(candidates[_corners(candidates)]))

    def point(self, run: int) -> tuple[Floats, Floats]:
        """Proportions, and the frequencies that fit them by least squares."""
        cohort, q = self._cohort, self._proportions(run)
        q = q if self._known is None else self._pinned(q, self._known)
        design = q.astype(np.float64) * cohort.called[:, None]
        deviations = cohort.calls.product(LOCI, centred_coding(cohort), design @ np.linalg.pinv(design.T @ design))
        mean = cohort.frequency[:, None]
        f = mean + deviations * (np.float32(cohort.called.sum()) / np.maximum(cohort.trials, 1))[:, None]
        return q, into_box(f.clip(_LEAST_SHARE * mean, 1 - _LEAST_SHARE * (1 - mean)))
