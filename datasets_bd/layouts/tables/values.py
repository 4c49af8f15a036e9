"""What a table's cells mean as labels: numbers, flags and missing values."""

import re
from collections.abc import Collection
from decimal import Decimal

from datasets_bd.errors import DataError
from datasets_bd.layouts.names import LiteralLabels

MISSING = frozenset({"", "nan", "NaN", "null", "NULL", "#N/A", "<NA>", "\\N"})
MAYBE_MISSING = frozenset({"NA", "N/A", "n/a", "?"})
"""Among numbers these are missing values. Among names they could be a class."""

_NUMBER = re.compile(r"[-+]?\d{1,30}([.,]\d{1,30})?")
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def strip_decimal_zero(value: str) -> str:
    """Turn `1.0`, as pandas and spreadsheets may write it, into `1`."""
    match = re.fullmatch(r"(-?\d+)[.,]0{1,2}|(-?\d+)\.0+", value)
    return match[1] or match[2] if match else value


def is_number(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value))


def parse_flag(value: str) -> bool | None:
    return _FLAGS.get(strip_decimal_zero(value).lower())


def is_flag_column(cells: Collection[str]) -> bool:
    values = set(cells) - {""}
    return bool(values) and all(parse_flag(value) is not None for value in values)


def get_distinct_values(values: Collection[str]) -> set[str]:
    """Return the distinct values, without those that may mean "missing"."""
    cells = set(values)
    literal_cells: set[str] = {cell for cell in cells if isinstance(cell, LiteralLabels)}
    return (set(map(strip_decimal_zero, cells)) - MISSING - MAYBE_MISSING) | literal_cells


def reject_equal_numbers(numbers: set[str], location: str) -> None:
    spellings: dict[Decimal, str] = {}
    for number in sorted(numbers):
        if (first := spellings.setdefault(Decimal(number.replace(",", ".")), number)) != number:
            raise DataError(
                f"{location} has the labels '{first}' and '{number}', which are the same number. "
                "Spell them alike if they are one class, or rename one."
            )
