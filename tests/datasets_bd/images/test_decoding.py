import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import datasets_bd
from datasets_bd import DataError, decode
from datasets_bd.builtin.synthetic import drawings
from datasets_bd.builtin.synthetic.archives import create_zip, encode_jpeg
from tests.datasets_bd.files import create_image, encode_image, write_files

SCENE = drawings.draw_footpath(np.random.RandomState(0), encroached=True)


def resize_bilinear(image, size):
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)).astype(int)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "WEBP"])
def test_decode_matches_pillow_bilinear_on_lossless_formats(kind):
    assert (
        decode(encode_image(SCENE, kind, lossless=True), 50) == resize_bilinear(SCENE, 50)
    ).all()


def test_decode_at_reduced_jpeg_scale_is_close_to_the_full_decode():
    large = SCENE.resize((2800, 2600), Image.Resampling.BICUBIC)
    assert np.abs(decode(encode_jpeg(large), 224) - resize_bilinear(large, 224)).mean() < 1.5


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_decode_applies_exif_rotation(kind):
    exif = Image.Exif()
    exif[274] = 6
    rotated = encode_image(SCENE.rotate(90, expand=True), kind, exif=exif)
    assert np.abs(decode(rotated, 32) - resize_bilinear(SCENE, 32)).mean() < 3


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_decode_tolerates_malformed_exif():
    orientation = struct.pack("<HHII", 274, 3, 1, 6)
    mistyped_tag = struct.pack("<HHI4s", 282, 2, 4, b"odd\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + mistyped_tag + bytes(4)
    rotated = encode_image(SCENE.rotate(90, expand=True), "JPEG", exif=exif)
    assert np.abs(decode(rotated, 32) - resize_bilinear(SCENE, 32)).mean() < 3

    rng = np.random.RandomState(0)
    for _ in range(200):
        damaged = bytearray(exif)
        damaged[rng.randint(6, len(exif))] = rng.choice([0, 1, 2, 5, 7, 255])
        assert (
            decode(encode_image(Image.new("L", (8, 8)), "JPEG", exif=bytes(damaged)), 2).max() == 0
        )


def test_decode_reads_heic_upright():
    pixels = decode(Path(__file__).with_name("red_over_blue.heic").read_bytes(), 8)
    assert pixels[0].argmax(axis=1).tolist() == [0] * 8
    assert pixels[-1].argmax(axis=1).tolist() == [2] * 8


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.new("L", (4, 4), 70), "PNG", (70, 70, 70)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("RGB", (4, 4), (0, 102, 51)).convert("P"), "PNG", (0, 102, 51)),
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "PNG", (127, 127, 127)),
        (Image.new("I;16", (4, 4), 100 * 257), "PNG", (100, 100, 100)),
        (Image.new("I;16", (4, 4), 100 * 257), "TIFF", (100, 100, 100)),
    ],
)
def test_decode_converts_colour_modes(image, kind, expected):
    assert np.abs(decode(encode_image(image, kind), 2).astype(int) - expected).max() <= 1


def create_oversized_png():
    data = create_image(0)
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encode_jpeg(SCENE)[:2000], "truncated"),
        (create_oversized_png(), "300 megapixels"),
    ],
    ids=["empty", "html", "truncated", "huge"],
)
def test_decode_reports_why_a_file_is_invalid(data, reason):
    with pytest.raises(DataError, match=reason):
        decode(data, 8)


def test_stream_images_reads_files_directories_and_archives_in_order(tmp_path):
    inner = create_zip({"z.png": create_image("z"), "notes.txt": b"hello"})
    write_files(
        tmp_path, {"f/b.png": create_image("b"), "f/a.jpg": b"no", "f/c.zip": inner, "x.txt": "x"}
    )
    results = list(datasets_bd.stream_images([tmp_path / "x.txt", tmp_path / "f"], 4))
    names = [Path(path).relative_to(tmp_path).as_posix() for path, _ in results]
    assert names == ["x.txt", "f/a.jpg", "f/b.png", "f/c.zip/z.png"]
    assert [isinstance(pixels, str) for _, pixels in results] == [True, True, False, False]
    assert (results[3][1] == decode(create_image("z"), 4)).all()


def test_decode_stretches_pads_or_crops_a_wide_image():
    image = Image.new("RGB", (120, 40), "white")
    image.paste("red", (0, 0, 30, 40))
    file = io.BytesIO()
    image.save(file, "PNG")
    stretched, padded, cropped = (
        decode(file.getvalue(), 12, fit=fit) for fit in ("stretch", "pad", "crop")
    )
    assert stretched[:, 0].tolist() == [[255, 0, 0]] * 12
    assert padded[:, -1, 1].tolist() == [0] * 4 + [255] * 4 + [0] * 4
    assert cropped.min() == 255
