"""The values of K that a user asks for."""

import operator
import re
from collections.abc import Iterable
from typing import SupportsIndex

from popscale.defaults import LARGEST_K
from popscale.errors import OptionError

Ks = SupportsIndex | str | Iterable[int]


def _ends(part: SupportsIndex | str) -> list[int]:
    """The first and last K of `5`, `"5"` or `"2-8"`."""
    return list(map(int, re.split(r"-|:|\.\.", part, maxsplit=1))) if isinstance(part, str) else [operator.index(part)]


def parse_ks(k: Ks) -> list[int]:
    try:
        spans = list(map(_ends, k.split(",") if isinstance(k, str) else k if isinstance(k, Iterable) else [k]))
    except (TypeError, ValueError):
        spans = []
    if not spans or not all(1 <= ends[0] <= ends[-1] <= LARGEST_K for ends in spans):
        raise OptionError(
            f"Cannot fit K = {k}. K is a whole number from 1 to {LARGEST_K}, a range like 2-8, or a list like 3,5."
        )
    return sorted({each for ends in spans for each in range(ends[0], ends[-1] + 1)})


def refuse_too_many(k: int, samples: int) -> None:
    if k > samples:
        raise OptionError(f"Cannot fit K = {k} to {samples:,} samples with calls. Give a K of {samples:,} or less.")
