"""Migrate corrections of format 1, `datasets/NAME/corrections.json`, into the shared index."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from datasets_bd.errors import CorruptDatasetError, ReadOnlyError
from datasets_bd.preparation.corrections.label_spaces import take_snapshot
from datasets_bd.preparation.corrections.matching import list_source_images
from datasets_bd.preparation.corrections.storage import (
    Correction,
    LabelSnapshot,
    SourceImage,
    list_unmigrated_files,
    lock_corrections,
    parse_corrections,
    read_index,
    write_corrections,
)
from datasets_bd.store.build_files import read_manifest
from datasets_bd.store.records import read_record


def migrate_corrections() -> list[Correction]:
    """Add the files to the index, rename them, and return every correction.

    A read-only home is migrated in memory only.
    """
    with suppress(ReadOnlyError, PermissionError), lock_corrections():
        paths = _list_files()
        write_corrections(*merge_corrections(read_index()))
        for path in paths:
            path.replace(path.with_name("corrections-migrated.json"))
    return merge_corrections(read_index())[0]


def merge_corrections(indexed: list[Correction]) -> tuple[list[Correction], list[LabelSnapshot]]:
    """Return `indexed` followed by the corrections of format 1, and the latter's snapshots."""
    corrections, snapshots = list(indexed), []
    for path in _list_files():
        converted, snapshot = _convert_file(path)
        corrections += converted
        snapshots += [snapshot] if snapshot else []
    return list(dict.fromkeys(corrections)), snapshots  # a killed migration leaves duplicates


def _list_files() -> list[Path]:
    """Oldest first, so that the latest decision on an image wins."""
    modified_times = {}
    for path in list_unmigrated_files():
        with suppress(FileNotFoundError):
            modified_times[path] = path.stat().st_mtime
    return sorted(modified_times, key=lambda path: (modified_times[path], path))


def _parse_row(row: dict[str, Any]) -> Correction:
    return Correction(row["digest"], row["source_label"], row["path"], row["label"], snapshot_id="")


def _convert_file(path: Path) -> tuple[list[Correction], LabelSnapshot | None]:
    """The snapshot comes from the dataset's build, so a removed or damaged dataset has none."""
    corrections, name = parse_corrections(path, _parse_row), path.parent.name
    try:
        record = read_record(name)
        images = list_source_images(record, read_manifest(record)) if record else []
    except CorruptDatasetError:
        record = None
    if record is None:
        # An identical file may be retained under another label, which "" stands for.
        fields: dict[str, Any] = {"snapshot_id": f"format-1-{name}", "retained_labels": ("",)}
        return [replace(row, **fields) for row in corrections], None

    classes = {image.label for image in images}
    labels: defaultdict[str, list[str]] = defaultdict(list)
    for image in images:
        labels[image.digest].append(image.label)
    images += [
        SourceImage(row.digest, row.source_label, row.path)
        for row in corrections
        if row.label is None
    ]
    snapshot = take_snapshot(images, record.origin.reading, record.task_kind)
    snapshot_id, converted = snapshot.compute_id(), []
    for row in corrections:
        correction = replace(row, snapshot_id=snapshot_id)
        other_labels = tuple(label for label in labels[row.digest] if label != row.source_label)
        if row.label is None:
            correction = replace(correction, retained_labels=other_labels)
        elif row.source_label not in classes and other_labels:  # its class was renamed
            label = other_labels[0] if row.label == row.source_label else row.label
            correction = replace(correction, source_label=other_labels[0], label=label)
        converted.append(correction)
    return converted, snapshot
