"""The application, and how a function becomes one of its commands."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from popscale.defaults import FOLDS
from popscale.version import __version__

app = typer.Typer(
    help="Population structure at biobank scale, from SNPs and CNVs.",
    epilog="Exit codes: 0 done, 1 a fault in popscale, 2 bad option, 3 bad input, "
    "4 no access to disk, memory or cluster, 130 and 143 stopped by a signal.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"popscale {__version__}")
        raise typer.Exit


@app.callback()
def _before_any(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


class _WithOptionalFolds(TyperCommand):
    """Typer has no option whose value may be left out, so fill in that of a bare `--cv`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        following = [*args[1:], ""]
        filled = [
            f"--cv={FOLDS}" if arg == "--cv" and not after.isdecimal() else arg
            for arg, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, filled)


def _as_option(parameter: inspect.Parameter) -> inspect.Parameter:
    """The API's own option classes give a placeholder and help as plain text, so that they need no Typer."""
    kind, *notes = get_args(parameter.annotation)
    annotation = (
        Annotated[kind, typer.Option(metavar=notes[0], help=notes[1])] if len(notes) == 2 else parameter.annotation
    )
    return parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=annotation)


def command(function: Callable[..., None]) -> None:
    """Register a command. A parameter that is a dataclass stands for a group of options, which are its fields."""
    parameters = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(function, assigned=("__name__", "__doc__"))
    def run(**options: Any) -> None:
        built = {
            name: group(**{field: options.pop(field) for field in members[name]}) for name, group in groups.items()
        }
        function(**built, **options)

    flat = [_as_option(part) for name, each in parameters.items() for part in members.get(name, {name: each}).values()]
    vars(run)["__signature__"] = inspect.Signature(flat)
    run.__annotations__ = {part.name: part.annotation for part in flat}
    app.command(cls=_WithOptionalFolds)(run)
