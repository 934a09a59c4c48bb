"""The command line. It parses options, calls the API, and shows progress and errors."""

import gc
import os
from importlib import import_module

from typer import Typer

from popscale.cli.app import app


def application() -> Typer:
    """With every command, which its module registers. Each loads the scientific libraries only when it runs."""
    for group in ("global", "local", "data", "result", "simulate"):
        import_module(f"popscale.cli.{group}_commands")
    return app


def main(arguments: list[str] | None = None) -> None:
    # Importing the scientific libraries makes objects that never die, and searching them takes a tenth of a small run.
    gc.set_threshold(200_000)
    # Analyses hold BLAS to one thread, and the others would only spin as it loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        application()(arguments, prog_name="popscale")
    finally:
        gc.freeze()
