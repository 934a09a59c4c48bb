"""Paintings as a dataset."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort.genome import Genome
from popscale.engine.spill import roomy_zeros
from popscale.io.lazy import chunk_shape
from popscale.io.tracts import lazy_values, tract_runs
from popscale.kernels.haplotypes import weighted_counts
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices
from popscale.kernels.tracts import CERTAIN
from popscale.local.haplotypes import Haplotypes, Job, People
from popscale.local.layout import CELL_CM, Chunk, Layout
from popscale.local.painting import Painting
from popscale.local.panel import Panel


def _cell_starts(genome: Genome, layout: Layout) -> Indices:
    """The first variant of each cell, such that cells span every variant of their contig, used or not."""
    starts = np.empty(layout.cells, np.int64)
    for contig, first, stop in zip(layout.contigs, layout.contig_cells, layout.contig_cells[1:], strict=False):
        grid = np.floor(genome.cm[contig.variants] / CELL_CM)
        starts[first:stop] = contig.variants.start + np.searchsorted(
            grid, np.floor(layout.cm[layout.cell_rows[first:stop]] / CELL_CM)
        )
        starts[first] = contig.variants.start
        changes = first + 1 + np.flatnonzero(np.diff(layout.cell_regions[first:stop]))
        starts[changes] = layout.region_starts[layout.cell_regions[changes]]
    return starts


def _tracts(layout: Layout, cell_starts: Indices, runs: NDArray[np.int32]) -> dict[str, NDArray[Any]]:
    """Join runs across chunks. They go by contig, haplotype and place."""
    contigs = np.searchsorted(layout.contig_cells, runs[:, 1], side="right") - 1
    order = np.lexsort((runs[:, 1], runs[:, 0], contigs))
    (haplotypes, cells, ancestries), contigs = runs[order].T, contigs[order]
    begins = np.diff(haplotypes, prepend=-1) | np.diff(contigs, prepend=-1) != 0
    kept = begins | (np.diff(ancestries, prepend=0) != 0)
    starts = cell_starts[cells[kept]]
    ends = np.array([contig.variants.stop for contig in layout.contigs])[contigs[kept]]
    return {
        "tract_sample": haplotypes[kept] // 2,
        "tract_copy": (haplotypes[kept] % 2).astype(np.int8),
        "tract_start": starts,
        "tract_stop": np.where(np.append(begins[kept][1:], True), ends, np.roll(starts, -1)),
        "tract_ancestry": ancestries[kept].astype(np.int8),
    }


def _probabilities(stored: NDArray[np.uint8]) -> Floats:
    """They sum to 1, or are NaN for a copy that is not there."""
    totals = stored.sum(axis=3, keepdims=True, dtype=np.float32)
    return np.divide(stored, np.where(totals > 0, totals, np.float32(np.nan)), dtype=np.float32)


def _shares(lengths: Doubles) -> Doubles:
    return lengths / np.where(lengths.any(axis=-1), lengths.sum(axis=-1), np.nan)[..., None]


def describe(
    ds: xr.Dataset,
    genome: Genome,
    layout: Layout,
    panel: Panel,
    k: int,
    paintings: Iterable[tuple[Job, Painting]],
    folder: Path | None,
) -> xr.Dataset:
    samples, sample_of = ds.sizes["samples"], np.argsort(panel.columns)
    stored = roomy_zeros((layout.cell_groups[-1] + 1, samples, 2, k), np.uint8, folder)
    lengths, runs = np.zeros((ds.sizes["contigs"], samples, k)), []
    for job, painting in paintings:
        people = sample_of[job.groups[0] - panel.first_sample]
        first = layout.cell_groups[job.chunk.core.start]
        groups = len(painting.probabilities)
        stored[first : first + groups, people] = painting.probabilities.swapaxes(1, 2).reshape(groups, -1, 2, k)
        lengths[layout.contigs[job.chunk.contig].index, people] += painting.lengths
        runs.append(painting.runs.copy())
        runs[-1][:, 0] = 2 * people[painting.runs[:, 0] // 2] + painting.runs[:, 0] % 2

    cell_starts = _cell_starts(genome, layout)
    tracts = _tracts(layout, cell_starts, np.concatenate(runs))
    starts = cell_starts[np.flatnonzero(np.diff(layout.cell_groups, prepend=-1))]
    ends = np.array([contig.variants.stop for contig in layout.contigs])
    stops = np.minimum(np.append(starts[1:], ends[-1]), ends[np.searchsorted(ends, starts, side="right")])
    chunks = (max(16, chunk_shape(samples)[0] // (4 * k)), chunk_shape(samples)[1], -1, -1)
    result = variables.dataset(
        variant_cm=genome.cm,
        window_start=starts,
        window_stop=stops,
        window_contig=ds.variant_contig.values[starts],
        window_position=ds.variant_position.values[starts],
        window_ancestry_probability=da.from_array(stored, chunks, name=False).map_blocks(
            _probabilities, dtype=np.float32, meta=np.empty((0,) * 4, np.float32)
        ),
        contig_ancestry=_shares(lengths).astype(np.float32),
        sample_ancestry=_shares(lengths.sum(axis=0)),
        **tracts,
    )
    return result.assign(variables.dataset(call_ancestry=lazy_values(tract_runs(result), len(genome.cm), samples)))


def _frequencies(ancestry: NDArray[np.uint8], chunk: Chunk, donors: People) -> Floats:
    core = slice(*np.searchsorted(chunk.window_cells, (chunk.inner.start, chunk.inner.stop)))
    alts, seen = weighted_counts(donors.windows[core], np.diff(chunk.rows)[core], chunk.window_cells[core], ancestry)
    # Each ancestry gets one allele's worth of the pooled frequency.
    return (alts + CERTAIN * (alts.sum(axis=1) / np.maximum(seen.sum(axis=1), 1))[:, None]) / (seen + CERTAIN)


def frequencies(
    haplotypes: Haplotypes, layout: Layout, chunks: list[Chunk], ancestry: NDArray[np.uint8], variants: int
) -> Floats:
    """Of ALT in each ancestry, among the donors."""
    donors = np.arange(ancestry.shape[2] // 2)
    values = np.full((variants, ancestry.shape[1]), np.nan, np.float32)
    jobs = [Job(partial(_frequencies, ancestry[chunk.cells]), chunk, (donors,)) for chunk in chunks]
    values[layout.variants] = np.concatenate(haplotypes.run(jobs))
    return values
