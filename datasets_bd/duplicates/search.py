"""Compare the content of a source's images, in near-linear time."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped, unused-ignore]

from datasets_bd.duplicates.candidates import find_candidates
from datasets_bd.duplicates.filename_markers import (
    find_marked_pairs,
    find_pairable_rows,
    get_scoped_names,
)
from datasets_bd.duplicates.groups import ImageComparisons, RowPair
from datasets_bd.duplicates.pixel_comparison import Miniature, is_duplicate
from datasets_bd.duplicates.sketch import SketchFile
from datasets_bd.duplicates.verification import is_same_image
from datasets_bd.layouts import ImageListing
from datasets_bd.system.parallel import parallel_map
from datasets_bd.system.progress import ProgressCallback, track_progress


def compare_images(
    listing: ImageListing,
    pixel_digests: list[bytes],
    sketches: SketchFile,
    name: str,
    progress: ProgressCallback | None,
) -> ImageComparisons:
    """Compare the items of `listing`, whose originals come first."""
    original_count = sum(not item.derived for item in listing.items)
    first_rows: dict[bytes, int] = {}
    pixel_ids = [first_rows.setdefault(digest, row) for row, digest in enumerate(pixel_digests)]
    # Identical originals are compared once, or they would fill each other's candidate lists.
    rows = [row for row, first in enumerate(pixel_ids) if row == first or row >= original_count]
    visual_pairs = find_matching_pairs(sketches, rows, original_count, name, progress)
    if listing.has_box_labels:
        return ImageComparisons(pixel_ids, visual_pairs, {}, {})

    def load_miniature(row: int) -> Miniature:
        return Miniature.from_sketch(sketches[row])

    names = get_scoped_names(listing)
    pixel_matches = {
        pair: is_duplicate(*map(load_miniature, pair))
        for pair in {*visual_pairs, *find_marked_pairs(names)}
    }
    miniatures = {row: load_miniature(row) for row in find_pairable_rows(names)}
    return ImageComparisons(pixel_ids, visual_pairs, pixel_matches, miniatures)


def find_matching_pairs(
    sketches: SketchFile,
    rows: list[int],
    original_count: int,
    name: str,
    progress: ProgressCallback | None,
) -> list[RowPair]:
    """Return the pairs among `rows` that show the same image. Each includes an original."""
    candidates = find_candidates(sketches, rows, original_count, f"Indexing {name}", progress)
    return verify_candidates(sketches, candidates, f"Finding duplicates in {name}", progress)


def verify_candidates(
    sketches: SketchFile,
    candidates: dict[int, list[int]],
    description: str,
    progress: ProgressCallback | None,
) -> list[RowPair]:
    """Return the pairs in the result of `find_candidates` that show the same image."""

    def verify_row(job: tuple[int, list[int]]) -> list[RowPair]:
        row, candidate_rows = job
        sketch = sketches[row]
        return [(other, row) for other in candidate_rows if is_same_image(sketches[other], sketch)]

    results = parallel_map(verify_row, candidates.items())
    tracked_results = track_progress(results, description, len(candidates), progress)
    return [pair for pairs in tracked_results for pair in pairs]


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Configure the process for one image per core: OpenCV and BLAS run single-threaded."""
    # Freeing one large block raises glibc's trim threshold. Otherwise glibc returns SIFT's buffers
    # to the kernel after every image, which costs about 1,000 page faults per image.
    np.empty(30 * 2**20, np.uint8)
    previous_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        cv2.setNumThreads(previous_thread_count)
