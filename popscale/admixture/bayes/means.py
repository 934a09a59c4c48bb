"""From the maximum likelihood to posterior means, by approximate message passing.

A round takes each person's likelihood with them left out of the frequencies, learns the corners and the prior from
those likelihoods, and then gives the posteriors of the proportions and, from those, of the frequencies.
"""

from dataclasses import dataclass, replace

import numpy as np

from popscale import progress
from popscale.admixture.bayes.corners import as_people, find_corners
from popscale.admixture.bayes.groups import learn_groups
from popscale.admixture.bayes.loci import frequency_posteriors
from popscale.admixture.bayes.people import LEAST_WIDTH, Quadratics, proportion_posteriors
from popscale.admixture.linkage import inflation
from popscale.admixture.model import Frame, ProportionPrior
from popscale.admixture.passes import sample_derivatives
from popscale.admixture.ridge import corners_of, into_box, into_simplex, mixed_frequencies
from popscale.admixture.search import Search
from popscale.kernels.frequencies import SHAPE
from popscale.kernels.likelihood import Doubles, Floats, symmetric
from popscale.kernels.linkage import Indices

# The frame is learned from so many people, which puts a corner within about a tenth of one person's error.
_LEARNED_FROM, _LEARNED_FROM_EACH = 2000, 40
# A second round changes Q by about a tenth of what the first did. Rounds go on while the RMS change is over these:
# the first where a pass is cheap, and the second past `_MANY_GENOTYPES`.
_SMALL_CHANGE, _LARGE_CHANGE, _MANY_GENOTYPES, _MOST_ROUNDS = 0.005, 0.1, 5e7, 4
# After the first round, real cohorts' corners need to move by up to a tenth.
_LARGEST_STRETCH = 0.15


@dataclass(frozen=True)
class Means:
    q: Doubles
    q_sd: Doubles
    f: Floats
    f_sd: Floats
    #: The covariance of a locus's frequencies, summed over the SNPs or, with none, over the CNVs.
    f_covariance: Doubles
    #: The prior, with the corners at which someone who had no part in `f` is unadmixed. They are near the identity.
    frame: Frame
    #: As `Marginal.corner_errors` gives them.
    corner_errors: Doubles
    linkage_inflation: float

    def ordered(self, order: Indices) -> "Means":
        """With the ancestries in another order. `take` keeps arrays in C order, as they reach a worker."""
        columns = {name: getattr(self, name).take(order, axis=1) for name in ("q", "q_sd", "f", "f_sd")}
        squares = {name: getattr(self, name)[order].take(order, axis=1) for name in ("f_covariance", "corner_errors")}
        return replace(self, **columns, **squares, frame=self.frame.ordered(order))


def _learning_sample(q: Floats, seed: int) -> Indices:
    """People at random, and enough more that no ancestry's corner goes unseen."""
    shuffled = np.random.default_rng([seed, q.shape[1]]).permutation(len(q))
    main = q[shuffled].argmax(axis=1)
    of_each = [shuffled[main == ancestry][:_LEARNED_FROM_EACH] for ancestry in range(q.shape[1])]
    return np.unique(np.concatenate([shuffled[:_LEARNED_FROM], *of_each]))


def _off_the_bounds(search: Search, q: Floats, f: Floats) -> Floats:
    """An allele that an ancestry never showed starts near its posterior mean, which Newton's method nears slowly."""
    alleles = search.cohort.trials[:, None] * q[search.cohort.called].mean(axis=0)
    least = SHAPE / (2 * alleles + 8)
    return into_box(f.clip(least, 1 - least))


def _near_identity(corners: Doubles) -> Doubles:
    """Where K is too large, a difference among the ancestries is noise. It fades, and must not be stretched back."""
    left, sizes, right = np.linalg.svd(corners - np.eye(len(corners)))
    return np.eye(len(corners)) + (left * sizes.clip(max=_LARGEST_STRETCH)) @ right


def _corner_doubt(q: Doubles, corner_errors: Doubles) -> Doubles:
    """A corner that moves shifts the admixed, but not a proportion of 0 or 1."""
    shift, room = q**2 @ np.sum(corner_errors**2, axis=2), (q * (1 - q)) ** 2
    return shift * room / (shift + room + 1e-30)


class _Rounds:
    """The estimates so far. The variances are of the samples with calls."""

    def __init__(self, search: Search, q: Floats, f: Floats) -> None:
        self._search, self._cohort, self._k = search, search.cohort, q.shape[1]
        self._rows = np.flatnonzero(search.cohort.called)
        self._learners = _learning_sample(q[self._rows], search.settings.seed)
        self._linkage = inflation(search.cohort, q, f, np.random.default_rng([search.settings.seed, self._k]))
        self._q, self._variances = q.copy(), np.zeros((len(self._rows), self._k))
        #: The learners' unconstrained estimates in the present frame.
        self._earlier = q[self._rows[self._learners]].astype(np.float64)
        self._prior = ProportionPrior(np.full(self._k, 1 / self._k), np.empty((0, self._k)))
        self._corners, self._corner_errors = np.eye(self._k), np.zeros((self._k, self._k, 0))
        self._loci = frequency_posteriors(search.cohort, q, _off_the_bounds(search, q, f), None)

    def _likelihoods(self) -> Quadratics:
        sums, dispersions = sample_derivatives(self._cohort.calls, self._q, self._loci)
        sums /= np.float32(self._linkage) * dispersions[:, None]
        known = np.full(len(sums), -1) if self._search.known is None else self._search.known
        return Quadratics(sums, self._q, known).of(self._rows)

    def _learn_frame(self, people: Quadratics) -> Frame:
        """The first round finds the corners. Later ones keep them where they lie among the people."""
        learners = as_people(people.of(self._learners))
        corners = corners_of(self._earlier, learners.estimates)
        if len(self._prior.concentrations):
            frame = learn_groups(learners, Frame(_near_identity(corners), self._prior))
            self._corners = frame.corners
        else:
            frame, self._corner_errors = find_corners(learners, corners)
            frame = learn_groups(learners, frame)
        self._prior = frame.prior
        self._earlier = learners.estimates @ np.linalg.pinv(frame.corners, LEAST_WIDTH)
        return frame

    def advance(self) -> float:
        """One round. Returns the RMS change in the proportions."""
        people = self._likelihoods()
        # The covariances are the largest arrays here, and the next are about to be made.
        self._loci = self._loci[:, : self._k].copy()
        frame = self._learn_frame(people)
        q, self._variances, covariance_sums = proportion_posteriors(self._search.executor, people, frame)
        self._q[self._rows] = into_simplex(q)
        f = into_box(mixed_frequencies(self._loci, frame.corners.astype(np.float32)))
        self._loci = frequency_posteriors(self._cohort, self._q, f, covariance_sums / q.sum(axis=0)[:, None, None])
        return float(np.sqrt(np.mean((q - people.q) ** 2)))

    def means(self) -> Means:
        cohort, k, loci = self._cohort, self._k, self._loci
        q = self._q / self._q.sum(axis=1, keepdims=True, dtype=np.float64)
        variances = _corner_doubt(q, self._corner_errors)
        variances[self._rows] += self._variances
        told = (cohort.trials > 0) & (np.arange(len(loci)) < (cohort.snps or len(loci)))
        return Means(
            q=q,
            q_sd=np.sqrt(variances).clip(max=0.5),
            f=into_box(loci[:, :k]),
            f_sd=np.sqrt(loci[:, k + np.diag(symmetric(np.arange(loci.shape[1] - k), k))]),
            f_covariance=symmetric((told.astype(np.float32) @ loci)[k:], k),
            frame=Frame(self._corners, self._prior),
            corner_errors=self._corner_errors,
            linkage_inflation=self._linkage,
        )


def posterior_means(search: Search, q: Floats, f: Floats) -> Means:
    """From a maximum of the likelihood."""
    calls, k = search.cohort.calls, q.shape[1]
    enough = _SMALL_CHANGE if calls.samples * calls.loci < _MANY_GENOTYPES else _LARGE_CHANGE
    with progress.step(f"K={k}: posterior means", "rounds") as advance:
        rounds = _Rounds(search, q, f)
        for _ in range(_MOST_ROUNDS if k > 1 else 0):
            change = rounds.advance()
            advance("")
            if change < enough:
                break
    return rounds.means()
