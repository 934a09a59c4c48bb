"""Calling and phasing genotypes with no reference."""

import hashlib
import logging
import uuid
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from dask.tokenize import tokenize
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort.genome import Genome, Maps, place
from popscale.cohort.packing import as_pairs
from popscale.cohort.survey import survey
from popscale.defaults import RATE
from popscale.engine.checkpoint import Checkpoints
from popscale.engine.executor import Executor, Graph, Resources, open_executor
from popscale.errors import InputError, require_seed
from popscale.io.evidence import certain_likelihoods
from popscale.io.lazy import add_tasks, as_lazy, given_phase, slices
from popscale.kernels.likelihood import Doubles
from popscale.kernels.linkage import Indices
from popscale.local.imputing import Phased, impute
from popscale.local.joining import Joined, Stretch
from popscale.paths import Location

log = logging.getLogger(__name__)

# A stretch's core has at most so many sites. Its margins are so long, but within these numbers of sites.
_MOST_SITES, _MARGIN_CM, _MARGIN_SITES = 8000, 1.0, (150, 800)
# People are phased with those of their batch alone, which keeps the time linear and the memory bounded.
_MOST_PEOPLE, _MOST_HELPERS = 2048, 100
_BYTES_PER_TASK_CALL = 80
_FEW_MISSING = 0.02
# What phased calls take the place of.
_SUPERSEDED = ("call_likelihood", "call_dosage", "call_PS")


def _stretches(genome: Genome) -> Iterator[Stretch]:
    """Each long contig has an even number, which shares out well."""
    for contig in genome.contigs:
        first, cm = contig.variants.start, genome.cm[contig.variants]
        count = 1 if len(cm) < _MOST_SITES / 4 else 2 * -(-len(cm) // (2 * _MOST_SITES))
        for start, stop in pairwise(np.linspace(0, len(cm), count + 1).astype(int).tolist()):
            reach = np.searchsorted(cm, (cm[start] - _MARGIN_CM, cm[stop - 1] + _MARGIN_CM))
            before, after = np.abs(reach - (start, stop)).clip(*_MARGIN_SITES)
            sites = slice(first + max(0, start - before), first + min(len(cm), stop + after))
            yield Stretch(sites, core=slice(first + start, first + stop))


class Helpers(NamedTuple):
    """More people at the same variants, who are copied from but not returned."""

    calls: da.Array
    phased: da.Array


class _Part(NamedTuple):
    stretch: Stretch
    samples: slice


def _distinct_people(*arrays: NDArray[Any] | None) -> tuple[Indices | slice, Indices]:
    """Those to phase, and everyone's place among them. Two copies of a person would confirm each other's errors."""
    given = [array for array in arrays if array is not None]
    digests = [_digest(*(array[:, person] for array in given)) for person in range(given[0].shape[1])]
    copy_of, distinct = pd.factorize(np.array(digests))
    if not 1 < len(distinct) < len(digests):
        return slice(None), np.arange(len(digests))
    return np.unique(copy_of, return_index=True)[1], copy_of


def _impute(cm: Doubles, seed: int, part: _Part, names: list[str], *chunks: Any) -> Phased:
    given = {name: np.vstack(list(map(np.hstack, nested))) for name, nested in zip(names, chunks, strict=True)}
    corner, everywhere = (part.stretch.sites.start, part.samples.start), np.ones(len(cm), bool)
    calls, phased = as_pairs(given["calls"], everywhere, *corner), given["phased"]
    likelihoods, sets, own = given.get("likelihoods"), given.get("sets"), slice(calls.shape[1])
    if "helper_calls" in given:
        helpers = as_pairs(given["helper_calls"], everywhere, *corner)
        # A helper who is whole keeps their own phase, which is worth a few wrong alleles.
        helpers = np.where((helpers < 0).mean(axis=(0, 2), keepdims=True) < _FEW_MISSING, helpers.clip(0), helpers)
        calls, phased = np.hstack([calls, helpers]), np.hstack([phased, given["helper_phases"]])
        likelihoods = None if likelihoods is None else np.hstack([likelihoods, certain_likelihoods(helpers)])
        sets = None if sets is None else np.hstack([sets, np.full(helpers.shape[:2], -1, sets.dtype)])
    firsts, copy_of = _distinct_people(calls, phased, likelihoods, sets)
    likelihoods, sets = (None if each is None else each[:, firsts] for each in (likelihoods, sets))
    found = impute(cm, [seed, *corner], calls[:, firsts], phased[:, firsts], likelihoods, sets)
    people = copy_of[own]
    return Phased(found.alleles[people], found.probabilities[:, people], found.jumps, found.seen[people])


def _chunks_of(array: da.Array) -> List:
    """As a task's argument, by row and column."""
    rows, columns, *rest = map(range, array.numblocks)
    return List(*(List(*(TaskRef((array.name, row, *at)) for at in product(columns, *rest))) for row in rows))


def _digest(*chunks: NDArray[Any]) -> str:
    return hashlib.sha256(b"".join(chunk.tobytes() for chunk in chunks)).hexdigest()


@dataclass(frozen=True)
class Phaser:
    executor: Executor
    resources: Resources
    seed: int

    def _run(self, arrays: dict[str, da.Array], genome: Genome, parts: Sequence[_Part]) -> list[Phased]:
        name, tasks, sources = f"phase-{uuid.uuid4().hex}", {}, []
        for index, part in enumerate(parts):
            sites = part.stretch.sites
            cut = [array[sites, slice(None) if "helper" in key else part.samples] for key, array in arrays.items()]
            work = partial(_impute, genome.cm[sites], self.seed, part, list(arrays))
            tasks[name, index] = Task((name, index), work, *map(_chunks_of, cut))
            sources += cut
        graph = dict(da.optimize(HighLevelGraph.from_collections(name, tasks, sources), list(tasks)))
        return self.executor.run(graph, list(tasks), {})

    def _identity(self, arrays: dict[str, da.Array], genome: Genome) -> str:
        graph: Graph = {}
        keys: list[Hashable] = []
        for array in arrays.values():
            keys += add_tasks(graph, dict.fromkeys(np.ndindex(*array.numblocks[:2]), _digest), array)
        return tokenize(self.seed, genome.cm, genome.contigs, self.executor.run(graph, keys, {}))

    def joined(self, ds: xr.Dataset, genome: Genome, helpers: Helpers | None = None) -> Joined:
        samples = ds.sizes["samples"]
        if samples < 2 and helpers is None:
            raise InputError("One sample cannot be phased alone. Give it together with others of its population.")
        arrays = {"calls": as_lazy(ds.call_genotype), "phased": given_phase(ds)}
        if "call_likelihood" in ds:
            arrays["likelihoods"] = as_lazy(ds.call_likelihood)
        if "call_PS" in ds:
            arrays["sets"] = as_lazy(ds.call_PS)
        if helpers is not None and samples < 2 * _MOST_HELPERS:
            step = -(-helpers.calls.shape[1] // _MOST_HELPERS)
            arrays |= {"helper_calls": helpers.calls[:, ::step], "helper_phases": helpers.phased[:, ::step]}
        arrays = {name: array.rechunk({2: -1}) if array.ndim > 2 else array for name, array in arrays.items()}
        batches = slices(np.diff(np.linspace(0, samples, -(-samples // _MOST_PEOPLE) + 1).astype(int)).tolist())
        parts = [_Part(*each) for each in product(_stretches(genome), batches)]

        joined = Joined(ds, self.resources.spill_folder)
        checkpoints = Checkpoints(self.resources.folder, partial(self._identity, arrays, genome), self.executor.width)
        with checkpoints.saving_at_exit():
            for part, phased in checkpoints.each("Phasing", Phased, parts, partial(self._run, arrays, genome)):
                joined.add(*part, phased)
        return joined

    def calls(self, ds: xr.Dataset, genome: Genome, helpers: Helpers | None = None) -> xr.Dataset:
        return self.joined(ds, genome, helpers).calls(genome)


def phase(
    ds: xr.Dataset,
    *,
    map: Maps = None,
    rate: float = RATE,
    seed: int = 0,
    threads: int | None = None,
    memory: int | str | None = None,
    work_dir: Location | None = None,
    merge: bool = True,
) -> xr.Dataset:
    """Call genotypes from likelihoods, fill in missing ones, and phase them, with no reference.

    The result has a new `call_genotype` at every variant, with `call_genotype_probability`, the haplotype states and
    the recombination probabilities. The parameters are as for `local_ancestry`.
    """
    variables.require(ds, "sample_id", "call_genotype")
    genome, resources = place(ds, map, rate), Resources(threads, memory, work_dir)
    task = _BYTES_PER_TASK_CALL * min(ds.sizes["samples"], _MOST_PEOPLE) * min(ds.sizes["variants"], _MOST_SITES)
    with open_executor(resources, task // (1 if "call_likelihood" in ds else 4)) as executor:
        calls = survey(ds, executor).ploidy.written_into(ds)
        joined = Phaser(executor, resources, require_seed(seed)).joined(calls, genome)
    kept = variables.carried_over(ds, merge, "phase", {"seed": seed}).drop_vars(_SUPERSEDED, errors="ignore")
    return kept.assign({**joined.calls(genome), **joined.estimates(genome)})
