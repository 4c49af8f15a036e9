"""FiftyOne's `labels.json` of classifications or detections, and its own `samples.json`."""

import re
from typing import Any

from datasets_bd.layouts.exports.records import (
    SNIFF_BYTES,
    ExportRecord,
    build_table_file,
    create_export_error,
    format_fields,
    report_structure_errors,
)
from datasets_bd.layouts.json_records import format_scalar, read_json_values
from datasets_bd.layouts.names import LiteralLabels, is_split_name
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables.table_file import ExportMetadata, TableFile
from datasets_bd.layouts.tables.values import strip_decimal_zero
from datasets_bd.sources.file import SourceFile

_TOOL = "FiftyOne"
_LABELS_MARKER = re.compile(
    rb'\W*\{\s*("classes"\s*:\s*(null|\[.*?\])\s*,\s*)?"labels"\s*:\s*\{', re.DOTALL
)
_SAMPLES_MARKER = re.compile(
    rb'\W*\{\s*"samples"\s*:\s*\[.*"filepath".*"_(cls|media_type)"', re.DOTALL
)
_MANIFEST_MARKER = re.compile(rb'"eta\.core\.datasets[\w.]*\.LabeledImageDataset"')
_LIST_KEYS = {
    "Classifications": "classifications",
    "Detections": "detections",
    "Polylines": "polylines",
    "Keypoints": "keypoints",
}


def is_export(file: SourceFile, resolver: ImageResolver) -> bool:
    if not file.name.lower().endswith(".json"):
        return False
    prefix = file.read_bytes(16 * SNIFF_BYTES)  # the list of classes comes first
    if match := _LABELS_MARKER.match(prefix):
        # Without `classes`, it could be another program's object of class names.
        data_prefix = f"{file.directory}/data/"
        return bool(match[1]) or any(
            image.path.startswith(data_prefix) for image in resolver.images
        )
    return bool(
        _SAMPLES_MARKER.match(prefix[:SNIFF_BYTES])
        or _MANIFEST_MARKER.search(prefix, 0, SNIFF_BYTES)
    )


def read_export(file: SourceFile, resolver: ImageResolver) -> TableFile:
    prefix = file.read_bytes(SNIFF_BYTES)
    if _MANIFEST_MARKER.search(prefix):
        cause = "it is a FiftyOneImageLabelsDataset"
        raise create_export_error(file, _TOOL, cause, "Export it as a FiftyOneDataset")
    with report_structure_errors(file, _TOOL):
        return (_read_samples if _SAMPLES_MARKER.match(prefix) else _read_labels)(file, resolver)


def _read_labels(file: SourceFile, resolver: ImageResolver) -> TableFile:
    """Each label is a name, an index into `classes`, an object with one, a list or null."""
    (document,) = read_json_values(file)
    classes = document.get("classes") or []
    names_by_index = {str(index): format_scalar(name) for index, name in enumerate(classes)}

    def get_class_name(target: Any) -> str:
        label = target["label"] if isinstance(target, dict) else target
        if isinstance(label, list | dict):
            raise TypeError
        name = strip_decimal_zero(format_scalar(label))
        is_index = not isinstance(label, str) or (name.isdecimal() and label not in classes)
        if not (classes and is_index):
            return format_scalar(label)
        if name not in names_by_index:
            cause = f"it has the label {label}, but `classes` has {len(classes)} names"
            raise create_export_error(file, _TOOL, cause, "Correct it")
        return names_by_index[name]

    records, has_boxes = [], False
    for name, value in document["labels"].items():
        targets = value if isinstance(value, list) else [value]
        has_boxes |= any(
            isinstance(target, dict) and "bounding_box" in target for target in targets
        )
        cell = "" if value is None else LiteralLabels(map(get_class_name, targets))
        image = resolver.find_image(f"data/{name}", file) or resolver.find_image(name, file)
        records.append(ExportRecord(name, image, {"ground_truth": cell}))
    headings = ["ground_truth"]
    return build_table_file(file, records, ExportMetadata(_TOOL, headings, headings * has_boxes))


def _read_samples(file: SourceFile, resolver: ImageResolver) -> TableFile:
    """Each label field is a column. A sample's tag such as `train` gives its split."""
    records = []
    label_types: dict[str, str] = {}
    for sample in read_json_values(file, "samples.item"):
        name, tags = str.strip(sample.pop("filepath")), sample.get("tags") or []
        cells = format_fields({k: v for k, v in sample.items() if not k.startswith("_")})
        for heading, value in sample.items():
            label_type = value.get("_cls") if isinstance(value, dict) else None
            if label_type == "Classification" or label_type in _LIST_KEYS:
                labels = (
                    value.get(_LIST_KEYS[label_type], []) if label_type in _LIST_KEYS else [value]
                )
                cells[heading] = LiteralLabels(
                    format_scalar(label.get("label")) for label in labels
                )
                label_types[heading] = label_type
        if split_tags := list(filter(is_split_name, tags)):
            cells.setdefault("split", split_tags[0])
        records.append(ExportRecord(name, resolver.find_image(name, file), cells))
    label_headings = ["ground_truth"] if "ground_truth" in label_types else list(label_types)
    region_headings = [
        h for h, name in label_types.items() if not name.startswith("Classification")
    ]
    return build_table_file(file, records, ExportMetadata(_TOOL, label_headings, region_headings))
