"""Ancestries that close relatives have made or bent.

A relative's calls pull an ancestry's frequencies toward a person, who then seems to have more of it: by the kinship,
over the ancestry's number of people and its drift from the others. A small population has drift of its own, and a
family has nothing but that pull.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.admixture.model import contrasts
from popscale.cohort.inbreeding import common_snps, distances, heterozygosity, spread
from popscale.cohort.kinship import CLOSE, DUPLICATE, MOST_SNPS, Kinship, Relatives, redundant
from popscale.cohort.load import Cohort
from popscale.cohort.shallow_kinship import shallow_relatives
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices

# Relatives bend an ancestry if they add this much to someone's share of it.
_LARGEST_PULL = 0.1
# An ancestry's members have this much of the largest share of it. The first few are screened, by so many SNPs.
_MEMBER, _SCREENED, _SCREENING_SNPS = 0.7, 64, 2560
# A family whose kinships sum to this much fills the first places, so fewer need screening.
_LARGE_FAMILY = 4.0
# Homozygous members are measured against so many of their nearest outsiders, found among so many. Those are one
# population with them if most distances agree within this share.
_NEAREST, _OUTSIDERS, _ALIKE = 8, 128, 0.06
_FIRST_DEGREE = 2**-2.5


class Families(NamedTuple):
    #: Which ancestries are bent, and who to set aside so that they are not.
    ancestries: NDArray[np.bool_]
    samples: NDArray[np.bool_]


def _own_drift(f: Floats) -> Doubles:
    """Each ancestry's squared distance from the nearest mixture of the others, over its own `f (1 - f)`."""
    basis = contrasts(f.shape[1])
    differences = f @ basis
    precision = basis @ np.linalg.pinv(differences.T @ differences) @ basis.T
    return 1 / (np.diag(precision) * (f * (1 - f)).sum(axis=0)).clip(1e-9)


def _heterozygote_excess(cohort: Cohort, rows: Indices, homozygous: NDArray[np.bool_], q: Floats, f: Floats) -> float:
    """The typical outbred sample's heterozygosity over what the fit gives it, or else 1."""
    outbred = cohort.called & ~homozygous
    expected = 2 * (q @ f.mean(axis=0) - np.einsum("ia,ia->i", q @ (f.T @ f) / len(f), q))
    ratios = heterozygosity(cohort, rows)[outbred] / expected[outbred].clip(1e-6)
    return max(1.0, float(np.median(ratios))) if outbred.any() else 1.0


def _kinship_sums(found: Relatives, shares: Floats, homozygous: NDArray[np.bool_]) -> Doubles:
    """For each sample, its relatives' kinships times their shares. A homozygous sample shares both its alleles."""
    ends, others = found.pairs.ravel(), found.pairs[:, ::-1].ravel()
    return np.bincount(ends, found.kinship.repeat(2) * shares[others], len(shares)) * (1 + homozygous)


def _homozygous_family(cohort: Cohort, members: Indices, outsiders: Indices) -> Relatives | None:
    """Their relatives, if they come from a population that is in the cohort, whose diversity is then the measure."""
    if len(members) < 2 or len(outsiders) < _NEAREST:
        return None
    everyone = np.concatenate([members, spread(outsiders, _OUTSIDERS)])
    apart = distances(cohort, common_snps(cohort, MOST_SNPS), everyone, everyone)
    nearest = len(members) + np.argsort(np.median(apart[: len(members), len(members) :], axis=0))[:_NEAREST]
    within = apart[np.ix_(nearest, nearest)][np.triu_indices(_NEAREST, 1)]
    diversity = np.median(within)
    for seen in (within, apart[: len(members), nearest]):
        if not np.quantile(np.abs(seen - diversity), 0.75) < _ALIKE * diversity:
            return None
    kinship = np.triu(1 - apart[: len(members), : len(members)] / diversity, 1)
    close = kinship > _FIRST_DEGREE
    return Relatives(members[np.argwhere(close)], kinship[close].clip(max=DUPLICATE))


def find_families(
    cohort: Cohort, homozygous: NDArray[np.bool_], q: Floats, f: Floats, free: NDArray[np.bool_]
) -> Families:
    """In a maximum-likelihood fit. Only the `free` samples, who are no references, can be drawn into an ancestry."""
    samples, k = q.shape
    bent, aside = np.zeros(k, bool), np.zeros(samples, bool)
    rows = common_snps(cohort, MOST_SNPS, cohort.well_called())
    if k == 1 or not free.any() or not len(rows):
        return Families(bent, aside)
    q, drifts = q * cohort.called[:, None], _own_drift(f[rows])
    members = {
        ancestry: np.flatnonzero(free & (shares > _MEMBER * shares[free].max())) for ancestry, shares in enumerate(q.T)
    }
    # The most kinship that a member's relatives may sum to. However far an ancestry lies from the rest, relatives have
    # made it if its typical pair is related.
    limits = {
        ancestry: min(_LARGEST_PULL * drifts[ancestry] * np.sum(q[:, ancestry] ** 2), CLOSE * max(len(group) - 1, 1))
        for ancestry, group in members.items()
    }
    screened = {}
    for ancestry, group in members.items():
        count = _SCREENED if limits[ancestry] < _LARGE_FAMILY else _SCREENED // 4
        screened[ancestry] = np.sort(group[np.argsort(-q[group, ancestry], kind="stable")[:count]])
    glimpsed = Kinship(cohort, spread(rows, _SCREENING_SNPS), homozygous).among(*screened.values())
    excess = _heterozygote_excess(cohort, rows, homozygous, q, f[rows]) if len(glimpsed.pairs) else 1.0
    kinship = Kinship(cohort, rows, homozygous, excess)
    everyone_screened = np.unique(np.concatenate(list(screened.values())))
    shallow = [shallow_relatives(cohort, everyone_screened, rows)] if cohort.calls.uncertain else []

    for ancestry, group in members.items():
        shares, first, limit = q[:, ancestry], screened[ancestry], limits[ancestry]
        likely = _kinship_sums(glimpsed, shares, homozygous)[first] * len(group) / len(first)
        suspects = first[likely > limit / 2]
        found = [kinship.between(suspects, np.flatnonzero(cohort.called))] if len(suspects) else []
        if homozygous[first].mean() > 0.5 and len(group) <= _SCREENED:
            outsiders = np.setdiff1d(np.flatnonzero(cohort.called), group)
            found += filter(None, [_homozygous_family(cohort, first[homozygous[first]], outsiders)])
        for each in found + shallow:
            pulled = _kinship_sums(each, shares, homozygous) > limit
            if pulled[group].any():
                family = np.unique(each.pairs[pulled[each.pairs].any(axis=1)])
                pairs = np.vstack([each.pairs[np.isin(each.pairs, family).all(axis=1)], kinship.among(family).pairs])
                bent[ancestry] = True
                aside |= redundant(np.unique(pairs, axis=0), (~free).astype(np.int64)) & free
    return Families(bent, aside)
