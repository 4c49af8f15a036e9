"""Stream decoded, unlabelled images for prediction."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datasets_bd.errors import DataError
from datasets_bd.images.bit_depth import WhiteLevel
from datasets_bd.images.decoding import check_image_size, decode
from datasets_bd.options import Fit
from datasets_bd.sources.file import SourceFile
from datasets_bd.sources.reader import open_reader
from datasets_bd.system.parallel import parallel_map


def stream_images(
    paths: Sequence[Path], image_size: int, *, white: WhiteLevel | None = None, fit: Fit = "stretch"
) -> Iterator[tuple[str, NDArray[np.uint8] | str]]:
    """Yield each image's path with its pixels, or with the reason that it is unreadable.

    Paths are taken in the order given; directories and zips by name, and a tar as it is stored.
    A file that is named in `paths` always gets a result, even if it is no image.
    `white` is passed to `decode`.
    """
    check_image_size(image_size)
    for path in paths:
        if not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")

    def decode_file(file: SourceFile) -> tuple[str, NDArray[np.uint8] | str]:
        try:
            return file.path, decode(file.read_bytes(), image_size, white=white, fit=fit)
        except DataError as error:
            return file.path, str(error)

    with open_reader() as reader:
        images = (
            file
            for path in paths
            for file in reader.list_files(path, path.as_posix())
            if file.is_image() or file.path == path.as_posix()
        )
        yield from parallel_map(decode_file, images)
