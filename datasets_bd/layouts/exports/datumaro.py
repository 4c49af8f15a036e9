"""Datumaro's own JSON, which CVAT also exports: `categories`, and `items` with annotations."""

import re
from typing import Any

from datasets_bd.layouts.exports.records import (
    SNIFF_BYTES,
    ExportRecord,
    build_table_file,
    create_export_error,
    report_structure_errors,
)
from datasets_bd.layouts.json_records import format_scalar, read_json_values
from datasets_bd.layouts.names import LiteralLabels, parse_split_name
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables.table_file import ExportMetadata, TableFile
from datasets_bd.sources.file import SourceFile

_TOOL = "Datumaro"
_MARKER = re.compile(rb'"categories"\s*:\s*\{\s*"label"\s*:\s*\{')


def is_export(file: SourceFile, resolver: ImageResolver) -> bool:
    return file.name.lower().endswith(".json") and bool(
        _MARKER.search(file.read_bytes(SNIFF_BYTES))
    )


def read_export(file: SourceFile, resolver: ImageResolver) -> TableFile:
    """The columns are `tag` and `shape`, as for CVAT. The file is named after its subset."""
    records, split = [], parse_split_name(file.stem)
    with report_structure_errors(file, _TOOL):
        labels: Any = next(read_json_values(file, "categories.label.labels"), [])
        names = {index: format_scalar(label["name"]) for index, label in enumerate(labels)}
        for item in read_json_values(file, "items.item"):
            classes: dict[str, set[str]] = {"tag": set(), "shape": set()}
            for annotation in item.get("annotations", ()):
                if (class_id := annotation.get("label_id")) is not None:
                    classes["tag" if annotation["type"] == "label" else "shape"].add(
                        names[class_id]
                    )
            name = format_scalar(item["id"])
            image = resolver.find_image(name, file, split, [file.stem])
            records.append(
                ExportRecord(name, image, {k: LiteralLabels(sorted(v)) for k, v in classes.items()})
            )
    kinds = [k for k in ("tag", "shape") if any(r.cells[k] != LiteralLabels([]) for r in records)]
    if not kinds:
        raise create_export_error(file, _TOOL, "no item has a label", "Annotate them")
    return build_table_file(file, records, ExportMetadata(_TOOL, kinds, ["shape"]))
