import re

import cv2
import numpy as np
import pytest

import datasets_bd
from datasets_bd import decode
from datasets_bd.images.bit_depth import describe_depth_conflict, describe_scale, infer_white_level
from tests.datasets_bd.files import add_files, create_two_classes, get_column

LEVELS = np.random.RandomState(0).randint(0, 256, (4, 8, 8, 3))
LEVELS[0] //= 8  # a dark image, which must stay dark


def encode_16_bit(values, suffix=".png"):
    return cv2.imencode(suffix, values[..., ::-1].squeeze().astype(np.uint16))[1].tobytes()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_white_level_is_shared_by_the_dataset_and_prediction(tmp_path, white, suffix, channels):
    levels = {f"{i % 2}/{i}{suffix}": LEVELS[i, ..., :channels] for i in range(4)}
    dataset = add_files(
        tmp_path, {p: encode_16_bit(np.rint(v * white / 255), suffix) for p, v in levels.items()}
    )
    assert dataset.white == datasets_bd.open_dataset("data").white == white
    paths = list(get_column(dataset, "label"))
    assert (np.load(dataset.pixels(8)) == [levels[path] for path in paths]).all()
    streamed = datasets_bd.stream_images([tmp_path / path for path in paths], 4, white=white)
    assert np.array_equal([pixels for _, pixels in streamed], np.load(dataset.pixels(4)))


def test_decode_clips_at_the_white_level_and_leaves_8_bit_images_unchanged(tmp_path):
    assert (decode(encode_16_bit(np.full((2, 2, 1), 5000)), 2, white=4095) == 255).all()
    files = create_two_classes(1)
    assert add_files(tmp_path, files).white is None
    assert (decode(files["cat/0.png"], 8, white=1023) == decode(files["cat/0.png"], 8)).all()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("white", "given_white"), [(4095, None), (65535, None), (65535, 4095)])
def test_decode_infers_twelve_or_sixteen_bits(white, given_white, suffix, channels):
    levels = LEVELS[1, ..., :channels]
    data = encode_16_bit(np.rint(levels * white / 255), suffix)
    assert (decode(data, 8, white=given_white) == levels).all()


@pytest.mark.parametrize("peak", [5000, 65535])
def test_infer_white_level_keeps_the_trained_level_for_hot_pixels_and_dark_images(peak):
    values = np.full((20, 20), 100)
    assert infer_white_level(values, 4095) == 4095
    values[0, 0] = peak
    assert infer_white_level(values, 4095) == 4095


def create_peaks(peaks):
    return {f"{index}.png": int(peak) for index, peak in enumerate(peaks)}


@pytest.mark.parametrize(
    ("peaks", "message"),
    [
        ([4095, 65535], r"12-bit images \(0.png\) and 16-bit images \(1.png\).* by 16, or"),
        ([2000, 4080, 4090, 4500, 30000], r"12-bit images \(1.png, 2.png\) and 16-bit .*4.png"),
        ([1023, 4000], "10-bit images .* 12-bit images .* by 4,"),
        ([255, 65535], "8-bit images .* 16-bit images .* by 256,"),
    ],
)
def test_describe_depth_conflict_names_both_depths_and_the_factor(peaks, message):
    assert re.search(message, describe_depth_conflict(create_peaks(peaks)))


@pytest.mark.parametrize(
    "peaks",
    [[], [4095, 4095], [4095, 4095, 4200], [0, 300, 3000, 3999, 65535], [4095, 4400, 65535]],
)
def test_describe_depth_conflict_accepts_one_depth_with_dark_images(peaks):
    assert describe_depth_conflict(create_peaks(peaks)) is None


@pytest.mark.parametrize("seed", range(20))
def test_describe_depth_conflict_distinguishes_low_exposure_from_clipping(seed):
    rng = np.random.RandomState(seed)
    true_peaks = np.minimum(2 ** rng.uniform(7, 17, 500), 65535)
    assert describe_depth_conflict(create_peaks(true_peaks)) is None
    twelve_bit_peaks = np.minimum(2 ** rng.uniform(10, 13, 150), 4095)
    assert "12-bit" in describe_depth_conflict(create_peaks([*true_peaks, *twelve_bit_peaks]))


def test_describe_scale_names_nearly_black_images():
    assert "black" not in describe_scale(create_peaks([0, 9000, 65535]), 65535)
    assert "nearly black at that scale: 0.png." in describe_scale(
        create_peaks([3000, 65535]), 65535
    )
