"""Write the memory-mappable array of decoded images."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datasets_bd.images.decoding import check_image_size
from datasets_bd.store.records import require_disk_space
from datasets_bd.system.atomic import write_atomically


@contextmanager
def open_pixel_writer(
    path: Path, image_size: int, max_rows: int
) -> Iterator[Callable[[NDArray[np.uint8]], object]]:
    """Yield a function that appends an image to `path`, an atomically written .npy file."""
    check_image_size(image_size)
    row_bytes = image_size * image_size * 3
    require_disk_space(max_rows * row_bytes, f"Storing {max_rows:,} images at {image_size} px")
    with write_atomically(path, locked=True) as temporary_path, temporary_path.open("wb") as file:

        def write_header(row_count: int) -> None:  # NumPy pads it so that the first axis can grow
            header = {"descr": "|u1", "fortran_order": False}
            shape = (row_count, image_size, image_size, 3)
            np.lib.format.write_array_header_1_0(file, header | {"shape": shape})

        write_header(0)
        start = file.tell()
        yield lambda pixels: file.write(pixels.tobytes())
        row_count = (file.tell() - start) // row_bytes
        file.seek(0)
        write_header(row_count)
