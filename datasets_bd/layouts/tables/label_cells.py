"""The labels in each cell of a column: one, a list, or several with a separator between them."""

import json
import re
from collections.abc import Sequence

from datasets_bd.errors import OptionError
from datasets_bd.layouts.names import LiteralLabels
from datasets_bd.layouts.tables.values import (
    MAYBE_MISSING,
    MISSING,
    get_distinct_values,
    is_number,
    parse_flag,
    reject_equal_numbers,
    strip_decimal_zero,
)
from datasets_bd.options import ReadOptions

_SEPARATOR_NAMES = {"none": None, "space": " "}
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_CLASS_ID = re.compile(r"-?\d{1,9}")
_MIN_COMBINATIONS = 3


def parse_label_cells(
    cells: Sequence[str], heading: str, location: str, read_options: ReadOptions
) -> list[list[str] | None]:
    """Return each cell's labels, or None for a missing value."""
    if read_options.label_separator is None:
        cells = parse_lists(cells)
    texts = {cell for cell in cells if not isinstance(cell, LiteralLabels)}
    values = get_distinct_values(texts)
    is_numeric = len(values) > 1 and all(map(is_number, values))
    if is_numeric:
        reject_equal_numbers(values, location)
    separator = _choose_separator(values, heading, location, read_options)
    labels = {
        text: [strip_decimal_zero(part) for part in _split_cell(text, separator)] or None
        for text in texts - MISSING - (MAYBE_MISSING if is_numeric else set())
    }
    return [list(c.names) if isinstance(c, LiteralLabels) else labels.get(c) for c in cells]


def parse_lists(cells: Sequence[str]) -> Sequence[str]:
    """Parse a column of lists such as `['a', 'b']`. A multi-hot vector gives its indices."""
    values = get_distinct_values([cell for cell in cells if not isinstance(cell, LiteralLabels)])
    if values and all(value[0] + value[-1] == "[]" for value in values):
        lists = {value: LiteralLabels(_parse_list(value)) for value in values}
        cells = [lists.get(cell, cell) for cell in cells]
    vectors = {cell.names for cell in cells if isinstance(cell, LiteralLabels)}
    lengths = set(map(len, vectors))
    elements = {element for vector in vectors for element in vector}
    if len(lengths) != 1 or max(lengths) < 2 or None in map(parse_flag, elements):
        return cells
    indices = {
        v: LiteralLabels(str(i) for i, flag in enumerate(v) if parse_flag(flag)) for v in vectors
    }
    return [indices[cell.names] if isinstance(cell, LiteralLabels) else cell for cell in cells]


def name_class_ids(cells: Sequence[str], names: Sequence[str]) -> list[str]:
    """Replace the ids in a `ClassLabel` column by `names`. A column of names stays as it is.

    A negative id marks a hidden test label. Raises IndexError with an id that has no name.
    """
    known_names = set(names) - {""}
    cells = [LiteralLabels([c]) if c in known_names else c for c in cells]
    ids = [
        c.names
        if isinstance(c, LiteralLabels)
        else ()
        if c in MISSING
        else (strip_decimal_zero(c),)
        for c in parse_lists(cells)
    ]
    if not all(_CLASS_ID.fullmatch(class_id) for row in set(ids) for class_id in row):
        return list(cells)
    if (max_id := max((int(i) for row in set(ids) for i in row), default=-1)) >= len(names):
        raise IndexError(max_id)
    labels = {
        row: LiteralLabels(names[int(i)].strip() or i for i in row)
        for row in set(ids)
        if all(int(i) >= 0 for i in row)
    }
    return [
        labels.get(row, "") if row or cell not in MISSING else ""
        for cell, row in zip(cells, ids, strict=True)
    ]


def _parse_list(text: str) -> list[str]:
    """Parse a list as JSON, Python or NumPy prints it, or as a person types it."""
    try:
        elements = json.loads(text)
        if not any(isinstance(element, list | dict) for element in elements):
            return [
                e if isinstance(e, str) else strip_decimal_zero(str(e))
                for e in elements
                if e is not None
            ]
    except (ValueError, RecursionError):
        pass
    content = text[1:-1].strip()
    if content.startswith(("'", '"')):
        return [first or second for first, second in _QUOTED.findall(content)]
    if all(is_number(token.rstrip(".")) for token in content.split()) and "," not in content:
        return [strip_decimal_zero(token.rstrip(".")) for token in content.split()]
    return [strip_decimal_zero(part) for part in _split_cell(content, ",")]


def _choose_separator(
    values: set[str], heading: str, location: str, read_options: ReadOptions
) -> str | None:
    """`;`, `,` and a space separate labels only if the parts of a value are also whole values.

    Class names can contain the last two, so with little evidence the user must decide.
    """
    if (requested := read_options.label_separator) is not None:
        return _SEPARATOR_NAMES.get(requested.lower(), requested) or None
    if any("|" in value for value in values):
        return "|"
    for separator in ";, ":
        parts_by_value = {v: p for v in values if len(p := set(_split_cell(v, separator))) > 1}
        combinations = {v: parts for v, parts in parts_by_value.items() if parts <= values}
        if not (combinations or (parts_by_value and heading == "tags")):
            continue
        if separator == "," and all(map(is_number, values)):
            return None
        distinct_parts = {part for value in values for part in _split_cell(value, separator)}
        if heading == "tags":
            is_conclusive = bool(combinations) or len(distinct_parts) < len(values)
        else:  # `orange juice`, `apple juice` and `grape juice` have a part in common
            is_conclusive = len(combinations) >= max(
                _MIN_COMBINATIONS, len(parts_by_value) / 2
            ) and not set.intersection(*combinations.values())
        if is_conclusive or separator == ";" or read_options.positive is not None:
            return separator
        name = "space" if separator == " " else separator
        raise OptionError(
            f"In {location}, '{min(combinations or parts_by_value)}' could be one class or "
            f"several. For several, give --label-separator {name}. For one:",
            label_separator="none",
        )
    return None


def _split_cell(cell: str, separator: str | None) -> list[str]:
    if separator is None:
        return [cell]
    return [name for part in cell.split(separator) if (name := part.strip(" []'\""))]
