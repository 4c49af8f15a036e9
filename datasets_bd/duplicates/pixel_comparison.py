"""Whether two images have near-identical pixels, as after resizing or re-encoding.

This is stricter than `is_same_image`, which also accepts different objects of one regular pattern.
"""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from datasets_bd.duplicates.sketch import MINIATURE_SIZE, Sketch

MAX_LUMA_ERROR = 4
"""Per pixel, on a scale of 0 to 255."""
MAX_LUMA_RMS = 1.2
"""Measured: different solar cells that `is_same_image` accepts differ by 2.2 or more."""
MAX_CHROMA_RMS = 4
EDGE_TOLERANCE = 0.2
"""Resampling displaces edges, so a pixel may also differ by this fraction of the local contrast."""
EDGE_RMS_TOLERANCE = 0.03


class Miniature(NamedTuple):
    """The part of a sketch that `is_duplicate` compares."""

    pixels: NDArray[np.uint8]
    sketch_area: int

    @classmethod
    def from_sketch(cls, sketch: Sketch) -> Self:
        return cls(sketch.miniature.copy(), sketch.grey.size)  # a view would retain the sketch


def is_duplicate(first: Miniature, second: Miniature) -> bool:
    """Compare the miniatures, under every flip and quarter turn."""
    # A miniature pixel must average several source pixels, or compression noise dominates.
    size = int(np.clip(np.sqrt(min(first.sketch_area, second.sketch_area)) / 6, 8, MINIATURE_SIZE))
    reference, other = (_convert_to_ycrcb(miniature, size) for miniature in (first, second))
    contrast = cv2.morphologyEx(reference[..., 0], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    variants = [np.rot90(image, turns) for image in (other, other[::-1]) for turns in range(4)]
    errors = np.abs(np.stack(variants) - reference)
    luma, chroma = errors[..., 0], errors[..., 1:]
    matches = (
        (luma <= MAX_LUMA_ERROR + EDGE_TOLERANCE * contrast).all(axis=(1, 2))
        & (_compute_rms(luma) <= MAX_LUMA_RMS + EDGE_RMS_TOLERANCE * contrast.mean())
        & (_compute_rms(chroma) <= MAX_CHROMA_RMS)
    )
    return bool(matches.any())


def _convert_to_ycrcb(miniature: Miniature, size: int) -> NDArray[np.float32]:
    resized = cv2.resize(miniature.pixels, (size, size), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.cvtColor(resized, cv2.COLOR_RGB2YCrCb), np.float32)


def _compute_rms(errors: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.sqrt(np.square(errors).reshape(len(errors), -1).mean(axis=1)))
