"""Write the class activation map images of `predict --explain`."""

import hashlib
import re
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from analysis.store.directory import Directory
from datasets_bd.sources.outputs import PNG_TEXT
from sweeps.errors import SweepError
from sweeps.run import output_files


def check_explanation_directory(output_directory: Path, sources: list[Path]) -> None:
    if output_directory.exists() and not output_directory.is_dir():
        raise SweepError(f"{output_directory} is a file. Give --explain a directory.")
    for source in sources:
        if output_directory.resolve().is_relative_to(source.resolve()):
            raise SweepError(f"{output_directory} is inside {source}. Choose another --explain.")


def save_explanation_image(
    output_directory: Path, image_path: str, pixels: NDArray[np.uint8], force: bool
) -> str:
    """Name the file after `image_path`, with a hash of the full path to avoid name collisions."""
    stem = re.sub(r'[\x00-\x1f\ud800-\udfff\\:*?"<>|]', "-", PurePosixPath(image_path).stem)[:50]
    name = f"{stem}-{hashlib.sha256(ascii(image_path).encode()).hexdigest()[:10]}.png"
    output_files.check_replaceable(output_directory / name, force, "--explain")
    metadata = PngInfo()
    metadata.add_text(*PNG_TEXT)  # so that it is never read as one of a source's images
    with output_files.write_output_file(Directory.from_address(output_directory), name) as path:
        Image.fromarray(pixels).save(path, "PNG", compress_level=1, pnginfo=metadata)
    return str(output_directory / name)
