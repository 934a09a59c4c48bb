"""Ancestries with no references: how many there are, a first painting, and the same labels on every contig."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.errors import some
from popscale.kernels.copying import opposite_homozygotes
from popscale.kernels.haplotypes import unpacked
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.tracts import CERTAIN
from popscale.local.haplotypes import Haplotypes, Job, People
from popscale.local.layout import Chunk
from popscale.local.similarity import are_related, capped, clusters, gram, leading, standardised

log = logging.getLogger(__name__)

MOST_PEOPLE = 128
_FEWEST_HAPLOTYPES = 6
_STEP_CM, _REACH_CM, _VARIANCE_FLOOR = 0.5, 4.0, 0.02
# A component is an ancestry's if this share of its eigenvalue is there in the next stretch too, beyond doubt.
# Later components need more, since some of the earlier ones leaks into them.
_PERSISTENCE, _CERTAINTY = (0.05, 0.07, *[0.1] * 6), 3.5
_STRETCH_STEPS, _MOST_STRETCHES, _MOST_COMPONENTS = 6, 200, len(_PERSISTENCE)
# Labels are linked if every other order of them fits worse by so many standard errors.
_LINKED = 3.0


def _steps(chunk: Chunk) -> Indices:
    return ((chunk.cell_cm - chunk.cell_cm[0]) // _STEP_CM).astype(int)


def _grams(chunk: Chunk, people: People) -> Iterator[Floats]:
    steps, sizes = _steps(chunk)[chunk.window_cells], np.diff(chunk.rows)
    for step in range(steps[-1] + 1):
        windows = slice(*np.searchsorted(steps, (step, step + 1)))
        alleles, known = unpacked(people.windows[windows], sizes[windows])
        alts = alleles.sum(axis=0)
        shared = (alts > 1) & (alts < known.sum(axis=0) - 1.0)
        yield gram(standardised(alleles[:, shared], known[:, shared], _VARIANCE_FLOOR))


def _persistence(chunk: Chunk, people: People) -> Doubles:
    """For each stretch and component, the share of its eigenvalue that a neighbouring stretch shows."""
    grams, shares = np.array(list(_grams(chunk, people))), []
    opposites = opposite_homozygotes(people.windows, people.windows, _steps(chunk)[chunk.window_cells])
    length = max(1, min(_STRETCH_STEPS, (len(grams) - 1) // 6))
    for first in range(0, len(grams) - 2 * length, length):
        sides = (
            grams[first : first + length].sum(axis=0),
            grams[first + length + 1 : first + 2 * length + 1].sum(axis=0),
        )
        # A relative's haplotype lasts as long as an ancestry, so of each pair of relatives the later is left out.
        related = are_related(opposites[:, first : first + 2 * length + 1].sum(axis=1))
        kept = ~np.tril(related, -1).any(axis=1).repeat(2)
        for here, there in permutations(capped(side[np.ix_(kept, kept)]) for side in sides):
            values, vectors = leading(here, _MOST_COMPONENTS)
            share = (vectors * (there @ vectors)).sum(axis=0) / np.maximum(values, 0.05 * values[0] + 1e-6)
            # A few haplotypes with a recent ancestor in common last just as long.
            share *= (vectors**4).sum(axis=0) < 1 / _FEWEST_HAPLOTYPES
            shares.append(np.pad(share, (0, _MOST_COMPONENTS - len(share))))
    return np.reshape(shares, (-1, _MOST_COMPONENTS))


def count_ancestries(haplotypes: Haplotypes, chunks: list[Chunk], columns: Indices) -> int:
    """Ancestry lasts for several cM, where LD does not."""
    lengths = np.cumsum([np.ptp(chunk.cell_cm) for chunk in chunks])
    enough = chunks[: np.searchsorted(lengths, _MOST_STRETCHES * _STRETCH_STEPS * _STEP_CM / 2) + 1]
    shares = np.vstack(haplotypes.run([Job(_persistence, chunk, (columns,)) for chunk in enough]))
    if len(shares) < 4:
        return 1
    errors = shares.std(axis=0) * np.sqrt(2 / len(shares))
    return 1 + int(np.append(shares.mean(axis=0) > np.maximum(_PERSISTENCE, _CERTAINTY * errors), False).argmin())


def _best_order(agreement: Doubles) -> NDArray[np.intp]:
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(agreement, maximize=True)[1]


def _first_painting(anchors: Doubles, seed: int, chunk: Chunk, people: People) -> NDArray[np.uint8]:
    """Cluster the haplotypes around each cM, and name the clusters after those before and the labelled `anchors`."""
    grams = np.array(list(_grams(chunk, people)))
    rng = np.random.default_rng([seed, chunk.contig])
    k = anchors.shape[1]
    decay = np.float32(np.exp(-_STEP_CM / _REACH_CM))
    for steps in (grams, grams[::-1]):
        for step in range(1, len(steps)):
            steps[step] += decay * steps[step - 1]
    recent, total = np.zeros_like(anchors), np.zeros_like(anchors)
    found: list[Doubles] = []
    for matrix in grams[::2]:
        members = np.eye(k)[clusters(leading(capped(matrix), max(1, k - 1))[1], k, rng)]
        expected = recent + 0.3 * total / max(len(found), 1) + 3 * anchors
        found.append(members := members[:, _best_order(expected.T @ (members - members.mean(axis=0)))])
        recent, total = 0.7 * recent + 0.3 * members, total + members
    return (CERTAIN * np.array(found, np.uint8))[_steps(chunk) // 2].swapaxes(1, 2)


class Seeds(NamedTuple):
    #: `[cells, K, haplotypes]`
    ancestry: NDArray[np.uint8]
    linked: bool


def _is_clear(own: Doubles, others: Doubles) -> bool:
    """Whether swapping any two labels makes people's centred proportions agree clearly less."""
    gains = np.array(
        [(own[:, a] - own[:, b]) * (others[:, a] - others[:, b]) for a, b in combinations(range(own.shape[1]), 2)]
    )
    return all(gain.sum() > _LINKED * np.sqrt(len(gain) * gain.var() + 1e-12) for gain in gains)


def _link(paintings: list[NDArray[np.uint8]], earlier: Doubles | None) -> NDArray[np.bool_]:
    """Reorder each contig's labels to agree with the rest, or with `earlier` proportions. Returns which clearly do."""
    totals = np.array([(each[..., ::2].sum(axis=0, dtype=float) + each[..., 1::2].sum(axis=0)).T for each in paintings])
    totals -= totals.mean(axis=1, keepdims=True)
    placed, clear = np.zeros(len(totals), bool), np.zeros(len(totals), bool)
    for contig in np.tile(np.argsort([-len(each) for each in paintings], kind="stable"), 2):
        placed[contig] = False
        others = totals[placed].sum(axis=0) if earlier is None else earlier
        order = _best_order(others.T @ totals[contig])
        totals[contig], paintings[contig], placed[contig] = totals[contig][:, order], paintings[contig][:, order], True
        clear[contig] = _is_clear(totals[contig], others)
    return clear


def seed(
    haplotypes: Haplotypes,
    contigs: list[Chunk],
    names: list[str],
    columns: Indices,
    anchors: Doubles,
    earlier: Doubles | None,
    number: int,
) -> Seeds:
    """`anchors` has a 1 for each labelled person's ancestry. `earlier` is their centred proportions in another run."""
    work = partial(_first_painting, anchors.repeat(2, axis=0), number)
    paintings = haplotypes.run([Job(work, chunk, (columns,)) for chunk in contigs])
    # The labelled settle everything if they leave no two ancestries to confuse.
    if (~anchors.any(axis=0)).sum() < 2 or (len(contigs) == 1 and earlier is None):
        return Seeds(np.concatenate(paintings), True)
    named = anchors.any(axis=0).sum()
    free = [each[:, named:] for each in paintings]
    clear = _link(free, earlier)
    if not clear.all():
        log.warning(
            "People's proportions are too alike to link the ancestries of %s to the rest. Each contig has labels of "
            "its own, and there are no genome-wide totals. References, even two for each ancestry, would link them",
            some(np.array(names)[~clear]),
        )
    linked = [np.hstack([each[:, :named], rest]) for each, rest in zip(paintings, free, strict=True)]
    return Seeds(np.concatenate(linked), bool(clear.all()))
