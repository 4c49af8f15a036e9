"""Decode image bytes to upright RGB pixels. Training and prediction share this decoder."""

import io
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from datasets_bd.errors import DataError
from datasets_bd.images import bit_depth
from datasets_bd.options import Fit

MAX_PIXELS = 300_000_000
MAX_IMAGE_SIZE = 4096
MIN_DRAFT_SIZE = 320
"""The minimum width and height at which a JPEG is decoded, unless `image_size` is larger.

The smallest of the four JPEG scales that satisfies it is used. One scale for all common sizes lets
a single decode serve training and duplicate detection, whichever size is requested first. A
12-megapixel image gets the fastest scale.
"""
THUMBNAIL_SIZE = 96

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "HEIF", "AVIF")

pi_heif.register_heif_opener()
Image.init()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit refuses 200-megapixel phones
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # bad EXIF


def decode(
    data: bytes, image_size: int, *, white: bit_depth.WhiteLevel | None = None, fit: Fit = "stretch"
) -> NDArray[np.uint8]:
    """Return the model input for `data`: [size, size, 3], resized bilinearly with antialiasing.

    `white` is the white level of a 16-bit image. If it is None, or far too low for the image, 12 or
    16 bits are inferred from the pixel values. An ambiguous image raises DataError.
    """
    check_image_size(image_size)
    if not callable(white):
        white = partial(bit_depth.choose_white_level, white=white)
    image = load_image(data, image_size, white=white)
    if fit == "crop":
        image = ImageOps.fit(image, (image_size, image_size), Image.Resampling.BILINEAR)
    elif fit == "pad":
        scale = image_size / max(image.size)
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        resized, image = (
            image.resize(size, Image.Resampling.BILINEAR),
            Image.new("RGB", (image_size,) * 2),
        )
        image.paste(resized, ((image_size - size[0]) // 2, (image_size - size[1]) // 2))
    return stretch_to_square(image, image_size)


def check_image_size(image_size: int) -> None:
    if not 1 <= image_size <= MAX_IMAGE_SIZE:
        raise DataError(f"The image size is {image_size}. Give one from 1 to {MAX_IMAGE_SIZE}.")


def load_image(
    data: bytes, image_size: int = MIN_DRAFT_SIZE, *, white: bit_depth.WhiteLevel | None = None
) -> Image.Image:
    """Return an upright RGB image that is large enough for `image_size`.

    Raises DataError with only the reason as its message.
    """
    draft_size = max(image_size, MIN_DRAFT_SIZE)
    try:
        image = _open_image(data)
        image.draft(None, (draft_size, draft_size))
        image.load()
        image = _convert_to_8_bit(image, data, white or bit_depth.FULL_SCALE)
        # Pillow rotates the image before it may fail to rewrite malformed EXIF data.
        with suppress(Exception):
            ImageOps.exif_transpose(image, in_place=True)
        return _convert_to_rgb(image)
    except DataError:
        raise
    except Image.DecompressionBombError as error:
        raise DataError(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise DataError("not an image in a known format" if data else "empty file") from error
    except Exception as error:  # codecs raise many exception types on corrupt data
        raise DataError(str(error) or type(error).__name__) from error


def read_peak_value(data: bytes) -> int | None:
    """Return the highest pixel value of a 16-bit image, or None for any other file."""
    if bit_depth.may_be_16_bit(data):
        with suppress(Exception):  # `load_image` reports the error
            values = bit_depth.read_16_bit_values(_open_image(data), data)
            return None if values is None else bit_depth.compute_peak_value(values)
    return None


def stretch_to_square(image: Image.Image, image_size: int) -> NDArray[np.uint8]:
    return np.array(image.resize((image_size, image_size), Image.Resampling.BILINEAR))


def encode_thumbnail(image: Image.Image) -> bytes:
    scale = min(1, THUMBNAIL_SIZE / max(image.size))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    buffer = io.BytesIO()
    resized = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.5)
    resized.save(buffer, "JPEG", quality=70, comment=b"")
    return buffer.getvalue()


def _open_image(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN])
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _convert_to_8_bit(image: Image.Image, data: bytes, white: bit_depth.WhiteLevel) -> Image.Image:
    if image.mode == "F":
        floats = np.asarray(image)
        if not 0 <= floats.min() <= floats.max() <= 1:
            raise ValueError("pixel values outside 0 to 1")
        return Image.fromarray(np.rint(floats * np.float32(255)).astype(np.uint8))
    # Pillow has already reduced any 16-bit colour from its full range.
    decoded_white = None if image.mode.startswith("I") else bit_depth.FULL_SCALE
    if white == decoded_white or (values := bit_depth.read_16_bit_values(image, data)) is None:
        return image
    if (white := white(values) if callable(white) else white) == decoded_white:
        return image
    reduced = bit_depth.scale_to_8_bit(values, white)
    if image.format == "PNG" and "exif" in image.info:  # a TIFF is upright once it is decoded
        reduced.info["exif"] = image.info["exif"]
    return reduced


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    """Composite transparent pixels onto white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
