"""Segmentation masks are left out, and images that resemble them in name or pixels are not."""

import zlib

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from datasets_bd import DataError, open_dataset
from datasets_bd.layouts import masks
from datasets_bd.sources.file import SourceFile
from tests.datasets_bd.files import add_files, encode_image, get_labels_by_path
from tests.datasets_bd.layouts.test_option_errors import run_suggested_command

SIZE = (64, 48)
SAMPLES = [(label, f"{label[0]}x{index}") for label in ("crack", "dent") for index in range(6)]


def create_rng(key):
    return np.random.default_rng(zlib.crc32(str(key).encode()))


def draw_image(key):
    coarse = create_rng(key).integers(30, 220, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(SIZE, Image.Resampling.BICUBIC)


def draw_mask(key, value=255):
    mask, (left, top) = Image.new("L", SIZE), create_rng(key).integers(0, 25, 2)
    ImageDraw.Draw(mask).ellipse((left, top, left + 30, top + 20), value)
    return mask


def draw_palette_mask(key):
    mask = draw_mask(key, 1).convert("P")
    mask.putpalette([0, 0, 0, 128, 0, 0])
    return mask


def create_files(pattern, draw=draw_image, samples=SAMPLES):
    image_format = Image.registered_extensions()[pattern[pattern.rindex(".") :]]
    return {pattern.format(c=c, s=s): encode_image(draw((c, s)), image_format) for c, s in samples}


IMAGES = create_files("{c}/{s}.jpg")
MASK_STYLES = {
    "binary": draw_mask,
    "class indices": lambda key: draw_mask(key, 1),
    "palette": draw_palette_mask,
    "antialiased": lambda key: draw_mask(key).filter(ImageFilter.GaussianBlur(0.8)),
    "empty for one class": lambda key: draw_mask(key, 255 * (key[0] == "crack")),
    "feathered for one class": lambda key: draw_mask(key, 255 * (key[0] == "crack")).filter(
        ImageFilter.GaussianBlur(3)
    ),
    "16-bit": lambda key: Image.fromarray(np.array(draw_mask(key, 3), np.uint16)),
    "half size": lambda key: draw_mask(key).resize((32, 24), Image.Resampling.NEAREST),
}


def assert_only_masks_skipped(dataset, images, mask_count):
    assert get_labels_by_path(dataset) == {
        path: "crack" if "crack" in path else "dent" for path in images
    }
    assert dataset.record.audit["segmentation masks"] == mask_count
    assert f"Left out segmentation masks ({mask_count})" in dataset.record.notes[0]


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern"),
    [
        ("{c}/Imgs/{s}.jpg", "{c}/Imgs/{s}.png"),
        ("{c}/{s}.png", "{c}/{s}_mask.png"),
        ("{c}/{s}.png", "{c}/{s}_mask_1.png"),
        ("{c}/{s}.jpg", "{c}/{s}-gt.jpg"),
        ("{c}/image_{s}.jpg", "{c}/mask_{s}.bmp"),
        ("{c}/images/{s}.jpg", "{c}/masks/{s}.png"),
        ("images/{c}/{s}.jpg", "labels/{c}/{s}.png"),
        ("{c}/{s}.jpg", "{c}/masks/{s}.png"),
        ("{c}/{s}.jpg", "masks/{s}.png"),
        ("{c}/{s}.jpg", "annotations/trimaps/{s}.png"),
        ("{c}/{s}.jpg", "{c} GT/{s}.png"),
        ("all/{c}/{s}.png", "ground_truth/{c}/{s}_mask.png"),
    ],
)
def test_find_masks_detects_each_naming_convention(tmp_path, image_pattern, mask_pattern):
    images = create_files(image_pattern)
    dataset = add_files(tmp_path, images | create_files(mask_pattern, draw_mask))
    assert_only_masks_skipped(dataset, images, len(SAMPLES))


@pytest.mark.parametrize("draw", MASK_STYLES.values(), ids=MASK_STYLES)
def test_find_masks_detects_each_style(tmp_path, draw):
    dataset = add_files(tmp_path, IMAGES | create_files("{c}/{s}.png", draw))
    assert_only_masks_skipped(dataset, IMAGES, len(SAMPLES))


@pytest.mark.parametrize("pattern", ["{c}/{s}.png", "masks/{s}.png"])
def test_find_masks_detects_the_mask_of_a_missing_image(tmp_path, pattern):
    images = create_files("{c}/{s}.jpg", samples=SAMPLES[1:])
    dataset = add_files(tmp_path, images | create_files(pattern, draw_mask))
    assert_only_masks_skipped(dataset, images, len(SAMPLES))


def test_find_masks_keeps_one_image_among_masks(tmp_path):
    images = IMAGES | create_files("{c}/{s}.png", samples=SAMPLES[3:4])
    dataset = add_files(tmp_path, create_files("{c}/{s}.png", draw_mask) | images)
    assert_only_masks_skipped(dataset, images, len(SAMPLES) - 1)


def test_table_of_stems_labels_images_and_not_masks(tmp_path):
    images = create_files("images/{s}.jpg")
    table = "id,label\n" + "".join(f"{stem},{label}\n" for label, stem in SAMPLES)
    files = images | create_files("masks/{s}.png", draw_mask) | {"train.csv": table}
    assert get_labels_by_path(add_files(tmp_path, files)) == {
        f"images/{s}.jpg": c for c, s in SAMPLES
    }


def draw_cutout(key):
    return Image.composite(draw_image(key), Image.new("RGB", SIZE), draw_mask(key))


FACES = [(label, index) for label in ("mask", "none", "with_mask") for index in range(4)]
NOT_MASKS = {
    "class named mask": create_files("{c}/{s}.png", samples=FACES),
    "glyph class named mask": create_files("{c}/{s}.png", draw_mask, FACES),
    "glyph class beside photographs": create_files("photo/{s}.jpg", samples=FACES[:4])
    | create_files("sketch/{s}.png", draw_mask, FACES[:4]),
    "PNG of a JPEG": IMAGES | create_files("{c}/{s}.png"),
    "palette PNG of a JPEG": IMAGES
    | create_files("{c}/{s}.png", lambda key: draw_image(key).quantize(32)),
    "JPEG of a glyph": create_files("{c}/{s}.png", draw_mask)
    | create_files("{c}/{s}.jpg", draw_mask),
    "cutout on black": IMAGES | create_files("{c}/{s}.png", draw_cutout),
    "12-bit TIFF of a JPEG": IMAGES
    | create_files(
        "{c}/{s}.tif", lambda key: Image.fromarray(np.array(draw_image(key), np.uint16)[..., 0] * 4)
    ),
}


@pytest.mark.parametrize("files", NOT_MASKS.values(), ids=NOT_MASKS)
def test_find_masks_ignores_images_that_resemble_masks(tmp_path, files):
    assert get_labels_by_path(add_files(tmp_path, files)).keys() == files.keys()


@pytest.mark.parametrize("pattern", ["outlines/{s}.png", "{c}/{s}_LANE.png"])
def test_reject_ambiguous_masks_offers_both_remedies(tmp_path, pattern):
    files = IMAGES | create_files(pattern, draw_mask)
    with pytest.raises(DataError, match="12 files could be segmentation masks") as error_info:
        add_files(tmp_path, files)
    run_suggested_command(error_info)
    assert get_labels_by_path(open_dataset("data")).keys() == IMAGES.keys()
    assert (
        get_labels_by_path(add_files(tmp_path, files, label_column="folder1")).keys()
        == files.keys()
    )


@pytest.mark.parametrize(("draw", "expected_count"), [(draw_mask, 2000), (draw_image, 0)])
def test_find_masks_opens_few_files_of_a_large_source(tmp_path, draw, expected_count):
    opened = []

    def create_file(path):
        sample = tmp_path / f"sample{path[-4:]}"
        return SourceFile(path, lambda: opened.append(path) or sample.open("rb"), 100)

    draw_image(0).save(tmp_path / "sample.jpg")
    draw(0).save(tmp_path / "sample.png")
    paths = [f"data/{i % 500}/{i}.{suffix}" for i in range(2000) for suffix in ("jpg", "png")]
    assert len(masks.find_masks([*map(create_file, paths)]).certain) == expected_count
    assert len(opened) <= 4 * masks.SAMPLE_SIZE
