"""Detect blank and blurred images."""

import cv2
import numpy as np
from numpy.typing import NDArray

from datasets_bd.store.manifest import Rows
from datasets_bd.system.parallel import parallel_map
from datasets_bd.system.progress import ProgressCallback, track_progress

_MIN_CONTRAST = 2
"""A standard deviation on a scale of 0 to 255. The lowest of 1,615 real images was 4."""
_MIN_SHARPNESS = 1.8
"""Real images typically score 7. A Gaussian blur of 4 pixels in 224 gives about 1.5."""
_QUANTIZATION_NOISE = 0.1
"""The edge energy of 8-bit quantization, which would count as sharpness in a faint image."""


def find_blank_and_blurred(
    pixels: NDArray[np.uint8], rows: Rows, progress: ProgressCallback | None = None
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return boolean masks over `rows` of the blank and the severely blurred images.

    A blurred image must also be below half the median sharpness, or a dataset of low-resolution
    images would be flagged entirely.
    """
    measurements = parallel_map(lambda row: _measure_quality(np.array(pixels[row])), rows.tolist())
    contrast, sharpness = np.array(
        [*track_progress(measurements, "Finding flaws", len(rows), progress)]
    ).T
    is_blank = contrast < _MIN_CONTRAST
    return is_blank, ~is_blank & (sharpness < min(_MIN_SHARPNESS, np.median(sharpness) / 2))


def _measure_quality(image: NDArray[np.uint8]) -> tuple[float, float]:
    """Return the contrast, and the contrast-independent ratio of fine to coarse edge energy."""
    image = np.asarray(cv2.resize(image, (224, 224), interpolation=cv2.INTER_AREA), np.uint8)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, coarse = (
        float(cv2.Laplacian(cv2.GaussianBlur(grey, (0, 0), sigma), cv2.CV_32F).std())
        for sigma in (1, 4)
    )
    return float(cv2.meanStdDev(image)[1].max()), max(fine - _QUANTIZATION_NOISE, 0) / max(
        coarse, 1e-3
    )
