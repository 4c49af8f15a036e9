"""Decode and parse the text files that users write."""

import csv
import io
from collections.abc import Iterator
from functools import partial

from datasets_bd.errors import DataError

NumberedRow = tuple[int, list[str]]
"""The number of a row's first line, and its cells."""


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decode `data`, as UTF-8 by default, without its byte-order mark and with LF line endings.

    Raises UnicodeError for invalid bytes, and for NUL, which UTF-16 yields in any other encoding.
    """
    text = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8").read()
    if "\0" in text:
        raise UnicodeError(f"NUL character in position {text.index('\0')}")
    return text.removeprefix("\ufeff")


def parse_csv(text: str, separator: str, filename: str) -> Iterator[NumberedRow]:
    """Yield the non-empty rows of the result of `decode_text`, with their cells stripped."""
    create_reader = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    stream = io.StringIO(text)
    reader, line_number, offset = create_reader(stream), 1, 0
    try:
        for cells in reader:
            if reader.line_num > line_number:
                # An unclosed quote would merge the following rows into one cell.
                next(create_reader([text[offset : stream.tell()]], strict=True))
            if any(stripped_cells := [cell.strip() for cell in cells]):
                yield line_number, stripped_cells
            line_number, offset = reader.line_num + 1, stream.tell()
    except csv.Error as error:
        raise DataError(
            f"Cannot read {filename}, line {line_number}: {error}. Check its quotes."
        ) from error
