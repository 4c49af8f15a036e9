"""Compute a build's manifest and record from a source index and the corrections. Reads no file."""

from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from datasets_bd.builtin_registry import BUILTIN
from datasets_bd.duplicates import DuplicateGroups, group_duplicates
from datasets_bd.errors import format_truncated_list
from datasets_bd.images.bit_depth import describe_depth_conflict, describe_scale
from datasets_bd.layouts import ImageListing, LabelledImage
from datasets_bd.layouts.builtin import format_count_comparison
from datasets_bd.preparation.corrections.matching import CorrectedListing
from datasets_bd.preparation.source_index import SourceIndex
from datasets_bd.store.label_text import sort_classes, split_label
from datasets_bd.store.manifest import SCHEMAS, ImageManifest
from datasets_bd.store.records import READER_VERSION, DatasetOrigin, DatasetRecord


@dataclass(frozen=True)
class ManifestRows:
    """The retained, readable images in manifest order."""

    listing: ImageListing
    digests: list[bytes]
    image_ids: list[int]

    @property
    def classes(self) -> list[str]:
        return sort_classes(self.listing.get_classes())


def get_sort_key(item: LabelledImage, digest: bytes | str) -> tuple[bool, str, str, int]:
    """Order images by content, originals first. A label only orders identical files."""
    return item.derived, repr(digest), item.label, item.source_split


def select_rows(
    corrected: CorrectedListing, digests: list[bytes | str], image_ids: list[int | str]
) -> ManifestRows:
    """Sort the items and skip the unreadable ones. The lists are those of `SourceIndex`."""
    rows = ManifestRows(deepcopy(replace(corrected.listing, items=[])), [], [])
    indexed_items = zip(corrected.source_indices, corrected.listing.items, strict=True)
    for index, item in sorted(indexed_items, key=lambda p: get_sort_key(p[1], digests[p[0]])):
        digest, image_id = digests[index], image_ids[index]
        if isinstance(digest, str) or isinstance(image_id, str):
            rows.listing.record_skipped("unreadable files", [f"{item.file.path} ({image_id})"])
        else:
            rows.listing.items.append(item)
            rows.digests.append(digest)
            rows.image_ids.append(image_id)
    return rows


def assemble_build(
    directory: Path,
    named: bool,
    index: SourceIndex,
    corrected: CorrectedListing,
    rows: ManifestRows,
) -> tuple[DatasetRecord, ImageManifest]:
    """Return the record and the manifest of a build in `directory`."""
    listing, classes = rows.listing, rows.classes
    duplicates = group_duplicates(listing, rows.image_ids, index.comparisons)
    manifest = _build_manifest(rows, duplicates, index.origin)
    record = DatasetRecord(
        name=directory.parent.name,
        named=named,
        origin=index.origin,
        fingerprint=index.fingerprint,
        build=directory.name,
        content=manifest.compute_content_hash(classes, index.white),
        classes=classes,
        images=len(manifest),
        audit={"unreadable files": 0}
        | listing.count_skipped()
        | {"label conflicts": len(duplicates.conflicts)},
        notes=_format_notes(rows, duplicates, index),
        read_as=listing.read_as,
        white=index.white,
        depth_conflict=describe_depth_conflict(index.peaks) or "",
        reader_version=READER_VERSION,
        corrections_stamp=corrected.stamp,
        removed_images=[list(image) for image in corrected.removed_images],
        task_kind=listing.task_kind,
        disagreements={
            index.origin.shorten_path(item.file.path): listing.disagreements[item.file.path]
            for item in listing.items
            if item.file.path in listing.disagreements
        },
    )
    return record, manifest


def _build_manifest(
    rows: ManifestRows, duplicates: DuplicateGroups, origin: DatasetOrigin
) -> ImageManifest:
    items, task_kind = rows.listing.items, rows.listing.task_kind
    class_indices = {name: index for index, name in enumerate(rows.classes)}
    labels = [[class_indices[name] for name in split_label(i.label, task_kind)] for i in items]
    columns = {
        "path": [origin.shorten_path(item.file.path) for item in items],
        "digest": rows.digests,
        "label": labels if task_kind == "multilabel" else [index for (index,) in labels],
        "group": duplicates.groups,
        "given": [item.source_split for item in items],
        "derived": [int(item.derived) for item in items],
        "parents": duplicates.parents,
        "source_label": [item.source_label for item in items],
        "duplicate_id": duplicates.duplicate_ids,
    }
    schema = SCHEMAS[task_kind]
    schema = schema.with_metadata(schema.metadata | rows.listing.group_columns.to_metadata())
    return ImageManifest(pa.table(columns, schema))


def _format_notes(rows: ManifestRows, duplicates: DuplicateGroups, index: SourceIndex) -> list[str]:
    items, origin, notes = rows.listing.items, index.origin, rows.listing.format_notes()

    def format_row(row: int) -> str:
        return f"{origin.shorten_path(items[row].file.path)} ({items[row].label or 'no class'})"

    if rows.listing.task_kind == "multilabel":
        notes.insert(0, _describe_multilabel(items, origin))
    if conflicts := sorted(" = ".join(map(format_row, group)) for group in duplicates.conflicts):
        notes.append(
            f"The same image has different labels ({len(conflicts):,}); each stays in "
            f"one split, with both labels: {format_truncated_list(conflicts, 20)}."
        )
    if index.white:
        notes.append(describe_scale(index.peaks, index.white))
    if origin.layout and not origin.synthetic:
        derived_count = sum(item.derived for item in items)
        count_summary = format_count_comparison(
            BUILTIN[origin.layout], rows.classes, len(items) - derived_count, derived_count
        )
        notes.insert(0, count_summary)
    return notes


def _describe_multilabel(items: list[LabelledImage], origin: DatasetOrigin) -> str:
    """Name an example, since one repeated row of a table is enough to make a source multi-label."""
    originals = [item for item in items if not item.derived]
    paths = [item.file.path for item in originals if split_label(item.label, "multilabel")[1:]]
    example = f", such as {origin.shorten_path(min(paths))}" if paths else ""
    return (
        f"Multi-label: {len(paths):,} of {len(originals):,} images "
        f"{'has' if len(paths) == 1 else 'have'} several classes{example}. "
        "For one class against the rest, give --positive CLASS."
    )
