"""Index and decode a source of images that have no labels."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from datasets_bd.duplicates import (
    Sketch,
    SketchFile,
    compute_sketch,
    find_components,
    find_matching_pairs,
    limit_native_threads,
)
from datasets_bd.duplicates.signatures import build_signatures, encode_sketch
from datasets_bd.errors import DataError, format_truncated_list
from datasets_bd.images.bit_depth import choose_white_level
from datasets_bd.images.decoding import decode, load_image
from datasets_bd.layouts import ImageListing, LabelledImage
from datasets_bd.options import Fit
from datasets_bd.sources.file import SourceFile
from datasets_bd.sources.reader import SourceReader
from datasets_bd.store.records import get_home_directory
from datasets_bd.system.parallel import parallel_map
from datasets_bd.system.progress import ProgressCallback, track_progress


@dataclass(frozen=True, eq=False)
class UnlabelledSource:
    """The distinct readable files, sorted by digest, so that no name affects their order."""

    files: list[SourceFile]
    """They can be read while their reader is open."""
    signatures: pa.Table
    """One row for each file, with the `group` of its duplicates."""
    unreadable_paths: list[str]
    white: int | None

    def write_pixels(
        self, path: Path, image_size: int, fit: Fit, progress: ProgressCallback | None
    ) -> None:
        """Write a uint8 [files, size, size, 3] .npy file."""

        def decode_file(file: SourceFile) -> NDArray[np.uint8]:
            return decode(file.read_bytes(), image_size, white=self.white, fit=fit)

        shape = (len(self.files), image_size, image_size, 3)
        images = parallel_map(decode_file, self.files)
        with path.open("wb") as stream:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)
            for image in track_progress(images, "Decoding unlabelled images", shape[0], progress):
                stream.write(image.tobytes())


def index_unlabelled_images(
    reader: SourceReader,
    paths: Sequence[Path],
    white: int | None,
    progress: ProgressCallback | None,
) -> UnlabelledSource:
    """`paths` are files, directories or archives. `white` is the level of any 16-bit images."""
    files = [f for path in paths for f in reader.list_files(path, path.as_posix()) if f.is_image()]
    sketch_rows: dict[bytes, int] = {}
    readable_files: list[SourceFile] = []
    unreadable_paths, contents = [], []
    get_home_directory().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=get_home_directory()) as scratch, limit_native_threads():
        sketches = SketchFile(Path(scratch, "sketches"))
        for file, result in zip(files, _iter_sketches(files, white, progress), strict=True):
            if result is None:
                unreadable_paths.append(file.path)
            elif result[0] not in sketch_rows:
                sketch_rows[result[0]] = len(readable_files)
                readable_files.append(file)
                sketches.append_sketch(result[1])
                contents.append(encode_sketch(result[1]))
        if not (image_count := len(readable_files)):
            raise DataError(
                f"No readable images in {format_truncated_list(map(str, paths))}. Pass a "
                "directory, zip or tar."
            )
        rows = list(range(image_count))
        pairs = find_matching_pairs(sketches, rows, image_count, "unlabelled images", progress)
    listing = ImageListing([LabelledImage(file, label="") for file in readable_files])
    signatures = build_signatures(listing, list(sketch_rows), contents)
    signatures = signatures.append_column("group", pa.array(find_components(pairs, image_count)))
    order = [row for _, row in sorted(sketch_rows.items())]
    return UnlabelledSource(
        [readable_files[row] for row in order], signatures.take(order), unreadable_paths, white
    )


def _iter_sketches(
    files: Sequence[SourceFile], white: int | None, progress: ProgressCallback | None
) -> Iterator[tuple[bytes, Sketch] | None]:
    """Yield each file's digest and sketch, or None if it is unreadable."""

    def sketch_file(file: SourceFile) -> tuple[bytes, Sketch] | None:
        try:
            data = file.read_bytes()
            image = load_image(data, white=partial(choose_white_level, white=white))
            return hashlib.sha256(data).digest(), compute_sketch(image)
        except DataError:
            return None

    results = parallel_map(sketch_file, files)
    return track_progress(results, "Reading unlabelled images", len(files), progress)
