"""Classify the exception that ends a command, for its message and its exit status."""

from dataclasses import dataclass
from typing import Literal

from typer import TyperException


@dataclass(frozen=True)
class Failure:
    type: Literal["usage", "input", "system", "interrupted", "internal"]
    message: str
    exit_status: int


INTERRUPTION = Failure("interrupted", "Stopped. Run the same command to continue.", 130)


def describe_failure(error: BaseException) -> Failure:
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTION
    if isinstance(error, TyperException):
        return Failure("usage", error.format_message(), error.exit_code)
    if isinstance(error, OSError):
        return Failure("system", f"{error}\nFix that, and run the same command again.", 1)
    if isinstance(error, ValueError):
        from analysis.errors import RunError
        from datasets_bd import DataError
        from sweeps.errors import SweepError
        from trainables.errors import ModelError

        if isinstance(error, DataError | ModelError | RunError | SweepError):
            return Failure("input", str(error), 2)
    return Failure("internal", f"{type(error).__name__}: {error}", 1)
