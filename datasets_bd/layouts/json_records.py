"""The records and values of a JSON or JSON Lines file, streamed."""

import codecs
from collections.abc import Collection, Iterator
from typing import Any

import ijson

from datasets_bd.errors import DataError
from datasets_bd.layouts.names import LiteralLabels
from datasets_bd.sources.file import READ_ERRORS, SourceFile

MAX_BYTES = 10**9
MAX_DEPTH = 32
MAX_LIST_LENGTH = 10_000

_START_EVENTS = frozenset({"start_map", "start_array"})
_END_EVENTS = frozenset({"end_map", "end_array"})


def read_json_records(
    file: SourceFile, object_keys: Collection[str] = ()
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each record as text, with the top-level key of its list, if it has one.

    Records are the lines of JSON Lines, the objects of a top-level list or of the lists in a
    top-level object, and such an object's `"file": "label"` and `"file": ["label"]` pairs. A list
    of labels becomes `LiteralLabels`, and anything deeper is skipped. Each value of an object
    under one of the top-level `object_keys` is a record too.
    """
    is_json_lines = not file.name.lower().endswith(".json")
    record_depth, section, key = 1, "", ""
    record: dict[str, str] | None = None
    labels: list[str] | None = None  # of the current array, while it could be a list of labels
    for event, value, depth in _iter_parser_events(file, is_json_lines):
        if event in _START_EVENTS:
            if depth == 1:
                record_depth = 2 if event == "start_array" else 1 if is_json_lines else 3
            if depth == record_depth:
                record = {} if event == "start_map" else None
            is_value = (
                (depth, record_depth) == (2, 3) if record is None else depth == record_depth + 1
            )
            labels = [] if is_value and event == "start_array" else None
        elif event in _END_EVENTS:
            if labels is not None and record is not None:
                record[key] = LiteralLabels(labels)
            elif labels is not None:
                yield "", {"file": section, "label": LiteralLabels(labels)}
            elif depth == record_depth and record is not None:
                yield section, record
                record = None
            labels = None
        elif event == "map_key":
            if depth == record_depth or (depth, record_depth) == (2, 3):
                key = value
            elif depth == 1:
                section = value
        elif labels is not None:
            labels.append(format_scalar(value))
            is_label = event == "string" or record is None or key.startswith("label")
            if not is_label or len(labels) > MAX_LIST_LENGTH:
                labels = None
        elif record is None:
            if (depth, record_depth) == (1, 3):
                yield "", {"file": section, "label": format_scalar(value)}
            elif (depth, record_depth) == (2, 3) and section in object_keys:
                yield section, {key: format_scalar(value)}
        elif depth == record_depth:
            record[key] = format_scalar(value)


def read_json_values(file: SourceFile, prefix: str = "") -> Iterator[Any]:
    """Yield the values at ijson's `prefix`: `item` for the elements of a top-level list."""
    events = ((event, value) for event, value, _ in _iter_parser_events(file, False))
    yield from ijson.items(ijson.parse(events), prefix)


def format_scalar(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _iter_parser_events(file: SourceFile, is_json_lines: bool) -> Iterator[tuple[str, Any, int]]:
    """Yield each event with its value, and the depth of the container that it opens or is in."""
    if file.size > MAX_BYTES:
        raise DataError(f"{file.path} is over the limit of {MAX_BYTES // 10**9} GB for JSON.")
    bom_length = len(codecs.BOM_UTF8) if file.read_bytes(3) == codecs.BOM_UTF8 else 0
    depth = 0
    try:
        with file.open() as stream:
            stream.read(bom_length)
            events = ijson.basic_parse(stream, multiple_values=is_json_lines, use_float=True)
            for event, value in events:
                if event in _START_EVENTS:
                    depth += 1
                    if depth > MAX_DEPTH:
                        break
                yield event, value, depth
                if event in _END_EVENTS:
                    depth -= 1
    except (ijson.JSONError, ValueError, *READ_ERRORS) as error:
        cause = str(error).partition("\n")[0].rstrip(".")[:80]
        raise DataError(f"{file.path} is not valid JSON in UTF-8: {cause}.") from error
    if depth > MAX_DEPTH:
        raise DataError(f"{file.path} is nested over {MAX_DEPTH} levels deep.")
