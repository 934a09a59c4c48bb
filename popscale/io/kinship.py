"""Tables of kinship, as KING and PLINK 2 write them."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from popscale.errors import InputError, some
from popscale.io.samples import no_shared_samples
from popscale.io.tables import is_remark, number, read_rows

log = logging.getLogger(__name__)


def read_kinship(path: UPath, sample_ids: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """The `[pairs, 2]` that are both samples, and their kinships."""
    rows, place = read_rows(path), {name: index for index, name in enumerate(sample_ids)}
    for header in rows:
        names = [cell.lower().lstrip("#").replace("iid", "id") for cell in header.cells]
        if {"id1", "id2", "kinship"} <= set(names):
            break
    else:
        raise InputError(f"{path} has no header with ID1, ID2 and Kinship. Give a .kin0 file of KING's or PLINK 2's.")
    pairs, values, strangers = [], [], []
    for row in rows:
        cells = dict(zip(names, row.cells, strict=False))
        if is_remark(row, header):
            continue
        if len(row.cells) < len(names) or (
            np.isnan(value := number(cells["kinship"])) and cells["kinship"].lower() not in ("nan", "na")
        ):
            raise InputError(f"{path}, line {row.line}: there is no kinship here. Mend or remove that line.")
        ids = [
            (cells[f"id{side}"], f"{cells.get(f'fid{side}', cells.get('fid'))}_{cells[f'id{side}']}") for side in (1, 2)
        ]
        pair = [place.get(alone, place.get(with_family, -1)) for alone, with_family in ids]
        strangers += [ids[0][0]] * (max(pair) < 0)
        if min(pair) >= 0 and pair[0] != pair[1]:
            pairs.append(pair)
            values.append(value)
    if len(strangers) > 20 and not pairs:
        raise no_shared_samples(strangers, path, sample_ids, "the genotypes")
    if strangers and not pairs:
        log.warning("No pair of %s is among the samples, so nobody counts as related: %s", path.name, some(strangers))
    return np.array(pairs, np.int64).reshape(-1, 2), np.array(values, np.float32)
