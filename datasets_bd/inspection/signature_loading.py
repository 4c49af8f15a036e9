"""Load a dataset's signatures, computing them from its source if its build lacks them."""

from dataclasses import replace

import pyarrow as pa

from datasets_bd.dataset import Dataset
from datasets_bd.duplicates import compute_sketch, limit_native_threads
from datasets_bd.duplicates.signatures import (
    SCHEMA,
    SIGNATURES,
    SignatureContent,
    build_signatures,
    encode_sketch,
    read_signatures,
)
from datasets_bd.errors import DataError
from datasets_bd.images import decoding
from datasets_bd.layouts import LabelledImage
from datasets_bd.preparation.scan import scan_files
from datasets_bd.preparation.source_listing import list_images
from datasets_bd.sources.reader import open_reader
from datasets_bd.store.manifest import write_table
from datasets_bd.store.records import acquire_lock
from datasets_bd.system.parallel import parallel_map
from datasets_bd.system.progress import ProgressCallback, track_progress


def load_signatures(dataset: Dataset, progress: ProgressCallback | None = None) -> pa.Table:
    """The signatures, in no particular order. Any that need a missing source file are omitted."""
    path = dataset.directory / SIGNATURES
    if (stored := read_signatures(path)) is not None:
        return stored
    if dataset.record.origin.missing_paths:
        return SCHEMA.empty_table()
    digests = set(dataset.manifest.table["digest"].to_pylist())
    try:
        with acquire_lock(dataset.name):
            signatures = _compute_signatures(dataset, digests, progress)
            if len(signatures["digest"].unique()) == len(digests):
                write_table(signatures, path)
    except DataError:  # the source can no longer be read as it was
        return SCHEMA.empty_table()
    return signatures


def _compute_signatures(
    dataset: Dataset, digests: set[bytes], progress: ProgressCallback | None
) -> pa.Table:
    def compute_content(item: LabelledImage) -> SignatureContent:
        image = decoding.load_image(item.file.read_bytes(), white=dataset.white)
        return encode_sketch(compute_sketch(image))

    origin = dataset.record.origin
    with open_reader(dataset.directory, origin.reading) as reader, limit_native_threads():
        listing = list_images(reader, dataset.name, origin)
        current = scan_files([item.file for item in listing.items], dataset.name, progress)[0]
        rows = [
            (item, digest)
            for item, digest in zip(listing.items, current, strict=True)
            if isinstance(digest, bytes) and digest in digests
        ]
        items = [item for item, _ in rows]
        results = parallel_map(compute_content, items)
        contents = list(track_progress(results, f"Indexing {dataset.name}", len(items), progress))
    return build_signatures(replace(listing, items=items), [digest for _, digest in rows], contents)
