"""Synthetic multi-label images: noise in which each label raises one colour channel."""

import csv

import numpy as np
from PIL import Image

LABELS = ("blue", "green", "red")


def draw_label_matrix(image_count, seed=0):
    return (np.random.default_rng(seed).random((image_count, 3)) < [0.3, 0.45, 0.6]).astype(
        np.int64
    )


def draw_labelled_pixels(labels, size, seed=0):
    noise = np.random.default_rng(seed).normal(100, 45, (len(labels), 8, 8, 3))
    coarse = (noise + 25 * labels[:, None, None, ::-1]).clip(0, 255).astype(np.uint8)
    images = map(Image.fromarray, coarse)
    return np.stack([image.resize((size, size), Image.Resampling.BICUBIC) for image in images])


def draw_multilabel_source(directory, split_sizes, seed=0, invert_test=False):
    """Write images with a one-hot `labels.csv`. `invert_test` negates every test label there."""
    splits = [split for split, size in split_sizes.items() for _ in range(size)]
    labels = draw_label_matrix(len(splits), seed)
    directory.mkdir(parents=True)
    with (directory / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["filename", "split", *LABELS])
        for index, pixels in enumerate(draw_labelled_pixels(labels, 48, seed)):
            Image.fromarray(pixels).save(directory / (name := f"{seed}_{index}.png"))
            is_inverted = invert_test and splits[index] == "test"
            writer.writerow([name, splits[index], *labels[index] ^ is_inverted])
    return directory
