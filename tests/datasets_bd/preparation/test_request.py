import shutil

import pytest

import datasets_bd
from datasets_bd import DataError, open_dataset
from tests.datasets_bd.files import create_images, write_files

EXPECTED_ERROR = "All the images are 'cat', and a classifier needs two classes"


def test_check_class_count_accepts_one_class_for_evaluation_only(tmp_path):
    table = {"labels.csv": "path,label\n0.png,cat\n1.png,cat\n"}
    source = write_files(tmp_path / "cats", create_images("0.png", "1.png") | table)
    with pytest.raises(DataError, match=EXPECTED_ERROR):
        open_dataset(source, image_size=8)
    dataset = open_dataset(source, image_size=8, min_class_count=1)
    assert (dataset.classes, dataset.labels.tolist()) == (("cat",), [0, 0])
    for name_or_path in (source, "cats"):
        with pytest.raises(DataError, match=EXPECTED_ERROR):
            open_dataset(name_or_path, image_size=8)
    with pytest.raises(DataError, match=EXPECTED_ERROR):
        datasets_bd.add("cats", [source], image_size=8)
    (dataset.directory / "manifest.arrow").unlink()
    assert (
        open_dataset("cats", image_size=8, min_class_count=1).content_hash == dataset.content_hash
    )
    shutil.rmtree(source)
    with pytest.raises(DataError, match=EXPECTED_ERROR):
        open_dataset("cats")
