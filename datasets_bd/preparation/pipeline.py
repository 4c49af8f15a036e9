"""Build a dataset from its sources: list, label, decode once, group, store."""

import hashlib
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datasets_bd.duplicates import (
    Sketch,
    SketchFile,
    compare_images,
    compute_sketch,
    limit_native_threads,
)
from datasets_bd.duplicates.keypoint_cache import write_keypoints
from datasets_bd.duplicates.signatures import (
    SIGNATURES,
    SignatureContent,
    build_signatures,
    encode_sketch,
)
from datasets_bd.errors import DataError
from datasets_bd.images import bit_depth, decoding
from datasets_bd.layouts import LabelledImage
from datasets_bd.preparation.assembly import assemble_build, get_sort_key, select_rows
from datasets_bd.preparation.corrections.matching import apply_corrections
from datasets_bd.preparation.corrections.storage import read_corrections
from datasets_bd.preparation.request import BuildRequest, DecodingStage, check_class_count
from datasets_bd.preparation.scan import scan_files
from datasets_bd.preparation.source_index import SourceIndex, write_source_index
from datasets_bd.preparation.source_listing import list_images
from datasets_bd.sources.reader import open_reader
from datasets_bd.sources.traversal import compute_fingerprint
from datasets_bd.store.build_files import (
    MANIFEST_FILENAME,
    THUMBNAILS_FILENAME,
    get_pixels_filename,
    write_thumbnails,
)
from datasets_bd.store.leases import acquire_lease
from datasets_bd.store.manifest import write_table
from datasets_bd.store.pixel_writer import open_pixel_writer
from datasets_bd.store.records import (
    DatasetOrigin,
    DatasetRecord,
    get_dataset_directory,
    get_home_directory,
    write_record,
)
from datasets_bd.system.parallel import parallel_map
from datasets_bd.system.progress import track_progress


@dataclass(frozen=True)
class _DecodedImage:
    pixels: NDArray[np.uint8]
    thumbnail: bytes
    sketch: Sketch
    signature: SignatureContent
    pixel_digest: bytes
    """A hash of the decoded image, which files of other formats or metadata may share."""


@dataclass(frozen=True)
class _DecodedSource:
    image_ids: list[int | str]
    """As in `SourceIndex`."""
    items: list[LabelledImage] = field(default_factory=list)
    pixel_digests: list[bytes] = field(default_factory=list)
    signatures: list[SignatureContent] = field(default_factory=list)
    """These three are indexed by image id."""


def prepare_dataset(
    name: str, named: bool, origin: DatasetOrigin, request: BuildRequest
) -> DatasetRecord:
    """Create a build and make it the current one. The caller holds the dataset's lock."""
    with create_build_directory(name) as build_directory:
        record = write_build(build_directory, named, origin, request)
        write_record(record)
    return record


@contextmanager
def create_build_directory(name: str) -> Iterator[Path]:
    """Yield an empty build directory, leased during the block and deleted on an error."""
    build_directory = get_dataset_directory(name) / uuid.uuid4().hex[:12]
    build_lease = acquire_lease(build_directory)
    try:
        build_directory.mkdir(parents=True)
        yield build_directory
    except BaseException as error:
        shutil.rmtree(build_directory, ignore_errors=True)
        if isinstance(error, OSError):
            raise DataError(
                f"Cannot prepare '{name}': {error}. Check {get_home_directory()}."
            ) from error
        raise
    finally:
        del build_lease


def write_build(
    build_directory: Path, named: bool, origin: DatasetOrigin, request: BuildRequest
) -> DatasetRecord:
    """Write a build's files, and return the record that describes it.

    The duplicate search is approximate, so its result depends on every image in it. It includes
    the dropped images, which makes the source index independent of the corrections.
    """
    decoding.check_image_size(request.image_size)
    name, progress = build_directory.parent.name, request.progress
    fingerprint = compute_fingerprint(origin.input_paths)  # first, to detect a concurrent change
    corrections = read_corrections()
    with open_reader(build_directory, origin.reading) as reader, limit_native_threads():
        listing = list_images(reader, name, origin)
        sketches = SketchFile(reader.scratch_directory / "sketches")
        digests, peaks = scan_files([item.file for item in listing.items], name, progress)
        request.check_depth_conflict(bit_depth.describe_depth_conflict(peaks))
        white = bit_depth.get_white_level_for_peak(max(peaks.values())) if peaks else None
        corrected = apply_corrections(listing, digests, corrections, origin)
        decoded = _decode_and_store(
            listing.items,
            digests,
            {*corrected.source_indices},
            white,
            build_directory,
            sketches,
            request,
        )
        rows = select_rows(corrected, digests, decoded.image_ids)
        check_class_count(rows.classes, request.min_class_count, rows.listing.format_notes())
        comparisons = compare_images(
            replace(listing, items=decoded.items), decoded.pixel_digests, sketches, name, progress
        )
        write_keypoints(
            build_directory,
            ((jpeg, sketches[i].keypoints) for i, (jpeg, _) in enumerate(decoded.signatures)),
        )
    contents = [decoded.signatures[image_id] for image_id in rows.image_ids]
    index = SourceIndex(
        origin, fingerprint, listing, digests, decoded.image_ids, comparisons, white, peaks
    )
    record, manifest = assemble_build(build_directory, named, index, corrected, rows)
    write_source_index(index, build_directory)
    write_table(
        build_signatures(rows.listing, rows.digests, contents), build_directory / SIGNATURES
    )
    write_table(manifest.table, build_directory / MANIFEST_FILENAME)
    return record


def _decode_and_store(
    items: list[LabelledImage],
    digests: list[bytes | str],
    retained_indices: set[int],
    white: int | None,
    build_directory: Path,
    sketches: SketchFile,
    request: BuildRequest,
) -> _DecodedSource:
    """Store every item's sketch, and the pixels and thumbnails of those in `retained_indices`."""
    image_size = request.image_size

    def decode_item(index: int) -> _DecodedImage | str:
        if isinstance(digest := digests[index], str):
            return digest
        try:
            data = items[index].file.read_bytes()
            image = decoding.load_image(data, white=white)
            fits_draft = image_size <= decoding.MIN_DRAFT_SIZE
            full_image = image if fits_draft else decoding.load_image(data, image_size, white=white)
        except DataError as error:
            return str(error)
        pixels = decoding.stretch_to_square(full_image, image_size)
        pixel_digest = hashlib.sha256(b"%d " % image.width + image.tobytes()).digest()
        thumbnail, sketch = decoding.encode_thumbnail(image), compute_sketch(image)
        return _DecodedImage(pixels, thumbnail, sketch, encode_sketch(sketch), pixel_digest)

    order = sorted(range(len(items)), key=lambda index: get_sort_key(items[index], digests[index]))
    stage = DecodingStage(f"Decoding {build_directory.parent.name}")
    results = track_progress(parallel_map(decode_item, order), stage, len(order), request.progress)
    decoded, thumbnails = _DecodedSource([""] * len(items)), []
    with open_pixel_writer(
        build_directory / get_pixels_filename(image_size), image_size, len(retained_indices)
    ) as append_pixels:
        for index, result in zip(order, results, strict=True):
            if isinstance(result, str):
                decoded.image_ids[index] = result
                continue
            decoded.image_ids[index] = len(decoded.items)
            decoded.items.append(items[index])
            decoded.pixel_digests.append(result.pixel_digest)
            decoded.signatures.append(result.signature)
            sketches.append_sketch(result.sketch)
            if index in retained_indices:
                append_pixels(result.pixels)
                thumbnails.append(result.thumbnail)
    write_thumbnails(thumbnails, build_directory / THUMBNAILS_FILENAME)
    return decoded
