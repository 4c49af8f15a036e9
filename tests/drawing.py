"""Synthetic images for tests: noise with a faint tint that gives the class."""

import numpy as np
from PIL import Image

CLASSES = ("=red", "green", "নীল")


def draw_pixels(labels, size, seed=0):
    rng = np.random.default_rng(seed)
    coarse = rng.normal(110, 45, (len(labels), 8, 8, 3)) + 14 * np.eye(3)[labels][:, None, None]
    images = (Image.fromarray(image) for image in coarse.clip(0, 255).astype(np.uint8))
    return np.stack([image.resize((size, size), Image.Resampling.BICUBIC) for image in images])


def draw_image_directory(directory, seed=0, test_shift=0):
    """Write 90 images in split and class directories. `test_shift` mislabels the test images."""
    splits = ["train"] * 54 + ["val"] * 18 + ["test"] * 18
    labels = np.arange(len(splits)) % 3
    for i, pixels in enumerate(draw_pixels(labels, 48, seed)):
        name = CLASSES[(labels[i] + test_shift * (splits[i] == "test")) % 3]
        (directory / splits[i] / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / splits[i] / name / f"{i}.png")
    return directory
