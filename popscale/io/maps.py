"""Genetic maps, in the layouts of PLINK, HapMap, Eagle, SHAPEIT and IMPUTE."""

import re
from collections.abc import Iterable
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from popscale.errors import InputError
from popscale.io.sites import plain_name
from popscale.io.tables import Row, base_pairs, is_remark, number, read_rows
from popscale.paths import contig_in_name

#: For each plain contig name, or "" where the file names none: positions and their cM, as two rows.
GeneticMap = dict[str, NDArray[np.float64]]

_HEADERS = {
    "contig": r"chr|contig|scaffold",
    "cm": r"(?!.*(rate|mb)).*(cm|genetic|map)",
    "position": r"pos|bp|physical",
}
# Fractional positions that end below this are in Mb, or have points between their thousands.
_SHORTEST = 1000


def _columns(path: UPath, above: list[Row], first: list[Row]) -> tuple[int | None, int, int]:
    """Those of the contig, the position and the cM."""
    for header in reversed(above):
        found: dict[str, int] = {}
        for column, cell in enumerate(header.cells):
            role = next((role for role, pattern in _HEADERS.items() if re.match(pattern, cell.lower().lstrip("#"))), "")
            found.setdefault(role, column)
        if "position" in found and "cm" in found and len(header.cells) == len(first[0].cells):
            return found.get("contig"), found["position"], found["cm"]
    width = len(first[0].cells)
    numbers = np.array([list(map(number, row.cells)) for row in first if len(row.cells) == width])
    is_position = (numbers == numbers.round()).all(axis=0) & (np.ptp(numbers, axis=0) > 0)
    if width == 4 and (is_position[3] or is_position[1]):
        return (0, 3, 2) if is_position[3] else (0, 1, 3)
    if width == 3 and is_position[:2].sum() == 1:
        return (0, 1, 2) if is_position[1] else (1 if np.ptp(numbers[:, 1]) == 0 else None, 0, 2)
    raise InputError(f"{path}, line {first[0].line}: cannot tell this map's columns. Give it the header: chr pos cM.")


def _read_one(path: UPath) -> GeneticMap:
    rows = (row if row.cells[-1] else row._replace(cells=row.cells[:-1]) for row in read_rows(path))
    above = []
    head = [row for _, row in zip(range(200), rows, strict=False)]
    while head and np.isfinite(list(map(number, head[0].cells))).sum() < 2:
        above.append(head.pop(0))
    if len(head) < 2:
        raise InputError(f"{path} has no rows of positions and cM. Give a genetic map with two or more.")
    contig, position, cm = _columns(path, above, head)
    points: dict[str, list[tuple[float, float, int]]] = {}
    for row in chain(head, rows):
        if is_remark(row, above[-1] if above else None):
            continue
        cells = row.cells + [""] * (len(head[0].cells) - len(row.cells))
        point = base_pairs(cells[position]), number(cells[cm]), row.line
        if not abs(point[0] + point[1]) < np.inf:
            raise InputError(f"{path}, line {row.line}: the position or cM is no number. Mend or remove that line.")
        points.setdefault("" if contig is None else cells[contig], []).append(point)
    maps = {}
    for name, listed in points.items():
        positions, cms, lines = np.array(sorted(listed)).T
        if positions[-1] < _SHORTEST and (positions % 1).any():
            raise InputError(
                f"{path} has positions such as {positions[-1]:g}. Give them in whole bases, with no points."
            )
        if (falls := np.diff(cms) < -1e-6).any():
            raise InputError(
                f"{path}, line {lines[1:][falls][0]:.0f}: cM falls as the position rises. Give a cumulative map."
            )
        maps[plain_name(name)] = np.array([positions, np.maximum.accumulate(cms)])
    return maps


def read_maps(paths: Iterable[UPath]) -> GeneticMap:
    maps: GeneticMap = {}
    for path in paths:
        for name, points in _read_one(path).items():
            # A file with no contig column usually has the contig in its name.
            maps[name or plain_name(contig_in_name(path))] = points
    return maps
