"""Tables that give each sample a group."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from popscale.errors import InputError, some
from popscale.io.samples import no_shared_samples
from popscale.io.tables import Row, read_rows

log = logging.getLogger(__name__)

# Best first.
_LABEL_HEADERS = ("label", "population", "pop", "populationcode", "group", "breed", "species", "cluster")


def _label_column(path: UPath, above: Sequence[Row], rows: Sequence[Row], id_column: int) -> int:
    """The column that a header names as the label, or else the filled one next to the ids."""
    for header in reversed(above):
        names = [re.sub("[^a-z]", "", cell.lower()) for cell in header.cells]
        for name in _LABEL_HEADERS:
            if name in names and names.index(name) != id_column:
                return names.index(name)
    filled = {column for row in rows for column, cell in enumerate(row.cells) if cell} - {id_column}
    if not filled:
        raise InputError(f"{path}, line {rows[0].line}: there is an id but no label. Give two columns: id and label.")
    return min(filled, key=lambda column: (column < id_column, abs(column - id_column)))


def read_labels(path: UPath, sample_ids: Sequence[str]) -> NDArray[np.object_]:
    """The label of each sample, or "". The id column is the one that holds the most sample ids."""
    rows, known = list(read_rows(path)), set(sample_ids)
    if not rows:
        raise InputError(f"{path} has no row with two columns. Give each sample's id and label on a line.")
    found = {(column, cell) for row in rows for column, cell in enumerate(row.cells) if cell in known}
    if not found:
        raise no_shared_samples((row.cells[0] for row in rows), path, sample_ids, "the genotypes")
    matches = Counter(column for column, _ in found)
    # Of PLINK's FID and IID, which are often equal, take the second.
    id_column = max(matches, key=lambda column: (matches[column], column))
    listed = [row for row in rows if len(row.cells) > id_column and row.cells[id_column] in known]
    label_column = _label_column(path, rows[: rows.index(listed[0])], listed, id_column)

    labels: dict[str, str] = {}
    for line, cells in listed:
        label = cells[label_column] if label_column < len(cells) else ""
        if labels.setdefault(cells[id_column], label) != label:
            raise InputError(
                f"{path}, line {line}: {cells[id_column]} is {label!r} here and {labels[cells[id_column]]!r} above. "
                "Keep one of them."
            )
    if unlabelled := [name for name in sample_ids if not labels.get(name)]:
        log.warning("Samples with no label in %s: %d (%s)", path.name, len(unlabelled), some(unlabelled))
    return np.array([labels.get(name, "") for name in sample_ids], object)
