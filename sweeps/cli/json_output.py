"""The `--json` option, which every command has.

A command passes its result to `set_json_result`, with or without `--json`, and prints its text as
usual:

    result = sweeps.export(run, out)
    set_json_result({"path": out, "model": result.model})
    print(f"{out}: {result.model}")

With `--json`, everything that the command prints goes to standard error, and standard output gets
one object with the keys `command`, `exit_status`, `result` and `error`. `raise Exit(n)` keeps the
result and sets `exit_status`. Any other exception fills `error`.

Document the result on any page under docs/, in this form, which a test compares with the output:

    ### `export --json`

    | Key | Value |
    |---|---|
    | `path`, `model` | The file that was written, and its model |
    | `scores[].name` | A key of each object in the list `scores` |
    | `quantized.agreement` | A key of the object `quantized`, which may be null |

Every key is always present, with null for a missing value. Users' names, such as classes, are
values and not keys. A key that is documented without any nested key may hold anything.
"""

import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, TextIO

from typer import Exit, Option, Typer
from typer.core import TyperCommand
from typer.main import get_command

from sweeps.cli.failures import describe_failure

_response: ContextVar[dict[str, Any] | None] = ContextVar("response", default=None)


def set_json_result(result: object) -> None:
    """Set the `result` that `--json` prints: a mapping or a dataclass.

    Values may be nested mappings, dataclasses, sequences, paths, and NumPy scalars and arrays.
    NaN and infinity become null.
    """
    if (response := _response.get()) is not None:
        response["result"] = _to_json_value(result)


def is_json_requested() -> bool:
    """For a command whose result is costly to build, or that streams data to standard output."""
    return _response.get() is not None


def _create_json_options() -> list[Any]:
    """typer builds an option only from a function's signature."""
    app = Typer(add_completion=False)
    option = Option("--json", help="Print one JSON object, and all text on standard error.")

    @app.command()
    def declare_option(json: Annotated[bool, option] = False) -> None:
        pass

    return get_command(app).params


_JSON_OPTIONS = _create_json_options()


class JsonCommand(TyperCommand):
    """A command with the `--json` option."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params += _JSON_OPTIONS

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        has_json_flag = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except Exit:  # --help
            raise
        except Exception:
            if not has_json_flag:
                raise
            with _print_response(ctx):
                raise

    def invoke(self, ctx: Any) -> Any:
        if not ctx.params.pop("json"):
            return super().invoke(ctx)
        with _print_response(ctx):
            return super().invoke(ctx)


@contextmanager
def _print_response(context: Any) -> Iterator[None]:
    """Print the one object when the block ends, however it ends."""
    name = context.command_path.removeprefix(context.find_root().command_path).strip()
    response: dict[str, Any] = {"command": name, "exit_status": 0, "result": None, "error": None}
    stdout, token = _reserve_stdout(), _response.set(response)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exit as request:
        response["exit_status"] = request.exit_code
        raise
    except BaseException as error:
        failure = describe_failure(error)
        response["exit_status"] = failure.exit_status
        response["error"] = {"type": failure.type, "message": failure.message}
        raise
    finally:
        _response.reset(token)
        print(json.dumps(response, allow_nan=False), file=stdout, flush=True)


def _reserve_stdout() -> TextIO:
    """Return standard output, and point its descriptor at standard error until the process ends.

    Native libraries, child processes and exit handlers write to the descriptor, not `sys.stdout`.
    """
    if sys.stdout is not sys.__stdout__ or not (sys.stdout and sys.stderr):
        return sys.stdout
    reserved = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return reserved


def _to_json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _to_json_value(item) for key, item in value.items()}
    if is_dataclass(value):
        return {field.name: _to_json_value(getattr(value, field.name)) for field in fields(value)}
    return [_to_json_value(item) for item in value]
