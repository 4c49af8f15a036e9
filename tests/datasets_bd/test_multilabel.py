"""Sources with several classes on an image, from their files to a stored dataset."""

import numpy as np
import pytest
from typer.testing import CliRunner

from datasets_bd import DataError, Split, describe_dataset, open_dataset
from datasets_bd.inspection.overlap import find_overlap
from datasets_bd.inspection.signature_loading import load_signatures
from datasets_bd.layouts import label_images
from datasets_bd.store.records import read_record
from sweeps.cli import app
from tests.datasets_bd.files import (
    add_files,
    create_image,
    create_images,
    create_tagged_images,
    cycle_tags,
    get_groups,
    get_labels_by_path,
    write_files,
)
from tests.datasets_bd.reviews import apply_review

TAGS = cycle_tags("rust", "rust;Scab", "mould;rust;Scab", "", "Scab", "mould")


def create_yolo(class_ids_by_stem, names="car\nbus\nvan"):
    files = {"classes.txt": names}
    for stem, class_ids in class_ids_by_stem.items():
        files[f"images/{stem}.png"] = create_image(stem)
        files[f"labels/{stem}.txt"] = "".join(f"{i} 0.5 0.5 0.1 0.1\n" for i in class_ids)
    return files


def test_flag_columns_give_a_label_matrix_and_text_labels(tmp_path):
    dataset = add_files(tmp_path, create_tagged_images(TAGS))
    assert (dataset.task_kind, dataset.classes) == ("multilabel", ("mould", "rust", "Scab"))
    paths = dataset.manifest.table["path"].to_pylist()
    expected = [[int(name in TAGS[path]) for name in dataset.classes] for path in paths]
    assert (dataset.labels.dtype, dataset.labels.tolist()) == ("int64", expected)
    (partition,) = open_dataset("data").partitions(Split())
    samples = partition.build_sample_table().to_pylist()
    assert partition.task_kind == "multilabel"
    assert {row["path"]: row["label"] for row in samples} == TAGS
    assert [sum(n) for n in zip(*describe_dataset("data").counts.values(), strict=True)] == [
        8,
        12,
        12,
    ]


def test_add_says_that_one_repeated_row_makes_the_source_multilabel(tmp_path):
    rows = [f"{i}.png,{'cat' if i % 2 else 'dog'}\n" for i in range(12)]
    files = create_images(*(f"{i}.png" for i in range(12)))
    write_files(tmp_path, files | {"t.csv": "".join(["image,label\n", *rows, "4.png,cat\n"])})
    output = CliRunner().invoke(app, ["data", "add", "pets", str(tmp_path)]).stdout
    assert output.startswith("pets: 12 images in 2 classes, multi-label\n")
    assert "1 of 12 images has several classes, such as 4.png" in output


def test_letters_in_both_cases_are_not_merged(tmp_path):
    def add_letters(name, letters):
        table = "image,label\n" + "".join(f"{i}.png,{x}\n" for i, x in enumerate(letters))
        images = create_images(*(f"{i}.png" for i in range(len(letters))))
        return add_files(tmp_path / name, images | {"labels.csv": table})

    assert add_letters("answers", "YYyNNn").classes == ("N", "Y")
    with pytest.raises(DataError, match="only by case: A and a, B and b"):
        add_letters("characters", "AaBbCc")


def test_spellings_are_unified_within_each_label(tmp_path):
    cells = ["rust|leaf_spot", "Leaf Spot|leaf_spot", "rust", "RUST|leaf_spot"]
    table = "image,labels\n" + "".join(f"{i}.png,{cell}\n" for i, cell in enumerate(cells))
    dataset = add_files(tmp_path, create_images(*(f"{i}.png" for i in range(4))) | {"t.csv": table})
    assert get_labels_by_path(dataset) == {
        "0.png": "leaf_spot;rust",
        "1.png": "leaf_spot",
        "2.png": "rust",
        "3.png": "leaf_spot;rust",
    }


def test_positive_gives_two_classes(tmp_path):
    dataset = add_files(tmp_path, create_tagged_images(TAGS), positive="scab")
    assert dataset.task_kind == "multiclass"
    assert get_labels_by_path(dataset) == {
        path: "Scab" if "Scab" in tags else "not Scab" for path, tags in TAGS.items()
    }


def test_relative_path_opens_every_class_after_it_was_opened_with_positive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / "leaves", create_tagged_images(TAGS))
    reduced = open_dataset("leaves", image_size=8, positive="rust")
    assert open_dataset("leaves", image_size=8).task_kind == "multilabel"
    assert open_dataset("leaves", positive="rust").directory == reduced.directory


def test_separator_is_literal_in_a_multiclass_dataset(tmp_path):
    dataset = add_files(tmp_path, create_yolo({"a": [0], "b": [1], "c": []}, "car;van\nbus"))
    assert (dataset.task_kind, dataset.classes) == ("multiclass", ("background", "bus", "car;van"))


def test_exclude_removes_a_class_and_the_images_that_have_no_other(tmp_path):
    dataset = add_files(tmp_path, create_tagged_images(TAGS), exclude="mould")
    assert (dataset.task_kind, dataset.classes) == ("multilabel", ("rust", "Scab"))
    assert get_labels_by_path(dataset) == {
        path: tags.removeprefix("mould;") for path, tags in TAGS.items() if tags != "mould"
    }


def test_exclude_gives_the_dataset_of_a_source_without_that_class(tmp_path):
    excluded = add_files(
        tmp_path / "a", create_yolo({"a": [0, 2], "b": [1], "c": [], "d": [2]}), exclude="van"
    )
    expected = add_files(tmp_path / "b", create_yolo({"a": [0], "b": [1], "c": []}), "other")
    assert (excluded.task_kind, excluded.content_hash) == ("multiclass", expected.content_hash)


def test_one_remaining_class_is_rejected(tmp_path):
    with pytest.raises(DataError, match="All the images are 'car'"):
        add_files(tmp_path, create_yolo({"a": [0, 1], "b": [0]}), exclude="bus")


def test_content_hash_follows_labels_and_not_paths(tmp_path):
    hashes = [
        add_files(tmp_path / name, create_tagged_images(TAGS | edit), name).content_hash
        for name, edit in {"first": {}, "moved": {}, "edited": {"3.png": "rust"}}.items()
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_duplicates_are_grouped_and_conflict_only_if_their_classes_differ(tmp_path):
    tags = TAGS | {"same.png": TAGS["1.png"], "other.png": "", "5_flip.png": "rust"}
    files = create_tagged_images(tags | {"leaf7.png": "rust", "leaf7_crop.png": "rust;Scab"})
    files |= {"same.png": files["1.png"], "other.png": files["2.png"]}
    dataset = add_files(tmp_path, files)
    assert get_groups(dataset) == {
        frozenset({"1.png", "same.png"}),
        frozenset({"2.png", "other.png"}),
        frozenset({"5.png", "5_flip.png"}),
        frozenset({"leaf7.png", "leaf7_crop.png"}),
    }
    assert dataset.record.audit["label conflicts"] == 1
    assert "other.png (no class) = 2.png (mould;rust;Scab)" in " ".join(dataset.record.notes)


@pytest.mark.parametrize(
    ("originals", "derived", "expected"),
    [
        ([[0, 1], [], [1]], [[0, 1], [], [0]], {"bus;car", ""}),
        ([[0, 1], [], [1]], [[0], [], [1]], {"bus", ""}),
        ([[0], [], [1]], [[0, 1], [], [1]], {"bus", "background"}),
    ],
)
def test_derived_images_train_only_with_the_label_of_their_original(
    tmp_path, originals, derived, expected
):
    files = create_yolo({f"leaf{i}_aug": derived[i % 3] for i in range(15)})
    dataset = add_files(
        tmp_path / "originals",
        create_yolo({f"leaf{i}": originals[i % 3] for i in range(15)}),
        derived=[write_files(tmp_path / "derived", files)],
    )
    samples = dataset.partitions(Split(derived=True))[0].build_sample_table().to_pylist()
    used = {(row["label"], row["split"]) for row in samples if "_aug" in row["path"]}
    assert used == {(label, "train") for label in expected}


def test_overlap_links_duplicates_and_marked_names_whatever_their_classes(tmp_path):
    def load_grouped_signatures(name, files):
        dataset = add_files(tmp_path / name, files, name)
        return load_signatures(dataset).append_column("group", dataset.manifest.table["group"])

    files = create_tagged_images({"leaf1.png": "rust;scab", "leaf2.png": "", "leaf3.png": "rust"})
    reference = load_grouped_signatures("reference", files)
    query_files = create_images("rust/new.png", "scab/leaf1_crop.png")
    query = load_grouped_signatures("query", query_files | {"scab/same.png": files["leaf2.png"]})
    is_related = find_overlap(reference, query, None).find_related(np.arange(3))
    assert set(query.filter(is_related)["stem"].to_pylist()) == {"leaf1_crop", "same"}


def test_disagreements_are_stored_and_follow_a_correction(tmp_path, monkeypatch):
    def label_with_votes(*arguments):
        listing = label_images(*arguments)
        listing.disagreements = {f"leaves/{i}.png": f"rust {i}, Scab 1" for i in (2, 4)}
        return listing

    monkeypatch.setattr("datasets_bd.preparation.source_listing.label_images", label_with_votes)
    dataset = add_files(tmp_path / "leaves", create_tagged_images(TAGS))
    assert dataset.record.disagreements.keys() == {"2.png", "4.png"}
    monkeypatch.delattr("datasets_bd.preparation.source_listing.label_images")
    apply_review("data", {"2.png": "drop"})
    assert read_record("data").disagreements == {"4.png": "rust 4, Scab 1"}
