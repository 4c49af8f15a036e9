"""Within a run, an image keeps its split when it is both renamed and encoded again."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import datasets_bd
import sweeps
from analysis.store.directory import Directory
from datasets_bd import Split
from datasets_bd.builtin.synthetic import drawings
from sweeps.run.data_tables import record_data
from sweeps.run.migration import load_run_tables
from sweeps.run.splits import get_run_partitions
from tests.datasets_bd.files import get_splits_by_path
from tests.sweeps.synthetic_data import write_image

RENAMES = {
    "new classes": lambda path: f"new-{path}",
    "rotated classes": lambda path: {"a": "b", "b": "c", "c": "a"}[path[0]] + path[1:],
    "new file names": lambda path: path.replace("/", "/image-").replace(".jpg", ".png"),
}


@pytest.fixture(autouse=True)
def isolate_home(monkeypatch, tmp_path):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))


def record_splits(source, split):
    """Each fold's splits by path, as a training command stores them."""
    dataset = datasets_bd.open_dataset(source, image_size=8)
    tables = load_run_tables(Directory.from_address(source.parent / "run"), [dataset], split)
    splits = get_run_partitions(tables, dataset, split)
    record_data(tables, splits)
    tables.write_changes()
    return [get_splits_by_path(data.partition) for data in splits]


def write_numbered_images(directory):
    for index in range(60):
        write_image(directory, f"{'abc'[index % 3]}/{index // 3}.jpg", index % 3, index)
    return directory


def rewrite_images(source, rename, edit=lambda image: image):
    images = {p.relative_to(source).as_posix(): Image.open(p).copy() for p in source.glob("*/*")}
    shutil.rmtree(source)
    for path, image in images.items():
        (source / rename(path)).parent.mkdir(parents=True, exist_ok=True)
        edit(image).save(source / rename(path), quality=85)


@pytest.mark.parametrize("split", [Split(), Split(folds=3)], ids=["holdout", "folds"])
@pytest.mark.parametrize("rename", RENAMES.values(), ids=RENAMES)
def test_inherit_splits_matches_renamed_and_reencoded_images(tmp_path, split, rename):
    source = write_numbered_images(tmp_path / "images")
    expected = record_splits(source, split)
    for _ in range(2):
        rewrite_images(source, rename)
        expected = [{rename(path): name for path, name in fold.items()} for fold in expected]
        assert record_splits(source, split) == expected


def test_inherit_splits_matches_a_moved_and_reencoded_dataset(tmp_path):
    (expected,) = record_splits(write_numbered_images(tmp_path / "images"), Split())
    moved = (tmp_path / "images").rename(tmp_path / "moved")
    rewrite_images(moved, str)
    assert record_splits(moved, Split()) == [expected]


def test_inherit_splits_matches_renamed_and_mirrored_images(tmp_path):
    source, generator = tmp_path / "images", np.random.RandomState(0)
    for index in range(20):
        (source / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        grain = drawings.draw_grain(generator, index % 2, (320, 240))
        grain.save(source / "ab"[index % 2] / f"{index // 2}.jpg")
    (before,) = record_splits(source, Split())
    rewrite_images(source, "new-{}".format, ImageOps.mirror)
    assert record_splits(source, Split()) == [{f"new-{p}": name for p, name in before.items()}]


@pytest.fixture
def unsigned_run(tmp_path):
    """The source and the splits of a run that has no signatures, like those of 0.2.0."""
    source = write_numbered_images(tmp_path / "images")
    (splits,) = record_splits(source, Split())
    shutil.rmtree(tmp_path / "run/signatures")
    return source, splits


@pytest.mark.parametrize("rename", RENAMES.values(), ids=RENAMES)
def test_inherit_splits_rejects_reencoded_images_until_the_run_has_signatures(
    unsigned_run, tmp_path, rename
):
    source, before = unsigned_run
    backup = shutil.copytree(source, tmp_path / "backup")
    rewrite_images(source, rename)
    with pytest.raises(sweeps.SweepError, match=r"has gained 60 .* once on the earlier files"):
        record_splits(source, Split())

    shutil.rmtree(source)
    assert record_splits(backup.rename(source), Split()) == [before]
    rewrite_images(source, rename)
    assert record_splits(source, Split()) == [{rename(p): name for p, name in before.items()}]


def test_inherit_splits_without_signatures_accepts_one_image_edited_in_place(unsigned_run):
    source, before = unsigned_run
    path = source / next(path for path, name in before.items() if name == "test")
    Image.open(path).copy().save(path, quality=50)
    assert record_splits(source, Split()) == [before]


def test_inherit_splits_without_signatures_accepts_additions(unsigned_run):
    source, before = unsigned_run
    write_image(source, "a/new.jpg", 0, 1000)
    (after,) = record_splits(source, Split())
    assert after == before | {"a/new.jpg": after["a/new.jpg"]}


def test_inherit_splits_without_signatures_accepts_an_addition_only_after_a_deletion(unsigned_run):
    source, before = unsigned_run
    (source / "a/0.jpg").unlink()
    del before["a/0.jpg"]
    write_image(source, "a/new.jpg", 0, 1000)
    with pytest.raises(sweeps.SweepError, match=r"a/new\.jpg.* once without them"):
        record_splits(source, Split())

    (source / "a/new.jpg").unlink()
    assert record_splits(source, Split()) == [before]
    write_image(source, "a/new.jpg", 0, 1000)
    (after,) = record_splits(source, Split())
    assert after == before | {"a/new.jpg": after["a/new.jpg"]}


def test_inherit_splits_takes_missing_signatures_from_the_earlier_build(unsigned_run, tmp_path):
    source, before = unsigned_run
    converted, rename = shutil.copytree(source, tmp_path / "converted"), RENAMES["new file names"]
    rewrite_images(converted, rename)
    assert record_splits(converted, Split()) == [{rename(p): name for p, name in before.items()}]
