"""Share pixel arrays between a build and one that is derived from it, by hard links.

A build that drops rows cannot use the array as it is. It stores a selection instead, and
copies the selected rows into `pixels-SIZE.npy` on first use:

    pixels-SIZE.base    a link to the array that has the rows
    pixels-SIZE.rows    the indices of the rows, with a checksum

No build file is modified in place, so a link never changes the other build.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from datasets_bd.errors import CorruptDatasetError
from datasets_bd.store.build_files import read_arrays, validate_pixel_array, write_arrays
from datasets_bd.store.manifest import Rows
from datasets_bd.store.records import DatasetRecord
from datasets_bd.system.atomic import write_atomically

_BASE_SUFFIX, _ROWS_SUFFIX = ".base", ".rows"


def list_pixel_arrays(directory: Path) -> list[Path]:
    """Return the path of each array that is stored or has a selection, in order of decoding."""
    files = [*directory.glob("pixels-*.npy"), *directory.glob(f"pixels-*{_BASE_SUFFIX}")]
    modified_times = {}
    for file in files:
        with suppress(FileNotFoundError):  # another process has just materialized it
            modified_times[file.with_suffix(".npy")] = file.stat().st_mtime_ns
    return sorted(modified_times, key=modified_times.__getitem__)


def parse_image_size(array_path: Path) -> int:
    return int(array_path.stem.split("-")[1])


def share_pixels(record: DatasetRecord, directory: Path, rows: Sequence[int] | None) -> None:
    """Give `directory` the `rows`, or all rows if None, of each intact array of `record`."""
    for path in list_pixel_arrays(record.directory):
        target_path = directory / path.name
        try:
            base_path, base_rows = _resolve_array(path, record.images)
        except CorruptDatasetError:
            continue  # it is decoded again on first use
        if base_path == path and rows is None:
            link_or_copy(path, target_path)
            continue
        link_or_copy(base_path, target_path.with_suffix(_BASE_SUFFIX))
        write_arrays(
            target_path.with_suffix(_ROWS_SUFFIX),
            rows=base_rows if rows is None else base_rows[rows],
            base_row_count=len(np.load(base_path, mmap_mode="r")),
        )


def materialize_pixels(path: Path) -> bool:
    """Write the array `path` from its selection, and return whether that was present and intact.

    The caller holds the dataset's lock.
    """
    try:
        base_path, rows = _read_selection(path)
    except CorruptDatasetError:
        is_written = False
    else:
        _copy_rows(base_path, rows, path)
        is_written = True
    for suffix in (_BASE_SUFFIX, _ROWS_SUFFIX):
        path.with_suffix(suffix).unlink(missing_ok=True)
    return is_written


def link_or_copy(source_path: Path, target_path: Path) -> None:
    try:
        target_path.hardlink_to(source_path)
    except OSError:  # the file system has no hard links
        with write_atomically(target_path, locked=True) as temporary_path:
            shutil.copy2(source_path, temporary_path)


def _copy_rows(base_path: Path, rows: Rows, path: Path) -> None:
    from datasets_bd.store.pixel_writer import open_pixel_writer  # imports Pillow

    base = np.load(base_path, mmap_mode="r")
    with open_pixel_writer(path, parse_image_size(path), len(rows)) as append_pixels:
        for row in rows:
            append_pixels(base[row])


def _resolve_array(path: Path, row_count: int) -> tuple[Path, Rows]:
    """Return the file that has the pixels of the array `path`, and their rows in it."""
    try:
        return validate_pixel_array(path, row_count, parse_image_size(path)), np.arange(row_count)
    except CorruptDatasetError:
        return _read_selection(path)


def _read_selection(path: Path) -> tuple[Path, Rows]:
    selection, base_path = (
        read_arrays(path.with_suffix(_ROWS_SUFFIX)),
        path.with_suffix(_BASE_SUFFIX),
    )
    validate_pixel_array(base_path, int(selection["base_row_count"]), parse_image_size(path))
    return base_path, selection["rows"]
