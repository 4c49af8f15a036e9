"""Read and validate the files of a build. An invalid file raises CorruptDatasetError."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from datasets_bd.errors import CorruptDatasetError
from datasets_bd.options import Fit
from datasets_bd.store.manifest import ImageManifest, write_table
from datasets_bd.store.migration import migrate_manifest
from datasets_bd.store.records import DatasetRecord
from datasets_bd.system.atomic import write_atomically

MANIFEST_FILENAME = "manifest.arrow"
THUMBNAILS_FILENAME = "thumbnails.arrow"


def get_pixels_filename(image_size: int, fit: Fit = "stretch") -> str:
    return f"pixels-{image_size}.npy" if fit == "stretch" else f"pixels-{image_size}-{fit}.npy"


def read_manifest(record: DatasetRecord) -> ImageManifest:
    with _report_corruption(record.directory / MANIFEST_FILENAME) as path:
        manifest = ImageManifest(migrate_manifest(_read_table(pa.BufferReader(path.read_bytes()))))
        _require_intact(
            manifest.compute_content_hash(record.classes, record.white) == record.content
        )
        return manifest


def read_thumbnails(record: DatasetRecord, rows: Iterable[int]) -> list[bytes]:
    with (
        _report_corruption(record.directory / THUMBNAILS_FILENAME) as path,
        pa.memory_map(str(path)) as file,
    ):
        column = _read_table(file)["jpeg"]
        _require_intact(len(column) == record.images)
        jpegs: list[bytes] = [column[int(row)].as_py() for row in rows]
        _require_intact(all(jpeg[:2] + jpeg[-2:] == b"\xff\xd8\xff\xd9" for jpeg in jpegs))
        return jpegs


def write_thumbnails(jpegs: list[bytes], path: Path) -> None:
    write_table(pa.table({"jpeg": pa.array(jpegs, pa.large_binary())}), path)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Read a file of `write_arrays`, and verify its checksums."""
    with _report_corruption(path), path.open("rb") as file, np.load(file) as arrays:
        return dict(arrays)


def write_arrays(path: Path, **arrays: Any) -> None:
    with write_atomically(path, locked=True) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, **arrays)


def validate_pixel_array(path: Path, row_count: int, image_size: int) -> Path:
    """Return `path`. Only the header and the length are checked, as the file may be gigabytes."""
    with _report_corruption(path), path.open("rb") as file:
        np.lib.format.read_magic(file)
        shape = (row_count, image_size, image_size, 3)
        _require_intact(np.lib.format.read_array_header_1_0(file) == (shape, False, np.dtype("u1")))
        _require_intact(path.stat().st_size - file.tell() == row_count * image_size**2 * 3)
        return path


def _read_table(file: pa.NativeFile) -> pa.Table:
    table = pa.ipc.open_file(file).read_all()
    table.validate(full=True)
    return table


def _require_intact(is_intact: bool) -> None:
    if not is_intact:
        raise ValueError("it does not match the dataset's record")


@contextmanager
def _report_corruption(path: Path) -> Iterator[Path]:
    try:
        yield path
    except Exception as error:  # Arrow and NumPy raise many exception types on corrupt data
        raise CorruptDatasetError(
            f"{path} is {'damaged' if path.exists() else 'missing'}"
        ) from error
