"""How many groups of admixed people there are.

A tight group could stand in for any corner, and would let the simplex grow for the least gain. So the groups are
learned in a simplex that is held still. Only its own people then move a corner, as when a group beside it is
told apart.
"""

import math

import numpy as np

from popscale.admixture.bayes.ascent import maximum
from popscale.admixture.bayes.corners import log_likelihoods, occupied_corners
from popscale.admixture.bayes.marginal import Marginal, People, Point
from popscale.admixture.bayes.people import LEAST_WIDTH
from popscale.admixture.model import Frame, ProportionPrior, contrasts
from popscale.kernels.likelihood import Doubles

# Real cohorts of a dozen populations need about six.
_MOST_GROUPS = 8
# New groups are tried at so many people's places, and this many SDs from each corner.
_TRIED_PLACES, _BESIDE_CORNER = 96, 2.5
# A person with this much of an ancestry is near its corner, and one with the second is in it.
_NEARLY_ALL, _ALL = 0.9, 0.99
# The simplex is held anew if a corner moves by so many SDs of a person.
_MOVED, _MOST_HOLDS = 0.3, 3
# A group is at an end if it has this much of an ancestry, and those who are so many SDs further out number under this
# share of it.
_NEAR_END, _BEYOND, _FEW_BEYOND = 0.85, 3.0, 0.05


def _price(people: People) -> float:
    """What a group must gain, in logs: BIC's charge for a weight and a place. The concentrations' prior adds more."""
    return math.log(max(int(np.sum(people.known < 0)), 2)) + people.estimates.shape[1] / 2


def _beside_corners(people: People, point: Point) -> Doubles:
    """For each corner, a place a little way along the edge on which its people scatter the most for their noise."""
    corners = point.frame.corners
    places = np.eye(len(corners))
    for corner, shares in enumerate(point.means.T):
        if (near := shares > _NEARLY_ALL).any():
            edges = corners - corners[corner]
            along_edges = edges @ people.forms[near]
            curvatures = np.einsum("iba,ba->ib", along_edges, edges).clip(1)
            other = ((along_edges @ corners[corner]) ** 2 / curvatures).sum(axis=0).argmax()
            distance = min(_BESIDE_CORNER / math.sqrt(curvatures[:, other].mean()), 0.5)
            places[corner, corner] -= distance
            places[corner, other] += distance
    return places


def _with_another_group(people: People, simplex: Doubles, point: Point) -> Frame | None:
    """A new group where people are far denser than the prior expects, if there is such a place."""
    prior, free = point.frame.prior, people.known < 0
    if free.sum() < 2 or len(prior.concentrations) == _MOST_GROUPS:
        return None
    mixed = np.flatnonzero(free & (point.means.max(axis=1) < _ALL))
    places = np.vstack([_beside_corners(people, point), point.means[mixed[:: len(mixed) // _TRIED_PLACES + 1]]])
    logs = (log_likelihoods(people.forms, places @ simplex) - point.log_evidence[:, None])[free]
    # The person who lends a place is no evidence for it, so the best-served one is left out.
    logs[logs.argmax(axis=0), np.arange(len(places))] = -np.inf
    ratios = np.exp(logs.clip(-30, 30).astype(np.float32))
    shares = np.full(len(places), 0.1, np.float32)
    for _ in range(4):
        shares = (shares * ratios / (1 + shares * (ratios - 1))).mean(axis=0).clip(1e-6, 0.9)
    gains = np.log1p(shares * (ratios - 1)).sum(axis=0)
    best = gains.argmax()
    if gains[best] < _price(people):
        return None

    # It starts as wide as the noise.
    total = max((1 - places[best] @ places[best]) / np.trace(people.noise), len(simplex))
    concentrations = np.vstack([prior.concentrations, (total * places[best]).clip(0.1)])
    weights = np.append(prior.weights * (1 - shares[best]), shares[best])
    return Frame(point.frame.corners, ProportionPrior(weights, concentrations))


def _within(people: People, start: Frame) -> Point:
    """The best in the simplex of `start`, with as many more groups as pay their way."""
    marginal = Marginal(people, start.corners, held=True)
    best = maximum(marginal, start)
    while frame := _with_another_group(people, start.corners, best):
        tried = maximum(marginal, frame)
        if tried.log_posterior < best.log_posterior + _price(people) / 2:
            break
        best = tried
    return best


def _with_tight_ends_as_corners(people: People, frame: Frame) -> Frame:
    """A group that is narrower than its noise, with next to nobody between it and an empty corner, is that corner."""
    k, corners = len(frame.corners), frame.corners.copy()
    weights, alpha = frame.prior.weights.copy(), frame.prior.concentrations.copy()
    totals = alpha.sum(axis=1, keepdims=True)
    centres = alpha / totals
    spreads = np.sqrt(centres * (1 - centres) / (totals + 1))
    to_shares = np.linalg.pinv(frame.corners, LEAST_WIDTH)
    noises = np.sqrt(np.diag(to_shares.T @ contrasts(k) @ people.noise @ contrasts(k).T @ to_shares))
    for corner in np.flatnonzero(~occupied_corners(people, frame)):
        group = centres[:, corner].argmax()
        share, noise = centres[group, corner], noises[corner]
        beyond = np.mean(people.estimates @ to_shares[:, corner] > share + _BEYOND * noise)
        if share > _NEAR_END and spreads[group, corner] < noise and beyond < _FEW_BEYOND * weights[k + group]:
            corners[corner] = centres[group] @ frame.corners
            weights[corner] += 0.99 * weights[k + group]
            weights[k + group], alpha[group] = 0.01 * weights[k + group], 1.0
    return Frame(corners, ProportionPrior(weights, alpha))


def learn_groups(people: People, frame: Frame) -> Frame:
    k = len(frame.corners)
    for holds_left in reversed(range(_MOST_HOLDS)):
        point = _within(people, frame)
        followed = occupied_corners(people, frame) & occupied_corners(people, point.frame)
        found = Frame(np.where(followed[:, None], point.frame.corners, frame.corners), point.frame.prior)
        found = _with_tight_ends_as_corners(people, found) if holds_left else found
        moves, frame = (found.corners - frame.corners) @ contrasts(k), found
        if np.einsum("ac,ca->a", moves, np.linalg.solve(people.noise, moves.T)).max() < _MOVED**2:
            break
    return frame
