"""The command line. It parses options, calls the API, and shows progress and errors."""

import gc


def main(arguments: list[str] | None = None) -> None:
    # Importing the scientific libraries makes objects that never die, and searching them takes a tenth of a small run.
    gc.set_threshold(200_000)
    from popscale.cli.commands import app

    try:
        app(arguments, prog_name="popscale")
    finally:
        gc.freeze()
