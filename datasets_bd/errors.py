"""The exceptions for invalid input, and formatting helpers for their messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class DataError(ValueError):
    """Invalid input. The message gives the cause and the remedy."""


class OptionError(DataError):
    """Invalid or ambiguous input that the read options in `options` would resolve.

    The message introduces a suggested command, which is appended where the dataset's name is known.
    """

    def __init__(self, message: str, **options: Any) -> None:
        super().__init__(message)
        self.options = options


class EncodingError(OptionError):
    """A text file of a source is invalid in UTF-8, or in the `encoding` option if that is given."""


class CorruptDatasetError(DataError):
    """A stored file is corrupt or missing, and cannot be rebuilt. The message names the file."""


class ReadOnlyError(DataError):
    """BDSWEEP_HOME cannot be written to."""


def format_byte_count(byte_count: float) -> str:
    """Format `byte_count` in the largest decimal unit that it reaches, such as `3.2 MB`."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= 0.99995 * scale:
            return f"{byte_count / scale:.1f} {unit}"
    return f"{byte_count:.0f} B"


def format_truncated_list(names: Iterable[str], limit: int = 5) -> str:
    """Join the first `limit` names, and append the count of the remaining ones."""
    all_names = list(names)
    suffix = f" and {len(all_names) - limit:,} more" if len(all_names) > limit else ""
    return ", ".join(all_names[:limit]) + suffix


def find_closest_name(name: str, valid_names: Iterable[str]) -> str | None:
    """Return the entry of `valid_names` that is closest to the misspelt `name`, if any."""
    choices = {choice.casefold(): choice for choice in sorted(valid_names)}
    return next(map(choices.get, get_close_matches(name.casefold(), choices, n=1)), None)


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names`, or else lists them."""
    choices = sorted(set(valid_names))
    closest_name = find_closest_name(name, choices)
    return (
        f"Did you mean '{closest_name}'?"
        if closest_name
        else f"Choose from {format_truncated_list(choices, 12)}."
    )
