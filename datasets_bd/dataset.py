"""A prepared dataset: the interface that training uses."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from datasets_bd.builtin_registry import BUILTIN
from datasets_bd.errors import CorruptDatasetError
from datasets_bd.options import Fit, Split, TaskKind
from datasets_bd.sources.traversal import walk_directory
from datasets_bd.splitting.partition import Partition, make_partitions
from datasets_bd.store.build_files import (
    get_pixels_filename,
    read_manifest,
    read_thumbnails,
    validate_pixel_array,
)
from datasets_bd.store.leases import BuildLease, acquire_lease
from datasets_bd.store.manifest import ImageManifest, Rows
from datasets_bd.store.records import DatasetRecord, acquire_lock
from datasets_bd.store.shared_pixels import list_pixel_arrays, materialize_pixels
from datasets_bd.system.parallel import count_usable_cores
from datasets_bd.system.progress import ProgressCallback


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    content_hash: str
    """A hash of the images, labels, groups and source split, but not of any name or path."""
    classes: tuple[str, ...]
    task_kind: TaskKind
    builtin: bool
    synthetic: bool
    credit: str | None
    read_as: str | None
    """How the source was read, such as "class folders"."""
    white: int | None
    """The white level of its 16-bit images, if it has any. Pass it to `decode`."""
    labels: Rows = field(repr=False)
    """Each manifest row's index into `classes`, or for multi-label data a 0/1 row over them."""
    directory: Path = field(repr=False)
    record: DatasetRecord = field(repr=False)
    manifest: ImageManifest = field(repr=False)
    lease: BuildLease = field(repr=False)
    """Keeps `directory` on disk while this object lives, even if the dataset is replaced."""

    @classmethod
    def from_record(cls, record: DatasetRecord) -> "Dataset":
        build_lease = acquire_lease(record.directory)
        manifest = read_manifest(record)
        origin = record.origin
        builtin = BUILTIN[origin.layout] if origin.layout and not origin.synthetic else None
        return cls(
            name=record.name,
            content_hash=record.content,
            classes=tuple(record.classes),
            task_kind=record.task_kind,
            builtin=builtin is not None,
            synthetic=origin.synthetic,
            credit=builtin.credit if builtin else None,
            read_as=record.read_as,
            white=record.white,
            labels=manifest.get_labels(),
            directory=record.directory,
            record=record,
            manifest=manifest,
            lease=build_lease,
        )

    def pixels(
        self, image_size: int, progress: ProgressCallback | None = None, *, fit: Fit = "stretch"
    ) -> Path:
        """Return the path of a uint8 [rows, size, size, 3] .npy file, decoded on first use."""
        path = self.directory / get_pixels_filename(image_size, fit)
        with suppress(CorruptDatasetError):
            return validate_pixel_array(path, len(self.labels), image_size)
        with acquire_lock(self.name):
            try:  # another command may have written it during the wait
                return validate_pixel_array(path, len(self.labels), image_size)
            except CorruptDatasetError as error:
                if not materialize_pixels(path):
                    from datasets_bd.preparation.repair import rebuild_pixels

                    rebuild_pixels(self.record, self.manifest, error, image_size, fit, progress)
        return validate_pixel_array(path, len(self.labels), image_size)

    def estimate_decoding_seconds(self, image_size: int, fit: Fit = "stretch") -> float:
        """Estimate the duration of `pixels`. Infinite if it needs a source that is missing."""
        if self.directory / get_pixels_filename(image_size, fit) in list_pixel_arrays(
            self.directory
        ):
            return 0
        if self.record.origin.missing_paths:
            return math.inf
        # One core takes about 2 ms an image, and 10 ms a megabyte of JPEG.
        return (2e-3 * len(self.labels) + 1e-8 * self._source_bytes) / count_usable_cores()

    @cached_property
    def _source_bytes(self) -> int:
        paths = self.record.origin.paths
        files = (
            f
            for path in paths
            for _, f in (walk_directory(path) if path.is_dir() else [("", path)])
        )
        return sum(file.stat().st_size for file in files if file.is_file())

    def load_thumbnails(self, rows: Iterable[int]) -> list[bytes]:
        """Return the JPEG thumbnails of the manifest rows in `rows`."""
        requested_rows = list(rows)
        try:
            return read_thumbnails(self.record, requested_rows)
        except CorruptDatasetError as error:
            from datasets_bd.preparation.repair import rebuild_thumbnails

            with acquire_lock(self.name):
                rebuild_thumbnails(self.record, self.manifest, error)
        return read_thumbnails(self.record, requested_rows)

    def partitions(self, split: Split) -> list[Partition]:
        """Return one partition, or one for each fold."""
        return make_partitions(self.record, self.manifest, split)
