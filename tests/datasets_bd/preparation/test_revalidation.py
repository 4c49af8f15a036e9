"""Datasets that each format stored, with their synthetic sources."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datasets_bd import DataError, open_dataset
from datasets_bd.inspection.signature_loading import load_signatures
from datasets_bd.label_review.apply import list_review_images
from datasets_bd.sources.traversal import compute_fingerprint
from datasets_bd.store.records import FORMAT_VERSION, READER_VERSION, read_record, write_record
from tests.datasets_bd.files import get_groups, get_labels_by_path


@pytest.fixture
def unpack_stored_dataset(tmp_path, monkeypatch):
    def unpack_dataset(name, version=1, edit=lambda source: None):
        """The record, changed only to point at the new path of its unchanged source."""
        shutil.unpack_archive(
            Path(__file__).parents[1] / "stored" / f"format-{version}.zip", tmp_path
        )
        monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
        source = tmp_path / f"sources/synthetic-{name}"
        edit(source)
        path = tmp_path / f"home/datasets/synthetic-{name}/record.json"
        record = json.loads(path.read_text()) | {"fingerprint": compute_fingerprint([source])}
        record["origin"]["sources"] = [str(source)]
        path.write_text(json.dumps(record))
        return record

    return unpack_dataset


@pytest.mark.parametrize("name", ["folders", "positive", "decimals", "doubt", "sixteen-bits"])
def test_reread_source_keeps_a_correct_format_1_build(unpack_stored_dataset, name):
    record = unpack_stored_dataset(name)
    dataset = open_dataset(record["name"])
    assert (dataset.content_hash, dataset.directory.name) == (record["content"], record["build"])
    assert json.loads((dataset.directory.parent / "record.json").read_text())["format_version"] == 4
    assert dataset.read_as


@pytest.mark.parametrize(
    ("name", "classes", "images"),
    [
        ("parts", "cat dog", 4),
        ("test-folder", "cat dog", 4),
        ("numbers", "1 2", 4),
        ("twelve-bits", "0 1", 4),
        ("exif", "cat dog", 5),
        ("background", "background cat dog", 5),
        ("windows", "Gr%94%E1%65 K%84%73e", 2),
    ],
)
def test_reread_source_replaces_a_misread_format_1_build(
    unpack_stored_dataset, caplog, name, classes, images
):
    record = unpack_stored_dataset(name)
    dataset = open_dataset(record["name"], image_size=8)
    assert (dataset.classes, len(dataset.labels)) == (tuple(classes.split()), images)
    assert dataset.content_hash != record["content"]
    assert "misread" in caplog.text


@pytest.mark.parametrize("together", [False, True])
def test_reread_source_replaces_a_build_that_divides_a_group(unpack_stored_dataset, together):
    def write_group_table(source):
        paths = sorted(path.relative_to(source) for path in source.glob("*/*/*"))
        rows = (f"{p},{p.parent.name},{p.parent.name if together else p}\n" for p in paths)
        (source / "labels.csv").write_text("path,label,group\n" + "".join(rows))

    record = unpack_stored_dataset("folders", edit=write_group_table)
    assert (
        open_dataset(record["name"], image_size=8).content_hash != record["content"]
    ) == together


def test_reread_source_rejects_an_ambiguous_missing_label(unpack_stored_dataset):
    with pytest.raises(DataError, match="the label 'NA'"):
        open_dataset(unpack_stored_dataset("missing")["name"])


def test_open_dataset_keeps_a_format_1_build_without_its_source(unpack_stored_dataset, tmp_path):
    record = unpack_stored_dataset("parts")
    shutil.rmtree(tmp_path / "sources")
    assert open_dataset(record["name"]).content_hash == record["content"]


def test_open_dataset_keeps_a_format_2_build(unpack_stored_dataset):
    record = unpack_stored_dataset("table", 2)
    dataset = open_dataset(record["name"], label_column="dx")
    assert (dataset.content_hash, dataset.directory.name) == (record["content"], record["build"])
    assert dataset.white == 1023


@pytest.mark.parametrize("has_source", [True, False])
def test_open_dataset_keeps_a_corrected_format_3_build(unpack_stored_dataset, tmp_path, has_source):
    record = unpack_stored_dataset("corrected", 3)
    source = tmp_path / "sources/synthetic-corrected"
    images = {path.name: np.asarray(Image.open(path)) for path in source.glob("*.png")}
    if not has_source:
        shutil.rmtree(source)
    dataset = open_dataset(record["name"])
    assert (dataset.content_hash, dataset.directory.name) == (record["content"], record["build"])
    labels = get_labels_by_path(dataset)
    assert labels == {"0.png": "b", "2.png": "a", "3.png": "b", "4.png": "a", "5.png": "b"}
    assert get_groups(dataset) == {frozenset({"2.png", "3.png"}), frozenset({"4.png", "5.png"})}
    assert np.array_equal(np.load(dataset.pixels(8)), [images[path] for path in labels])
    assert len(dataset.load_thumbnails(range(5))) == len(load_signatures(dataset)) == 5
    assert [image.path for image in list_review_images(dataset) if image.confirmed] == ["0.png"]


def test_format_3_record_is_multiclass_and_its_source_is_reread_once(unpack_stored_dataset):
    name = unpack_stored_dataset("corrected", 3)["name"]
    record = read_record(name)
    assert (record.task_kind, record.disagreements) == ("multiclass", {})
    assert record.reader_version < open_dataset(name).record.reader_version == READER_VERSION


@pytest.mark.parametrize("has_source", [True, False])
def test_open_dataset_keeps_a_multilabel_format_4_build(
    unpack_stored_dataset, tmp_path, has_source
):
    record = unpack_stored_dataset("tags", 4)
    if not has_source:
        shutil.rmtree(tmp_path / "sources")
    dataset = open_dataset(record["name"])
    assert (dataset.content_hash, dataset.directory.name) == (record["content"], record["build"])
    assert (dataset.task_kind, dataset.labels.shape) == ("multilabel", (4, 2))
    assert get_labels_by_path(dataset) == {"0.png": "", "1.png": "a;b", "2.png": "b", "3.png": "b"}
    confirmed = {image.path for image in list_review_images(dataset) if image.confirmed}
    assert confirmed == {"0.png", "2.png"}


def test_stored_samples_cover_every_format():
    names = {path.stem for path in (Path(__file__).parents[1] / "stored").glob("format-*.zip")}
    assert names == {f"format-{version + 1}" for version in range(FORMAT_VERSION)}


def test_open_dataset_excludes_ambiguous_files_after_a_format_1_record_is_rewritten(
    unpack_stored_dataset,
):
    record = unpack_stored_dataset("doubt")
    write_record(replace(read_record(record["name"]), reader_version=0))
    assert open_dataset(record["name"]).content_hash == record["content"]
