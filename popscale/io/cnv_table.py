"""Tables of CNVs by samples, either way round."""

import logging
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice, zip_longest

import numpy as np
import xarray as xr
from upath import UPath

from popscale import variables
from popscale.errors import InputError, some
from popscale.io.tables import Row, as_it_reads, is_remark, number, read_rows, write_table
from popscale.variables import MISSING

log = logging.getLogger(__name__)

#: The most copy numbers, since they are held in memory.
MOST_CELLS = 4e9

_ROLES = {
    "cnv_id": re.compile(r"((cn[vp]r?|locus|region)_?(id|name)?|id|name)"),
    "cnv_contig": re.compile(r"chr|chrom|chromosome|contig|seqnames"),
    "cnv_start": re.compile(r"(chrom|pos|loc_)?(start|begin)(_?(pos|position|bp))?|bp1"),
    "cnv_end": re.compile(r"(chrom|pos|loc_)?(end|stop)(_?(pos|position|bp))?|bp2"),
    "sample": re.compile(r"sample_?(id|name)?|iid|individual"),
    "family": re.compile(r"fid"),
    "copies": re.compile(r"cn|copy_?(number|num)|copies|(cnv_)?value"),
    "ratio": re.compile(r"seg(ment)?_?(mean|cn)|log2(_?ratio)?"),
    "type": re.compile(r"(cnv_?|sv_?)?type"),
    "unused": re.compile(
        r"(cnv_?|sv_?)?(length|len|size|width|genes?|strand|freq|frequency|af|notes?|comments?|remarks?|description)"
    ),
}
_VARIABLES = ("cnv_id", "cnv_contig", "cnv_start", "cnv_end")
_NO_CALL = {"", ".", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-1", "-9"}
_MOST_COPIES = 127
_MOST_TITLE_ROWS = 20


@lru_cache(maxsize=1024)
def copy_number(cell: str) -> int:
    if cell.lower() in _NO_CALL:
        return MISSING
    whole = re.fullmatch(r"\+?([0-9]{1,6})([.,]0*)?", cell)
    if not whole or int(whole[1]) > _MOST_COPIES:
        raise ValueError(cell)
    return int(whole[1])


def role_of(cell: str) -> str | None:
    """What a header cell names, if it is not a sample."""
    plain = re.sub(r"[ .-]", "_", cell.lower().lstrip("# ").removesuffix("(bp)").strip())
    return next((name for name, pattern in _ROLES.items() if pattern.fullmatch(plain)), None)


def _is_word(cell: str) -> bool:
    return cell.lower() not in _NO_CALL and np.isnan(number(cell))


def is_units(row: Row) -> bool:
    """Of the row below a header: it has no number, and either no id or some words after it."""
    has_number = not all(np.isnan(number(cell)) for cell in row.cells[1:])
    return not has_number and (row.cells[0].lower() in _NO_CALL or any(map(_is_word, row.cells[1:])))


def _without_remarks(path: UPath, header: Row, body: list[Row], wanted: set[str]) -> tuple[Row, list[Row]]:
    """Leave out the rows that hold no CNV, and the columns that are mostly words and neither a sample nor a place."""
    body = [row for row in body if not is_remark(row, header)]
    body = body[1:] if len(body) > 1 and is_units(body[0]) else body
    names, remarks = [], set()
    for column, (name, *cells) in enumerate(zip_longest(header.cells, *(row.cells for row in body), fillvalue="")):
        role = None if name in wanted else role_of(name)
        if column == 0 or name in wanted or role not in (None, "unused", "type", "family"):
            continue
        words = set(filter(_is_word, set(cells)))
        if role or (words and 2 * sum(map(words.__contains__, cells)) > sum(map(bool, cells))):
            names.append(name)
            remarks.add(column)
    # A table that is all words is no table with remarks, and its first cell will say so.
    if not remarks or all(role_of(name) for at, name in enumerate(header.cells) if at and at not in remarks):
        return header, body
    log.info("Columns of %s that hold no copy numbers, left out: %s", path.name, some(names, 10))
    header, *body = (
        row._replace(cells=[cell for at, cell in enumerate(row.cells) if at not in remarks]) for row in (header, *body)
    )
    return header, body


def _columns(path: UPath, header: Row, wanted: set[str]) -> tuple[dict[str, int], list[int]]:
    """The columns that describe the CNV, and those of samples. If none is named as the id, the first is."""
    kinds = [None if cell in wanted else role_of(cell) for cell in header.cells]
    if {"copies", "ratio"} & set(kinds):
        raise InputError(
            f"{path}, line {header.line}: calls one to a row need the columns sample, chr, start and end. Add them."
        )
    if "cnv_id" not in kinds and not kinds[0] and header.cells[0] not in wanted:
        kinds[0] = "cnv_id"
    annotations = {kind: kinds.index(kind) for kind in _VARIABLES if kind in kinds}
    return annotations, [column for column, cell in enumerate(header.cells) if cell and not kinds[column]]


def _sample_column(header: Row, body: list[Row], wanted: set[str]) -> int | None:
    """The column of sample ids, if the samples are in rows."""
    if not wanted.isdisjoint(header.cells):
        return None
    roles = list(map(role_of, header.cells))
    if "sample" in roles:
        return roles.index("sample")
    return 0 if any(row.cells[0] in wanted for row in body) else None


def _moved_first(row: Row, column: int) -> Row:
    return row._replace(cells=[*row.cells[column : column + 1], *row.cells[:column], *row.cells[column + 1 :]])


def _find_header(path: UPath, rows: Iterator[Row], wanted: set[str]) -> tuple[Row, Iterator[Row]]:
    """The header and the rows below, turned if the samples are in rows.

    It is the first row to name a known column or sample, or else the first.
    """
    head = list(islice(rows, _MOST_TITLE_ROWS))
    if not head:
        raise InputError(f"{path} holds no table. Give a header of sample ids, then a row of copy numbers per CNV.")
    # A sample called 2 or NA proves nothing, since those are copy numbers too.
    telling = {name for name in wanted if len(name) > 2}

    def is_header(cells: list[str]) -> bool:
        return any(role_of(cell) for cell in cells) or not telling.isdisjoint(cells[1:])

    at = next((index for index, row in enumerate(head) if is_header(row.cells)), 0)
    header, body = head[at], list(chain(head[at + 1 :], rows))
    # R writes no name above its row names.
    ends = [row.cells[-1] for row in body if len(row.cells) == len(header.cells) + 1]
    if len(ends) == len(body) and any(cell and not _is_word(cell) for cell in ends):
        header = header._replace(cells=["", *header.cells])
    sample_column = _sample_column(header, body, wanted)
    if sample_column:
        header, *body = (_moved_first(row, sample_column) for row in (header, *body))
    header, body = _without_remarks(path, header, body, wanted)
    if sample_column is None:
        return header, iter(body)
    if uneven := [row for row in body if len(row.cells) != len(header.cells)]:
        raise InputError(
            f"{path}, line {uneven[0].line}: {len(uneven[0].cells)} cells, against {len(header.cells)} in the header. "
            "Give each sample a copy number or NA for every CNV."
        )
    turned = [
        header._replace(cells=list(cells)) for cells in zip(header.cells, *(row.cells for row in body), strict=True)
    ]
    return header._replace(cells=["cnv_id", *turned[0].cells[1:]]), (row for row in turned[1:] if any(row.cells))


def position(path: UPath, row: Row, column: int) -> int:
    digits = re.sub(r"[,. '\u00a0\u202f](?=\d{3}\b)|[.,]0$", "", row.cells[column])
    if digits.lower() in _NO_CALL:
        return 0
    if not re.fullmatch(r"[0-9]{1,18}|[0-9](\.[0-9]+)?[eE]\+?0?[0-9]", digits):
        raise InputError(f"{path}, line {row.line}: {row.cells[column]!r} is no position. Give a whole number.")
    return int(float(digits))


def read_table(path: UPath, wanted: set[str]) -> xr.Dataset:
    """`wanted` are sample ids, which help to tell the header and which way the table lies."""
    header_row, rows = _find_header(path, read_rows(path), wanted)
    header, (annotations, columns) = header_row.cells, _columns(path, header_row, wanted)
    if not columns:
        raise InputError(f"{path} has no sample columns. Give one column of copy numbers per sample.")

    described: dict[str, list[str | int]] = {name: [] for name in _VARIABLES}
    numbers, has_minus_one = [], False
    for row in rows:
        if len(row.cells) <= max(columns[-1], *annotations.values()) or any(row.cells[len(header) :]):
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells, against {len(header)} in the header. "
                "Give every column a name and every sample a copy number or NA."
            )
        try:
            numbers.append(np.array([copy_number(row.cells[column]) for column in columns], np.int8))
        except ValueError as error:
            sample = next(header[column] for column in columns if row.cells[column] == error.args[0])
            is_turned = row.line == header_row.line
            place = f"sample {sample}, column {row.cells[0]}" if is_turned else f"line {row.line}, column {sample}"
            raise InputError(
                f"{path}, {place}: {error.args[0]!r} is no copy number. "
                f"Give a whole number up to {_MOST_COPIES}, with 2 for normal, or NA."
            ) from None
        cnv, contig = (row.cells[annotations[name]] if name in annotations else "" for name in ("cnv_id", "cnv_contig"))
        has_minus_one |= "-1" in row.cells
        region = re.fullmatch(r"(\w+):(\d{1,18})-(\d{1,18})", cnv.replace(",", "")) or ("", "", "0", "0")
        described["cnv_id"].append(cnv)
        described["cnv_contig"].append(as_it_reads(contig or region[1]))
        for name, from_id in (("cnv_start", region[2]), ("cnv_end", region[3])):
            described[name].append(position(path, row, annotations[name]) if name in annotations else int(from_id))
    if not numbers:
        raise InputError(f"{path} has a header but no CNVs. Add a row of copy numbers for each.")

    copies = np.array(numbers)
    presence = {}
    if copies.max() == 1 and not has_minus_one:
        log.warning("%s has only 0 and 1, so it is read as presence: 1 is a CNV, and 0 is none", path.name)
        presence, copies = {"cnv_differs": copies}, np.where(copies < 0, copies, 2 - copies)
    elif copies.max() == 1 or (copies == 0).sum() > (copies > 0).sum():
        raise InputError(
            f"{path} has mostly 0s, or only -1, 0 and 1, so it may mark changes. "
            "Give copies, with 2 for normal, or only 0 and 1 for presence."
        )
    return variables.dataset(
        sample_id=np.array([header[column] for column in columns], object),
        cnv_copy_number=copies,
        **presence,
        **{
            name: np.array(cells, object if isinstance(cells[0], str) else np.int64)
            for name, cells in described.items()
        },
    )


def write_cnv(ds: xr.Dataset, path: UPath) -> None:
    """The table that `read_table` reads."""
    headers = {"cnv_id": "cnv_id", "chr": "cnv_contig", "start": "cnv_start", "end": "cnv_end"}
    spelled = np.array([*map(str, range(_MOST_COPIES + 1)), "NA"], object)[ds.cnv_copy_number.values]
    samples = dict(zip(ds.sample_id.values, spelled.T, strict=True))
    write_table(path, {header: ds[name].values for header, name in headers.items()} | samples)
