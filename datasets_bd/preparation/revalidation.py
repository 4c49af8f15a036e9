"""Reread a stored dataset's source, and keep the existing build if it is still correct.

An earlier `READER_VERSION` may have misread the source or divided a group. If it did neither, the
build is kept, and with it the content hash that runs depend on. The caller holds the dataset's
lock.
"""

import logging
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from datasets_bd.errors import OptionError
from datasets_bd.images.bit_depth import FULL_SCALE
from datasets_bd.layouts.directories import are_plausible_class_names
from datasets_bd.layouts.tables.values import strip_decimal_zero
from datasets_bd.preparation.pipeline import create_build_directory, write_build
from datasets_bd.preparation.request import BuildRequest
from datasets_bd.store.build_files import MANIFEST_FILENAME, read_manifest
from datasets_bd.store.manifest import ImageManifest
from datasets_bd.store.migration import LENIENT_READER_VERSION
from datasets_bd.store.records import DatasetOrigin, DatasetRecord, write_record

_log = logging.getLogger(__name__)


def reread_source(
    record: DatasetRecord, manifest: ImageManifest | None, request: BuildRequest
) -> DatasetRecord:
    """Store and return the up-to-date record. `manifest` is the build's, or None if damaged."""
    with create_build_directory(record.name) as build_directory:
        try:
            fresh = write_build(build_directory, record.named, record.origin, request)
            updated = _reuse_build(record, manifest, fresh)
        except OptionError as error:
            if (origin := _exclude_ambiguous_files(record, error)) is None:
                raise
            fresh = write_build(build_directory, record.named, origin, request)
            fresh = replace(fresh, notes=[*fresh.notes, str(error)])
            if (updated := _reuse_build(record, manifest, fresh)) is None:
                raise
        if updated is None and manifest is not None:
            _log.warning(
                "An earlier bdsweep misread '%s'. It has been prepared again.", record.name
            )
        if updated != record:
            write_record(updated or fresh)
    return updated or fresh


def _exclude_ambiguous_files(record: DatasetRecord, error: OptionError) -> DatasetOrigin | None:
    """Return an origin without the files that a lenient reader ignored beside class directories."""
    if (
        record.reader_version == LENIENT_READER_VERSION
        and error.options.keys() == {"exclude"}
        and are_plausible_class_names(record.classes)
    ):
        return replace(record.origin, reading=replace(record.origin.reading, **error.options))
    return None


def _reuse_build(
    record: DatasetRecord, manifest: ImageManifest | None, fresh: DatasetRecord
) -> DatasetRecord | None:
    """Return `fresh` pointing at the build of `record`, or None if that build is wrong."""
    if fresh.content == record.content:
        _merge_build(fresh.directory, record.directory)
    elif manifest is None or not _is_equivalent(record, manifest, fresh):
        return None
    return replace(fresh, build=record.build, content=record.content, classes=record.classes)


def _merge_build(source_directory: Path, target_directory: Path) -> None:
    """Replace the manifest, whose paths and columns may be newer, and add the missing files."""
    target_directory.mkdir(exist_ok=True)
    for path in source_directory.glob("*.*"):
        if path.name == MANIFEST_FILENAME or not (target_directory / path.name).exists():
            path.replace(target_directory / path.name)


def _is_equivalent(record: DatasetRecord, manifest: ImageManifest, fresh: DatasetRecord) -> bool:
    """Whether both builds have the same rows, and the stored one divides no group of `fresh`."""
    fresh_manifest = read_manifest(fresh)
    stored_keys, fresh_keys = (
        _list_row_keys(record, manifest),
        _list_row_keys(fresh, fresh_manifest),
    )
    if (
        Counter(stored_keys) != Counter(fresh_keys)
        or record.task_kind != fresh.task_kind
        or len(record.classes) != len(fresh.classes)
        or (record.white or FULL_SCALE) != (fresh.white or FULL_SCALE)
    ):
        return False
    fresh_groups = dict(
        zip(fresh_keys, fresh_manifest.get_int_column("group").tolist(), strict=True)
    )
    stored_groups = zip(stored_keys, manifest.get_int_column("group").tolist(), strict=True)
    group_pairs = {(fresh_groups[key], group) for key, group in stored_groups}
    return len(group_pairs) == len(dict(group_pairs))


def _list_row_keys(record: DatasetRecord, manifest: ImageManifest) -> list[Hashable]:
    """Return each row's fields except path and group. The classes `1` and `1.0` are equal."""
    digests = manifest.table["digest"].to_pylist()
    classes = [strip_decimal_zero(name) for name in record.classes]
    parents = manifest.table["parents"].to_pylist()
    return list(
        zip(
            digests,
            manifest.format_labels(classes),
            manifest.source_labels,
            manifest.get_int_column("given").tolist(),
            manifest.get_int_column("derived").tolist(),
            (frozenset(digests[row] for row in rows) for rows in parents),
            strict=True,
        )
    )
