"""The command line. It parses options, calls the API, and shows progress and errors."""

import gc


def main() -> None:
    # Importing the scientific libraries makes objects that never die, and searching them takes a tenth of a small run.
    gc.set_threshold(200_000)
    from popscale.cli.commands import app

    try:
        app(prog_name="popscale")
    finally:
        gc.freeze()
