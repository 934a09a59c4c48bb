"""Local ancestry."""

import logging
from typing import NamedTuple

import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from popscale import variables
from popscale.cohort.genome import Maps, map_names, paintable, place
from popscale.defaults import CHUNK_CM, MOST_LOCAL_ANCESTRIES, RATE
from popscale.engine.checkpoint import Checkpoints
from popscale.engine.executor import Resources, open_executor
from popscale.errors import InputError, OptionError, require_between, require_seed
from popscale.io.gvcf import with_reference_calls
from popscale.io.labels import Labels
from popscale.io.models import read_model, store_of
from popscale.io.sources import with_sources
from popscale.kernels.likelihood import Doubles
from popscale.kernels.linkage import Indices
from popscale.kernels.tracts import CERTAIN
from popscale.local import references, result, seeding
from popscale.local.checksum import haplotype_checksums
from popscale.local.haplotypes import Haplotypes
from popscale.local.layout import Layout
from popscale.local.learning import FIRST_GENERATIONS, MOST_GENERATIONS, Learned, Learner
from popscale.local.loading import checked, load
from popscale.local.panel import Panel
from popscale.paths import Location

log = logging.getLogger(__name__)

# A task's donors, chains and posterior, for each ancestry.
_BYTES_PER_ANCESTRY = 30e6
# Over less, a few odd haplotypes pass for many short tracts.
_DATABLE_CM = 5.0


class _Start(NamedTuple):
    state: Learned
    linked: bool


def _earlier_shares(ds: xr.Dataset, model: xr.Dataset, samples: Indices) -> Doubles:
    """These samples' centred proportions in the model, which is all that can link another chromosome to it."""
    known = dict(zip(model.sample_id.values, model.sample_ancestry.values, strict=True))
    absent = np.full(model.sizes["ancestries"], np.nan)
    shares = np.array([known.get(name, absent) for name in ds.sample_id.values[samples]])
    if np.isnan(shares).all():
        raise InputError(
            "The model shares neither variants nor samples with the input. Give a model that shares either."
        )
    return np.nan_to_num(shares - np.nanmean(shares, axis=0))


def _start(
    ds: xr.Dataset,
    haplotypes: Haplotypes,
    layout: Layout,
    panel: Panel,
    k: int | None,
    model: xr.Dataset | None,
    seed: int,
) -> _Start:
    """The references as labelled and, if some ancestry has none, a first painting of some donors by clustering."""
    named, contigs, labels = panel.labels.max() + 1, layout.chunks(), panel.labels[: panel.donors]
    room = seeding.MOST_PEOPLE - min(panel.references, seeding.MOST_PEOPLE // 3)
    unlabelled = np.arange(panel.references, panel.donors)[:room]
    count = min(panel.references, seeding.MOST_PEOPLE - len(unlabelled))
    columns = np.append(np.linspace(0, panel.references, count, endpoint=False).astype(int), unlabelled)
    if k is None:
        k = max(named, seeding.count_ancestries(haplotypes, contigs, columns) if len(unlabelled) > 1 else 1)
        if k > named:
            level = logging.WARNING if named else logging.INFO
            log.log(level, "The haplotypes show K = %d, and references name %d", k, named)
    anchors = (labels[:, None] == np.arange(k)).astype(float)
    ancestry = np.tile((CERTAIN * anchors).astype(np.uint8).T.repeat(2, axis=1), (layout.cells, 1, 1))
    linked = True
    if k > named:
        earlier = None if model is None else _earlier_shares(ds, model, np.argsort(panel.columns)[columns])
        names = [contig.name for contig in layout.contigs]
        seeds, linked = seeding.seed(haplotypes, contigs, names, columns, anchors[columns], earlier, seed)
        ancestry[:, :, 2 * panel.references :][:, :, : 2 * len(unlabelled)] = seeds[:, :, 2 * count :]
    generations = FIRST_GENERATIONS if model is None else float(model.generations)
    return _Start(Learned.starting_at(ancestry, 1 if linked else len(contigs), len(panel.labels), generations), linked)


def _log_rates(learned: Learned, assumed: bool) -> None:
    generations = learned.generations
    if assumed:
        log.warning("Under %g cM cannot date the admixture, so %g generations are assumed", _DATABLE_CM, generations)
    elif generations >= MOST_GENERATIONS:
        log.warning("The tracts are too short to date, or to call well. Check the map, and that the references suit")
    elif learned.ancestry.shape[1] > 1:
        log.info(
            "Admixture %.1f generations ago, and %.2f phase switch errors a cM", generations, learned.switch_errors
        )


def local_ancestry(
    ds: xr.Dataset,
    *,
    reference: xr.Dataset | Location | list[Location] | None = None,
    panel: Labels = None,
    label_column: str | int | None = None,
    k: int | None = None,
    model: xr.Dataset | Location | None = None,
    map: Maps = None,
    rate: float = RATE,
    chunk_cm: float = CHUNK_CM,
    seed: int = 0,
    threads: int | None = None,
    memory: int | str | None = None,
    work_dir: Location | None = None,
    merge: bool = True,
) -> xr.Dataset:
    """Infer the ancestry of each haplotype at every variant, with many references, few or none.

    Unphased calls and likelihoods are phased first, and the result then holds that `call_genotype`. The parameters
    not listed here are as for `fit`.

    Parameters
    ----------
    reference
        Other people of known ancestry, as files or a dataset.
    panel
        Each reference's ancestry, as a table or a mapping from ids. With no `reference`, it names samples of `ds`.
    label_column
        The panel's column of ancestries, by its header or its number from 1.
    k
        The number of ancestries. By default those of the references, and any more that the haplotypes show.
    model
        An earlier result or its folder, whose ancestries and generations to reuse.
    map, rate
        Genetic map files; and cM for each Mb where there is none.
    chunk_cm
        The longest stretch that one task paints.
    """
    variables.require(ds, "sample_id")
    require_between("--chunk-cm", chunk_cm, 1, 1e6)
    if model is not None and not (reference is None and panel is None and k is None):
        raise OptionError("--model fixes the ancestries, so leave out --reference, --panel and -k.")
    others = references.opened(reference)
    earlier = None if model is None else read_model(model, "generations", "sample_ancestry")
    if sites := others or earlier:
        ds = with_reference_calls(ds, sites, "the references" if others else "the model")
    rng, genome = np.random.default_rng(require_seed(seed)), place(ds, map, rate)
    paintable(genome, np.ones(ds.sizes["variants"], bool), quiet=True)
    if earlier is None:
        known = references.gather(ds, others, panel, label_column, rng)
    else:
        known, k = references.from_model(ds, earlier, rng), earlier.sizes["ancestries"]
    least = max(1, len(known.names))
    require_between(
        f"With references for {len(known.names)} ancestries, K", least if k is None else k, least, MOST_LOCAL_ANCESTRIES
    )
    resources = Resources(threads, memory, work_dir)
    calls, known, usable, regions = checked(ds, known, resources)
    layout = Layout.of(genome, paintable(genome, usable), usable, regions)
    people = Panel.of(known.outside_labels, known.inside, rng)
    if people.donors < max(2, k or 0):
        raise InputError(
            f"{people.donors} people are too few to learn ancestries from. Give more samples, or references."
        )

    datable = genome.length(layout.contigs) >= _DATABLE_CM
    most = k or max(3, len(known.names))
    reserved = int(most * (_BYTES_PER_ANCESTRY + 4 * layout.cells * people.donors) + 200 * ds.sizes["variants"])
    with open_executor(resources, reserved) as executor:
        haplotypes, phased = load(calls, genome, layout, people, known, executor, resources, seed)
        settings = {"seed": seed, "k": k, "chunk_cm": chunk_cm, "model": earlier is not None}
        inherited = earlier and (earlier.generations.values, earlier.sample_ancestry.values)
        job = settings, people.labels, layout.cm, layout.contig_cells, inherited
        checkpoints = Checkpoints(resources.folder, lambda: tokenize(job) + haplotypes.digest(), executor.width)
        with checkpoints.saving_at_exit():
            start, linked = _start(ds, haplotypes, layout, people, k, earlier, seed)
            chunks = layout.chunks(chunk_cm)
            label_sets = np.arange(len(layout.contigs)) * (not linked)
            learner = Learner(haplotypes, people, chunks, label_sets, not datable or bool(earlier), bool(phased))
            learned = learner.learn(checkpoints, start)
            names = variables.ancestry_names(known.names, learned.ancestry.shape[1])
            paintings = learner.paint(checkpoints, learned)
            painted = result.describe(ds, genome, layout, people, len(names), paintings, resources.spill_folder)
        frequencies = result.frequencies(haplotypes, layout, chunks, learned.ancestry, ds.sizes["variants"])
        checksums = haplotype_checksums(phased or ds, executor)

    _log_rates(learned, assumed=not datable and not earlier)
    estimates = variables.dataset(
        ancestry_id=names,
        sample_is_reference=known.inside >= 0,
        sample_haplotype_checksum=checksums,
        generations=learned.generations,
        switch_error_rate=learned.switch_errors,
        variant_ancestry_frequency=frequencies,
    )
    record = settings | {"references": people.references, "maps": ", ".join(map_names(map)), "rate": rate}
    kept = variables.carried_over(ds, merge, "local", record).assign({**painted, **estimates, **phased})
    kept = kept.drop_vars("call_PS" if phased else [], errors="ignore")
    model_store = None if isinstance(model, xr.Dataset | None) else store_of(model)
    kept = with_sources(kept, others, panel, model_store)
    return kept.drop_vars([] if linked else "sample_ancestry").assign_attrs(labels_linked=linked, rephased=bool(phased))
