"""Retrieve a prepared dataset's images, from its source files or as JPEG previews."""

import io
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from datasets_bd.dataset import Dataset
from datasets_bd.images.decoding import THUMBNAIL_SIZE
from datasets_bd.preparation.repair import open_files_by_digest
from datasets_bd.store.manifest import Rows
from datasets_bd.store.records import acquire_lock
from datasets_bd.system.parallel import parallel_map
from datasets_bd.system.progress import ProgressCallback, track_progress


def read_originals[T](
    dataset: Dataset, rows: Rows, decode: Callable[[bytes], T], progress: ProgressCallback | None
) -> Iterator[tuple[int, T]]:
    """Yield each of `rows` whose file is still in the source, with `decode` of its bytes."""
    if dataset.record.origin.missing_paths:
        return
    digests = dataset.manifest.table["digest"].to_pylist()
    with acquire_lock(dataset.name), open_files_by_digest(dataset.record, progress) as files:
        available_rows = [row for row in rows.tolist() if digests[row] in files]
        decoded = parallel_map(
            lambda row: (row, decode(files[digests[row]].read_bytes())), available_rows
        )
        yield from track_progress(
            decoded, f"Reading the files of {dataset.name}", len(available_rows), progress
        )


_MAX_PREVIEW_SIZE = 320


def render_previews(dataset: Dataset, rows: Rows, image_size: int) -> list[bytes]:
    """Return JPEGs of `rows` that are large enough to review a label, without the source.

    The stored pixels are resized back to the aspect ratio of their thumbnails.
    """
    thumbnails = dataset.load_thumbnails(rows)
    if image_size <= THUMBNAIL_SIZE:
        return thumbnails
    pixels, jpegs = np.load(dataset.pixels(image_size), mmap_mode="r"), []
    for row, thumbnail in zip(rows, thumbnails, strict=True):
        width, height = Image.open(io.BytesIO(thumbnail)).size
        scale = min(image_size, _MAX_PREVIEW_SIZE) / max(width, height)
        image = Image.fromarray(pixels[row]).resize((round(width * scale), round(height * scale)))
        image.save(file := io.BytesIO(), "JPEG", quality=85)
        jpegs.append(file.getvalue())
    return jpegs
