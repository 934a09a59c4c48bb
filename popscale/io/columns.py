"""The files that list a fileset's samples or variants, one to a line: `.fam`, `.bim`, `.psam`, `.snp` and their like.

They may have millions of lines, and a line's place is all that ties it to its calls, so none is passed over.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io.sites import known_text
from popscale.io.tables import ROWS_TO_JUDGE_BY, number, read_lines, split_line
from popscale.paths import existing_file, with_extension
from popscale.variables import FEMALE, MALE, UNKNOWN_SEX

Texts = NDArray[np.object_]

_SEXES = {"m": MALE, "male": MALE, "f": FEMALE, "female": FEMALE}
_SYNONYMS = {"CHR": "CHROM", "SNP": "ID", "BP": "POS", "A1": "ALT", "A2": "REF", "GENDER": "SEX"}
_SEPARATORS = "\t;, "
_FURTHEST = 2**40


class Layout(NamedTuple):
    #: For messages.
    meaning: str
    #: The columns of a file with no header: the usual ones, which others may follow, and then any shorter forms.
    forms: tuple[str, ...]
    #: The columns that a header must name, and those that are read if it does.
    needed: str
    optional: str = ""


class Columns(NamedTuple):
    path: UPath
    lines: list[int]
    cells: dict[str, Texts]

    def positions(self) -> NDArray[np.int64]:
        cells = self.cells["POS"]
        try:
            positions = cells.astype(np.float64)
        except ValueError:
            positions = pd.to_numeric(cells, errors="coerce")
        wrong = np.flatnonzero(~(np.abs(positions) < _FURTHEST))
        if len(wrong):
            line, cell = self.lines[wrong[0]], cells[wrong[0]]
            raise InputError(f"{self.path}, line {line}: {cell!r} is no position. Give a number.")
        return positions.astype(np.int64)


def companion(prefix: UPath, *extensions: str) -> UPath:
    """The first of these files that exists, plain or compressed."""
    paths = [with_extension(prefix, extension + packing) for extension in extensions for packing in ("", ".zst", ".gz")]
    return existing_file(next((path for path in paths if path.is_file()), paths[0]))


def _cells(path: UPath, line_number: int, line: str, separator: str) -> list[str]:
    cells = split_line(path, line_number, line, separator)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _header(path: UPath, line_number: int, line: str, layout: Layout) -> tuple[list[str], str] | None:
    """The names of the columns and their separator, if this line is a header."""
    needed, optional = set(layout.needed.split()), set(layout.optional.split())
    for separator in _SEPARATORS:
        cells = _cells(path, line_number, line.upper().replace("#", ""), separator)
        names = [_SYNONYMS.get(cell, cell) for cell in cells]
        # A comment may mention a column too.
        if needed <= set(names) and (names[0] in needed | optional or not line.startswith("# ")):
            return names, separator
    if line.startswith(("#CHROM", "#FID", "#IID")):
        raise InputError(f"{path}, line {line_number}: expected the columns {layout.needed}. Mend the header.")
    return None


def _form(path: UPath, head: list[tuple[int, str]], layout: Layout) -> tuple[list[str], str]:
    """With no header, the names of the columns and their separator, as most of the first lines show them."""
    usual, *shorter = (form.split() for form in layout.forms)
    widths = {}
    for separator in _SEPARATORS:
        counts = Counter(len(_cells(path, line_number, line, separator)) for line_number, line in head)
        widths[separator] = max(counts, key=lambda width: (counts[width], width))
    fitting = [mark for mark, width in widths.items() if width >= len(usual)]
    if fitting:
        return usual + [""] * (widths[fitting[0]] - len(usual)), fitting[0]
    forms = ((form, mark) for mark, width in widths.items() for form in shorter if len(form) == width)
    return next(forms, (usual, " "))


def _body(path: UPath, layout: Layout) -> tuple[Iterator[tuple[int, str]], tuple[list[str], str] | None]:
    """The lines below any comments and header, and that header."""
    lines, header = read_lines(path), None
    for line_number, line in lines:
        found = None if line.startswith("##") else _header(path, line_number, line, layout)
        header = found or header
        if not found and not line.startswith("#"):
            return chain([(line_number, line)], lines), header
    raise InputError(f"{path} is empty. Copy it again, or write the fileset again.")


def read_columns(path: UPath, layout: Layout) -> Columns:
    lines, header = _body(path, layout)
    head = list(islice(lines, ROWS_TO_JUDGE_BY))
    names, separator = header or _form(path, head, layout)
    wanted = {name: names.index(name) for name in f"{layout.needed} {layout.optional}".split() if name in names}
    width, kept = len(names), max(wanted.values()) + 1
    # Between spaces, a line with more or fewer cells than the rest may have them in other columns.
    usual_width = len(layout.forms[0].split())
    may_vary = header is not None or width > usual_width or (width == usual_width and separator != " ")
    is_plain = separator in " \t"
    numbers, cells = [], []
    for line_number, line in chain(head, lines):
        row = line.split()
        if len(row) != width or not is_plain or '"' in line or line[0] == "#":
            row = [] if line[0] == "#" else _cells(path, line_number, line, separator)
            if not row:
                continue
            if len(row) < kept or (len(row) != width and not may_vary):
                meaning = f"the columns {' '.join(names[:kept])}" if header else layout.meaning
                raise InputError(f"{path}, line {line_number}: expected {meaning}. Mend or remove that line.")
        numbers.append(line_number)
        cells += row[:kept] if len(row) > kept else row
    if not numbers:
        raise InputError(f"{path} is empty. Copy it again, or write the fileset again.")
    table = np.array(cells, object).reshape(-1, kept)
    columns = {name: table[:, column] for name, column in wanted.items()}
    if "" in columns.get("IID", ()):
        raise InputError(f"{path}, line {numbers[(columns['IID'] == '').argmax()]}: the id is blank. Mend that line.")
    return Columns(path, numbers, columns)


def _sex(cell: str) -> int:
    code = number(cell)
    return int(code) if code in (MALE, FEMALE) else _SEXES.get(cell.lower(), UNKNOWN_SEX)


def sample_variables(columns: Mapping[str, Texts]) -> xr.Dataset:
    """From PLINK's FID, IID and SEX, of which only IID is needed."""
    ids = columns["IID"]
    families = {"sample_family_id": columns["FID"].copy()} if "FID" in columns else {}
    if families and len(set(ids)) < len(ids):
        ids = columns["FID"] + "_" + ids
    kinds, spelled = pd.factorize(columns.get("SEX", np.full(len(ids), "", object)))
    sexes = list(map(_sex, spelled))
    return variables.dataset(sample_id=ids.copy(), sample_sex=np.array(sexes, np.int8)[kinds], **families)


def site_variables(contigs: Texts, names: Texts, positions: NDArray[np.int64], alleles: Texts) -> xr.Dataset:
    indices, contig_ids = pd.factorize(contigs)
    return variables.dataset(
        contig_id=np.asarray(contig_ids, object),
        variant_contig=indices.astype(np.int32),
        variant_position=positions,
        variant_length=np.fromiter(map(len, alleles[:, 0]), np.int32),
        variant_id=known_text(names.copy()),
        variant_id_mask=names == ".",
        variant_allele=known_text(alleles),
    )
