"""Tables of whole copy numbers, with a row for each CNV and a column for each sample."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice

import dask.array as da
import numpy as np
import xarray as xr
from upath import UPath

from popscale import variables
from popscale.errors import InputError, some
from popscale.io.samples import positions_in
from popscale.io.tables import Row, read_rows, write_table
from popscale.variables import MISSING

log = logging.getLogger(__name__)

_ANNOTATIONS = {
    "cnv_id": re.compile(r"((cn[vp]r?|locus|region)_?(id|name)?|id|name)"),
    "cnv_contig": re.compile(r"chr|chrom|chromosome|contig|seqnames"),
    "cnv_start": re.compile(r"(chrom)?(start|begin)(_?(pos|position|bp))?"),
    "cnv_end": re.compile(r"(chrom)?(end|stop)(_?(pos|position|bp))?"),
    "copy_number": re.compile(r"cn|copy_?(number|num)"),
    "unused": re.compile(r"(cnv_?|sv_?)?(length|len|size|width|type|genes?|strand|freq|frequency|af|notes?|comments?)"),
}
_VARIABLES = ("cnv_id", "cnv_contig", "cnv_start", "cnv_end")
_NO_CALL = {"", ".", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-1", "-9"}
_MOST_COPIES = 127
_MOST_TITLE_ROWS = 20


@lru_cache(maxsize=1024)
def _copy_number(cell: str) -> int:
    if cell.lower() in _NO_CALL:
        return MISSING
    whole = re.fullmatch(r"\+?([0-9]{1,6})([.,]0*)?", cell)
    if not whole or int(whole[1]) > _MOST_COPIES:
        raise ValueError(cell)
    return int(whole[1])


def _annotation(cell: str) -> str | None:
    """The variable that a header cell names, if it is not a sample."""
    plain = re.sub(r"[ .-]", "_", cell.lower().lstrip("# "))
    return next((name for name, pattern in _ANNOTATIONS.items() if pattern.fullmatch(plain)), None)


def _columns(path: UPath, header: Row, wanted: set[str]) -> tuple[dict[str, int], list[int]]:
    """The columns that describe the CNV, and those of samples. If none is named as the id, the first is."""
    kinds = [None if cell in wanted else _annotation(cell) for cell in header.cells]
    if "copy_number" in kinds:
        raise InputError(f"{path}, line {header.line}: this lists calls one to a row. Give a column for each sample.")
    if "cnv_id" not in kinds and not kinds[0] and header.cells[0] not in wanted:
        kinds[0] = "cnv_id"
    annotations = {kind: kinds.index(kind) for kind in _VARIABLES if kind in kinds}
    return annotations, [column for column, cell in enumerate(header.cells) if cell and not kinds[column]]


def _find_header(path: UPath, rows: Iterator[Row], wanted: set[str]) -> tuple[Row, Iterator[Row]]:
    """The header and the rows below. It is the first row to name a known column or sample, or else the first."""
    head = list(islice(rows, _MOST_TITLE_ROWS))
    if not head:
        raise InputError(f"{path} holds no table. Give a header of sample ids, then a row of copy numbers per CNV.")
    # A sample called 2 or NA proves nothing, since those are copy numbers too.
    telling = {name for name in wanted if len(name) > 2}

    def is_header(cells: list[str]) -> bool:
        return any(_annotation(cell) for cell in cells) or not telling.isdisjoint(cells[1:])

    at = next((index for index, row in enumerate(head) if is_header(row.cells)), 0)
    if wanted.isdisjoint(head[at].cells) and any(row.cells[0] in wanted for row in head):
        raise InputError(f"{path} has its samples in rows. Transpose it, so that each sample is a column.")
    return head[at], chain(head[at + 1 :], rows)


def _position(path: UPath, row: Row, column: int) -> int:
    digits = re.sub(r"[,. '\u00a0\u202f](?=\d{3}\b)|[.,]0$", "", row.cells[column])
    if digits.lower() in _NO_CALL:
        return 0
    if not re.fullmatch(r"[0-9]{1,18}|[0-9](\.[0-9]+)?[eE]\+?0?[0-9]", digits):
        raise InputError(f"{path}, line {row.line}: {row.cells[column]!r} is no position. Give a whole number.")
    return int(float(digits))


def read_cnv(path: UPath, sample_ids: Sequence[str] | None = None) -> xr.Dataset:
    """The table's CNVs for `sample_ids`, missing for those that it lacks, or for all its samples."""
    header_row, rows = _find_header(path, read_rows(path), set(sample_ids or ()))
    header, (annotations, columns) = header_row.cells, _columns(path, header_row, set(sample_ids or ()))
    names = [header[column] for column in columns]
    if not names:
        raise InputError(f"{path} has no sample columns. Give one column of copy numbers per sample.")
    sample_ids = sample_ids or names
    positions = positions_in(names, path, sample_ids, "the genotypes")
    used = [columns[position] for position in positions if position >= 0]

    described: dict[str, list[str | int]] = {name: [] for name in _VARIABLES}
    numbers = []
    for row in rows:
        if row.cells == header or row.cells[0].startswith("#") or row.cells[0].lower() in ("total", "sum", "mean"):
            continue
        if len(row.cells) <= max(columns[-1], *annotations.values()) or any(row.cells[len(header) :]):
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells, against {len(header)} in the header. "
                "Give every column a name and every sample a copy number or NA."
            )
        try:
            numbers.append(np.array([_copy_number(row.cells[column]) for column in used], np.int8))
        except ValueError as error:
            sample = next(header[column] for column in used if row.cells[column] == error.args[0])
            raise InputError(
                f"{path}, line {row.line}, column {sample}: {error.args[0]!r} is no copy number. "
                f"Give a whole number up to {_MOST_COPIES}, with 2 for normal, or NA."
            ) from None
        cnv, contig = (row.cells[annotations[name]] if name in annotations else "" for name in ("cnv_id", "cnv_contig"))
        region = re.fullmatch(r"(\w+):[\d,]+-[\d,]+", cnv)
        described["cnv_id"].append(cnv)
        described["cnv_contig"].append(contig or (region[1] if region else ""))
        for name in ("cnv_start", "cnv_end"):
            described[name].append(_position(path, row, annotations[name]) if name in annotations else 0)
    if not numbers:
        raise InputError(f"{path} has a header but no CNVs. Add a row of copy numbers for each.")

    copy_numbers = np.full((len(numbers), len(sample_ids)), MISSING, np.int8)
    copy_numbers[:, positions >= 0] = numbers
    if copy_numbers.max() < 2 or (copy_numbers == 0).sum() > (copy_numbers > 0).sum():
        raise InputError(
            f"{path} has mostly 0s or nothing above 1, so it may mark presence or change. "
            "Give copies, with 2 for normal."
        )
    if absent := [name for name, position in zip(sample_ids, positions, strict=True) if position < 0]:
        log.warning("Samples not in %s, whose CNVs count as missing: %d (%s)", path.name, len(absent), some(absent))
    if len(used) < len(names):
        log.info("Columns of %s that match no genotyped sample, left out: %d", path.name, len(names) - len(used))
    return variables.dataset(
        sample_id=np.array(sample_ids, object),
        cnv_copy_number=da.from_array(copy_numbers, name=False),
        **{
            name: np.array(cells, object if isinstance(cells[0], str) else np.int64)
            for name, cells in described.items()
        },
    )


def write_cnv(ds: xr.Dataset, path: UPath) -> None:
    """The table that `read_cnv` reads."""
    headers = {"cnv_id": "cnv_id", "chr": "cnv_contig", "start": "cnv_start", "end": "cnv_end"}
    spelled = np.array([*map(str, range(_MOST_COPIES + 1)), "NA"], object)[ds.cnv_copy_number.values]
    samples = dict(zip(ds.sample_id.values, spelled.T, strict=True))
    write_table(path, {header: ds[name].values for header, name in headers.items()} | samples)
