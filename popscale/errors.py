"""The errors that users see. Each says what is wrong, where, and how to mend it."""

from collections.abc import Iterable
from itertools import islice


class PopscaleError(Exception):
    """A problem that the user can mend. The command line prints it with no traceback."""

    exit_code = 1


class OptionError(PopscaleError, ValueError):
    """An option that is malformed or does not suit the data."""

    exit_code = 2


class InputError(PopscaleError, ValueError):
    """A file or dataset that cannot be read as it stands."""

    exit_code = 3


class ResourceError(PopscaleError, RuntimeError):
    """An output folder, memory limit or cluster that cannot serve the run."""

    exit_code = 4


def require_between(name: str, value: float, lowest: float, highest: float) -> float:
    if not lowest <= value <= highest:
        raise OptionError(f"{name} cannot be {value}. Give a value from {lowest:,} to {highest:,}.")
    return value


def require_seed(seed: int) -> int:
    return int(require_between("--seed", seed, 0, 2**63))


def some(names: Iterable[object], limit: int = 3) -> str:
    """The first few names, for a message."""
    first = [str(name) for name in islice(names, limit + 1)]
    return ", ".join(first[:limit]) + (", ..." if len(first) > limit else "")
