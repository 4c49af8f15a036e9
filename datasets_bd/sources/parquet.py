"""A Parquet file as plain files: its embedded images, and its other columns as a CSV table."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from datasets_bd.sources.file import IMAGE_SUFFIX, MAX_TEXT_BYTES, ClassNamesByColumn

BATCH_ROWS = 32
MAX_COLUMNS = 2000
MAX_FOOTER_STRING_BYTES = 10 * 10**6

_IMAGE_HEADINGS = ("image", "img", "jpg", "png")
_NESTED_LABEL_NAMES = ("category", "categories", "category_id", "label", "labels", "class")

_Members = Iterator[tuple[str, bytes, ClassNamesByColumn | None]]


def read_parquet_members(location: Path) -> _Members:
    """Yield `/NAME` for each image and then `/labels.csv`. Without images, yield only `.csv`.

    Each has its content, and the table has the names of its `ClassLabel` columns.
    Only `BATCH_ROWS` rows are in memory at a time. An invalid file raises OSError.
    """
    try:
        with pq.ParquetFile(
            location,
            buffer_size=2**20,
            pre_buffer=False,
            thrift_string_size_limit=MAX_FOOTER_STRING_BYTES,
        ) as file:
            yield from _iter_members(file)
    except (pa.ArrowException, ValueError, OverflowError, KeyError, csv.Error) as error:
        raise OSError(str(error).partition("\n")[0]) from error


def _iter_members(file: pq.ParquetFile) -> _Members:
    schema = file.schema_arrow
    if len(file.schema) > MAX_COLUMNS:
        raise OSError(f"it has over {MAX_COLUMNS:,} columns")
    embedded = [field.name for field in schema if _is_binary_field(field)]
    image = next((name for name in embedded if name.lower() in _IMAGE_HEADINGS), None)
    images = [image] if image else embedded[:1]
    columns = [field.name for field in schema if _is_value_type(field.type)]
    nested_columns = [
        (field.name, child) for field in schema for child in _find_nested_labels(field.type)
    ]
    class_names = _read_class_names(schema)

    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["path"] * len(images) + columns + [".".join(c) for c in nested_columns])
    used_names: set[str] = set()
    required_columns = [*dict.fromkeys([*images, *columns, *(c for c, _ in nested_columns)])]
    for batch in file.iter_batches(BATCH_ROWS, columns=required_columns, use_threads=False):
        for row in batch.to_pylist():
            cells = [_format_cell(row[column]) for column in columns]
            cells += [_format_cell(_get_child(row[c], child)) for c, child in nested_columns]
            if images:
                value = row[images[0]]
                stored = value if isinstance(value, dict) else {"bytes": value}
                name = str(stored.get("path") or "")
                if stored["bytes"] is not None:  # otherwise the row refers to a file by its path
                    name = _make_unique_name(name, used_names)
                    yield f"/{name}", stored["bytes"], None
                cells.insert(0, name)
            table.writerow(cells)
        if text.tell() > MAX_TEXT_BYTES:
            raise OSError(f"its columns hold over {MAX_TEXT_BYTES // 10**6} MB of text")
    table_name = "/labels.csv" if used_names else ".csv"
    yield table_name, text.getvalue().encode(errors="replace"), class_names


def _is_binary_field(field: pa.Field) -> bool:
    """Bytes, or the `{bytes, path}` that Hugging Face stores an image as."""
    data_type = field.type
    if pa.types.is_struct(data_type) and data_type.get_field_index("bytes") >= 0:
        data_type = data_type.field("bytes").type
    return bool(pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type))


def _is_value_type(data_type: pa.DataType) -> bool:
    """Whether `data_type` is text, a number, or a list of possible labels."""
    types = pa.types
    if types.is_floating(data_type):
        return True
    if _is_list_type(data_type) or types.is_dictionary(data_type):
        data_type = data_type.value_type
    checks = (types.is_string, types.is_large_string, types.is_integer, types.is_boolean)
    return any(check(data_type) for check in checks)


def _is_list_type(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _find_nested_labels(data_type: pa.DataType) -> list[str]:
    """The label fields of a struct or list of structs, such as `category` in a column of boxes."""
    if _is_list_type(data_type):
        data_type = data_type.value_type
    children = data_type if pa.types.is_struct(data_type) else ()
    return [c.name for c in children if c.name in _NESTED_LABEL_NAMES and _is_value_type(c.type)]


def _get_child(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [element[name] for element in value if element]
    return value and value[name]


def _read_class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of each `ClassLabel` column, from the metadata that Hugging Face writes."""
    try:
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        return dict(_iter_class_labels(metadata.get("info", {}).get("features"), ""))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise OSError("its Hugging Face metadata is damaged") from error


def _iter_class_labels(feature: Any, column: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, list):
        yield from _iter_class_labels(feature[0], column)
    elif isinstance(feature, dict) and "_type" not in feature:
        for name, child in feature.items():
            yield from _iter_class_labels(child, f"{column}.{name}".removeprefix("."))
    elif isinstance(feature, dict) and feature["_type"] == "ClassLabel":
        yield column, [str(name) for name in feature["names"]]
    elif isinstance(feature, dict):
        yield from _iter_class_labels(feature.get("feature"), column)


def _format_cell(value: Any) -> str:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)[:1000]


def _make_unique_name(path: str, used_names: set[str]) -> str:
    """Keep the image's own name if possible, since the name may mark it as a duplicate."""
    name = re.split(r"[/\\]", path)[-1].strip(". ")
    if not (IMAGE_SUFFIX.search(name) and name.isprintable()):
        name = f"row{len(used_names)}.jpg"  # the decoder ignores the extension
    while name.casefold() in used_names:
        name = f"row{len(used_names)}-{name}"
    used_names.add(name.casefold())
    return name
