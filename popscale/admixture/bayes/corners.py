"""Where the corners lie. With one group of admixed people, a tight cluster at an end can only be a corner."""

import math

import numpy as np
from numpy.typing import NDArray

from popscale.admixture.bayes.ascent import maximum
from popscale.admixture.bayes.marginal import Marginal, People, Point
from popscale.admixture.bayes.people import LEAST_WIDTH, Quadratics, log_weights, unconstrained
from popscale.admixture.model import Frame, ProportionPrior, contrasts
from popscale.kernels.likelihood import Doubles
from popscale.kernels.linkage import Indices

# An ancestry's purest people are this share of those who have more of it than of any other.
_PUREST = 1 / 8
# The prior chance of an outlier. It stops the pull of anyone about 4 SDs outside the simplex.
_OUTLIERS = 0.003
_SHIFTS, _FIRST_CONCENTRATION = 8, 0.5
# A corner is occupied by so many people.
_FEWEST_IN_CORNER = 5
# People thin out toward a corner if every other ancestry's concentration is over the first of these, and stop short of
# it if nobody has the second of its ancestry. Each comes with the share of the way that the corner is then left out.
_THINNING, _THINNING_HEDGE, _SHORT, _SHORT_HEDGE = 0.6, 0.4, 0.9, 0.8
# With few loci the maximum likelihood's corners are far out, and no guide. So the first leaves at most this share.
_LONGEST_HEDGE = 0.03


def _purest(estimates: Doubles, known: Indices) -> list[Indices]:
    """For each ancestry, its references or else those with the most of it."""
    counts = np.bincount(estimates.argmax(axis=1), minlength=estimates.shape[1])
    return [
        np.flatnonzero(known == ancestry)
        if ancestry in known
        else np.argsort(-shares, kind="stable")[: math.ceil(_PUREST * count)]
        for ancestry, (shares, count) in enumerate(zip(estimates.T, counts, strict=True))
    ]


def _evenly_spread(forms: Doubles, estimates: Doubles, noise: Doubles) -> Doubles:
    """Each one's log-evidence if people were spread everywhere as densely as they would evenly fill the simplex."""
    k = estimates.shape[1]
    peaks = -np.einsum("ia,ia->i", (forms @ estimates[..., None])[..., 0], estimates) / 2
    log_volume = (np.linalg.slogdet(2 * np.pi * noise)[1] - math.log(k)) / 2
    return peaks + min(log_volume + math.lgamma(k), 0)


def as_people(quadratics: Quadratics) -> People:
    forms, estimates, known = quadratics.forms(), unconstrained(quadratics), quadratics.known
    basis = contrasts(estimates.shape[1])
    noise = np.linalg.inv(basis.T @ forms.mean(axis=0) @ basis + np.eye(basis.shape[1]))
    as_outlier = _evenly_spread(forms, estimates, noise) + math.log(_OUTLIERS)
    # However few they are, the simplex must reach these.
    as_outlier[np.concatenate(_purest(estimates, known))] = -np.inf
    return People(forms, estimates, known, as_outlier, noise)


def log_likelihoods(forms: Doubles, places: Doubles) -> Doubles:
    """`[people, places]`."""
    products = places[:, :, None] * places[:, None]
    return forms.reshape(len(forms), -1) @ products.reshape(len(places), -1).T / -2


def _first_frame(people: People, anchors: Doubles) -> Frame:
    """Each corner starts among its purest people, and shifts to the middle of any cluster of them."""
    k, estimates, free = len(anchors), people.estimates, people.known < 0
    purest = _purest(estimates, people.known)
    corners = np.array([estimates[rows].mean(axis=0) if len(rows) else anchors[at] for at, rows in enumerate(purest)])
    elsewhere = _evenly_spread(people.forms, estimates, people.noise)
    prior = ProportionPrior(np.append(np.full(k, 0.5 / k), 0.5), np.full((1, k), _FIRST_CONCENTRATION))
    for _ in range(_SHIFTS):
        logs = np.column_stack([log_likelihoods(people.forms, corners), elsewhere]) + log_weights(prior, people.known)
        chances = np.exp(logs - logs.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        prior = ProportionPrior((chances[free].sum(axis=0) + 1) / (free.sum() + k + 1), prior.concentrations)
        # A corner's own place counts as one member, so one with none stays.
        corners = (chances[:, :k].T @ estimates + corners) / (chances[:, :k].sum(axis=0) + 1)[:, None]
    return Frame(corners, prior)


def occupied_corners(people: People, frame: Frame) -> NDArray[np.bool_]:
    k, free = len(frame.corners), people.known < 0
    references = np.bincount(people.known[~free], minlength=k)
    return (references > 0) | (frame.prior.weights[:k] * free.sum() >= _FEWEST_IN_CORNER)


def _hedged(people: People, point: Point, anchors: Doubles) -> Frame:
    """Where people thin out toward a corner or stop short of it, the ancestry may well lie beyond, but never nearer.

    So such a corner goes only part of the way in from the maximum likelihood's.
    """
    frame, (alpha,) = point.frame, point.frame.prior.concentrations
    is_sparse = alpha < _THINNING
    thins_out = (is_sparse.sum() - is_sparse == 0) & ~occupied_corners(people, frame)
    to_shares = np.linalg.pinv(frame.corners, LEAST_WIDTH)
    stops_short = (people.estimates @ to_shares).max(axis=0) < _SHORT
    gaps = (np.diag(anchors @ to_shares) - 1).clip(1e-9)
    hedges = np.select([stops_short, thins_out], [_SHORT_HEDGE, np.minimum(_THINNING_HEDGE, _LONGEST_HEDGE / gaps)])
    hedges[gaps <= 1e-9] = 0
    return Frame(frame.corners + hedges[:, None] * (anchors - frame.corners), frame.prior)


def find_corners(people: People, anchors: Doubles) -> tuple[Frame, Doubles]:
    """A frame with one group, and `corner_errors`. `anchors` are the maximum likelihood's corners."""
    marginal = Marginal(people, anchors, held=False)
    point = maximum(marginal, _first_frame(people, anchors))
    return _hedged(people, point, anchors), marginal.corner_errors(point)
