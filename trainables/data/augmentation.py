"""Batched augmentation, with separate random parameters for each image.

The order is crop, flip, rotation and colour, and each matches torchvision's transform. `draws` is
the tensor of sampled parameters, with one row for each image.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from trainables.specs.recipe import Recipe

# The columns of `draws`.
FLIP = 0
ANGLE = 1  # radians, anticlockwise
CROP = slice(2, 6)  # left, top, width and height, as fractions of the image size
COLOUR_FACTORS = slice(6, 9)  # of the three colour operations, in order of application
COLOUR_OPERATIONS = slice(9, 12)  # BRIGHTNESS, CONTRAST or SATURATION for each factor
BRIGHTNESS, CONTRAST, SATURATION = range(3)


def sample_augmentation(recipe: Recipe, count: int, rng: np.random.Generator) -> Tensor:
    """Sample the augmentation parameters of `count` images, one row each."""
    strength = recipe.augment_strength
    rotation, jitter = recipe.rotation * strength, recipe.jitter * strength
    draws = np.empty((count, 12), np.float32)
    draws[:, FLIP] = (rng.random(count) < 0.5) & recipe.flip
    draws[:, ANGLE] = np.radians(rng.uniform(-rotation, rotation, count))
    draws[:, CROP] = _sample_crops(max(0.01, 1 - (1 - recipe.crop_scale) * strength), count, rng)
    draws[:, COLOUR_FACTORS] = rng.uniform(max(0, 1 - jitter), 1 + jitter, (count, 3))
    draws[:, COLOUR_OPERATIONS] = rng.random((count, 3)).argsort(1)
    return torch.from_numpy(draws)


def to_float_images(pixels: Tensor) -> Tensor:
    """Convert uint8 [batch, size, size, 3] to channels-last [batch, 3, size, size] in [0, 1]."""
    return pixels.permute(0, 3, 1, 2).float().div_(255)


def augment_batch(recipe: Recipe, pixels: Tensor, draws: Tensor) -> Tensor:
    if recipe.rotation > 0 or recipe.crop_scale < 1:
        images = _warp_images(to_float_images(pixels), draws)
    else:
        images = to_float_images(
            torch.where(draws[:, FLIP].view(-1, 1, 1, 1) > 0, pixels.flip(2), pixels)
        )
    if recipe.jitter > 0:
        images = _jitter_colours(images.contiguous(), draws)
    return images.contiguous(memory_format=torch.channels_last)


def _sample_crops(min_area: float, count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """For each image, return the first of ten random crops that fits, or else the whole image."""
    area = rng.uniform(min_area, 1, (count, 10))
    aspect = np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3), (count, 10)))
    candidates = np.sqrt(np.stack([area * aspect, area / aspect], axis=2))
    candidates = np.concatenate([candidates, np.ones((count, 1, 2))], axis=1)
    crop_sizes = candidates[np.arange(count), (candidates <= 1).all(2).argmax(1)]
    return np.concatenate([rng.random((count, 2)) * (1 - crop_sizes), crop_sizes], axis=1)


def _warp_images(images: Tensor, draws: Tensor) -> Tensor:
    """Crop, flip and rotate in one resampling, by mapping each output pixel to its source."""
    size = images.shape[-1]
    flip, angle, left, top, width, height = draws[:, :6].T[..., None, None]
    centres = (torch.arange(size, device=images.device) * 2 + 1) / size - 1
    output_x, output_y = centres[None, None, :], centres[None, :, None]
    x = (angle.cos() * output_x - angle.sin() * output_y) * (1 - 2 * flip)
    y = angle.sin() * output_x + angle.cos() * output_y
    edge = 1 - 1 / size

    def compute_coverage(position: Tensor) -> Tensor:
        return (size / 2 + 0.5 - position.abs() * (size / 2)).clamp_(0, 1)

    def map_to_crop(position: Tensor, start: Tensor, length: Tensor) -> Tensor:
        max_offset = length - (1 - edge)
        return (position * length).clamp_(-max_offset, max_offset).add_(2 * start + length - 1)

    grid = torch.stack([map_to_crop(x, left, width), map_to_crop(y, top, height)], dim=3)
    # Older torch has no "border" on MPS. The grid is clamped, so the two differ only by rounding.
    padding = "zeros" if images.is_mps else "border"
    sampled = F.grid_sample(images, grid, padding_mode=padding, align_corners=False)
    return sampled.mul_(compute_coverage(x).mul_(compute_coverage(y))[:, None])


def _jitter_colours(images: Tensor, draws: Tensor) -> Tensor:
    """Blend with black for brightness, the mean grey for contrast, and grey for saturation."""
    factors, operations = (
        draws[:, columns].T[..., None, None, None]
        for columns in (COLOUR_FACTORS, COLOUR_OPERATIONS)
    )
    for factor, operation in zip(factors, operations, strict=True):
        red, green, blue = images.split(1, dim=1)
        grey = (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)
        mean = grey.mean((2, 3), keepdim=True) * (operation == CONTRAST)
        blend_target = grey.mul_(operation == SATURATION).add_(mean)
        images = images.lerp_(blend_target, 1 - factor).clamp_(0, 1)
    return images
