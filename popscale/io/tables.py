"""Text tables: reading them as people save them, and writing them for programs and spreadsheets."""

import csv
import gzip
import io
import re
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, dropwhile, islice
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from popscale.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

#: By a file's extension.
DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bgz": gzip.open, ".zst": zstd.open}

_SEPARATORS = "\t;,| "
# Marks that come with text pasted from a page, or with files joined end to end.
_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))
# Hyphens, the minus sign, and the wide letters and digits of East Asian keyboards.
_LOOKALIKES = dict.fromkeys((0x2010, 0x2011, 0x2212), "-") | {0xFEE0 + code: chr(code) for code in range(33, 127)}
_GROUPED_DIGITS = re.compile(r"\d{1,3}(([,' \u00a0\u202f]\d{3})+|(\.\d{3}){2,})")
_SUMMARIES = ("total", "totals", "sum", "mean", "average")
_MOST_LINES_IN_A_CELL = 20
ROWS_TO_JUDGE_BY = 50
_NUMBERS_PER_BATCH = 2**20
_FORMULA = re.compile(r"[=@]|[+-](?![\d.]*$)")


class Row(NamedTuple):
    line: int
    cells: list[str]
    separator: str


@contextmanager
def open_bytes(path: UPath) -> Iterator[IO[bytes]]:
    """A file's content, decompressed if its name says so."""
    try:
        with path.open("rb") as file:
            yield DECOMPRESSORS[path.suffix](file) if path.suffix in DECOMPRESSORS else file
    except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError):
        raise InputError(
            f"{path} is cut short or not compressed. Copy it again, or take {path.suffix} off its name."
        ) from None


def all_lines(path: UPath) -> Iterator[tuple[int, str]]:
    """The numbered lines of a UTF-8 file."""
    try:
        with open_bytes(path) as content, io.TextIOWrapper(content, "utf-8-sig") as text:
            yield from enumerate(text, 1)
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it again as UTF-8 ("CSV UTF-8" in a spreadsheet).') from None


def read_lines(path: UPath) -> Iterator[tuple[int, str]]:
    """The lines that are not blank."""
    return (numbered for numbered in all_lines(path) if not numbered[1].isspace())


def split_line(path: UPath, line_number: int, line: str, separator: str) -> list[str]:
    line = line if line.isascii() else line.translate(_INVISIBLE)
    line = line.strip() if separator == " " else line.rstrip("\n")
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}. Check its quotes.") from None


def _whole_rows(path: UPath, lines: Iterator[tuple[int, str]], separator: str) -> Iterator[tuple[int, str]]:
    """A spreadsheet puts quotes round a cell that has line breaks."""
    unclosed = re.compile(rf'(?:^|[{separator}])"(?:[^"]|"")*\Z')
    for line_number, line in lines:
        rest = islice(lines, _MOST_LINES_IN_A_CELL)
        while line.count('"') % 2 and unclosed.search(line):
            _, more = next(rest, (0, ""))
            if not more:
                raise InputError(f"{path}, line {line_number}: a quote is never closed. Mend that line.")
            line = f"{line.rstrip()} {more}"
        yield line_number, line


def _split(path: UPath) -> Iterator[Row]:
    """The rows with any filled cell. The separator is the first of tab, semicolon, comma, bar and space in most."""
    lines = read_lines(path)
    head = [line for _, line in zip(range(ROWS_TO_JUDGE_BY), lines, strict=False)]
    splitting = Counter({mark: sum(mark in line.strip() for _, line in head) for mark in _SEPARATORS})
    separator = next((mark for mark in _SEPARATORS if 2 * splitting[mark] > len(head)), " ")
    for line_number, line in _whole_rows(path, chain(head, lines), separator):
        cells = split_line(path, line_number, line, separator)
        if any(cells):
            yield Row(line_number, list(map(_from_text, cells)) if "'" in line else cells, separator)


def read_rows(path: UPath) -> Iterator[Row]:
    """A table's rows, from the first with two or more filled cells on. That leaves out titles."""
    return dropwhile(lambda row: len(row.cells) - row.cells.count("") < 2, _split(path))


def read_cells(path: UPath) -> Iterator[tuple[int, list[str]]]:
    """The numbered rows of a list, whose lines may have one cell. Spaces split cells too, as in PLINK's files."""
    for row in _split(path):
        yield row.line, " ".join(row.cells).split() if row.separator == "\t" else list(filter(None, row.cells))


def as_it_reads(name: str) -> str:
    """One spelling for names that look the same, whatever their spaces, hyphens and accents are made of."""
    visible = name.translate(_INVISIBLE).translate(_LOOKALIKES)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def number(cell: str) -> float:
    """NaN for anything else. A comma is a decimal mark, since a row with commas between cells has none inside."""
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return np.nan


def base_pairs(cell: str) -> float:
    """As `number`, but its digits may be grouped in thousands."""
    is_grouped = not cell.isdecimal() and _GROUPED_DIGITS.fullmatch(cell)
    return number(re.sub(r"\D", "", cell) if is_grouped else cell)


def is_remark(row: Row, header: Row | None) -> bool:
    """A comment, a footnote, a row of totals, or the header again, as in tables that were joined end to end."""
    first = row.cells[0]
    is_footnote = (" " in first or first == "```") and not any(row.cells[1:])
    is_header = header is not None and row.cells == header.cells
    return is_footnote or is_header or first.startswith("#") or first.lower() in _SUMMARIES


def fixed_point(values: NDArray[Any], separator: str) -> Iterator[bytes]:
    """Lines of numbers from 0 to 1 with six decimals, in batches. `np.savetxt` is twenty times slower."""
    rows = max(1, _NUMBERS_PER_BATCH // values.shape[1])
    for first in range(0, len(values), rows):
        millionths = np.rint(values[first : first + rows] * 1e6).astype(np.uint32)
        text = np.empty((*millionths.shape, 9), np.uint8)
        for column in (7, 6, 5, 4, 3, 2, 0):
            millionths, digit = np.divmod(millionths, 10)
            text[..., column] = digit + ord("0")
        text[..., 1], text[..., 8], text[:, -1, 8] = ord("."), ord(separator), ord("\n")
        yield text.tobytes()


def digits(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Whole numbers as text along a new axis, padded with zero bytes. -1 is a dot, and -2 is nothing."""
    spelled = np.array([*map(str, range(max(0, int(values.max(initial=0))) + 1)), "", "."], "S")
    return spelled.view(np.uint8).reshape(len(spelled), -1).take(values, axis=0)


def write_bytes(path: UPath, batches: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        for batch in batches:
            file.write(batch)


def as_text(cell: str) -> str:
    """Quote a cell that holds a separator, and stop a spreadsheet from running one that reads as a formula."""
    cell = "'" + cell if _FORMULA.match(cell) else cell
    return '"' + cell.replace('"', '""') + '"' if re.search(r'["\t\r\n]', cell) else cell


def _from_text(cell: str) -> str:
    """Undo the mark that `as_text` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def as_cells(values: Sequence[Any] | NDArray[Any]) -> list[str]:
    array = np.asarray(values)
    if array.dtype.kind == "f":
        cells = b"".join(fixed_point(np.nan_to_num(array)[:, None], "\n")).decode().split()
        return ["NA" if absent else cell for cell, absent in zip(cells, np.isnan(array).tolist(), strict=True)]
    cells = list(map(str, array.tolist()))
    joined = "".join(cells)
    return list(map(as_text, cells)) if any(mark in joined for mark in '"\t\r\n=@+-') else cells


def write_table(path: UPath, columns: Mapping[str, Any] | Sequence[tuple[str, Any]]) -> None:
    """Tab-separated with a header. Real numbers must lie from 0 to 1, and NaN becomes `NA`."""
    names, values = zip(*(columns.items() if isinstance(columns, Mapping) else columns), strict=True)

    def batches() -> Iterator[bytes]:
        yield ("\t".join(map(as_text, names)) + "\n").encode()
        step = max(1, _NUMBERS_PER_BATCH // len(names))
        for first in range(0, len(values[0]), step):
            rows = zip(*(as_cells(column[first : first + step]) for column in values), strict=True)
            yield "\n".join([*map("\t".join, rows), ""]).encode()

    write_bytes(path, batches())
