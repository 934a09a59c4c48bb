"""Progress and messages on standard error: bars on a terminal, and plain lines anywhere else."""

import io
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from popscale import progress

_SECONDS_BETWEEN_LINES = 5.0


@contextmanager
def _bar(title: str, unit: str, total: int | None) -> Iterator[progress.Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    count = "{task.completed}" + (f"/{total}" if total else "") + f" {unit}"
    columns = TextColumn(title), BarColumn(24), TextColumn(count), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task("", total=total)
        yield lambda note: bars.update(task, advance=1, description=note)


@contextmanager
def _lines(title: str, unit: str, total: int | None) -> Iterator[progress.Advance]:
    done, shown_at = 0, time.monotonic()

    def advance(note: str) -> None:
        nonlocal done, shown_at
        done += 1
        if time.monotonic() - shown_at >= _SECONDS_BETWEEN_LINES:
            shown_at = time.monotonic()
            print(f"  {done}{f'/{total}' if total else ''} {unit}{note and ', '}{note}", file=sys.stderr)

    print(title, file=sys.stderr)
    yield advance


def show(message: str) -> None:
    """Print a line, with any control character from a user's file spelled out."""
    print("".join(c if c.isprintable() else repr(c)[1:-1] for c in message), file=sys.stderr)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def reporting(quiet: bool) -> Iterator[io.StringIO]:
    """Show popscale's progress and messages, and gather the messages for `run.log`."""
    logger, kept = logging.getLogger("popscale"), logging.StreamHandler(io.StringIO())
    kept.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handlers = (kept, _Messages(logging.WARNING if quiet else logging.INFO))
    level = logger.level
    logger.setLevel(logging.INFO)
    for handler in handlers:
        logger.addHandler(handler)
    try:
        with nullcontext() if quiet else progress.shown_by(_bar if sys.stderr.isatty() else _lines):
            yield kept.stream
    finally:
        logger.setLevel(level)
        for handler in handlers:
            logger.removeHandler(handler)
