"""The `bdsweep` command. Heavy imports are deferred to each subcommand, to start quickly."""

import atexit
import io
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from datasets_bd.system.parallel import get_openmp_environment
from sweeps.cli import (
    calibrate,
    data,
    distill,
    doctor,
    evaluate,
    export,
    predict,
    results,
    training,
)
from sweeps.cli.failures import INTERRUPTION, describe_failure
from sweeps.cli.json_output import JsonCommand

app = typer.Typer(
    help="Which image classifier should I use on this data, and is the difference real?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    training.demo,
    training.best,
    training.grid,
    training.tune,
    results.status,
    results.report,
    calibrate.calibrate,
    evaluate.evaluate,
    distill.distill,
    training.refit,
    predict.predict,
    export.export,
    doctor.doctor,
):
    app.command(cls=JsonCommand)(command)
app.add_typer(data.app, name="data")


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print("bdsweep", version("bdsweep"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exit status: 0 all done, 1 a cell or the storage failed, 2 bad input, 130 interrupted.

    `evaluate --min-score` exits with 3 for a lower score.
    """
    os.environ.update(get_openmp_environment())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # an unencodable name must not raise an error
        sys.stdout.reconfigure(errors="backslashreplace")
    exit_status = 1  # for an unexpected exception
    # Exit handlers run in reverse order, so this one runs after those that the command registers.
    atexit.register(lambda: _exit_without_teardown(exit_status))
    exit_status = _run_command()
    sys.exit(exit_status)


def _run_command() -> int:
    try:
        app(prog_name="bdsweep")
    except SystemExit as request:
        if request.code == INTERRUPTION.exit_status:  # typer's exit status for KeyboardInterrupt
            print(INTERRUPTION.message, file=sys.stderr)
        if isinstance(request.code, str):
            raise
        return request.code or 0
    except Exception as error:
        failure = describe_failure(error)
        if failure.type == "internal":
            raise
        print(f"Error: {failure.message}", file=sys.stderr)
        return failure.exit_status
    return 0


def _exit_without_teardown(exit_status: int) -> None:
    """Skip the interpreter's final garbage collection, which takes a second with torch loaded.

    `gc.freeze` would skip it too, but Triton's bindings then report every object as leaked.
    """
    try:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(BrokenPipeError):
                stream.flush()
    except OSError:
        exit_status = exit_status or 1
    os._exit(exit_status)
