"""Sources whose 16-bit files have one or several bit depths."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from datasets_bd import DataError, open_dataset
from datasets_bd.store.records import write_record
from tests.datasets_bd.files import add_files, encode_image, write_files

MESSAGE = r"mixes 12-bit images \(.*a/0.png.* and 16-bit images \(.*a/2.png.* by 16"


def create_files(peaks):
    values = np.random.RandomState(0).rand(len(peaks), 8, 8)
    return {
        f"{'ab'[i % 2]}/{i}.png": encode_image(
            Image.fromarray(np.rint(values[i] / values[i].max() * peak).astype(np.uint16))
        )
        for i, peak in enumerate(peaks)
    }


MIXED_FILES = create_files([4095, 3000, 65535, 50000])


def test_add_dataset_rejects_mixed_depths_until_one_is_excluded(tmp_path):
    with pytest.raises(DataError, match=MESSAGE):
        add_files(tmp_path, MIXED_FILES)
    assert add_files(tmp_path, MIXED_FILES, exclude=["2.png", "3.png"]).white == 4095


@pytest.mark.parametrize("is_checked", [True, False])
def test_open_dataset_accepts_mixed_depths_for_evaluation_only(tmp_path, is_checked):
    source = write_files(tmp_path / "scans", MIXED_FILES)
    dataset = open_dataset(source, image_size=8, min_class_count=1)
    if not is_checked:
        write_record(replace(dataset.record, depth_conflict=None))
    with pytest.raises(DataError, match=MESSAGE):
        open_dataset(source, image_size=8)


def test_open_dataset_keeps_the_build_of_a_16_bit_source_with_dark_images(tmp_path):
    dataset = add_files(tmp_path, create_files([3000, 900, 65535, 50000]))
    assert dataset.white == 65535
    assert dataset.content_hash == "0024a4551d5f070f"  # as in release 0.2.0
    write_record(replace(dataset.record, depth_conflict=None))
    assert open_dataset("data").record == dataset.record
