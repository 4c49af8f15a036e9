"""Everything that a build learns from its source, apart from the images, before any correction.

A build stores its index, so that other corrections can be applied without reading the source.
"""

import json
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from datasets_bd.duplicates import ImageComparisons
from datasets_bd.duplicates.pixel_comparison import Miniature
from datasets_bd.errors import CorruptDatasetError, DataError
from datasets_bd.layouts import ImageListing, LabelledImage
from datasets_bd.sources.file import SourceFile
from datasets_bd.store.build_files import read_arrays, write_arrays
from datasets_bd.store.manifest import GroupColumns
from datasets_bd.store.records import READER_VERSION, DatasetOrigin, DatasetRecord

SOURCE_INDEX_FILENAME = "source-index.npz"

_INDEX_VERSION = 2
_ITEM_FIELDS = [field.name for field in fields(LabelledImage) if field.name != "file"]


@dataclass(frozen=True)
class SourceIndex:
    origin: DatasetOrigin
    fingerprint: str
    listing: ImageListing
    digests: list[bytes | str]
    """For each item of `listing`, its file's SHA-256 or read error."""
    image_ids: list[int | str]
    """For each item of `listing`, its id in `comparisons` or its read or decode error."""
    comparisons: ImageComparisons
    white: int | None
    peaks: dict[str, int]
    """The peak value of each 16-bit image, by path."""


def write_source_index(index: SourceIndex, directory: Path) -> None:
    listing, comparisons = index.listing, index.comparisons
    content = {
        "key": _make_key(index.origin, index.fingerprint),
        "listing": asdict(replace(listing, items=[])),
        "items": [
            [item.file.path, *(getattr(item, name) for name in _ITEM_FIELDS)]
            for item in listing.items
        ],
        "digests": [d.hex() if isinstance(d, bytes) else None for d in index.digests],
        "image_ids": index.image_ids,
        "peaks": index.peaks,
        "pixel_ids": comparisons.pixel_ids,
        "visual_pairs": comparisons.visual_pairs,
        "pixel_matches": sorted(comparisons.pixel_matches.items()),
        "sketch_areas": [(key, value.sketch_area) for key, value in comparisons.miniatures.items()],
    }
    write_arrays(
        directory / SOURCE_INDEX_FILENAME,
        json=np.frombuffer(json.dumps(content, default=sorted).encode(), np.uint8),
        miniatures=np.array([m.pixels for m in comparisons.miniatures.values()], np.uint8),
    )


def read_source_index(record: DatasetRecord) -> SourceIndex | None:
    """Return None if the index is missing, fails its checksum, or is not that of `record`."""
    try:
        arrays = read_arrays(record.directory / SOURCE_INDEX_FILENAME)
        content, miniatures = json.loads(arrays["json"].tobytes()), arrays["miniatures"]
    except (CorruptDatasetError, KeyError):
        return None
    if content["key"] != _make_key(record.origin, record.fingerprint):
        return None
    listing = ImageListing(**content["listing"])
    listing.items = [_parse_item(*values) for values in content["items"]]
    listing.group_columns = GroupColumns(**content["listing"]["group_columns"])
    listing.matched_exclude_patterns = set(listing.matched_exclude_patterns)
    digests = [
        bytes.fromhex(digest) if digest else error
        for digest, error in zip(content["digests"], content["image_ids"], strict=True)
    ]
    comparisons = ImageComparisons(
        content["pixel_ids"],
        [(first, second) for first, second in content["visual_pairs"]],
        {(first, second): is_match for (first, second), is_match in content["pixel_matches"]},
        {
            image_id: Miniature(pixels, area)
            for (image_id, area), pixels in zip(content["sketch_areas"], miniatures, strict=True)
        },
    )
    return SourceIndex(
        record.origin,
        record.fingerprint,
        listing,
        digests,
        content["image_ids"],
        comparisons,
        record.white,
        content["peaks"],
    )


def _make_key(origin: DatasetOrigin, fingerprint: str) -> str:
    """Identify the source, the reader and the stored fields. A change invalidates the index."""
    listing_fields = [field.name for field in fields(ImageListing)]
    return json.dumps(
        [_INDEX_VERSION, READER_VERSION, asdict(origin), fingerprint, _ITEM_FIELDS, listing_fields]
    )


def _parse_item(path: str, *values: Any) -> LabelledImage:
    stored = dict(zip(_ITEM_FIELDS, values, strict=True))
    stored["identifiers"] = tuple(stored["identifiers"])
    return LabelledImage(SourceFile(path, _refuse_open), **stored)


def _refuse_open() -> IO[bytes]:
    raise DataError("a source index stores no file content")
