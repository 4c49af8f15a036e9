"""Rebuild one file of a build from the source: a corrupt file, or pixels at another size.

The caller holds the dataset's lock.
"""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from datasets_bd.errors import CorruptDatasetError, DataError, format_truncated_list
from datasets_bd.images import decoding
from datasets_bd.options import Fit
from datasets_bd.preparation.request import BuildRequest, DecodingStage
from datasets_bd.preparation.scan import scan_files
from datasets_bd.preparation.source_listing import list_files
from datasets_bd.sources.file import SourceFile
from datasets_bd.sources.reader import open_reader
from datasets_bd.store.build_files import THUMBNAILS_FILENAME, get_pixels_filename, write_thumbnails
from datasets_bd.store.manifest import ImageManifest
from datasets_bd.store.pixel_writer import open_pixel_writer
from datasets_bd.store.records import DatasetRecord
from datasets_bd.store.shared_pixels import list_pixel_arrays
from datasets_bd.system.parallel import parallel_map
from datasets_bd.system.progress import ProgressCallback, track_progress

_log = logging.getLogger(__name__)


def rebuild_manifest(
    record: DatasetRecord, error: CorruptDatasetError, request: BuildRequest
) -> DatasetRecord:
    from datasets_bd.preparation.revalidation import reread_source

    _check_and_log_rebuild(record, error)
    return reread_source(record, None, request)


def rebuild_thumbnails(
    record: DatasetRecord, manifest: ImageManifest, error: CorruptDatasetError
) -> None:
    _check_and_log_rebuild(record, error)
    load_with_white = partial(decoding.load_image, white=record.white)
    jpegs = _decode_manifest_images(
        record, manifest, lambda data: decoding.encode_thumbnail(load_with_white(data)), None
    )
    write_thumbnails(list(jpegs), record.directory / THUMBNAILS_FILENAME)


def rebuild_pixels(
    record: DatasetRecord,
    manifest: ImageManifest,
    error: CorruptDatasetError,
    image_size: int,
    fit: Fit,
    progress: ProgressCallback | None,
) -> None:
    path = record.directory / get_pixels_filename(image_size, fit)
    if path.exists():
        _check_and_log_rebuild(record, error)
    elif missing_paths := record.origin.missing_paths:
        arrays = list_pixel_arrays(record.directory)
        sizes = sorted(array.stem.removeprefix("pixels-") for array in arrays)
        prepared = f" It is prepared at {format_truncated_list(sizes)} px." if sizes else ""
        raise DataError(
            f"'{record.name}' has no {path}.{prepared} Decoding at {image_size} px needs its "
            f"source, which is gone: {format_truncated_list(missing_paths)}. Put it back."
        )
    decode = partial(decoding.decode, image_size=image_size, white=record.white, fit=fit)
    images = _decode_manifest_images(record, manifest, decode, progress)
    with open_pixel_writer(path, image_size, len(manifest)) as append_pixels:
        for pixels in images:
            append_pixels(pixels)


def _check_and_log_rebuild(record: DatasetRecord, error: CorruptDatasetError) -> None:
    """Log which file is being rebuilt, or raise CorruptDatasetError if the source is missing."""
    if missing_paths := record.origin.missing_paths:
        raise CorruptDatasetError(
            f"{error}, and the source of '{record.name}' is gone: "
            f"{format_truncated_list(missing_paths)}. Put it back and run the command again."
        ) from error
    _log.warning("%s. Rebuilding it from the source.", error)


def _decode_manifest_images[T](
    record: DatasetRecord,
    manifest: ImageManifest,
    decode: Callable[[bytes], T],
    progress: ProgressCallback | None,
) -> Iterator[T]:
    """Decode the manifest's images in order, finding each in the source by its content."""
    digests = manifest.table["digest"].to_pylist()
    with open_files_by_digest(record, progress) as files:
        if not files.keys() >= set(digests):
            raise DataError(f"The source of '{record.name}' has changed. Run the command again.")
        decoded = parallel_map(lambda digest: decode(files[digest].read_bytes()), digests)
        yield from track_progress(
            decoded, DecodingStage(f"Decoding {record.name}"), len(digests), progress
        )


@contextmanager
def open_files_by_digest(
    record: DatasetRecord, progress: ProgressCallback | None
) -> Iterator[dict[bytes | str, SourceFile]]:
    """Yield the source's current image files by digest. They are readable during the block."""
    record.directory.mkdir(parents=True, exist_ok=True)
    for stale_directory in record.directory.glob("*/"):  # the scratch directory of a killed command
        shutil.rmtree(stale_directory, ignore_errors=True)
    with open_reader(record.directory, record.origin.reading) as reader:
        files = [f for part in list_files(reader, record.origin) for f in part if f.is_image()]
        yield dict(zip(scan_files(files, record.name, progress)[0], files, strict=True))
