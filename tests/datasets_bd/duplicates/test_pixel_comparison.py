"""Duplicates have near-identical pixels. A group may also hold similar or related images."""

import io
import zipfile

import numpy as np
import pytest
from PIL import ImageDraw, ImageOps

import datasets_bd
from datasets_bd.builtin.synthetic import drawings
from datasets_bd.duplicates import compute_sketch
from datasets_bd.duplicates.filename_markers import find_marked_pairs, get_scoped_names
from datasets_bd.duplicates.pixel_comparison import Miniature, is_duplicate
from datasets_bd.images import decoding
from datasets_bd.layouts import ImageListing, LabelledImage
from datasets_bd.sources.file import SourceFile
from tests.datasets_bd.files import (
    add_files,
    create_images,
    create_two_classes,
    encode_image,
    get_groups,
)

DUPLICATE_ENCODERS = {
    "re-encoded": lambda image: encode_image(image, "JPEG", quality=60),
    "resized": lambda image: encode_image(
        image.resize((image.width * 3 // 4, image.height * 3 // 4))
    ),
    "mirrored": lambda image: encode_image(ImageOps.mirror(image), "JPEG"),
}


def draw_damaged_road():
    return drawings.draw_road(np.random.RandomState(0), damaged=True).resize((320, 240))


def count_conflicts(dataset):
    return dataset.record.audit["label conflicts"]


@pytest.mark.parametrize("encode", DUPLICATE_ENCODERS.values(), ids=DUPLICATE_ENCODERS)
def test_group_duplicates_reports_a_duplicate_with_another_label_as_a_conflict(tmp_path, encode):
    image = draw_damaged_road()
    dataset = add_files(tmp_path, {"a/x.png": encode_image(image), "b/y.jpg": encode(image)})
    assert dataset.manifest.get_duplicate_ids().tolist() == [0, 0]
    assert count_conflicts(dataset) == 1


@pytest.mark.parametrize("change", ["crack", "colour"])
def test_group_duplicates_groups_a_similar_image_without_a_duplicate_id(tmp_path, change):
    image, changed = draw_damaged_road(), draw_damaged_road()
    if change == "crack":
        ImageDraw.Draw(changed, "RGBA").line([(100, 150), (180, 200)], (0, 0, 0, 40), width=12)
    else:
        changed = ImageOps.colorize(image.convert("L"), "black", "orange")
    dataset = add_files(
        tmp_path, {"a/x.png": encode_image(image), "b/y.png": encode_image(changed)}
    )
    assert get_groups(dataset) == {frozenset({"a/x.png", "b/y.png"})}
    assert count_conflicts(dataset) == 0
    assert dataset.manifest.get_duplicate_ids().tolist() == [0, 1]


def test_group_duplicates_groups_solar_cells_without_conflicts(real_images):
    dataset = datasets_bd.open_dataset(real_images / "solar-cells.zip", image_size=8)
    assert count_conflicts(dataset) == 0
    assert dataset.manifest.get_duplicate_ids().tolist() == list(range(1000))
    assert get_groups(dataset)


@pytest.mark.parametrize("name", ["solar-cells", "coffee", "plant-diseases"])
def test_is_duplicate_accepts_reencoded_real_images(real_images, name):
    def compute_miniature(image):
        return Miniature.from_sketch(compute_sketch(image))

    with zipfile.ZipFile(real_images / f"{name}.zip") as archive:
        paths = [path for path in archive.namelist() if path.endswith(".jpg")][::40]
        images = [decoding.load_image(archive.read(path)) for path in paths]
    matches = [
        is_duplicate(
            compute_miniature(image), compute_miniature(decoding.load_image(encode(image)))
        )
        for image in images
        for encode in DUPLICATE_ENCODERS.values()
    ]
    assert all(matches)


def test_find_marked_pairs_links_an_image_after_a_label_correction():
    def make_item(path, label, source_label=None):
        return LabelledImage(SourceFile(path, io.BytesIO), label, source_label=source_label)

    corrected = make_item("cat/1.jpg", "dog", "cat")
    items = [corrected, make_item("cat/1_aug1.jpg", "cat"), make_item("dog/1_aug1.jpg", "dog")]
    assert list(find_marked_pairs(get_scoped_names(ImageListing(items)))) == [(0, 1)]


def test_find_marked_pairs_links_an_image_moved_to_another_class(tmp_path):
    dataset = add_files(
        tmp_path, create_two_classes(2) | create_images("dog/leaf7.png", "cat/leaf7_aug1.png")
    )
    assert get_groups(dataset) == {frozenset({"dog/leaf7.png", "cat/leaf7_aug1.png"})}
