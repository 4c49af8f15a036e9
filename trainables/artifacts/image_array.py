"""Decoded images on disk, each with a digest that is the same in every dataset."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from datasets_bd.options import Fit

if TYPE_CHECKING:
    from datasets_bd import Dataset, ProgressCallback

DIGEST_BYTES = 16


@dataclass(frozen=True, eq=False)
class ImageArray:
    path: Path
    """A .npy file of uint8 [rows, size, size, 3]."""
    digests: NDArray[np.uint8]
    """For each row, a hash of the image's file and of its preprocessing."""

    @classmethod
    def from_dataset(
        cls, dataset: "Dataset", image_size: int, fit: Fit, progress: "ProgressCallback | None"
    ) -> "ImageArray":
        preprocessing = repr((image_size, fit, dataset.white)).encode()
        digests = b"".join(
            hashlib.sha256(file_digest + preprocessing).digest()[:DIGEST_BYTES]
            for file_digest in dataset.manifest.table["digest"].to_pylist()
        )
        path = dataset.pixels(image_size, progress, fit=fit)
        return cls(path, np.frombuffer(digests, np.uint8).reshape(-1, DIGEST_BYTES))

    @classmethod
    def from_file(cls, path: Path) -> "ImageArray":
        """For pixels that come from no dataset, and are therefore hashed themselves."""
        hashes = (hashlib.sha256(image.data) for image in np.load(path, mmap_mode="r"))
        digests = b"".join(image_hash.digest()[:DIGEST_BYTES] for image_hash in hashes)
        return cls(path, np.frombuffer(digests, np.uint8).reshape(-1, DIGEST_BYTES))

    def map_pixels(self) -> NDArray[np.uint8]:
        pixels: NDArray[np.uint8] = np.load(self.path, mmap_mode="r")
        return pixels
