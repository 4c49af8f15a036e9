"""Build a table from an export's records."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from datasets_bd.errors import OptionError
from datasets_bd.layouts.json_records import format_scalar
from datasets_bd.layouts.names import LiteralLabels, get_class_key, parse_split_name
from datasets_bd.layouts.tables.rows import check_cell_count
from datasets_bd.layouts.tables.table_file import ExportMetadata, TableEntry, TableFile
from datasets_bd.sources.exclusion import escape_patterns
from datasets_bd.sources.file import SourceFile

SNIFF_BYTES = 2**16
"""The length of the prefix by which a file's format is recognised."""


@dataclass(frozen=True, slots=True)
class ExportRecord:
    name: str
    """How the export refers to the image."""
    image: SourceFile | None
    cells: dict[str, str]
    """By heading."""


def build_table_file(
    file: SourceFile, records: list[ExportRecord], metadata: ExportMetadata
) -> TableFile:
    """The keys in `metadata` may be headings. Raises OptionError if no record has an image."""
    headings = ["", *dict.fromkeys(heading for record in records for heading in record.cells)]
    check_cell_count(len(records) * (len(headings) + 2), file)
    columns = {
        key: index for index, heading in enumerate(headings) if (key := get_class_key(heading))
    }
    metadata = replace(
        metadata,
        label_keys=[key for key in map(get_class_key, metadata.label_keys) if key in columns],
        region_keys=set(map(get_class_key, metadata.region_keys)),
    )
    table_file = TableFile(
        file, parse_split_name(file.stem), headings, columns, True, False, export=metadata
    )
    for number, record in enumerate(records, start=1):
        if record.image:
            cells = [record.name, *(record.cells.get(heading, "") for heading in headings[1:])]
            table_file.entries.append(TableEntry(table_file, number, cells, record.image))
        else:
            table_file.missing_images.append(f"{record.name[:100] or 'no path'} (record {number})")
    if not table_file.entries:
        example = f", such as '{records[0].name[:100]}'" if records else ""
        raise create_export_error(
            file,
            metadata.tool,
            f"none of its images is in the source{example}",
            "Pass them with it",
        )
    for key, index in columns.items():
        if key not in metadata.region_keys:
            _clear_unanswered_choices(table_file.entries, index)
    return table_file


def create_export_error(file: SourceFile, tool: str, cause: str, remedy: str) -> OptionError:
    return OptionError(
        f"Cannot read the {tool} export {file.path}: {cause}. {remedy}, or leave it out:",
        exclude=escape_patterns(file.path),
    )


@contextmanager
def report_structure_errors(file: SourceFile, tool: str) -> Iterator[None]:
    """Report JSON that lacks a key, or has a value of another type than the format's."""
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        cause = (
            f"it has no {error}" if isinstance(error, KeyError) else "a value has the wrong type"
        )
        raise create_export_error(file, tool, cause, "Export it again") from error


def format_fields(fields: dict[str, Any]) -> dict[str, str]:
    """Return the scalars and the lists of scalars in a JSON object, as cells."""
    cells = {}
    for heading, value in fields.items():
        if not isinstance(value, list | dict):
            cells[heading] = format_scalar(value)
        elif isinstance(value, list) and not any(isinstance(v, list | dict) for v in value):
            cells[heading] = LiteralLabels(map(format_scalar, value))
    return cells


def _clear_unanswered_choices(entries: Iterable[TableEntry], index: int) -> None:
    """Where each image gets one of several classes, an image with none is not labelled yet."""
    rows = [
        (e.cells, cell.names) for e in entries if isinstance(cell := e.cells[index], LiteralLabels)
    ]
    answers = {frozenset(names) for _, names in rows if names}
    if len(answers) > 1 and all(len(names) == 1 for names in answers):
        for cells, names in rows:
            cells[index] = cells[index] if names else ""
