"""Parse `--set KEY=VALUE` options into keys of a sweep's `[recipe]` table."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from sweeps.errors import SweepError


def apply_assignments(recipe: Mapping[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Return `recipe` without its None values, and with `assignments` added.

    Both `a,b` and `[a, b]` are parsed as lists.
    """
    settings = {key: value for key, value in recipe.items() if value is not None}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        key, tokens = name.strip().replace("-", "_"), text.strip().strip("[]").split(",")
        if not (key and all(token.strip() for token in tokens)):
            raise SweepError(f"--set {assignment!r} is not KEY=VALUE, such as rotation=0,15.")
        if key in settings:
            raise SweepError(f"{key} is given twice. Give it once; a list is --set {key}=A,B.")
        values = [_parse_value(token.strip()) for token in tokens]
        settings[key] = values if len(values) > 1 else values[0]
    return settings


def _parse_value(token: str) -> Any:
    """Parse a TOML value, except that strings need no quotes and fractions no leading zero."""
    try:
        return tomllib.loads(f"value = {'0' * token.startswith('.')}{token.lower()}")["value"]
    except tomllib.TOMLDecodeError:
        return token
