import math

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import InterpolationMode, RandomResizedCrop
from torchvision.transforms.v2 import functional as F

from tests.drawing import draw_pixels
from trainables.data.augmentation import (
    ANGLE,
    COLOUR_FACTORS,
    COLOUR_OPERATIONS,
    CROP,
    FLIP,
    augment_batch,
    sample_augmentation,
    to_float_images,
)
from trainables.specs.recipe import Recipe

SIZE = 64
PIXELS = torch.from_numpy(draw_pixels(np.arange(12) % 3, SIZE))
COLOUR_FUNCTIONS = (F.adjust_brightness, F.adjust_contrast, F.adjust_saturation)


def augment_with_torchvision(image, row):
    left, top, width, height = (round(value * SIZE) for value in row[CROP].tolist())
    image = F.resized_crop(image, top, left, height, width, [SIZE, SIZE])
    image = F.horizontal_flip(image) if row[FLIP] else image
    image = F.rotate(image, math.degrees(row[ANGLE]), InterpolationMode.BILINEAR)
    for operation, factor in zip(
        row[COLOUR_OPERATIONS].tolist(), row[COLOUR_FACTORS].tolist(), strict=True
    ):
        image = COLOUR_FUNCTIONS[int(operation)](image, factor)
    return image


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 1e-5),
        ({"rotation": 30}, 1e-4),
        ({"crop_scale": 0.5}, 1e-4),
        ({"jitter": 0.5}, 1e-4),
        ({"rotation": 10, "jitter": 0.3}, 1e-4),
        # torchvision resamples twice here, and so blurs a little more.
        ({"rotation": 10, "jitter": 0.3, "crop_scale": 0.8}, 0.03),
    ],
)
def test_augment_batch_matches_torchvision(settings, tolerance):
    recipe = Recipe(**settings)
    draws = sample_augmentation(recipe, len(PIXELS), np.random.default_rng(0))
    draws[:, CROP] = (draws[:, CROP] * SIZE).floor() / SIZE  # torchvision crops whole pixels
    expected = torch.stack(list(map(augment_with_torchvision, to_float_images(PIXELS), draws)))
    torch.testing.assert_close(
        augment_batch(recipe, PIXELS, draws), expected, atol=tolerance, rtol=0
    )


def test_sample_augmentation_differs_between_images():
    recipe = Recipe(rotation=10, jitter=0.2)
    duplicates = PIXELS[:1].repeat(16, 1, 1, 1)
    images = augment_batch(
        recipe, duplicates, sample_augmentation(recipe, 16, np.random.default_rng(0))
    )
    assert len(images.flatten(1).unique(dim=0)) == 16


def test_sample_augmentation_matches_torchvision_crop_distribution():
    torch.manual_seed(0)
    canvas = torch.empty(1, 2000, 2000)
    reference_crops = [
        RandomResizedCrop.get_params(canvas, (0.8, 1), (3 / 4, 4 / 3)) for _ in range(1000)
    ]
    crops = sample_augmentation(Recipe(crop_scale=0.8), 1000, np.random.default_rng(0))[:, CROP]
    for actual, expected in zip(
        crops.T, np.array(reference_crops).T[[1, 0, 3, 2]] / 2000, strict=True
    ):
        assert ks_2samp(actual, expected).pvalue > 0.01


def test_sample_augmentation_scales_ranges_by_strength():
    draws = sample_augmentation(
        Recipe(rotation=10, jitter=0.2, augment_strength=2), 999, np.random.default_rng(0)
    )
    assert math.degrees(draws[:, ANGLE].max()) == pytest.approx(20, abs=0.2)
    assert draws[:, COLOUR_FACTORS].min() == pytest.approx(0.6, abs=0.01)
