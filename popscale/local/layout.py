"""How the sites are grouped: into windows for the first layer, cells for the second, and chunks for tasks."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.genome import REACH_CM, Contig, Genome
from popscale.kernels.likelihood import Doubles
from popscale.kernels.linkage import Indices

#: Ancestry can change only between cells, which are the parts of this grid that hold a site.
CELL_CM = 0.025
#: Probabilities are kept for groups of so many parts of that grid.
CELLS_PER_GROUP = 4
WINDOW_SNPS = 32
_MARGIN_CM, _MOST_WINDOWS = REACH_CM, 6000


class Chunk(NamedTuple):
    """What a task needs to know of a stretch of one contig. All but `cells`, `core` and `rows` count from its start."""

    contig: int
    cells: slice
    #: The cells that it answers for. The margins only warm up the chains.
    core: slice
    #: The first row of each window, and the end of the last.
    rows: Indices
    window_cells: Indices
    window_cm: Doubles
    cell_cm: Doubles
    cell_groups: Indices
    #: The windows in which everyone's ploidy is as in the core.
    same_ploidy: slice

    @property
    def inner(self) -> slice:
        return slice(self.core.start - self.cells.start, self.core.stop - self.cells.start)


def _firsts(labels: NDArray[np.int64]) -> Indices:
    """Where each run of equal labels starts, and the end of the last."""
    return np.append(np.flatnonzero(np.diff(labels, prepend=labels[0] - 1)), len(labels))


@dataclass(frozen=True)
class Layout:
    contigs: list[Contig]
    #: The variant of each row, and its cM.
    variants: Indices
    cm: Doubles
    #: The first row of each cell and of each window, and the first cell of each contig. Each ends with the total.
    cell_rows: Indices
    window_rows: Indices
    contig_cells: Indices
    cell_groups: Indices
    #: For each cell, a number that rises with each contig and wherever ploidy may change.
    cell_regions: Indices
    #: For each of those numbers, the first variant of its region of ploidy, used or not.
    region_starts: Indices

    @classmethod
    def of(cls, genome: Genome, contigs: list[Contig], usable: NDArray[np.bool_], regions: Indices) -> "Layout":
        """`regions` has each variant's region of ploidy. No cell, group or core lies in two."""
        parts = [np.flatnonzero(usable[contig.variants]) + contig.variants.start for contig in contigs]
        variants = np.concatenate(parts)
        numbers = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        cm = genome.cm[variants]
        begins = np.diff(numbers, prepend=0) | np.diff(regions[variants], prepend=regions[variants[0]])
        row_regions = np.cumsum(begins != 0)
        grid = np.floor(cm / CELL_CM).astype(np.int64) + 2**40 * row_regions
        cell_rows = _firsts(grid)
        sizes = np.diff(cell_rows)
        cells = np.repeat(np.arange(len(sizes)), sizes)
        window_in_cell = (np.arange(len(cm)) - cell_rows[cells]) * -(-sizes // WINDOW_SNPS)[cells] // sizes[cells]
        groups = np.unique(grid[cell_rows[:-1]] // CELLS_PER_GROUP, return_inverse=True)[1]
        windows = _firsts(cell_rows[cells] + window_in_cell)
        contig_cells = _firsts(numbers[cell_rows[:-1]])
        edges = _firsts(regions)
        starts = edges[np.searchsorted(edges, variants[_firsts(row_regions)[:-1]], side="right") - 1]
        return cls(contigs, variants, cm, cell_rows, windows, contig_cells, groups, row_regions[cell_rows[:-1]], starts)

    @property
    def cells(self) -> int:
        return len(self.cell_groups)

    def _chunk(self, contig: int, cells: slice, core: slice) -> Chunk:
        edges = self.cell_rows[cells.start : cells.stop + 1]
        first, last = np.searchsorted(self.window_rows, edges[[0, -1]])
        rows, cm = self.window_rows[first : last + 1], self.cm[edges[0] : edges[-1]]
        window_cm, cell_cm = (np.add.reduceat(cm, each[:-1] - each[0]) / np.diff(each) for each in (rows, edges))
        window_cells = np.searchsorted(edges, rows[:-1], side="right") - 1
        regions = self.cell_regions[core]
        same_ploidy = slice(*np.searchsorted(self.cell_regions[cells][window_cells], (regions[0], regions[-1] + 1)))
        return Chunk(contig, cells, core, rows, window_cells, window_cm, cell_cm, self.cell_groups[cells], same_ploidy)

    def chunks(self, longest_cm: float = np.inf) -> list[Chunk]:
        """Cores meet between groups. With no `longest_cm`, each contig is one chunk."""
        chunks = []
        for contig, (first, stop) in enumerate(pairwise(self.contig_cells)):
            cm, groups = self.cm[self.cell_rows[first:stop]], self.cell_groups[first:stop]
            windows = np.ptp(np.searchsorted(self.window_rows, self.cell_rows[[first, stop]]))
            count = max(
                np.ptp(cm) / longest_cm, min(windows / _MOST_WINDOWS, np.ptp(cm) / _MARGIN_CM) * (longest_cm < np.inf)
            )
            cuts = np.searchsorted(cm, np.linspace(cm[0], cm[-1], int(np.ceil(max(count, 1))) + 1)[:-1])
            cuts = np.append(np.unique(np.searchsorted(groups, groups[cuts])), len(cm))
            if longest_cm < np.inf:
                cuts = np.union1d(cuts, _firsts(self.cell_regions[first:stop]))
            for start, end in pairwise(cuts):
                low, high = np.searchsorted(cm, (cm[start] - _MARGIN_CM, cm[end - 1] + _MARGIN_CM))
                chunks.append(self._chunk(contig, slice(first + low, first + high), slice(first + start, first + end)))
        return chunks
