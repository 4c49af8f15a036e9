"""A compact summary of an image: a small greyscale version, SIFT keypoints and an RGB miniature."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

GREY_SIZE = 160
"""The greyscale image has the area of a square of this width. SIFT's cost grows with the area."""
MAX_KEYPOINTS = 128
MINIATURE_SIZE = 32

KEYPOINT_RECORD = np.dtype(
    [
        ("count", np.int32),
        ("points", np.float32, (MAX_KEYPOINTS, 4)),
        ("descriptors", np.uint8, (MAX_KEYPOINTS, 128)),
    ]
)
_RECORD = np.dtype(
    [
        ("shape", np.int32, 2),
        ("keypoints", KEYPOINT_RECORD),
        ("grey", np.uint8, GREY_SIZE * GREY_SIZE),
        ("miniature", np.uint8, (MINIATURE_SIZE, MINIATURE_SIZE, 3)),
    ]
)

MIRROR_PERMUTATION = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()
"""`descriptor[MIRROR_PERMUTATION]` describes the same point in the mirror image."""


class Keypoints(NamedTuple):
    points: NDArray[np.float32]
    """x, y, size and angle in radians, strongest first."""
    descriptors: NDArray[np.uint8]

    @classmethod
    def from_record(cls, record: np.void) -> Self:
        count = record["count"]
        return cls(record["points"][:count], record["descriptors"][:count])

    def to_record(self) -> NDArray[np.void]:
        record = np.zeros((), KEYPOINT_RECORD)
        record["count"] = count = len(self.points)
        record["points"][:count], record["descriptors"][:count] = self
        return record


@dataclass(frozen=True)
class Sketch:
    grey: NDArray[np.uint8]
    keypoints: Keypoints
    miniature: NDArray[np.uint8]
    """The whole image in RGB, stretched to a square. Unlike `grey`, it is not normalized."""

    @cached_property
    def content_mask(self) -> NDArray[np.uint8]:
        """0 in black or white regions that touch the border, such as rotation padding, else 1."""
        framed = np.ones(np.add(self.grey.shape, 2), np.uint8)
        framed[1:-1, 1:-1] = (self.grey <= 8) | (self.grey >= 250)
        cv2.floodFill(framed, None, (0, 0), [2])
        return np.asarray(framed[1:-1, 1:-1] != 2, np.uint8)


def compute_sketch(image: Image.Image) -> Sketch:
    grey = _crop_to_subject(np.asarray(image.convert("L")))
    height, width = grey.shape
    aspect = np.sqrt(np.clip(width / height, 1 / 16, 16))
    edge_length = min(GREY_SIZE, 2 * np.sqrt(grey.size))  # further upscaling adds only artefacts
    size = max(1, int(edge_length * aspect)), max(1, int(edge_length / aspect))
    method = cv2.INTER_AREA if width > size[0] else cv2.INTER_LINEAR_EXACT
    resized = cv2.resize(grey, size, interpolation=method)
    resized = cv2.normalize(resized, resized, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    miniature = image.resize((MINIATURE_SIZE, MINIATURE_SIZE), Image.Resampling.BILINEAR)
    return Sketch(resized, detect_keypoints(resized), np.asarray(miniature.convert("RGB")))


def detect_keypoints(grey: NDArray[np.uint8]) -> Keypoints:
    """`grey` is already trimmed, resized and normalized."""
    keypoints, raw_descriptors = cv2.SIFT.create(
        MAX_KEYPOINTS, contrastThreshold=0.003
    ).detectAndCompute(grey, None)
    if not keypoints:
        return Keypoints(np.empty((0, 4), np.float32), np.empty((0, 128), np.uint8))
    points = np.array([(*p.pt, p.size, np.radians(p.angle)) for p in keypoints], np.float32)
    order = np.lexsort((*points.T, [-p.response for p in keypoints]))[:MAX_KEYPOINTS]
    # RootSIFT: after a square root, a dot product compares histograms well.
    root_descriptors = np.sqrt(
        raw_descriptors[order] / np.maximum(raw_descriptors[order].sum(axis=1, keepdims=True), 1)
    )
    return Keypoints(points[order], np.rint(255 * root_descriptors).astype(np.uint8))


def _crop_to_subject(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Crop a uniform background, so that a small subject gets the sketch's full resolution."""
    step = max(1, min(grey.shape) // 120)
    coarse = cv2.medianBlur(np.ascontiguousarray(grey[::step, ::step]), 3)
    border = np.concatenate([coarse[0], coarse[-1], coarse[:, 0], coarse[:, -1]])
    is_foreground = np.abs(coarse.astype(np.int16) - int(np.median(border))) > 20
    x, y, width, height = cv2.boundingRect(is_foreground.astype(np.uint8))
    if min(width, height) < 4:
        return grey
    margin = max(width, height) // 12
    top, left = max(0, y - margin) * step, max(0, x - margin) * step
    return grey[top : (y + height + margin) * step, left : (x + width + margin) * step]


class SketchFile:
    """Sketches by row, kept on disk: 70,000 of them are 3 GB."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def append_sketch(self, sketch: Sketch) -> None:
        record = np.zeros((), _RECORD)
        record["shape"], record["keypoints"] = sketch.grey.shape, sketch.keypoints.to_record()
        record["grey"][: sketch.grey.size] = sketch.grey.ravel()
        record["miniature"] = sketch.miniature
        with self._path.open("ab") as file:
            file.write(record.tobytes())

    def __getitem__(self, row: int) -> Sketch:
        with self._path.open("rb", buffering=0) as file:
            file.seek(row * _RECORD.itemsize)
            record = np.frombuffer(file.read(_RECORD.itemsize), _RECORD)[0]
        height, width = record["shape"]
        grey = record["grey"][: height * width].reshape(height, width)
        return Sketch(grey, Keypoints.from_record(record["keypoints"]), record["miniature"])
