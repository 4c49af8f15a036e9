"""Whether a file has the pixels of a segmentation mask."""

import math
from enum import IntEnum

import numpy as np
from PIL import Image, ImageFilter

from datasets_bd.errors import DataError
from datasets_bd.images import bit_depth, decoding
from datasets_bd.sources.file import SourceFile

_MAX_SIZE = 512
_MAX_PALETTE_SIZE = 8
"""An image with more colours is discrete only if they form uniform regions."""
_MAX_REENCODING_ERROR = 16
"""In levels of 255, between 16 px thumbnails of one image in two formats."""


class Tone(IntEnum):
    DISCRETE = 0
    """A few values, or regions of one value each."""
    SOFT_EDGED = 1
    """Extreme values except along edges, as after antialiasing or JPEG compression."""
    FEATHERED = 2
    """Greyscale, and mostly pure black or white. Some real images are too."""
    CONTINUOUS = 3


def is_mask_of(mask_file: SourceFile, image_file: SourceFile, max_tone: Tone) -> bool:
    """Whether the mask has the image's aspect ratio and fewer tones, and is not a re-encoding."""
    try:
        mask = _load_image(mask_file)
        if (mask_tone := _classify_tone(mask)) > max_tone:
            return False
        image = _load_image(image_file)
    except DataError:
        return False
    ratios = (max(decoded.size) / min(decoded.size) for decoded in (mask, image))
    first, second = (
        np.array(decoded.resize((16, 16), Image.Resampling.BOX)) for decoded in (mask, image)
    )
    return (
        math.isclose(*ratios, rel_tol=0.03)
        and mask_tone < _classify_tone(image)
        and np.abs(first.astype(int) - second).max() > _MAX_REENCODING_ERROR
    )


def is_discrete(file: SourceFile) -> bool:
    try:
        return _classify_tone(_load_image(file)) <= Tone.SOFT_EDGED
    except DataError:
        return False


def _load_image(file: SourceFile) -> Image.Image:
    """A 16-bit image is scaled by its own peak, so that it keeps its tones."""
    data = file.read_bytes()
    return decoding.load_image(
        data,
        white=bit_depth.get_white_level_for_peak(
            decoding.read_peak_value(data) or bit_depth.FULL_SCALE
        ),
    )


def _classify_tone(image: Image.Image) -> Tone:
    size = min(image.width, _MAX_SIZE), min(image.height, _MAX_SIZE)
    image = image.resize(size, Image.Resampling.NEAREST)
    pixels = np.asarray(image).astype(np.int16)
    if colours := image.getcolors(256):
        foreground = (pixels[1:, 1:] != max(colours)[1]).any(2)
        uniform = ((pixels[1:, 1:] == pixels[:-1, 1:]) & (pixels[1:, 1:] == pixels[1:, :-1])).all(2)
        if len(colours) <= _MAX_PALETTE_SIZE or uniform[foreground].mean() >= 0.75:
            return Tone.DISCRETE
    low, high = pixels.min(), pixels.max()
    margin = (high - low) // 8
    midtones = ((pixels > low + margin) & (pixels < high - margin)).any(2)
    eroded = Image.fromarray(midtones.astype(np.uint8)).filter(ImageFilter.MinFilter(5))
    if midtones.mean() <= 0.2 and 3 * np.array(eroded).sum() <= midtones.sum():
        return Tone.SOFT_EDGED
    is_feathered = (pixels == pixels[..., :1]).all() and np.isin(pixels, (0, 255)).mean() >= 0.5
    return Tone.FEATHERED if is_feathered else Tone.CONTINUOUS
