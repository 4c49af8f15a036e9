"""The manifest: one row per image, in pixel-array order (originals first, then by digest)."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from datasets_bd.options import LABEL_SEPARATOR, TaskKind
from datasets_bd.system.atomic import write_atomically

MANIFEST_VERSION = 1
"""Part of the content hash, which runs depend on."""

Rows = NDArray[np.int64]

SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        ("digest", pa.binary(32)),  # SHA-256 of the file
        ("label", pa.int64()),
        ("group", pa.int64()),  # the lowest row of its group
        ("given", pa.int64()),  # the source's own split, or -1
        ("derived", pa.int64()),  # 1 or 0
        ("parents", pa.list_(pa.int64())),  # the originals that a derived image was traced to
        ("source_label", pa.string()),  # null unless the user has corrected the label
        ("duplicate_id", pa.int64()),  # the lowest row with near-identical pixels
    ],
    metadata={"format_version": str(MANIFEST_VERSION)},
)
SCHEMAS: dict[TaskKind, pa.Schema] = {
    "multiclass": SCHEMA,
    "multilabel": SCHEMA.set(
        SCHEMA.get_field_index("label"), pa.field("label", pa.list_(pa.int64()))
    ),
}
"""In a multi-label manifest, `label` lists the image's class indices in ascending order."""


@dataclass(frozen=True)
class GroupColumns:
    """The columns of the user's table that define groups."""

    headings: Sequence[str] = ()
    sparse: str | None = None
    """The heading of an identifier column that is blank for most images."""

    def to_metadata(self) -> dict[bytes, bytes]:
        return {b"group_columns": json.dumps(asdict(self)).encode()}


@dataclass(frozen=True)
class ImageManifest:
    table: pa.Table

    def __len__(self) -> int:
        return len(self.table)

    def get_int_column(self, column: str) -> Rows:
        return _to_int64_array(self.table[column].chunk(0))

    @property
    def task_kind(self) -> TaskKind:
        return "multilabel" if pa.types.is_list(self.table["label"].type) else "multiclass"

    def get_labels(self) -> Rows:
        """Return each row's class index, or for multi-label data a 0/1 [rows, classes] matrix."""
        if self.task_kind == "multiclass":
            return self.get_int_column("label")
        rows, class_indices = self._get_list_pairs("label")
        # Every class of a dataset occurs in its manifest.
        matrix = np.zeros((len(self), class_indices.max(initial=-1) + 1), np.int64)
        matrix[rows, class_indices] = 1
        return matrix

    def format_labels(self, classes: Sequence[str]) -> list[str]:
        """Return each row's label as text."""
        labels = self.table["label"].to_pylist()
        if self.task_kind == "multiclass":
            return [classes[index] for index in labels]
        return [LABEL_SEPARATOR.join(classes[index] for index in indices) for indices in labels]

    @property
    def source_labels(self) -> list[str | None]:
        """Each row's label in the source, or None unless it has been corrected."""
        return list(self.table["source_label"].to_pylist())

    def get_duplicate_ids(self) -> Rows:
        """For each row, the lowest row that is the same image, possibly resized or re-encoded."""
        return self.get_int_column("duplicate_id")

    def get_group_columns(self) -> GroupColumns:
        metadata = self.table.schema.metadata or {}
        return GroupColumns(**json.loads(metadata.get(b"group_columns", b"{}")))

    def get_parent_pairs(self) -> tuple[Rows, Rows]:
        """Return parallel arrays of derived rows and the original rows that they were traced to."""
        return self._get_list_pairs("parents")

    def _get_list_pairs(self, column: str) -> tuple[Rows, Rows]:
        """Flatten a column of lists into parallel arrays of rows and values."""
        lists = self.table[column].chunk(0)
        rows = np.repeat(np.arange(len(self)), np.diff(np.from_dlpack(lists.offsets)))
        return rows, _to_int64_array(lists.values)

    def compute_content_hash(self, classes: Sequence[str], white: int | None) -> str:
        """Hash the digests, labels, groups, source split, parent rows and white level."""
        digest = hashlib.sha256(repr((MANIFEST_VERSION, list(classes))).encode())
        digest.update(b"".join(self.table["digest"].to_pylist()))
        for array in (
            self.get_labels(),
            *map(self.get_int_column, ("group", "given", "derived")),
            *self.get_parent_pairs(),
        ):
            digest.update(array.astype("<i8").tobytes())
        if white not in (None, 2**16 - 1):
            digest.update(f"white {white}".encode())
        return digest.hexdigest()[:16]


def write_table(table: pa.Table, path: Path) -> None:
    with (
        write_atomically(path, locked=True) as temporary_path,
        pa.ipc.new_file(str(temporary_path), table.schema) as writer,
    ):
        writer.write_table(table.combine_chunks())


def _to_int64_array(array: pa.Array) -> Rows:
    """Arrow's own `to_numpy` imports pandas, which takes longer than opening a dataset."""
    return np.array(np.from_dlpack(array), np.int64) if len(array) else np.empty(0, np.int64)
