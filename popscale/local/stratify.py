"""How many populations there are, and who belongs to which."""

import logging

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import progress, variables
from popscale.cohort.calls import LOCI, SAMPLES
from popscale.cohort.components import centred_coding, scaling
from popscale.cohort.genome import Maps, place
from popscale.cohort.load import Cohort, load_cohort
from popscale.defaults import MOST_LOCAL_ANCESTRIES, RATE
from popscale.engine.executor import Resources, open_executor
from popscale.errors import InputError, require_between, require_seed
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.local.similarity import SMALLEST_GROUP, capped, clusters, leading
from popscale.paths import Location

log = logging.getLogger(__name__)

_REFINEMENTS = 3
_FOLDS, _MOST_PEOPLE, _COLUMNS = 4, 400, 40
# In less, LD reaches from one fold into the next.
_LEAST_SNPS, _LEAST_CM = 200, 2
# A component is real if the folds that did not shape it show this share of it, by so many standard errors.
_PERSISTENCE, _CERTAINTY = 0.25, 5.0
# Rare alleles are the youngest, and so say most about close populations.
_VARIANCE_FLOOR = 1e-4


def _folds(cm: Doubles) -> Indices:
    """Runs of SNPs that are about even in both their number and their cM."""
    steps = np.nan_to_num(np.diff(cm, prepend=cm[0])).clip(0, 1)
    along = np.linspace(0, 1, len(cm), endpoint=False) + steps.cumsum() / (steps.sum() + 1e-6)
    return (along / (along[-1] + 1e-9) * _FOLDS).astype(int)


def _similarities(cohort: Cohort, folds: Indices, chosen: Indices) -> Floats:
    """`[folds, everyone, chosen]`: the covariance of standardised genotypes."""
    calls = cohort.calls
    coding = centred_coding(cohort)
    weights = scaling(cohort, _VARIANCE_FLOOR) / len(folds)
    parts = []
    with progress.step("Comparing people", "parts", -(-len(chosen) // _COLUMNS)) as advance:
        for some in np.split(chosen, range(_COLUMNS, len(chosen), _COLUMNS)):
            genotypes = calls.product(LOCI, coding, np.arange(calls.samples)[:, None] == some)
            designs = (genotypes * (weights * (folds == fold))[:, None] for fold in range(_FOLDS))
            parts.append([calls.product(SAMPLES, coding, design) for design in designs])
            advance("")
    return np.concatenate(parts, axis=2)


def _count(folds: Floats) -> int:
    """LD makes components too, but only in the fold where it lies."""
    count = folds.shape[1]
    most = int(np.clip(count // SMALLEST_GROUP, 1, MOST_LOCAL_ANCESTRIES - 1))
    folds = (folds - folds.mean(axis=1, keepdims=True)) * (1 - np.eye(count, dtype=np.float32))
    shown, trained = np.zeros((2, most))
    for held_out in folds:
        values, vectors = leading((folds.sum(axis=0) - held_out) / (_FOLDS - 1), most)
        shown, trained = shown + (vectors * (held_out @ vectors)).sum(axis=0), trained + values
    # Each pair of folds is compared twice, and each pair of people too.
    error = 2 * np.sqrt(_FOLDS * folds.var(axis=0, ddof=1).mean())
    return 1 + int(np.append(shown > np.maximum(_CERTAINTY * error, _PERSISTENCE * trained), False).argmin())


def _memberships(similarities: Floats, chosen: Indices, members: NDArray[np.intp], k: int) -> Doubles:
    """From each person's mean likeness to the others of each cluster, with the largest first.

    Here distant relatives count in full, since they are likeliest to be of one's own population.
    """
    similarities = similarities.astype(float)
    similarities[chosen, np.arange(len(chosen))] = 0
    for _ in range(_REFINEMENTS):
        own, inside = np.eye(k)[members], np.zeros((len(similarities), k))
        inside[chosen] = own
        means = similarities @ own / (own.sum(axis=0) - inside).clip(1)
        centres = own.T @ means[chosen] / own.sum(axis=0).clip(1)[:, None]
        scores = means - np.diag(centres) / 2
        members = scores[chosen].argmax(axis=1)
    # For Gaussians of one size, a gap in score has a variance of its mean times that size.
    gaps = np.diag(centres)[:, None] + np.diag(centres) - centres - centres.T
    errors = means[chosen] - own @ centres
    size = ((errors - (errors * own).sum(axis=1, keepdims=True)) ** 2).sum() / max((own @ gaps).sum(), 1e-30)
    odds = np.exp((scores - scores.max(axis=1, keepdims=True)) / max(size, 1e-30))
    return (odds / odds.sum(axis=1, keepdims=True))[:, np.argsort(-np.bincount(members, minlength=k), kind="stable")]


def stratify(
    ds: xr.Dataset,
    *,
    k: int | None = None,
    map: Maps = None,
    rate: float = RATE,
    seed: int = 0,
    threads: int | None = None,
    memory: int | str | None = None,
    work_dir: Location | None = None,
    merge: bool = True,
) -> xr.Dataset:
    """Find the populations in a cohort of unadmixed people, from dense linked SNPs, phased or not.

    `sample_population` is each person's, and `sample_ancestry` their probabilities. `k` fixes the number of
    populations. The other parameters are as for `local_ancestry`.
    """
    variables.require(ds, "sample_id", "call_genotype")
    genome = place(ds, map, rate)
    resources = Resources(threads, memory, work_dir)
    rng = np.random.default_rng(require_seed(seed))
    with open_executor(
        resources, 16 * _FOLDS * _MOST_PEOPLE * ds.sizes["samples"] + 16 * _COLUMNS * ds.sizes["variants"]
    ) as executor:
        cohort = load_cohort(ds.drop_dims("cnvs", errors="ignore"), executor)
        people = int(cohort.called.sum())
        # Separate contigs are as good as a cM apart.
        length = genome.length(genome.contigs) + len(genome.contigs) - 1
        if k is not None:
            require_between("-k", k, 1, min(people, MOST_LOCAL_ANCESTRIES))
        elif cohort.calls.loci < _LEAST_SNPS or length < _LEAST_CM:
            raise InputError(
                f"{cohort.calls.loci} SNPs over {length:.2g} cM cannot show how many populations there are. "
                f"Give {_LEAST_SNPS} or more over {_LEAST_CM} cM, or -k."
            )
        chosen = np.sort(rng.permutation(np.flatnonzero(cohort.called))[:_MOST_PEOPLE])
        raw = _similarities(cohort, _folds(genome.cm[cohort.used["variant"]]), chosen)

    similarities = capped(raw, chosen)
    similarities -= similarities.mean(axis=2, keepdims=True)
    total = similarities.sum(axis=0)
    for count in [k] if k else range(_count(similarities[:, chosen]), 0, -1):
        values, vectors = leading(total[chosen] - total[chosen].mean(axis=0), max(2, count - 1))
        points = total @ vectors / np.sqrt(values.clip(1e-9), dtype=float)
        members = clusters(points[chosen, : max(1, count - 1)], count, rng)
        chances = _memberships(raw.sum(axis=0), chosen, members, count)
        if np.bincount(chances[cohort.called].argmax(axis=1), minlength=count).min() >= SMALLEST_GROUP:
            break
    log.info("Populations: %d", count)
    chances[~cohort.called] = np.nan
    found = variables.dataset(
        ancestry_id=np.array([f"P{number + 1}" for number in range(count)], object),
        sample_population=np.where(cohort.called, chances.argmax(axis=1), variables.MISSING),
        sample_ancestry=chances,
        sample_component=np.where(cohort.called[:, None], points, np.nan),
    )
    return variables.carried_over(ds, merge, "stratify", {"seed": seed, "k": k}).assign(found)
