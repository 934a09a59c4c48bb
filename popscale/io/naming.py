"""Files that name a cohort's samples: Oxford's `.sample`, and whatever `--ids` is given."""

import logging
from collections.abc import Sequence
from itertools import islice

import numpy as np
import xarray as xr
from upath import UPath

from popscale import variables
from popscale.errors import InputError, some
from popscale.io import plink
from popscale.io.columns import sample_variables
from popscale.io.labels import column_of, in_row_order
from popscale.io.tables import ROWS_TO_JUDGE_BY, read_cells, read_rows

log = logging.getLogger(__name__)

# A `.sample` file's second line gives each column's type.
_COLUMN_TYPES = {"0", "D", "C", "P", "B"}


def _is_sample_file(path: UPath) -> bool:
    head = [cells for _, cells in islice(read_cells(path), ROWS_TO_JUDGE_BY)]
    has_types = len(head) > 1 and head[1][0] == "0" and _COLUMN_TYPES.issuperset(head[1])
    return (has_types and head[0][0].upper().startswith("ID")) or any({"ID_1", "ID_2"} <= set(row) for row in head)


def _require_count(path: UPath, found: int, samples: int) -> None:
    if found != samples:
        raise InputError(f"{path} lists {found:,} samples, but the genotypes are of {samples:,}. Give their own file.")


def read_sample_file(path: UPath, samples: int) -> xr.Dataset:
    numbered = list(read_cells(path))
    rows = [cells for _, cells in numbered]
    if len(rows) < 2 or rows[1][0] != "0":
        raise InputError(f"{path} does not start with a line of names and a line of types, such as 0 0 0. Add them.")
    _require_count(path, len(rows) - 2, samples)
    for line, cells in numbered:
        if len(cells) != len(rows[0]):
            raise InputError(f"{path}, line {line}: {len(cells)} cells, against {len(rows[0])} in the header. Mend it.")
    columns = dict(zip(map(str.upper, rows[0]), np.array(rows[2:], object).T, strict=True))
    first = next(iter(columns.values()))
    ids = {"FID": first, "IID": columns["ID_2"]} if "ID_2" in columns else {"IID": first}
    return sample_variables(columns | ids)


def _renamings(path: UPath, known: set[str]) -> dict[str, str]:
    """From an old id and a new one on each line, or from the old and new FID and IID of PLINK's --update-ids."""
    rows = [[cell for cell in row.cells if cell] for row in read_rows(path)]
    pairs = [(cells[0], cells[1]) for cells in rows if len(cells) > 1]
    updates = [(old, cells[3]) for cells in rows if len(cells) == 4 for old in (cells[1], "_".join(cells[:2]))]
    updated, paired = ({old for old, _ in each} & known for each in (updates, pairs))
    # A fourth column that repeats itself, as one of sexes does, holds no ids.
    is_update = len(updated) >= len(paired) and len({new for old, new in updates if old in known}) >= len(updated)
    renamed: dict[str, str] = {}
    for old, new in updates if is_update else pairs:
        if old in known and renamed.setdefault(old, new) != new:
            raise InputError(f"{path} renames {old} both {renamed[old]} and {new}. Keep one of them.")
    return renamed


def new_ids(path: UPath, sample_ids: Sequence[str]) -> xr.Dataset:
    """The samples' new names, and their families and sexes if the file is a fileset's list of samples."""
    if _is_sample_file(path):
        return read_sample_file(path, len(sample_ids))
    if path.suffix in (".fam", ".psam"):
        people = plink.read_samples(path)
        _require_count(path, people.sizes["samples"], len(sample_ids))
        return people
    renamed = _renamings(path, set(sample_ids))
    if not renamed:
        return variables.dataset(sample_id=column_of(in_row_order(path, len(sample_ids)), most_varied=True))
    if unchanged := [name for name in sample_ids if name not in renamed]:
        log.info("Samples not in %s, which keep their ids: %d (%s)", path.name, len(unchanged), some(unchanged))
    return variables.dataset(sample_id=np.array([renamed.get(name, name) for name in sample_ids], object))
