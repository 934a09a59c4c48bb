"""Tables that give each sample a group."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale.errors import InputError, OptionError, some
from popscale.io.samples import no_shared_samples, warn_of_near_misses
from popscale.io.tables import Row, all_lines, as_it_reads, read_cells, read_rows
from popscale.paths import Location, existing_file

log = logging.getLogger(__name__)

#: A file, or a mapping from ids.
Labels = Location | Mapping[str, str] | None
#: A column's header, or its number from 1.
Column = str | int | None

# What ANGSD calls its samples.
_UNNAMED = re.compile(r"Ind\d+")
# Best first.
_LABEL_HEADERS = (
    *("label", "population", "pop", "populationcode", "group", "breed", "species", "cluster", "ancestry"),
    *("superpop", "superpopulation", "region"),
)
_ID_HEADERS = "id", "sample", "sampleid", "name"
_UNKNOWN = {"", "-", ".", "?", "na", "n/a", "#n/a", "nan", "unknown"}
_SEX_CODES = {"m", "f", "u", "male", "female", "unknown", "0", "1", "2", "-9", "na", ""}


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _plain(cell: str) -> str:
    return re.sub("[^a-z]", "", cell.lower())


def _header_cells(header: Row, rows: Sequence[Row], id_column: int) -> list[str]:
    """A row above the samples, with each cell over its column."""
    width = min(len(row.cells) for row in rows)
    if header.cells[0] == "#" and len(header.cells) > width:
        return header.cells[1:]
    # R writes no name above its row numbers.
    return [""] * (id_column == 1 and len(header.cells) == width - 1) + header.cells


def _named_column(path: UPath, headers: list[list[str]], rows: Sequence[Row], column: str) -> int:
    """By its header as it is spelled, or else whatever its case and punctuation, or else by its number."""
    for spelling in (as_it_reads, lambda name: re.sub(r"[\W_]", "", name.casefold())):
        for names in reversed(headers):
            places = [place for place, name in enumerate(names) if spelling(name) == spelling(column)]
            if len(places) > 1:
                raise InputError(f"{path} has {len(places)} columns headed {column}. Give --label-column a number.")
            if places:
                return places[0]
    width = max(len(row.cells) for row in rows)
    if column.isdecimal() and 1 <= int(column) <= width:
        return int(column) - 1
    listed = f"one of {some(filter(None, headers[-1]), 30)}, or " if headers else ""
    raise OptionError(f"{path} has no column {column}. Give --label-column {listed}a number from 1 to {width}.")


def _label_column(path: UPath, headers: list[list[str]], rows: Sequence[Row], id_column: int) -> int:
    """The column that a header names as the label, or else the nearest to the ids that could be one."""
    for header in reversed(headers):
        names = list(map(_plain, header))
        for name in _LABEL_HEADERS:
            if name in names and names.index(name) != id_column:
                return names.index(name)
    filled = {column for row in rows for column, cell in enumerate(row.cells) if cell} - {id_column}
    if not filled:
        raise InputError(f"{path}, line {rows[0].line}: there is an id but no label. Give two columns: id and label.")

    def unlikeliness(column: int) -> tuple[bool, bool, bool, int]:
        values = {_cell(row, column).lower() for row in rows}
        repeats_ids = all(_cell(row, column) == row.cells[id_column] for row in rows)
        return repeats_ids, values <= _SEX_CODES, column < id_column, abs(column - id_column)

    return min(filled, key=unlikeliness)


def _joining_words(headers: list[list[str]], rows: list[Row]) -> list[Row]:
    """Between spaces, a label such as Han Chinese reads as two cells. Uneven rows or a two-cell header show that."""
    widths = {len(row.cells) for row in rows}
    if rows[0].separator == " " and (len(headers[-1]) == 2 if headers else len(widths) > 1):
        return [row._replace(cells=[row.cells[0], " ".join(row.cells[1:])]) for row in rows]
    return rows


def in_row_order(path: UPath, samples: int) -> list[list[str]]:
    """The cells of a file that has a line for each sample, below any title or header."""
    rows = [cells for _, cells in read_cells(path)]
    if not 0 <= len(rows) - samples <= 2:
        raise InputError(
            f"{path} has {len(rows)} lines for {samples} samples that have no names of their own. "
            "Give one for each, in order."
        )
    if len(rows) > samples and _plain(rows[-samples - 1][-1]) not in _LABEL_HEADERS + _ID_HEADERS:
        raise InputError(
            f"{path} has {len(rows)} lines for {samples} samples, and no header that says which are extra. "
            "Give one line for each."
        )
    return rows[-samples:]


def column_of(rows: list[list[str]], most_varied: bool) -> NDArray[np.object_]:
    """Ids differ more than labels do."""
    return np.array(
        (max if most_varied else min)(zip(*rows, strict=False), key=lambda column: len(set(column))), object
    )


def _with_families(rows: list[Row], known: set[str]) -> list[Row]:
    """Where ids repeat between families, a sample is known as FID_IID, which then takes the IID's place."""
    joined = ["_".join(row.cells[:2]) for row in rows]
    if len(known.intersection(joined)) <= len(known.intersection(cell for row in rows for cell in row.cells)):
        return rows
    return [row._replace(cells=[row.cells[0], name, *row.cells[2:]]) for row, name in zip(rows, joined, strict=True)]


def _labels_in_order(path: UPath, samples: int, column: Column) -> list[str]:
    log.info("The samples have no names, so %s labels them in its order of lines", path.name)
    cells = in_row_order(path, samples)
    if column is None:
        return list(column_of(cells, most_varied=False))
    rows = list(read_rows(path)) or [Row(0, each, " ") for each in cells]
    place = _named_column(path, [row.cells for row in rows[:-samples]], rows, str(column))
    return [_cell(row, place) for row in rows[-samples:]]


def read_labels(
    path: UPath, sample_ids: Sequence[str], expect_all: bool = True, column: Column = None
) -> NDArray[np.object_]:
    """The label of each sample, or "". The id column is the one that holds the most sample ids."""
    rows = _with_families(list(read_rows(path)), known := set(sample_ids))
    if all(map(_UNNAMED.fullmatch, sample_ids)) and not any(known.intersection(row.cells) for row in rows):
        return np.array(list(map(as_it_reads, _labels_in_order(path, len(sample_ids), column))), object)
    if not rows:
        raise InputError(f"{path} has no row with two columns. Give each sample's id and label on a line.")
    found = {(column, cell) for row in rows for column, cell in enumerate(row.cells) if cell in known}
    if not found:
        raise no_shared_samples((row.cells[0] for row in rows), path, sample_ids, "the genotypes")
    matches = Counter(column for column, _ in found)
    # Numbered groups may match numbered samples. Of PLINK's FID and IID, which are often equal, take the second.
    named = {column for row in rows[:3] for column, cell in enumerate(row.cells) if cell.lower() in _LABEL_HEADERS}
    id_column = max(matches, key=lambda column: (matches[column], column not in named, column))
    listed = [row for row in rows if len(row.cells) > id_column and row.cells[id_column] in known]
    above = rows[: rows.index(listed[0])]
    headers = [_header_cells(row, listed, id_column) for row in above]
    listed = _joining_words(headers, listed) if id_column == 0 else listed
    if column is None:
        label_column = _label_column(path, headers, listed, id_column)
    else:
        label_column = _named_column(path, headers, listed, str(column))

    labels: dict[str, str] = {}
    for row in listed:
        name, label = row.cells[id_column], as_it_reads(_cell(row, label_column))
        if labels.setdefault(name, label) != label:
            raise InputError(
                f"{path}, line {row.line}: {name} is {label!r} here and {labels[name]!r} above. Keep one of them."
            )
    log.info("Labels from column %d of %s: %s", label_column + 1, path.name, some(dict.fromkeys(labels.values()), 6))
    # No title has so many rows, so the rest of them are samples.
    body = rows[len(above) if len(above) <= 3 else 1 :]
    if strangers := [_cell(row, id_column) for row in body if _cell(row, id_column) not in known]:
        log.info("Ids in %s that match no sample: %d (%s)", path.name, len(strangers), some(strangers, 10))
    warn_of_near_misses({_cell(row, id_column) for row in rows} - known, known.difference(labels), path)
    if expect_all and (unlabelled := [name for name in sample_ids if not labels.get(name)]):
        log.warning("Samples with no label in %s: %d (%s)", path.name, len(unlabelled), some(unlabelled, 10))
    return np.array([labels.get(name, "") for name in sample_ids], object)


def _pop_file(path: UPath, ds: xr.Dataset) -> NDArray[np.object_]:
    """ADMIXTURE's: a line for each sample of the input, blank or a dash if its ancestry is unknown."""
    lines = [line.strip() for _, line in all_lines(path)]
    rows = ds.sample_row.values if "sample_row" in ds else np.arange(ds.sizes["samples"])
    if len(lines) <= rows.max() or ("sample_row" not in ds and any(lines[len(rows) :])):
        raise InputError(
            f"{path} has {len(lines):,} lines for {rows.max() + 1:,} samples. Give a line for each, with - if unknown."
        )
    return np.array(lines, object)[rows]


def _is_pop_file(path: UPath, sample_ids: set[str]) -> bool:
    """A pipe has no extension to tell by."""
    if any(sample_ids.intersection(row.cells) for row in read_rows(path)):
        return False
    words = {line.strip() for _, line in all_lines(path)}
    return ".pop" in path.suffixes or (any(words) and sample_ids.isdisjoint(words) and not any(read_rows(path)))


def known_ancestries(source: Labels, ds: xr.Dataset, column: Column = None) -> tuple[NDArray[np.int64], list[str]]:
    """Each sample's index into the sorted names, or -1. With no `source` they are its `sample_label`."""
    ids = ds.sample_id.values.tolist()
    if source is None:
        labels = ds.sample_label.values
    elif isinstance(source, Mapping):
        labels = np.array([source.get(name, "") for name in ids], object)
    else:
        path = existing_file(source)
        is_pop = _is_pop_file(path, set(ids))
        labels = _pop_file(path, ds) if is_pop else read_labels(path, ids, expect_all=False, column=column)
    labels = np.array([as_it_reads(label) if isinstance(label, str) else label for label in labels], object)
    if count := (labels == "NA").sum():
        log.warning("The ancestry NA is taken as unknown, for %d samples. If it is a name, give it another", count)
    is_unknown = np.array([str(label).lower() in _UNKNOWN for label in labels])
    numbers, names = pd.factorize(np.where(is_unknown, np.array(None), labels), sort=True)
    if not len(names):
        raise InputError("No sample has a known ancestry. Give each reference's id and its ancestry.")
    words = [str(name).casefold().strip(".,;:") for name in names]
    if alike := [name for name, word in zip(names, words, strict=True) if words.count(word) > 1]:
        raise InputError(f"The ancestries {some(alike)} differ only in letter case or a stop. Spell each one way.")
    log.info(
        "Known ancestries: %s",
        some((f"{name} {count}" for name, count in zip(names, np.bincount(numbers[numbers >= 0]), strict=True)), 20),
    )
    return numbers, list(map(str, names))
