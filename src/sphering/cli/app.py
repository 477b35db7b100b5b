"""The list of commands, and how a run ends."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from sphering import __version__
from sphering.cli import applying, exporting, fitting, inspecting
from sphering.cli.failures import explain

_FAILED, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
app.command()(fitting.pca)
app.command()(fitting.whiten)
app.command()(applying.transform)
app.command()(applying.inverse)
app.command()(inspecting.check)
app.command()(inspecting.info)
app.command()(exporting.export)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"sphering {__version__}")
        raise typer.Exit


@app.callback()
def _sphering(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """PCA, whitening and the way back, for tables as people save them.

    Examples:
      sphering pca iris.csv -k 2 -o scores.csv
      sphering whiten data.xlsx -o white.xlsx --model model.npz
      sphering inverse model.npz white.xlsx -o restored.xlsx
    """


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status. A failure is one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column's name may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    command = typer.main.get_command(app)
    try:
        # `command.main` would turn some failures into statuses of its own, without a word.
        with command.make_context("sphering", list(arguments) or ["--help"]) as context:
            status = command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as exit:
        return exit.exit_code
    except BrokenPipeError:
        _abandon_output()
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        print("sphering: Stopped.", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        _abandon_output()
        print(f"sphering: {explain(error)}", file=sys.stderr)
        return _FAILED
    return int(status or 0)


def _abandon_output() -> None:
    """Drop what standard output cannot take, or Python would complain of it again at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
