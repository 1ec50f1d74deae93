"""Assemble the verbs, and turn expected failures into one message and exit status 1."""

import importlib
import os
import pkgutil
import sys
from typing import Annotated

import typer

from wavescope import cli
from wavescope.cli.common import Db
from wavescope.cli.output import say
from wavescope.errors import WavescopeError


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_before_any_verb)
    for found in pkgutil.iter_modules(cli.__path__):
        if command := getattr(importlib.import_module(f"{cli.__name__}.{found.name}"), "command", None):
            app.command(found.name.rstrip("_").replace("_", "-"))(command)
    return app


def main() -> None:
    try:
        build_app()(prog_name="wavescope")
    except WavescopeError as error:
        say(f"Error: {error}", err=True)
        sys.exit(1)
    except OSError as error:  # the user's paths and disks are theirs to mend
        say(f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}", err=True)
        sys.exit(1)


def _show_version(wanted: bool) -> None:
    if wanted:
        from wavescope.environment import version_of

        say(f"wavescope {version_of('wavescope')}")
        raise typer.Exit


def _before_any_verb(
    db: Db = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Tune kernels, search graph variants and profile cycles. Start with `wavescope dashboard`."""
    if db:
        os.environ["WAVESCOPE_DB"] = str(db)
