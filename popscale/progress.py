"""Progress of long steps. It goes nowhere unless a display is installed, as the command line does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

#: Counts one more unit as done, with a note on where the step stands.
Advance = Callable[[str], None]
#: Takes a step's title, its unit and its total, if known.
Display = Callable[[str, str, int | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def step(title: str, unit: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """Report one step of the work."""
    display = _display.get()
    return display(title, unit, total) if display else nullcontext(lambda note: None)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Send every step inside the block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
