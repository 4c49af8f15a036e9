"""Find the stored dataset of a path, even after a directory above it was renamed or moved.

The dataset keeps its name, on which a run's default directory depends.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from datasets_bd.errors import CorruptDatasetError, DataError
from datasets_bd.options import ReadOptions
from datasets_bd.preparation.request import BuildRequest
from datasets_bd.sources.traversal import compute_fingerprint
from datasets_bd.store.records import (
    DatasetOrigin,
    DatasetRecord,
    acquire_lock,
    list_dataset_names,
    read_intact_record,
    write_record,
)


def find_record(origin: DatasetOrigin, default_names: Iterable[str]) -> DatasetRecord | None:
    """The record of `origin` under one of `default_names`, or under a name from before a move."""
    for record in map(read_intact_record, default_names):
        if record and record.origin == origin:
            return record
    return next((record for record in _list_path_records() if record.origin == origin), None)


def relocate_record(
    origin: DatasetOrigin, stem: str, request: BuildRequest
) -> DatasetRecord | None:
    """Point a record at `origin` if its source is missing and `origin` has most of its images."""
    for record in _list_path_records():
        if (
            re.fullmatch(re.escape(stem) + "(-[0-9a-f]{6})?", record.name)
            and record.origin.missing_paths
            and _strip_directories(record.origin.reading) == _strip_directories(origin.reading)
        ):
            with acquire_lock(record.name):
                current, moved = read_intact_record(record.name), replace(record, origin=origin)
                if current and current.origin == origin:  # another command has relocated it
                    return current
                if current == record and _has_most_images(moved, request):
                    write_record(moved)
                    return moved
    return None


def _list_path_records() -> Iterator[DatasetRecord]:
    """The readable records whose name was made from a path."""
    for name in list_dataset_names():
        with suppress(DataError):  # a newer format
            if (record := read_intact_record(name)) and not record.named:
                yield record


def _strip_directories(read_options: ReadOptions) -> ReadOptions:
    return replace(read_options, labels=read_options.labels and PurePath(read_options.labels).name)


def _has_most_images(record: DatasetRecord, request: BuildRequest) -> bool:
    """A rename keeps the fingerprint. After a copy or an edit, the files have to be hashed."""
    if record.fingerprint == compute_fingerprint(record.origin.input_paths):
        return True
    from datasets_bd.preparation.repair import open_files_by_digest
    from datasets_bd.store.build_files import read_manifest

    try:
        digests = read_manifest(record).table["digest"].to_pylist()
    except CorruptDatasetError:
        return False
    with open_files_by_digest(record, request.progress) as files:
        return 2 * sum(digest in files for digest in digests) > len(digests)
