"""Open a record's build, preparing it again if its source, reader or corrections have changed."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from datasets_bd.errors import CorruptDatasetError, DataError, ReadOnlyError, format_truncated_list
from datasets_bd.preparation.corrections.storage import compute_stamp, read_corrections
from datasets_bd.preparation.request import BuildRequest
from datasets_bd.sources.traversal import compute_fingerprint
from datasets_bd.store.leases import delete_unused_builds
from datasets_bd.store.records import (
    READER_VERSION,
    DatasetOrigin,
    DatasetRecord,
    acquire_lock,
    read_intact_record,
    write_record,
)

if TYPE_CHECKING:
    from datasets_bd.dataset import Dataset

_log = logging.getLogger(__name__)


def open_record(record: DatasetRecord, request: BuildRequest) -> "Dataset":
    """Open the build of `record`, taking the dataset's lock only if a write is needed."""
    is_source_unchanged = _is_source_unchanged(record)
    if is_source_unchanged and not _needs_reread(record):
        with suppress(CorruptDatasetError):  # repaired below, under the lock
            if _is_corrected(dataset := _load_dataset(record)):
                return dataset
    try:
        with acquire_lock(record.name):
            return refresh_dataset(record.name, record.named, record.origin, request)
    except ReadOnlyError:
        if is_source_unchanged and _is_corrected(dataset := _load_dataset(record)):
            return dataset
        raise


def refresh_dataset(
    name: str, named: bool, origin: DatasetOrigin, request: BuildRequest
) -> "Dataset":
    """Return the dataset `name` built from `origin`, preparing it unless it is up to date.

    The caller holds the dataset's lock.
    """
    record = read_intact_record(name)
    if record and record.origin == origin and _is_source_unchanged(record):
        if named and not record.named:
            record = replace(record, named=True)
            write_record(record)
        dataset = _load_verified_dataset(record, request)
        if not (has_current_stamp(dataset.record) or origin.missing_paths):
            from datasets_bd.preparation.derivation import derive_corrected_build

            if derived := derive_corrected_build(
                dataset.record, dataset.manifest, request.min_class_count
            ):
                return _load_dataset(derived)
        if _is_corrected(dataset):
            return dataset
        if origin.missing_paths:
            raise DataError(
                f"Images of '{name}' have been corrected since it was prepared, and its source is "
                f"gone: {format_truncated_list(origin.missing_paths)}. Put it back, or give its "
                "new path."
            )
    from datasets_bd.preparation.pipeline import prepare_dataset

    named = named or bool(record and record.named)
    return _load_dataset(prepare_dataset(name, named, origin, request))


def has_current_stamp(record: DatasetRecord) -> bool:
    """Whether the build was made with exactly the corrections that are stored now."""
    return record.corrections_stamp == compute_stamp(read_corrections())


def _load_verified_dataset(record: DatasetRecord, request: BuildRequest) -> "Dataset":
    """Read the source again if the manifest is corrupt or has an older `READER_VERSION`."""
    try:
        dataset = _load_dataset(record)
    except CorruptDatasetError as error:
        from datasets_bd.preparation.repair import rebuild_manifest

        return _load_dataset(rebuild_manifest(record, error, request))
    if not _needs_reread(record):
        return dataset
    from datasets_bd.preparation.revalidation import reread_source

    return _load_dataset(reread_source(record, dataset.manifest, request))


def _is_source_unchanged(record: DatasetRecord) -> bool:
    """Also True if the source is missing."""
    origin = record.origin
    return bool(origin.missing_paths) or record.fingerprint == compute_fingerprint(
        origin.input_paths
    )


def _needs_reread(record: DatasetRecord) -> bool:
    has_unchecked_depths = record.white is not None and record.depth_conflict is None
    is_outdated = record.reader_version < READER_VERSION or has_unchecked_depths
    return is_outdated and not record.origin.missing_paths


def _is_corrected(dataset: "Dataset") -> bool:
    """Whether the build reflects the corrections that are stored now."""
    record = dataset.record
    if has_current_stamp(record):
        return True
    from datasets_bd.preparation.corrections.matching import is_build_corrected

    if is_build_corrected(record, dataset.manifest, read_corrections()):
        return True
    if record.origin.missing_paths and not record.corrections_stamp:
        _log.warning("The source of '%s' is gone, so some corrections cannot apply.", record.name)
        return True
    return False


def _load_dataset(record: DatasetRecord) -> "Dataset":
    from datasets_bd.dataset import Dataset

    dataset = Dataset.from_record(record)
    delete_unused_builds()
    return dataset
