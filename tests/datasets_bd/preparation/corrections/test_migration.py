"""Datasets and corrections that release 0.2.0 stored, with their synthetic sources."""

import json
import shutil
from pathlib import Path

import pytest

import datasets_bd
from datasets_bd.label_review.apply import list_review_images
from datasets_bd.preparation.corrections.storage import read_corrections
from datasets_bd.sources.traversal import compute_fingerprint
from tests.datasets_bd.files import get_groups, get_labels_by_path
from tests.datasets_bd.reviews import apply_review, get_labels, open_small_dataset

CORRECTED_NAMES = ["synthetic-corrected", "synthetic-positive", "synthetic-renamed"]


@pytest.fixture
def records(tmp_path, monkeypatch):
    """The records by name, changed only to point at where their unchanged sources are now."""
    shutil.unpack_archive(
        Path(__file__).parents[2] / "stored" / "corrections-format-1.zip", tmp_path
    )
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    by_name = {}
    for path in tmp_path.glob("home/datasets/*/record.json"):
        record = by_name[path.parent.name] = json.loads(path.read_text())
        source = tmp_path / record["origin"]["sources"][0]
        record["origin"]["sources"] = [str(source)]
        record["fingerprint"] = compute_fingerprint([source]) + record["fingerprint"][64:]
        path.write_text(json.dumps(record))
    return by_name


def make_home_read_only(monkeypatch):
    """Permission bits do not stop root, so taking a lock fails as it would on such a disk."""

    def refuse_lock(*args, **kwargs):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr("filelock.FileLock", refuse_lock)


@pytest.mark.parametrize("name", CORRECTED_NAMES)
def test_migration_rereads_a_corrected_dataset_once_and_keeps_its_build(records, name, caplog):
    stages = []
    for is_read in (True, False):
        dataset = open_small_dataset(name, progress=lambda stage, *_: stages.append(stage))
        assert dataset.content_hash == records[name]["content"]
        assert dataset.directory.name == records[name]["build"]
        assert bool(stages) == is_read
        stages.clear()
    assert "duplicate_id" in dataset.manifest.table.schema.names
    assert not caplog.text


def test_migration_keeps_every_decision_as_confirmed(records):
    assert len(read_corrections()) == 13
    for name, label in (("synthetic-corrected", "cat"), ("synthetic-renamed", "kitten")):
        confirmed = {
            image.path for image in list_review_images(open_small_dataset(name)) if image.confirmed
        }
        assert confirmed == {f"{label}/0.png", f"{label}/2.png"}


def test_migration_corrects_a_build_that_lacked_the_corrections(records):
    (name,) = (name for name in records if name.startswith("synthetic-corrected-"))
    assert records[name]["images"] == 10
    expected = {"cat/2.png": "cat", "cat/0.png": "dog"} | {f"dog/{i}.png": "dog" for i in range(4)}
    assert get_labels(name) == expected


def test_migration_includes_corrections_of_a_removed_dataset(records, tmp_path):
    by_path = get_labels(tmp_path / "sources/synthetic-removed", exclude="*.tmp")
    assert (by_path["cat/0.png"], "cat/1.png" in by_path) == ("dog", False)


def test_migration_of_a_drop_without_a_record_keeps_the_identical_file(records, tmp_path):
    expected = {"cat/0.png": "dog", "cat/2.png": "cat"}
    expected |= {f"{label}/{i}.png": label for label in ("dog", "owl") for i in range(4)}
    for name in ("record.json", "spare.json"):
        (tmp_path / "home/datasets/synthetic-corrected" / name).unlink()
    assert get_labels(tmp_path / "sources/synthetic-corrected") == expected


def test_remove_dataset_migrates_its_corrections_first(records, tmp_path):
    datasets_bd.remove_dataset("synthetic-positive")
    by_path = get_labels(tmp_path / "sources/synthetic-positive")
    assert (by_path["cat/0.png"], by_path.keys() & {"dog/0.png", "owl/0.png"}) == ("dog", set())


def test_migration_is_repeated_after_a_kill_and_an_undo_is_permanent(records, tmp_path):
    corrections = read_corrections()
    path = tmp_path / "home/datasets/synthetic-corrected/corrections-migrated.json"
    path.rename(path.with_name("corrections.json"))
    assert read_corrections() == corrections
    apply_review("synthetic-corrected", None, undo=True)
    assert len(get_labels("synthetic-corrected")) == 14
    assert len(read_corrections()) == 8


def test_migration_replaces_a_build_that_divides_a_patient(records, caplog):
    dataset = open_small_dataset("synthetic-patients")
    assert get_groups(dataset) == {frozenset({f"{i}.png", f"{i + 1}.png"}) for i in range(0, 12, 2)}
    assert "misread" in caplog.text


def test_migration_opens_datasets_without_sources_as_stored(records, tmp_path):
    shutil.rmtree(tmp_path / "sources")
    for name, record in records.items():
        assert open_small_dataset(name).content_hash == record["content"]


def test_migration_opens_a_read_only_home_as_stored(records, tmp_path, monkeypatch):
    make_home_read_only(monkeypatch)
    for name in [*CORRECTED_NAMES, "synthetic-patients"]:
        assert open_small_dataset(name).content_hash == records[name]["content"]
    assert (
        get_labels_by_path(open_small_dataset(tmp_path / "sources/synthetic-corrected"))[
            "cat/0.png"
        ]
        == "dog"
    )
    assert not (tmp_path / "home/corrections").exists()
