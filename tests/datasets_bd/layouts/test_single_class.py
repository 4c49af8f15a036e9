"""A source with one class is labelled for evaluation, and refused for training."""

import pytest

from datasets_bd import DataError, open_dataset
from tests.datasets_bd.files import (
    add_files,
    create_images,
    create_text_zip,
    get_labels_by_path,
    write_files,
)

NAMES = ["a.png", "b.png", "c.png", "d.png"]


def create_images_in(*directories):
    return create_images(*(f"{directories[i % len(directories)]}/{n}" for i, n in enumerate(NAMES)))


def create_table(header, cells):
    text = header + "".join(f"\n{name}{cells.format(i=i)}" for i, name in enumerate(NAMES))
    return create_images_in("field/images") | {"field/truth.csv": text}


SOURCES = {
    "class directory": ("field", create_images_in("field/cracked")),
    "path to the class directory": ("field/cracked", create_images_in("field/cracked")),
    "images directory": ("field", create_images_in("field/cracked/images")),
    "subdirectory": ("field", create_images_in("field/cracked", "field/cracked/more")),
    "split directory": ("field", create_images_in("field/cracked/test")),
    "two splits": ("field", create_images_in("field/train/cracked", "field/test/cracked")),
    "stray image": ("field", create_images_in("field/cracked") | create_images("field/cover.png")),
    "archive": ("cracked.zip", {"cracked.zip": create_text_zip(create_images(*NAMES))}),
    "label column": ("field", create_table("file,label", ",cracked")),
    "likely column": ("field", create_table("file,age,dx", ",{i},cracked")),
    "only column": ("field", create_table("file,state", ",cracked")),
    "no header": ("field", create_table("", " cracked")),
    "one-hot columns": ("field", create_table("file,cracked,intact", ",1,0")),
}


@pytest.mark.parametrize(("source", "files"), SOURCES.values(), ids=SOURCES)
def test_open_dataset_accepts_one_class_for_evaluation_only(tmp_path, source, files):
    path = write_files(tmp_path, files) / source
    with pytest.raises(DataError, match="All the images are 'cracked', and a classifier needs two"):
        open_dataset(path, image_size=8)
    dataset = open_dataset(path, image_size=8, min_class_count=1)
    assert list(get_labels_by_path(dataset).values()) == ["cracked"] * len(NAMES)


@pytest.mark.parametrize(("name", "expected"), [("Cracked", "Cracked"), ("intact", "not cracked")])
def test_positive_labels_a_source_of_only_positives_or_only_negatives(tmp_path, name, expected):
    path = write_files(tmp_path, create_images_in(name))
    dataset = open_dataset(path, image_size=8, min_class_count=1, positive="cracked")
    assert dataset.classes == (expected,)


def test_table_without_labels_is_named_in_the_error(tmp_path):
    files = create_images("im/0.png", "im/1.png") | {"labels.csv": "image\n0.png\n1.png\n"}
    with pytest.raises(DataError, match=r"labels\.csv names images but has no labels"):
        add_files(tmp_path, files, labels="labels.csv")
