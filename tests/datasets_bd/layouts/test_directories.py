import pytest

import datasets_bd
from datasets_bd import DataError
from datasets_bd.builtin.synthetic.archives import create_zip
from datasets_bd.layouts.names import get_class_key
from tests.datasets_bd.files import (
    add_files,
    create_images,
    get_labels_by_path,
    get_source_splits,
    write_files,
)

LAYOUTS = {
    "wrappers": {"a/b/cat": ("cat", None), "a/b/dog": ("dog", None)},
    "split first": {"Training Set/cat": ("cat", "train"), "VALID/dog": ("dog", "val")},
    "class first": {"cat/train": ("cat", "train"), "dog/testing": ("dog", "test")},
    "repeated": {"seg_train/seg_train/a": ("a", "train"), "seg_test/seg_test/b": ("b", "test")},
    "joined": {"cats_train": ("cats", "train"), "dogs_test": ("dogs", "test")},
    "images inside": {"cat/images": ("cat", None), "dog/images": ("dog", None)},
    "subdirectories": {"cat": ("cat", None), "cat/more": ("cat", None), "dog": ("dog", None)},
    "batches": {"batch1/a": ("a", None), "batch2/a": ("a", None), "batch2/b": ("b", None)},
    "a class of trains": {"train": ("train", None), "car": ("car", None)},
    "trains in splits": {
        "train/train": ("train", "train"),
        "train/car": ("car", "train"),
        "test/train": ("train", "test"),
        "test/car": ("car", "test"),
    },
    "spellings": {
        "train/Brown Spot": ("Brown Spot", "train"),
        "val/Brown Spot": ("Brown Spot", "val"),
        "test/brown_spot": ("Brown Spot", "test"),
        "train/ধান": ("ধান", "train"),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_read_class_directories_infers_labels_and_splits(tmp_path, layout):
    expected = {
        f"{directory}/1.png": label_and_split for directory, label_and_split in layout.items()
    }
    dataset = add_files(tmp_path, create_images(*expected))
    assert {
        path: (label, get_source_splits(dataset)[path])
        for path, label in get_labels_by_path(dataset).items()
    } == expected


@pytest.mark.parametrize(
    "archives",
    [
        {"cat.zip": ["1.png"], "dog.zip": ["dog/2.png"]},
        {"cat.zip": ["DCIM/1.png"], "dog.zip": ["Camera/2.png"]},
        {"north.zip": ["cat/1.png", "dog/2.png"], "south.zip": ["cat/3.png", "dog/4.png"]},
        {"export-001.zip": ["x/cat/1.png"], "export-002.zip": ["x/dog/2.png"]},
        {"train.zip": ["train/cat/1.png", "train/dog/2.png"], "test.zip": ["cat/3.png"]},
    ],
)
def test_read_class_directories_combines_archives(tmp_path, archives):
    write_files(
        tmp_path, {name: create_zip(create_images(*files)) for name, files in archives.items()}
    )
    dataset = datasets_bd.add("pets", [tmp_path / name for name in archives], image_size=8)
    assert dataset.classes == ("cat", "dog")
    assert all(
        label == ("dog", "cat")[int(path[-5]) % 2]
        for path, label in get_labels_by_path(dataset).items()
    )


def test_read_class_directories_reports_images_without_a_class(tmp_path):
    files = create_images("cover.png", "set/train/a/1.png", "set/train/b/1.png", "set/test/9.png")
    dataset = add_files(tmp_path, files)
    assert get_source_splits(dataset) == {"set/train/a/1.png": None, "set/train/b/1.png": None}
    assert "cover.png" in dataset.record.notes[0]
    assert "test/9.png" in dataset.record.notes[0]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["images/1.png", "images/2.png"], "one directory.*labels.csv"),
        (["red/car/1.png", "red/van/1.png", "blue/car/1.png"], "blue, red.*car, van"),
        (["Cat_A/1.png", "cat a/1.png"], "differ only by case"),
        (["train/a/1.png", "test/b/1.png", "extra/a/1.png", "extra/b/1.png"], "extra"),
    ],
)
def test_read_class_directories_describes_an_ambiguous_layout(tmp_path, names, message):
    with pytest.raises(DataError, match=message):
        add_files(tmp_path, create_images(*names))


def test_positive_merges_all_other_classes(tmp_path):
    dataset = add_files(tmp_path, create_images("a/1.png", "b/1.png", "c/1.png"), positive="B")
    assert get_labels_by_path(dataset) == {"a/1.png": "not b", "b/1.png": "b", "c/1.png": "not b"}


@pytest.mark.parametrize("pair", [("Bari-11", "bari 11"), ("ЯБЛОКО", "яблоко"), ("é", "e\u0301")])
def test_get_class_key_unifies_spellings(pair):
    assert get_class_key(pair[0]) == get_class_key(pair[1])


@pytest.mark.parametrize(
    "pair", [("1.5", "15"), ("A-", "A"), ("C++", "C"), ("-1", "1"), ("কলা", "কাল")]
)
def test_get_class_key_distinguishes_different_classes(pair):
    assert get_class_key(pair[0]) != get_class_key(pair[1])
