"""Signatures: a few kilobytes per image, from which it can be grouped without its file.

A signature has keys, which are the file's name and the hashes of its ids in the user's table, and
content, which is its grey sketch as a JPEG and an RGB miniature.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from datasets_bd.duplicates.filename_markers import get_scoped_names
from datasets_bd.duplicates.keypoint_cache import KeypointCache
from datasets_bd.duplicates.sketch import MINIATURE_SIZE, Sketch, detect_keypoints
from datasets_bd.errors import CorruptDatasetError
from datasets_bd.layouts import ImageListing

SIGNATURES = "signatures.arrow"

JPEG_QUALITY = 80
STORED_MINIATURE_SIZE = 16

KEY_SCHEMA = pa.schema(
    [
        ("digest", pa.binary(32)),
        ("scope", pa.string()),  # these four are the fields of `ScopedName`
        ("directory", pa.string()),
        ("stem", pa.string()),
        ("derived", pa.bool_()),
        ("id_hashes", pa.list_(pa.binary(8))),
    ]
)
CONTENT_SCHEMA = pa.schema(
    [
        ("digest", pa.binary(32)),
        ("grey_jpeg", pa.large_binary()),
        ("miniature", pa.binary(3 * STORED_MINIATURE_SIZE**2)),
    ]
)
SCHEMA = pa.unify_schemas([KEY_SCHEMA, CONTENT_SCHEMA])


type SignatureContent = tuple[bytes, bytes]
"""The `grey_jpeg` and the `miniature` of an image."""


def build_signatures(
    listing: ImageListing, digests: Sequence[bytes], contents: Sequence[SignatureContent]
) -> pa.Table:
    """One row for each item of `listing`. `digests` and `contents` are in the same order."""
    names = get_scoped_names(listing)
    columns = {
        "digest": digests,
        "scope": [name.scope for name in names],
        "directory": [name.directory for name in names],
        "stem": [name.stem for name in names],
        "derived": [name.derived for name in names],
        "id_hashes": [list(map(_hash_identifier, item.identifiers)) for item in listing.items],
        "grey_jpeg": [grey_jpeg for grey_jpeg, _ in contents],
        "miniature": [miniature for _, miniature in contents],
    }
    return pa.table(columns, SCHEMA)


def read_signatures(path: Path) -> pa.Table | None:
    """The table at `path`, memory-mapped. None if the file is missing or damaged."""
    try:
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        table.validate(full=True)
    except (OSError, pa.ArrowException, ValueError):
        return None
    return table if table.schema == SCHEMA else None


def get_contents_by_digest(signatures: pa.Table) -> dict[bytes, SignatureContent]:
    columns = (signatures[name].to_pylist() for name in CONTENT_SCHEMA.names)
    return {digest: (jpeg, miniature) for digest, jpeg, miniature in zip(*columns, strict=True)}


def decode_sketch(signatures: pa.Table, cache: KeypointCache, row: int) -> Sketch:
    grey_jpeg = signatures["grey_jpeg"][row].as_py()
    decoded = cv2.imdecode(np.frombuffer(grey_jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    if decoded is None:
        raise CorruptDatasetError(
            "A stored image signature is damaged. Delete the run's signatures/."
        )
    pixels = get_miniatures(signatures.slice(row, 1)).reshape(
        STORED_MINIATURE_SIZE, STORED_MINIATURE_SIZE, 3
    )
    miniature = cv2.resize(pixels, (MINIATURE_SIZE, MINIATURE_SIZE))
    grey = np.asarray(decoded, np.uint8)
    keypoints = cache.read_keypoints(grey_jpeg) or detect_keypoints(grey)
    return Sketch(grey, keypoints, np.asarray(miniature, np.uint8))


def get_miniatures(signatures: pa.Table) -> NDArray[np.uint8]:
    """One flattened miniature for each row."""
    pixels = np.frombuffer(b"".join(signatures["miniature"].to_pylist()), np.uint8)
    return pixels.reshape(len(signatures), 3 * STORED_MINIATURE_SIZE**2)


def encode_sketch(sketch: Sketch) -> SignatureContent:
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    miniature = cv2.resize(
        sketch.miniature,
        (STORED_MINIATURE_SIZE, STORED_MINIATURE_SIZE),
        interpolation=cv2.INTER_AREA,
    )
    return cv2.imencode(".jpg", sketch.grey, options)[1].tobytes(), miniature.tobytes()


def _hash_identifier(identifier: str) -> bytes:
    return hashlib.blake2b(identifier.encode(errors="replace"), digest_size=8).digest()
