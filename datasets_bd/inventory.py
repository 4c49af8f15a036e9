"""List and remove the stored datasets."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from datasets_bd.errors import DataError, format_suggestion
from datasets_bd.preparation.corrections.storage import read_corrections
from datasets_bd.store.leases import delete_unused_builds
from datasets_bd.store.records import acquire_lock, delete_record, list_dataset_names, list_records


@dataclass(frozen=True)
class DatasetSummary:
    name: str
    image_count: int
    class_count: int
    byte_count: int
    builtin: bool
    synthetic: bool
    sources: tuple[str, ...]


def list_datasets() -> list[DatasetSummary]:
    delete_unused_builds()
    return [
        DatasetSummary(
            name=record.name,
            image_count=record.images,
            class_count=len(record.classes),
            byte_count=_get_directory_size(record.directory),
            builtin=record.origin.layout is not None and not record.origin.synthetic,
            synthetic=record.origin.synthetic,
            sources=record.origin.sources + record.origin.derived,
        )
        for record in list_records()
    ]


def remove_dataset(name: str) -> None:
    """Delete a prepared dataset. Its sources are kept, and so is a build while it is leased."""
    names = list_dataset_names()
    if name not in names:
        hint = format_suggestion(name, names) if names else "None is stored."
        raise DataError(f"There is no dataset '{name}'. {hint}")
    read_corrections()  # a pending migration needs the build
    with acquire_lock(name):
        delete_record(name)
    delete_unused_builds()


def _get_directory_size(directory: Path) -> int:
    byte_count = 0
    for file in directory.glob("*.*"):
        with suppress(FileNotFoundError):  # another command has just renamed it
            byte_count += file.stat().st_size
    return byte_count
