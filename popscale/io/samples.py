"""Matching samples between files by id."""

import logging
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from popscale.errors import InputError, some

log = logging.getLogger(__name__)


def positions_in(ids: Iterable[str], source: object, wanted: Iterable[str], wanted_source: object) -> NDArray[np.intp]:
    """Where each wanted sample stands among `ids`, or -1. At least one must be there, and none twice."""
    ids, wanted = list(ids), list(wanted)
    place = {name: index for index, name in enumerate(ids)}
    for names, where in ((ids, source), (wanted, wanted_source)):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"{where} repeats the sample ids {some(repeated)}, so they cannot be matched. Rename them."
            )
    positions = np.array([place.get(name, -1) for name in wanted], np.intp)
    if (positions < 0).all():
        raise no_shared_samples(ids, source, wanted, wanted_source)
    return positions


def warn_of_near_misses(strangers: Iterable[str], unlisted: Iterable[str], path: UPath) -> None:
    """Ids are matched exactly, but a typist changes their case and a spreadsheet drops their leading zeros."""

    def roughly(name: str) -> str:
        return re.sub(r"^0+|[\W_]", "", name.casefold())

    by_rough_id = {roughly(name): name for name in unlisted if roughly(name)}
    pairs = [f"{name} for {by_rough_id[roughly(name)]}" for name in strangers if roughly(name) in by_rough_id]
    if pairs:
        log.warning("Ids in %s that are not used, since they only nearly match: %s", path.name, some(sorted(pairs), 10))


def no_shared_samples(ids: Iterable[str], source: object, others: Iterable[str], other_source: object) -> InputError:
    return InputError(
        f"{source} shares no sample ids with {other_source}: it has {some(ids)} against {some(others)}. "
        "Use the same ids in both."
    )
