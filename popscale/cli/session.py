"""What surrounds every command: its threads or cluster, its messages, signals and exit code."""

import gc
import io
import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

import typer

from popscale.cli.display import reporting, show
from popscale.errors import PopscaleError, ResourceError
from popscale.version import __version__

log = logging.getLogger(__name__)

# These load faster from a shallow stack: CPython maps and unmaps memory for each call that crosses 16 KiB of frames.
_LIBRARIES = ("numba", "scipy.special", "pandas", "matplotlib.figure")


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which SLURM and Kubernetes send before they kill. It unwinds just as Ctrl-C does."""


def _terminate(*_: object) -> None:
    raise _Terminated


@contextmanager
def importing() -> Iterator[None]:
    """The libraries' objects never die, and searching them for garbage would take a tenth of a small run."""
    gc.disable()
    try:
        for library in _LIBRARIES:
            import_module(library)
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def session(*, threads: int | None, scheduler: str | None, quiet: bool) -> Iterator[io.StringIO]:
    """Run a command's body. Yields the log so far."""
    try:
        with ExitStack() as stack:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _terminate))
            kept = stack.enter_context(reporting(quiet))
            log.info("popscale %s", __version__)
            from popscale.engine.executor import running_on

            stack.enter_context(running_on(threads, scheduler))
            yield kept
    except KeyboardInterrupt as stop:
        show("Stopped. Earlier results are as they were, and the same command resumes.")
        raise typer.Exit(128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)) from None
    except PopscaleError as error:
        show(f"Error: {error}")
        raise typer.Exit(error.exit_code) from None
    except (MemoryError, OSError) as error:
        show(f"Error: {error or 'Out of memory'}. Check the path, its permissions, and the free disk and memory.")
        raise typer.Exit(ResourceError.exit_code) from None
