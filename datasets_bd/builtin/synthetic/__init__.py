"""Synthetic substitutes for the five built-in datasets, for the demo and for tests."""

import zlib
from pathlib import Path

from datasets_bd.builtin.synthetic.archives import ARCHIVE_FACTORIES
from datasets_bd.builtin.synthetic.drawings import Random
from datasets_bd.catalog import ensure_dataset
from datasets_bd.dataset import Dataset
from datasets_bd.errors import DataError, format_suggestion
from datasets_bd.store.records import DatasetOrigin, acquire_lock, get_home_directory, read_record
from datasets_bd.system.progress import ProgressCallback


def draw_archives(builtin_name: str, output_directory: Path) -> list[Path]:
    """Write synthetic images to `output_directory`, packed like that dataset's download."""
    if builtin_name not in ARCHIVE_FACTORIES:
        hint = format_suggestion(builtin_name, ARCHIVE_FACTORIES)
        raise DataError(f"There is no built-in dataset '{builtin_name}'. {hint}")
    archives = ARCHIVE_FACTORIES[builtin_name](Random(zlib.crc32(builtin_name.encode())))
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, data in archives.items():
        (output_directory / name).write_bytes(data)
    return [output_directory / name for name in archives]


def draw_demo(image_size: int, progress: ProgressCallback | None = None) -> list[Dataset]:
    """Return the five demo datasets, generating and adding them if needed."""
    datasets = []
    for layout in ARCHIVE_FACTORIES:
        name = f"synthetic-{layout}"
        output_directory = get_home_directory() / "drawings" / name
        with acquire_lock(f"{name}.drawing"):
            record = read_record(name)
            if record and not record.origin.synthetic:
                raise DataError(
                    f"The demo needs the name '{name}'. Remove the dataset that has it."
                )
            if not (record and output_directory.exists()):
                draw_archives(layout, output_directory)
            archives = tuple(sorted(str(archive) for archive in output_directory.glob("*.zip")))
            origin = DatasetOrigin(archives, layout=layout, synthetic=True)
            datasets.append(ensure_dataset(name, origin, image_size, progress))
    return datasets
