"""CNV calls and segments, one to a row, merged into common loci."""

import logging
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io.cnv_table import MOST_CELLS, copy_number, is_units, position, role_of
from popscale.io.sites import plain_name
from popscale.io.tables import Row, as_it_reads, is_remark, number, read_lines, read_rows
from popscale.variables import MISSING

log = logging.getLogger(__name__)

# The sample is the name of a file, which may have spaces.
_PENNCNV = re.compile(
    r"\s*(\S+):(\d+)-(\d+)\s+numsnp=\S+\s+length=\S+\s+state(\d+),cn=(\d+)\s+(\S+(?: [^\s=]+(?=\s|$))*)"
)
# Calls are of one locus if each covers this share of the other. A locus is kept if so many samples have it.
_OVERLAP, _COMMON = 0.5, 0.01
# A segment whose mean log2 ratio is nearer 0 than this is normal.
_LEAST_RATIO = 0.3
_WORDS = {"del": 1, "deletion": 1, "loss": 1, "dup": 3, "duplication": 3, "gain": 3}

# PennCNV lists only changes, but for this state: two copies of one haplotype.
_PENNCNV_NO_CHANGE = "4"
# Where two copies are a change in one sex.
_SEX_LINKED = ("x", "y", "z", "w")


class Call(NamedTuple):
    sample: str
    contig: str
    start: int
    end: int
    copies: int
    #: As in `cnv_differs`.
    differs: int


class Calls(NamedTuple):
    table: pd.DataFrame
    #: Whether normal stretches are listed too, so that a gap is unknown rather than normal.
    tiled: bool


def _penncnv(path: UPath) -> Iterator[Call]:
    started = False
    for line_number, line in read_lines(path):
        if call := _PENNCNV.match(line):
            started = True
            contig, start, end, state, copies, sample = call.groups()
            yield Call(sample, contig, int(start), int(end), min(int(copies), 127), int(state != _PENNCNV_NO_CHANGE))
        elif started:
            raise InputError(f"{path}, line {line_number}: this is no PennCNV call. Mend or remove that line.")


def _from_ratio(cell: str) -> int:
    if not abs(ratio := number(cell)) < 50:
        return min(copy_number(cell), MISSING)
    if abs(ratio) < _LEAST_RATIO:
        return 2
    copies = round(2 * 2**ratio)
    return min(copies, 1) if ratio < 0 else min(max(copies, 3), 127)


def _table(path: UPath) -> tuple[list[Call], bool] | None:
    rows = read_rows(path)
    for _, header in zip(range(30), rows, strict=False):
        roles = list(map(role_of, header.cells))
        has = {"cnv_contig", "cnv_start", "cnv_end"} <= set(roles)
        # A table of CNVs by samples may have an id and a type too, but it has no copy number or ratio.
        if has and (
            {"sample", "type"} <= set(roles) or ({"sample", "cnv_id"} & set(roles) and {"copies", "ratio"} & set(roles))
        ):
            break
    else:
        return None
    value = next(role for role in ("copies", "ratio", "type") if role in roles)
    columns = {role: roles.index(role) for role in roles}
    sample = columns.get("sample", columns.get("cnv_id", 0))

    def call(row: Row) -> Call:
        cell = row.cells[columns[value]]
        copies = _from_ratio(cell) if value == "ratio" else _WORDS.get(cell.lower()) or copy_number(cell)
        family = row.cells[columns["family"]] + " " if "family" in columns else ""
        start, end = (position(path, row, columns[role]) for role in ("cnv_start", "cnv_end"))
        is_normal = value == "ratio" and copies == 2
        differs = 1 if cell.lower() in _WORDS else 0 if is_normal else MISSING
        contig = as_it_reads(row.cells[columns["cnv_contig"]])
        if not (row.cells[sample] and contig):
            raise InputError(f"{path}, line {row.line}: the sample or the chromosome is blank. Fill it in.")
        return Call(family + row.cells[sample], contig, start, end, copies, differs)

    calls: list[Call] = []
    for row in rows:
        if is_remark(row, header) or (not calls and is_units(row)):
            continue
        # R writes no name above its row numbers.
        numbered = len(row.cells) == len(roles) + 1 and row.cells[0].isdecimal() and row.cells[-1] != ""
        try:
            calls.append(call(row._replace(cells=row.cells[numbered:])))
        except InputError:
            raise
        except (IndexError, ValueError):
            name = header.cells[columns[value]]
            raise InputError(
                f"{path}, line {row.line}: no {name} can be read here. Mend or remove that line."
            ) from None
    return calls, value == "ratio"


def read_calls(path: UPath, head: list[str]) -> Calls | None:
    """None if the file, which starts with these lines, is of another kind."""
    found = (list(_penncnv(path)), False) if any(map(_PENNCNV.match, head)) else _table(path)
    if found is None:
        return None
    table = pd.DataFrame(found[0], columns=Call._fields)
    if not len(table) or (table.end < table.start).any():
        raise InputError(f"{path} has no calls, or one that ends before it starts. Give the caller's own output.")
    return Calls(table, found[1])


def _loci(calls: pd.DataFrame, fewest: float) -> list[tuple[int, int]]:
    """On one contig. The commonest span that is left founds a locus, and takes every call that overlaps it enough."""
    spans = calls.groupby(["start", "end"]).size()
    starts, ends = (spans.index.get_level_values(level).to_numpy() for level in (0, 1))
    counts = spans.to_numpy()
    free, loci = np.ones(len(spans), bool), []
    for founder in np.argsort(-counts, kind="stable"):
        if free[founder]:
            start, end = starts[founder], ends[founder]
            near = slice(*np.searchsorted(starts, (2 * start - end - 1, end + 1)))
            shared = np.minimum(ends[near], end) - np.maximum(starts[near], start) + 1
            members = free[near] & (shared >= _OVERLAP * (np.maximum(ends[near] - starts[near], end - start) + 1))
            free[near] &= ~members
            loci += [(start, end)] * int(counts[near][members].sum() >= fewest)
    return sorted(loci)


def _at_loci(
    calls: pd.DataFrame, loci: list[tuple[int, int]], samples: int, absent: tuple[int, int]
) -> Iterator[NDArray[np.int8]]:
    """Each sample's `copies` and `differs`, from its call that covers most of the locus, if that is at least half."""
    calls = calls.sort_values("start")
    starts, ends, people = calls[["start", "end", "person"]].to_numpy().T
    values, reached = calls[["copies", "differs"]].to_numpy(), np.maximum.accumulate(ends)
    for start, end in loci:
        near = slice(np.searchsorted(reached, start), np.searchsorted(starts, end, side="right"))
        shared = np.minimum(ends[near], end) - np.maximum(starts[near], start) + 1
        covering = np.flatnonzero(shared >= _OVERLAP * (end - start + 1))
        covering = covering[np.argsort(shared[covering], kind="stable")]
        row = np.full((samples, 2), absent, np.int8)
        row[people[near][covering]] = values[near][covering]
        yield row


def _changes(calls: pd.DataFrame, contig: str) -> pd.DataFrame:
    """The calls that may be of a CNV."""
    by_copies = (calls.copies >= 0) & ((calls.copies != 2) | (contig in _SEX_LINKED))
    return calls[np.where(calls.differs == MISSING, by_copies, calls.differs == 1)]


def merged(path: UPath, calls: Calls) -> xr.Dataset:
    people, names = pd.factorize(calls.table["sample"])
    spans: list[tuple[str, int, int]] = []
    rows: list[NDArray[np.int8]] = []
    by_contig = calls.table.assign(person=people).groupby(calls.table.contig.map(plain_name), sort=False)
    for contig, on_contig in by_contig:
        loci = _loci(_changes(on_contig, contig), _COMMON * len(names))
        spans += [(on_contig.contig.iloc[0], *locus) for locus in loci]
        if len(spans) * len(names) > MOST_CELLS:
            raise InputError(
                f"{path} gives over {MOST_CELLS:,.0f} copy numbers. Keep only its commoner or surer calls."
            )
        rows += _at_loci(on_contig, loci, len(names), (MISSING, MISSING) if calls.tiled else (2, 0))
    if not spans:
        raise InputError(f"{path} has no CNV that {_COMMON:.0%} of its samples share. Give calls of common CNVs.")
    log.info(
        "Merged %s calls of %s samples into %s common CNVs", *(f"{len(each):,}" for each in (calls.table, names, spans))
    )
    contigs, starts, ends = zip(*spans, strict=True)
    return variables.dataset(
        sample_id=np.array(names, object),
        cnv_id=np.array(["{}:{}-{}".format(*span) for span in spans], object),
        cnv_contig=np.array(contigs, object),
        cnv_start=np.array(starts, np.int64),
        cnv_end=np.array(ends, np.int64),
        cnv_copy_number=np.array([row[:, 0] for row in rows]),
        cnv_differs=np.array([row[:, 1] for row in rows]),
    )
