"""Scale 16-bit images, of which a camera or scanner may use only 10 or 12 bits."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datasets_bd.errors import DataError, format_truncated_list

FULL_SCALE = 65535
_MAX_8_BIT, _MAX_10_BIT, _MAX_12_BIT, _MAX_14_BIT = 255, 1023, 4095, 16383
_SCALES = (_MAX_8_BIT, _MAX_10_BIT, _MAX_12_BIT, _MAX_14_BIT, FULL_SCALE)
_MAX_CLIPPED_FRACTION = 0.01
"""Hot pixels and highlights may exceed a scale that fits the rest of the image."""
_SATURATION_FRACTION = 63 / 64
"""An image saturates a scale if its peak value is from this fraction of the scale to the scale."""

type WhiteLevel = int | Callable[[NDArray[np.integer]], int]
"""The value that is white in a 16-bit image, or a function from its pixel values to that value."""

_log = logging.getLogger(__name__)


class AmbiguousDepthError(DataError):
    """A 16-bit image's values fit several bit depths, which would decode it differently."""


@dataclass(frozen=True)
class WhiteLevelInference:
    """A `WhiteLevel` that scales each image for a model, and logs each scale that is new to it."""

    trained_white: int | None
    """The white level of the training images, or None if they had 8 bits."""
    expected_white: int | None
    _reported: dict[int, object] = field(default_factory=dict, compare=False)

    def __call__(self, values: NDArray[np.integer]) -> int:
        white = infer_white_level(values, self.expected_white)
        is_first = self._reported.setdefault(white, token := object()) is token  # thread-safe
        if is_first and white != (self.trained_white or FULL_SCALE):
            _log.warning(
                "Inferred %d bits for 16-bit images whose values fit that depth. "
                "If they have another, give --bit-depth.",
                white.bit_length(),
            )
        return white


def infer_white_level(values: NDArray[np.integer], expected_white: int | None = None) -> int:
    """`expected_white` if the image fits it, and otherwise 12 or 16 bits if it clearly has those.

    Raises AmbiguousDepthError for an image that could as well be a dark one of a higher depth.
    """
    peak = compute_peak_value(values)
    if expected_white is not None and not _exceeds_white_level(values, expected_white):
        if not _MAX_8_BIT < peak <= expected_white // 16:
            return expected_white
        cause = f"nearly black at the expected {expected_white.bit_length()} bits"
    elif peak > _MAX_14_BIT or peak == 0:
        return FULL_SCALE
    elif _MAX_10_BIT < peak <= _MAX_12_BIT:
        return _MAX_12_BIT
    else:
        cause = "also that of a dark image with more bits"
    raise AmbiguousDepthError(
        f"ambiguous bit depth: the highest value, {peak:,}, fits "
        f"{get_white_level_for_peak(peak).bit_length()} bits and is {cause}. Give --bit-depth, or "
        "white to decode()"
    )


def choose_white_level(values: NDArray[np.integer], white: int | None) -> int:
    """`white`, unless it is None or would clip an image that clearly has 16 bits."""
    if white is None or (
        compute_peak_value(values) > _MAX_14_BIT and _exceeds_white_level(values, white)
    ):
        return infer_white_level(values)
    return white


def get_white_level(
    trained_white: int | None, bit_depth: int | None, dataset_white: int | None = None
) -> WhiteLevel:
    """The level of the user's `bit_depth`, or else one that is inferred for each image.

    A model trained on 8 bits expects no scale, so it takes `dataset_white` if that is unambiguous.
    """
    if bit_depth is None:
        fallback = dataset_white if dataset_white in (_MAX_12_BIT, FULL_SCALE) else None
        return WhiteLevelInference(trained_white, trained_white or fallback)
    if not 8 <= bit_depth <= 16:
        raise DataError(f"--bit-depth must be from 8 to 16, and is {bit_depth}.")
    return lambda _: (1 << bit_depth) - 1


def _exceeds_white_level(values: NDArray[np.integer], white: int) -> bool:
    colours = values if values.ndim == 2 else values[..., :3]
    return bool(np.count_nonzero(colours > white) > _MAX_CLIPPED_FRACTION * colours.size)


def get_white_level_for_peak(peak: int) -> int:
    """Return the white level of a dataset whose highest pixel value is `peak`."""
    return next(scale for scale in _SCALES if peak <= scale)


def describe_depth_conflict(peaks: Mapping[str, int]) -> str | None:
    """Return an error message if one scale would darken images that have a lower bit depth.

    `peaks` maps each 16-bit image's path to its peak value. A low peak alone is no evidence, since
    a dark image has one too. Peaks of a lower depth accumulate at its scale, whereas those of dark
    images continue past it. So a conflict needs more images that saturate a scale than images that
    exceed it by up to 25%.
    """
    white = get_white_level_for_peak(max(peaks.values(), default=0))
    for scale in reversed(_SCALES):
        saturated = sorted(
            path for path, peak in peaks.items() if _SATURATION_FRACTION * scale <= peak <= scale
        )
        exceeding_count = sum(scale < peak <= 1.25 * scale for peak in peaks.values())
        brighter = sorted(path for path, peak in peaks.items() if peak > max(2 * scale, white // 4))
        if brighter and len(saturated) > exceeding_count:
            low_depth, high_depth = scale.bit_length(), white.bit_length()
            factor = 2 ** (high_depth - low_depth)
            return (
                f"The source mixes {low_depth}-bit images ({format_truncated_list(saturated, 3)}) "
                f"and {high_depth}-bit images ({format_truncated_list(brighter, 3)}). A dataset "
                f"has one scale, which would make the {low_depth}-bit images {factor} times too "
                f"dark. Multiply the values of every {low_depth}-bit image by {factor}, or leave "
                "out one kind with --exclude."
            )
    return None


def describe_scale(peaks: Mapping[str, int], white: int) -> str:
    """Return the dataset's note on `white`, which names the images that it makes nearly black."""
    note = f"16-bit images are scaled so that {white:,} is white."
    if dark_paths := sorted(path for path, peak in peaks.items() if 0 < peak <= white // 16):
        note += (
            f" These are nearly black at that scale: {format_truncated_list(dark_paths, 3)}. "
            f"If they have fewer than {white.bit_length()} bits, convert them."
        )
    return note


def may_be_16_bit(data: bytes) -> bool:
    """Whether the header in `data` is that of a TIFF or a 16-bit PNG."""
    return data[:2] in (b"II", b"MM") or (data[:4], data[24:25]) == (b"\x89PNG", b"\x10")


def read_16_bit_values(image: Image.Image, data: bytes) -> NDArray[np.integer] | None:
    """The 16-bit values of an image that was opened from `data`: grey, RGB or RGBA."""
    if image.mode.startswith("I"):
        values = np.asarray(image)
        if not 0 <= values.min() <= values.max() <= FULL_SCALE:
            raise ValueError(f"pixel values outside 0 to {FULL_SCALE}")
        return values
    bits = getattr(image, "tag_v2", {}).get(258, (16,))  # a TIFF's BitsPerSample
    if image.mode not in ("RGB", "RGBA") or not may_be_16_bit(data) or 16 not in bits:
        return None
    import cv2  # Pillow keeps only the high byte of each colour

    colour = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if colour is None or colour.ndim != 3 or colour.dtype != np.uint16:
        return None
    return np.asarray(colour[..., [2, 1, 0, 3][: colour.shape[2]]], np.uint16)


def compute_peak_value(values: NDArray[np.integer]) -> int:
    return int((values if values.ndim == 2 else values[..., :3]).max())


def scale_to_8_bit(values: NDArray[np.integer], white: int) -> Image.Image:
    """Scale `values` to 8 bits, clipping at `white`. The alpha channel keeps its full range."""
    channel_maxima = (
        white if values.ndim == 2 else [white, white, white, FULL_SCALE][: values.shape[2]]
    )
    levels = np.rint(values * np.divide(255, channel_maxima).astype(np.float32))
    return Image.fromarray(np.minimum(levels, 255).astype(np.uint8))
