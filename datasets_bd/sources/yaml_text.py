"""Parse YAML within limits of size and nesting."""

from typing import Any

import yaml

MAX_BYTES = 10**6
MAX_DEPTH = 32
MAX_VALUES = 10**6


def parse_yaml_mapping(text: str) -> dict[str, Any]:
    """Parse `text` with every scalar as a string, so a class `no` or `007` is not False or 7.

    Raises ValueError with the cause if `text` is invalid, over a limit, or not a mapping.
    """
    if len(text.encode()) > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES // 10**6} MB for YAML")
    try:
        document = yaml.load(text, yaml.BaseLoader)
    except RecursionError as error:
        raise ValueError(f"it is nested over {MAX_DEPTH} levels deep") from error
    except (yaml.YAMLError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(
            f"{f'line {mark.line + 1}' if mark else 'it'} is not valid YAML"
        ) from error
    if not isinstance(document, dict):
        raise ValueError("it is not a YAML mapping")
    _check_expanded_size(document)
    return document


def _check_expanded_size(document: dict[str, Any]) -> None:
    """Aliases let a small document expand exponentially, so count each use of one."""
    level: list[Any] = [document]
    value_count = 0
    for _ in range(MAX_DEPTH + 1):
        containers = [value for value in level if not isinstance(value, str)]
        if not containers:
            return
        value_count += sum(map(len, containers))
        if value_count > MAX_VALUES:
            raise ValueError(f"it is over the limit of {MAX_VALUES:,} values for YAML")
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    raise ValueError(f"it is nested over {MAX_DEPTH} levels deep")
