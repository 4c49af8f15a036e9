"""Review decisions on synthetic images, from the CSV file to the prepared dataset."""

import csv
import shutil
from dataclasses import replace

import pytest

import datasets_bd
from datasets_bd import DataError
from datasets_bd.label_review.apply import apply_decisions, list_review_images
from datasets_bd.label_review.decisions import read_review
from datasets_bd.preparation.corrections.storage import (
    get_index_path,
    read_corrections,
    write_corrections,
)
from tests.sweeps.synthetic_data import write_image

CLASSES = ("01", "=red", "নীল")


@pytest.fixture
def source(tmp_path):
    for label, name in enumerate(CLASSES):
        for i in range(4):
            write_image(tmp_path / "photos", f"{name}/{i}.png", label, 10 * label + i)
    return tmp_path / "photos"


def open_source(source):
    return datasets_bd.open_dataset(source, image_size=32)


def get_labels(source):
    return {image.path: image.label for image in list_review_images(open_source(source))}


def write_review(source, decisions, encoding="utf-8", **dialect):
    path = source.parent / "review.csv"
    with path.open("w", newline="", encoding=encoding, errors="replace") as file:
        writer = csv.writer(file, **dialect)
        writer.writerow(["path", "label", "suggested", "decision", "id"])
        for image in list_review_images(open_source(source)):
            writer.writerow([image.path, image.label, "1", decisions.get(image.path), image.id])
    return path


def apply_review_file(source, path, undo=False):
    return apply_decisions(open_source(source), path and read_review(path), undo)


def test_apply_decisions_changes_only_the_dataset_and_can_be_undone(source):
    files = {path: path.read_bytes() for path in source.rglob("*.png")}
    before, content = get_labels(source), open_source(source).content_hash
    decisions = {"01/0.png": "relabel =red", "01/1.png": " DROP", "01/2.png": "keep"}
    path = write_review(source, decisions | {"=red/0.png": "relabel", "নীল/0.png": "'=Red"})
    expected = before | {"01/0.png": "=red", "=red/0.png": "01", "নীল/0.png": "=red"}
    del expected["01/1.png"]
    for _ in range(2):
        assert (
            repr(apply_review_file(source, path))
            == "<CorrectionSummary photos: 3 relabelled, 1 dropped, 1 kept>"
        )
        assert get_labels(source) == expected
    assert {path: path.read_bytes() for path in source.rglob("*") if path.is_file()} == files
    assert "Labels changed by `data correct`: 3." in open_source(source).record.notes

    path.write_text("path,decision\n01/1.png,drop\n")
    apply_review_file(source, path, undo=True)
    assert get_labels(source) == expected | {"01/1.png": "01"}
    apply_review_file(source, None, undo=True)
    assert open_source(source).content_hash == content


def test_corrections_survive_moved_files_removal_and_a_renamed_class(source):
    apply_review_file(
        source, write_review(source, {"01/0.png": "=red", "01/1.png": "drop", "=red/0.png": "01"})
    )
    (source / "01/0.png").rename(source / "01/moved.png")
    datasets_bd.remove_dataset("photos")
    assert (get_labels(source)["01/moved.png"], len(get_labels(source))) == ("=red", 11)
    (source / "01").rename(source / "one")
    assert get_labels(source)["one/moved.png"] == "=red"
    assert "one/1.png" not in get_labels(source)
    assert get_labels(source)["=red/0.png"] == "one"
    shutil.rmtree(source / "one")
    assert "=red/0.png" not in get_labels(source)
    assert "relabelled to a class that is gone (1)" in " ".join(open_source(source).record.notes)


def test_corrections_do_not_override_a_later_change_in_the_source(source):
    apply_review_file(source, write_review(source, {"01/0.png": "=red"}))
    (source / "01/0.png").rename(source / "নীল/moved.png")
    assert get_labels(source)["নীল/moved.png"] == "নীল"
    assert "do not apply" in open_source(source).record.notes[-1]


def test_apply_decisions_treats_identical_files_with_two_labels_separately(source):
    shutil.copy(source / "01/0.png", source / "=red/copy.png")
    apply_review_file(source, write_review(source, {"01/0.png": "keep", "=red/copy.png": "drop"}))
    assert get_labels(source)["01/0.png"] == "01"
    assert "=red/copy.png" not in get_labels(source)


def test_apply_decisions_accumulates_reviews(source):
    apply_review_file(
        source, write_review(source, {"01/0.png": "=red", "01/1.png": "=red", "01/2.png": "=red"})
    )
    result = apply_review_file(source, write_review(source, {"01/0.png": "keep", "01/1.png": "01"}))
    assert [get_labels(source)[f"01/{i}.png"] for i in range(3)] == ["=red", "01", "=red"]
    assert (result.relabelled, result.kept) == (2, 1)


def test_apply_decisions_keeps_the_build_on_keep_and_completes_after_a_kill(source):
    build = open_source(source).directory
    apply_review_file(source, write_review(source, {"01/0.png": "keep"}))
    assert open_source(source).directory == build
    (kept,) = read_corrections()
    write_corrections([replace(kept, label=None)], [])
    assert "01/0.png" not in get_labels(source)


def test_read_review_keeps_decisions_when_the_encoding_corrupts_names(source):
    apply_review_file(source, write_review(source, {"নীল/0.png": "1.0"}, "cp1252", delimiter=";"))
    assert get_labels(source)["নীল/0.png"] == "01"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,decision\n01/0.png,kep", "line 2: 'kep' is not a class. Did you mean 'keep'"),
        ("path,decision\n01/0.png,relabel", "line 2 has no suggested class"),
        ("path,decision\n01/0.png,keep\n01/0.png,drop", "line 3 has a different decision"),
        ("path,label,decision\n01/0.png,=red,", "write that class under `decision`"),
        ('path,decision\n"01/0.png,drop\n01/1.png,drop', "line 2: .* Check its quotes"),
        ("path,decision\n01/0.png,", "`decision` is empty"),
        ("path,decision\nother.png,drop", "has none of these images: other.png"),
        ("path,label\n01/0.png,01", "has no header"),
        (
            "path,decision\n" + "".join(f"{c}/{i}.png,01\n" for c in CLASSES for i in range(4)),
            "fewer than two classes",
        ),
    ],
)
def test_apply_decisions_rejects_an_invalid_review_entirely(source, text, message):
    (path := source.parent / "bad.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        apply_review_file(source, path)
    assert read_corrections() == []


def test_apply_decisions_rejects_a_corrupt_index_and_a_missing_source(source):
    path = write_review(source, {"01/0.png": "drop"})
    source.rename(source.with_name("away"))
    with pytest.raises(DataError, match="source of 'photos' is gone"):
        apply_review_file("photos", path)
    source.with_name("away").rename(source)
    apply_review_file(source, path)
    get_index_path().write_text("{")
    with pytest.raises(DataError, match=r"index\.json is damaged"):
        open_source(source)
