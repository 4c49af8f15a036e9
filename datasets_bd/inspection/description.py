"""Summarize a dataset with counts and contact sheets."""

import io
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from datasets_bd.catalog import open_dataset
from datasets_bd.dataset import Dataset
from datasets_bd.errors import DataError
from datasets_bd.images.decoding import THUMBNAIL_SIZE
from datasets_bd.options import SPLITS, Split, TaskKind
from datasets_bd.splitting.label_arrays import count_images_per_class, has_class
from datasets_bd.store.label_text import describe_label, sort_classes
from datasets_bd.system.atomic import write_atomically
from datasets_bd.system.progress import ProgressCallback

COLUMN_COUNT = 10
STRIPS_PER_SHEET = 50
MAX_GROUPS = 200

Strip = tuple[str, list[int]]
"""A caption and the rows shown under it."""


@dataclass(frozen=True)
class DatasetDescription:
    name: str
    classes: tuple[str, ...]
    counts: dict[str, list[int]]
    """Original images by split, in class order. A multi-label image counts for each class."""
    imbalance: float
    """The size of the largest class divided by that of the smallest."""
    split: str
    audit: dict[str, int]
    notes: list[str]
    contact_sheets: list[Path]
    credit: str | None
    synthetic: bool
    read_as: str | None
    task_kind: TaskKind


def describe_dataset(name: str, *, progress: ProgressCallback | None = None) -> DatasetDescription:
    """Describe a dataset under the default split, and write its contact sheets."""
    dataset = open_dataset(name, progress=progress, min_class_count=1)
    is_original = dataset.manifest.get_int_column("derived") == 0

    def count_per_class(rows: np.ndarray) -> list[int]:
        labels = dataset.labels[rows[is_original[rows]]]
        return [int(n) for n in count_images_per_class(labels, len(dataset.classes))]

    totals = count_per_class(np.flatnonzero(is_original))
    try:
        (partition,) = dataset.partitions(Split(derived=True))
    except DataError as error:  # still draw the sheets, which help to find the cause
        counts, split = {"all": totals}, str(error)
        audit, notes = dataset.record.audit, dataset.record.notes
    else:
        parts = zip(SPLITS, (partition.train, partition.val, partition.test), strict=True)
        counts, split = {part: count_per_class(rows) for part, rows in parts}, partition.description
        audit, notes = partition.audit, partition.notes
    sheets = _draw_contact_sheets(dataset, "classes", _build_class_strips(dataset, is_original))
    sheets += _draw_contact_sheets(dataset, "copies", _build_duplicate_strips(dataset, is_original))
    return DatasetDescription(
        name=dataset.name,
        classes=dataset.classes,
        counts=counts,
        imbalance=max(totals) / max(1, min(totals)),
        split=split,
        audit=audit,
        notes=notes,
        contact_sheets=sheets,
        credit=dataset.credit,
        synthetic=dataset.synthetic,
        read_as=dataset.read_as,
        task_kind=dataset.task_kind,
    )


def _build_class_strips(dataset: Dataset, is_original: np.ndarray) -> list[Strip]:
    """Rows are in the order of their hashes, so a class's first few are a random sample."""
    strips = []
    for label, name in enumerate(dataset.classes):
        rows = np.flatnonzero(is_original & has_class(dataset.labels, label)).tolist()
        strips.append((f"{label + 1}. {name} ({len(rows):,})", rows))
    return strips


def _build_duplicate_strips(dataset: Dataset, is_original: np.ndarray) -> list[Strip]:
    """Groups with several labels first, then those with the most originals."""
    members: dict[int, list[int]] = defaultdict(list)
    for row, group in enumerate(dataset.manifest.get_int_column("group").tolist()):
        members[group].append(row)
    labels = dataset.manifest.format_labels(dataset.classes)

    def list_labels(rows: list[int]) -> list[str]:
        return sort_classes(describe_label(labels[row]) for row in rows)

    groups = sorted(
        (rows for rows in members.values() if len(rows) > 1),
        key=lambda rows: (-len(list_labels(rows)), -is_original[rows].sum(), -len(rows)),
    )
    paths = dataset.manifest.table["path"]
    strips = []
    for rows in groups[:MAX_GROUPS]:
        caption = " / ".join(list_labels(rows))
        strips.append((f"{len(rows):,} images, {caption}: {paths[rows[0]]}", rows))
    return strips


def _draw_contact_sheets(dataset: Dataset, title: str, strips: list[Strip]) -> list[Path]:
    cell_size, caption_height = THUMBNAIL_SIZE + 4, 20
    paths = []
    for page, start in enumerate(range(0, len(strips), STRIPS_PER_SHEET), start=1):
        page_strips = strips[start : start + STRIPS_PER_SHEET]
        sheet = Image.new(
            "RGB",
            (COLUMN_COUNT * cell_size + 4, len(page_strips) * (cell_size + caption_height)),
            "white",
        )
        for index, (text, rows) in enumerate(page_strips):
            top = index * (cell_size + caption_height)
            ImageDraw.Draw(sheet).text((4, top + 2), " ".join(text.split()), "black", font_size=14)
            for column, jpeg in enumerate(dataset.load_thumbnails(rows[:COLUMN_COUNT])):
                sheet.paste(
                    Image.open(io.BytesIO(jpeg)), (4 + column * cell_size, top + caption_height)
                )
        paths.append(dataset.directory / f"{title}-{page}.png")
        with write_atomically(paths[-1]) as temporary_path:
            sheet.save(temporary_path, "PNG", compress_level=1)
    return paths
