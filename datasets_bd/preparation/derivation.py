"""Apply the stored corrections to a build, without reading its source.

The result equals a full preparation's, since both are assembled from the same source index.
"""

from dataclasses import replace

from datasets_bd.duplicates.keypoint_cache import KEYPOINTS_FILENAME
from datasets_bd.duplicates.signatures import (
    SIGNATURES,
    build_signatures,
    get_contents_by_digest,
    read_signatures,
)
from datasets_bd.errors import CorruptDatasetError
from datasets_bd.preparation.assembly import assemble_build, select_rows
from datasets_bd.preparation.corrections.matching import apply_corrections
from datasets_bd.preparation.corrections.storage import read_corrections
from datasets_bd.preparation.pipeline import create_build_directory
from datasets_bd.preparation.request import check_class_count
from datasets_bd.preparation.source_index import SOURCE_INDEX_FILENAME, read_source_index
from datasets_bd.store.build_files import (
    MANIFEST_FILENAME,
    THUMBNAILS_FILENAME,
    read_thumbnails,
    write_thumbnails,
)
from datasets_bd.store.manifest import ImageManifest, write_table
from datasets_bd.store.records import DatasetRecord, write_record
from datasets_bd.store.shared_pixels import link_or_copy, share_pixels


def derive_corrected_build(
    record: DatasetRecord, manifest: ImageManifest, min_class_count: int
) -> DatasetRecord | None:
    """Store and return the corrected record. The caller holds the dataset's lock and a lease.

    Returns None if the source is needed: for an image that the build lacks, or for a build file
    that is missing or corrupt.
    """
    if (index := read_source_index(record)) is None:
        return None
    corrected = apply_corrections(index.listing, index.digests, read_corrections(), index.origin)
    rows = select_rows(corrected, index.digests, index.image_ids)
    check_class_count(rows.classes, min_class_count, rows.listing.format_notes())
    derived, derived_manifest = assemble_build(
        record.directory, record.named, index, corrected, rows
    )
    if derived_manifest.table.equals(manifest.table) and derived.content == record.content:
        write_record(derived)  # only the notes and the stamp can differ
        return derived

    stored_rows = {digest: row for row, digest in enumerate(manifest.table["digest"].to_pylist())}
    signatures = read_signatures(record.directory / SIGNATURES)
    contents = {} if signatures is None else get_contents_by_digest(signatures)
    if not stored_rows.keys() & contents.keys() >= set(rows.digests):
        return None
    selected_rows = [stored_rows[digest] for digest in rows.digests]
    try:
        thumbnails = read_thumbnails(record, selected_rows)
    except CorruptDatasetError:
        return None
    has_same_images = derived_manifest.table["digest"].equals(manifest.table["digest"])
    with create_build_directory(record.name) as directory:
        for name in (SOURCE_INDEX_FILENAME, KEYPOINTS_FILENAME):
            if (record.directory / name).exists():
                link_or_copy(record.directory / name, directory / name)
        share_pixels(record, directory, None if has_same_images else selected_rows)
        write_thumbnails(thumbnails, directory / THUMBNAILS_FILENAME)
        selected_contents = [contents[digest] for digest in rows.digests]
        write_table(
            build_signatures(rows.listing, rows.digests, selected_contents), directory / SIGNATURES
        )
        write_table(derived_manifest.table, directory / MANIFEST_FILENAME)
        derived = replace(derived, build=directory.name)
        write_record(derived)
    return derived
