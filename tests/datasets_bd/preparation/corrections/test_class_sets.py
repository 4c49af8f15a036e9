"""Corrections of multi-label datasets, and between them and multiclass readings of their images."""

import random
import shutil

import pytest

from datasets_bd import DataError
from datasets_bd.label_review.apply import apply_decisions, list_review_images
from datasets_bd.label_review.decisions import ReviewRow
from datasets_bd.store.records import get_home_directory
from tests.datasets_bd.files import create_tagged_images, cycle_tags, write_files
from tests.datasets_bd.reviews import apply_review, get_labels, open_small_dataset

TAGS = cycle_tags("rust", "rust;scab", "mould;rust;scab", "", "scab", "mould")


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "leaves", create_tagged_images(TAGS))


def list_confirmed_paths(source, **options):
    return {
        i.path for i in list_review_images(open_small_dataset(source, **options)) if i.confirmed
    }


def test_decisions_set_clear_keep_and_drop_labels_and_can_be_undone(source):
    content_hash = open_small_dataset(source).content_hash
    decisions = {
        "0.png": "relabel SCAB; mould;scab",
        "1.png": "(none)",
        "3.png": "rust",
        "9.png": "keep",
        "4.png": "drop",
    }
    assert str(apply_review(source, decisions)) == "leaves: 3 relabelled, 1 dropped, 1 kept"
    expected = TAGS | {"0.png": "mould;scab", "1.png": "", "3.png": "rust"}
    del expected["4.png"]
    assert get_labels(source) == expected
    assert str(apply_review(source, {"1.png": "keep", "3.png": "keep"})).startswith("leaves: 3 rel")
    assert get_labels(source) == expected
    apply_review(source, None, undo=True)
    assert open_small_dataset(source).content_hash == content_hash


@pytest.mark.parametrize(
    ("label", "suggested", "decision", "message"),
    [
        ("rust", "", "rust;scabs", "'scabs' is not a class. Did you mean 'scab'.*\\(none\\)"),
        ("rust", "", "relabel", "no suggested class"),
        ("rust;scab", "", "", "has the label 'rust;scab', but the image's is 'rust'"),
    ],
)
def test_invalid_row_is_rejected(source, label, suggested, decision, message):
    row = ReviewRow("review", "", "0.png", label, suggested, decision)
    with pytest.raises(DataError, match=message):
        apply_decisions(open_small_dataset(source), [row], undo=False)


def test_corrections_made_with_positive_add_or_remove_only_that_class(source):
    apply_review(source, {"1.png": "not rust", "4.png": "rust", "0.png": "keep"}, positive="rust")
    apply_review(source, {"4.png": "mould", "3.png": "drop"}, positive="mould")
    expected = TAGS | {"1.png": "scab", "4.png": "mould;rust;scab"}
    del expected["3.png"]
    assert get_labels(source) == expected
    assert list_confirmed_paths(source) == set()
    assert str(apply_review(source, {"0.png": "keep"})).endswith("2 relabelled, 1 dropped, 1 kept")


@pytest.mark.parametrize("seed", range(3))
def test_every_reading_agrees_with_a_source_that_has_the_corrections(source, seed):
    rng, expected = (
        random.Random(seed),
        {p: set(filter(None, t.split(";"))) for p, t in TAGS.items()},
    )
    classes = ["mould", "rust", "scab"]
    for _ in range(6):
        path, positive = rng.choice(list(TAGS)[:4]), rng.choice([None, *classes])
        if positive is None:
            expected[path] = set(rng.sample(classes, rng.randrange(3)))
            decision = ";".join(expected[path]) or "(none)"
        else:
            expected[path] ^= {positive}
            decision = positive if positive in expected[path] else f"not {positive}"
        apply_review(source, {path: decision}, positive=positive)
    assert get_labels(source) == {path: ";".join(sorted(t)) for path, t in expected.items()}
    for name in classes:
        labels = get_labels(source, positive=name)
        assert labels == {p: name if name in t else f"not {name}" for p, t in expected.items()}


def test_excluded_class_is_neither_assigned_nor_forgotten(source):
    apply_review(source, {"0.png": "mould;scab", "6.png": "mould"})
    labels = get_labels(source, exclude="mould")
    assert (labels["0.png"], "6.png" in labels) == ("scab", False)
    apply_review(source, {"0.png": "rust", "2.png": "scab"}, exclude="mould")
    labels = get_labels(source)
    assert (labels["0.png"], labels["2.png"]) == ("mould;rust", "mould;scab")


def test_corrections_survive_a_move_a_renamed_class_and_a_lost_snapshot(source, tmp_path):
    apply_review(source, {"0.png": "mould;scab", "1.png": "(none)"})
    moved = source.rename(tmp_path / "moved")
    renamed = shutil.copytree(moved, tmp_path / "renamed")
    table = renamed / "labels.csv"
    table.write_text(table.read_text().replace("scab", "blight"))
    assert [get_labels(renamed)[path] for path in ("0.png", "1.png")] == ["blight;mould", ""]
    shutil.rmtree(get_home_directory() / "corrections/snapshots")
    assert get_labels(shutil.copytree(moved, tmp_path / "copy")) == TAGS | {
        "0.png": "mould;scab",
        "1.png": "",
    }


def test_correction_does_not_apply_after_the_source_changes_that_label(source):
    apply_review(source, {"0.png": "scab", "1.png": "mould"})
    write_files(source, create_tagged_images(TAGS | {"0.png": "mould;rust"}))
    assert get_labels(source) == TAGS | {"0.png": "mould;rust", "1.png": "mould"}
    assert "do not apply" in open_small_dataset(source).record.notes[-1]


def test_corrections_follow_a_source_between_multiclass_and_multilabel(tmp_path):
    tags = cycle_tags("cat", "dog", "owl", "cat", "dog", "")
    source = write_files(tmp_path / "pets", create_tagged_images(tags | {"9.png": "cat;dog"}))
    apply_review(source, {"0.png": "(none)", "1.png": "cat;owl", "5.png": "dog"})
    write_files(source, create_tagged_images(tags))
    labels = get_labels(source)
    assert (labels["0.png"], labels.get("1.png"), labels["5.png"]) == ("background", None, "dog")
    apply_review(source, {"2.png": "background", "11.png": "owl"})
    write_files(source, create_tagged_images(tags | {"9.png": "cat;dog"}))
    corrected = {"0.png": "", "1.png": "cat;owl", "5.png": "dog", "2.png": "", "11.png": "owl"}
    assert get_labels(source) == tags | {"9.png": "cat;dog"} | corrected
    assert list_confirmed_paths(source) == corrected.keys()


def test_relabelling_does_not_apply_to_another_labelling_of_the_images(source, tmp_path):
    apply_review(source, {"0.png": "scab", "3.png": "drop"})
    other_tags = cycle_tags("rust", "mould", "mould;scab", "rust;scab", "")
    other = write_files(tmp_path / "other", create_tagged_images(other_tags))
    del other_tags["3.png"]
    assert get_labels(other) == other_tags
