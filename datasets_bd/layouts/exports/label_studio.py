"""Label Studio's JSON, JSON-MIN, CSV and TSV exports, as one record for each annotation.

The columns are the task's data, and the results of each control of the labelling interface.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from datasets_bd.errors import DataError, format_truncated_list
from datasets_bd.layouts.exports.records import (
    SNIFF_BYTES,
    ExportRecord,
    build_table_file,
    create_export_error,
    format_fields,
    report_structure_errors,
)
from datasets_bd.layouts.json_records import format_scalar, read_json_values
from datasets_bd.layouts.label_studio_paths import TaskImageResolver
from datasets_bd.layouts.names import LiteralLabels, get_class_key, parse_split_name
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables.columns import LABEL_KEYS
from datasets_bd.layouts.tables.table_file import ExportMetadata, TableFile
from datasets_bd.sources.file import IMAGE_SUFFIX, SourceFile
from datasets_bd.sources.text import parse_csv

_TOOL = "Label Studio"
_MARKER_KEYS = {"annotationid", "annotator", "leadtime"}
_BOOKKEEPING_KEYS = {*_MARKER_KEYS, "id", "createdat", "updatedat", "agreement", "history"}
_USUAL_CONTROL_KEYS = {"choice", "choices", *LABEL_KEYS}
_CSV_MARKERS = (rb"(?i)annotation.?id", rb"(?i)annotator", rb"(?i)lead.?time")
_JSON_MARKER = re.compile(
    rb'"(from_name|annotation_id|completed_by|total_annotations)"\s*:|"result"\s*:\s*\[|"annotations"\s*:\s*\[\s*\]'
)


@dataclass
class _Controls:
    """The controls that the results come from. Each set holds their names."""

    labelled: dict[str, None] = field(default_factory=dict)
    """Those whose results are classes, in order."""
    regional: set[str] = field(default_factory=set)
    unsupported: dict[str, str] = field(default_factory=dict)
    """The type of each control whose results are not classes."""

    def parse_results(
        self, name: str, values: list[Any], result_type: str = ""
    ) -> LiteralLabels | None:
        """Return the classes in the `value` objects of one control, if it has classes."""
        names: list[str] = []
        for value in values:
            if isinstance(value, str):
                names.append(value)
            elif "taxonomy" in value:
                names += ("/".join(path) for path in value["taxonomy"])
            elif key := next((k for k in value if k == "choices" or k.endswith("labels")), None):
                names += map(format_scalar, list.copy(value[key]))
                if key != "choices" or not {"x", "points"}.isdisjoint(value):
                    self.regional.add(name)
            else:
                self.unsupported[name] = result_type or next(iter(value), "empty")
                return None
        self.labelled[name] = None
        return LiteralLabels(dict.fromkeys(names))


def is_export(file: SourceFile, resolver: ImageResolver) -> bool:
    name = file.name.lower()
    if name.endswith((".csv", ".tsv")):
        prefix = file.read_ascii_prefix(2048)
        return all(re.search(marker, prefix) for marker in _CSV_MARKERS)
    if not (name.endswith(".json") and _JSON_MARKER.search(prefix := file.read_bytes(SNIFF_BYTES))):
        return False
    try:
        first = next(read_json_values(file, "item"), None)
    except DataError:  # it is reported when it is read
        return True
    if not isinstance(first, dict):
        return False
    return _is_task(first) or set(map(get_class_key, first)) >= _MARKER_KEYS


def read_export(file: SourceFile, resolver: ImageResolver) -> TableFile:
    controls = _Controls()
    with report_structure_errors(file, _TOOL):
        items = (
            read_json_values(file, "item")
            if file.name.lower().endswith(".json")
            else _read_csv(file)
        )
        first = list(islice(items, 1))
        is_complete = any(map(_is_task, first))
        parse_item = _parse_task if is_complete else _parse_flat_record
        rows = [row for item in chain(first, items) for row in parse_item(item, controls)]
    unsupported = format_truncated_list(f"'{n}' ({t})" for n, t in controls.unsupported.items())
    if not any(is_annotated for is_annotated, _ in rows):
        cause = "no task has an annotation, and predictions are not labels"
        raise create_export_error(file, _TOOL, cause, "Annotate the tasks")
    image_heading = _find_image_heading([cells for _, cells in rows], file)
    headings = {h: None for _, cells in rows for h in cells if h != image_heading}
    label_headings = [
        h
        for h in headings
        if h in controls.labelled or (not is_complete and get_class_key(h) in _USUAL_CONTROL_KEYS)
    ]
    has_results = any(cells.get(h) for _, cells in rows for h in label_headings or headings)
    if not has_results or (is_complete and not label_headings):
        cause = f"it has only results of {unsupported}" if unsupported else "its results are empty"
        raise create_export_error(
            file, _TOOL, cause, "Label with Choices, Taxonomy or region labels"
        )
    task_resolver, split = TaskImageResolver(resolver), parse_split_name(file.stem)
    records = []
    for is_annotated, cells in rows:
        url = cells.pop(image_heading, "")
        for heading in label_headings:
            cell = cells.get(heading)
            if not isinstance(cell, LiteralLabels):  # a single choice is exported as plain text
                cells[heading] = LiteralLabels([cell or ""]) if is_annotated else ""
        records.append(ExportRecord(url, task_resolver.find_image(url, file, split), cells))
    notes = [f"The results of {unsupported} in {file.name} are not classes, and are not used."]
    metadata = ExportMetadata(
        _TOOL, label_headings, controls.regional, True, notes if unsupported else ()
    )
    return build_table_file(file, records, metadata)


def _is_task(item: dict[str, Any]) -> bool:
    return isinstance(item.get("data"), dict) and ("annotations" in item or "completions" in item)


def _parse_task(task: dict[str, Any], controls: _Controls) -> Iterator[tuple[bool, dict[str, str]]]:
    """Yield whether each row is an annotation, and its cells. A ground truth is the only vote."""
    annotations = [
        annotation
        for annotation in task.get("annotations") or task.get("completions") or ()
        if not (annotation.get("was_cancelled") or annotation.get("skipped"))
    ]
    data = format_fields(task["data"])
    if not annotations:
        yield False, data
    for annotation in [a for a in annotations if a.get("ground_truth")] or annotations:
        values: dict[tuple[str, str], list[Any]] = defaultdict(list)
        for result in annotation.get("result") or ():
            if "from_name" in result:  # a relation between regions has none
                values[str.strip(result["from_name"]), result.get("type")].append(result["value"])
        cells = dict(data)
        for (name, result_type), control_values in values.items():
            if (labels := controls.parse_results(name, control_values, result_type)) is not None:
                cells[name] = labels
        yield True, cells


def _parse_flat_record(
    record: dict[str, Any], controls: _Controls
) -> Iterator[tuple[bool, dict[str, str]]]:
    """Parse a record of JSON-MIN or CSV, which does not say which of its fields are results."""
    cells: dict[str, str] = {}
    is_annotated = False
    for heading, value in record.items():
        key = get_class_key(heading)
        is_annotated |= key == "annotationid" and bool(value)
        if key in _BOOKKEEPING_KEYS:
            continue
        values = value if isinstance(value, list) else [value]
        if not any(isinstance(element, dict) for element in values):
            cells |= format_fields({heading: value})
        elif (labels := controls.parse_results(heading, values)) is not None:
            cells[heading] = labels
    yield is_annotated, cells


def _read_csv(file: SourceFile) -> Iterator[dict[str, Any]]:
    """Yield each row by heading, with the cells that hold JSON parsed."""
    text = file.read_text()
    for separator in ",;\t|":
        rows = parse_csv(text, separator, file.path)
        with suppress(DataError):
            headers = (cells for _, cells in islice(rows, 20))
            if header := next(
                (c for c in headers if {*map(get_class_key, c)} >= _MARKER_KEYS), None
            ):
                break
    else:
        raise create_export_error(file, _TOOL, "its header is damaged", "Export it again")
    for line_number, cells in rows:
        if any(cells[len(header) :]):
            raise DataError(
                f"{file.path}, line {line_number}, has more cells than the header. Put quotes "
                "around a value that holds the separator."
            )
        if cells != header:
            yield {h: _parse_json_cell(cell) for h, cell in zip(header, cells, strict=False) if h}


def _parse_json_cell(cell: str) -> Any:
    if cell.startswith(('{"', "[{", '["', "[]")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _find_image_heading(rows: list[dict[str, str]], file: SourceFile) -> str:
    """The field of the task's data that holds the image's path or URL."""
    sample = rows[:200]
    headings = {
        heading: None
        for cells in sample
        for heading, cell in cells.items()
        if IMAGE_SUFFIX.search(cell) or IMAGE_SUFFIX.search(cell.partition("?")[0])
    }
    heading = "image" if any("image" in cells for cells in sample) else next(iter(headings), None)
    image_cells = [cells.get(heading or "") for cells in sample]
    if heading is None or any(isinstance(c, LiteralLabels) and c.names[1:] for c in image_cells):
        cause = "its tasks do not each have one image"
        raise create_export_error(file, _TOOL, cause, "Export a project of single images")
    return heading
