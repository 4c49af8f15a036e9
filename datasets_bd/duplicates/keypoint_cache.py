"""The SIFT keypoints of a build's images, which are slow to detect.

The file is a sequence of fixed-size records, keyed by the hash of a signature's grey JPEG. The
keypoints of an image that has no record are detected again.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from datasets_bd.duplicates.sketch import KEYPOINT_RECORD, Keypoints
from datasets_bd.system.atomic import write_atomically

KEYPOINTS_FILENAME = "keypoints.bin"

_KEY_SIZE = hashlib.sha256().digest_size
_RECORD_SIZE = _KEY_SIZE + KEYPOINT_RECORD.itemsize


def write_keypoints(directory: Path, images: Iterable[tuple[bytes, Keypoints]]) -> None:
    """`images` has the grey JPEG and the keypoints of each."""
    path = directory / KEYPOINTS_FILENAME
    with write_atomically(path, locked=True) as temporary_path, temporary_path.open("wb") as file:
        for grey_jpeg, keypoints in images:
            file.write(hashlib.sha256(grey_jpeg).digest() + keypoints.to_record().tobytes())


class KeypointCache:
    """Reads the files of several build directories, which the caller has leased."""

    def __init__(self, directories: Iterable[Path] = ()) -> None:
        self._locations: dict[bytes, tuple[Path, int]] = {}
        for path in (directory / KEYPOINTS_FILENAME for directory in directories):
            with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
                for index in range(path.stat().st_size // _RECORD_SIZE):
                    offset = file.seek(index * _RECORD_SIZE)
                    self._locations[file.read(_KEY_SIZE)] = path, offset + _KEY_SIZE

    def read_keypoints(self, grey_jpeg: bytes) -> Keypoints | None:
        if location := self._locations.get(hashlib.sha256(grey_jpeg).digest()):
            path, offset = location
            return Keypoints.from_record(np.fromfile(path, KEYPOINT_RECORD, 1, offset=offset)[0])
        return None
