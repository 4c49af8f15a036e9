import random
import re
import shutil

import pytest

import datasets_bd
from datasets_bd import DataError, open_dataset
from tests.datasets_bd.files import add_files, create_two_classes, write_files

CORRUPTIONS = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "emptied": lambda path: path.write_bytes(b""),
    "garbage": lambda path: path.write_bytes(random.Random(0).randbytes(path.stat().st_size)),
    "deleted": lambda path: path.unlink(),
}
BUILD_FILES = ["manifest.arrow", "thumbnails.arrow", "pixels-8.npy"]


def read_all_files(name):
    dataset = open_dataset(name, image_size=8)
    return dataset.content_hash, dataset.pixels(8).read_bytes(), dataset.load_thumbnails(range(4))


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("damage", CORRUPTIONS)
@pytest.mark.parametrize("part", ["record.json", *BUILD_FILES])
def test_repair_logs_and_rebuilds_only_the_corrupt_file(
    tmp_path, home_directory, caplog, part, damage, named
):
    source = write_files(tmp_path / "pets", create_two_classes(2))
    name = add_files(source, {}).name if named else str(source)
    expected, before = read_all_files(name), get_modification_times(home_directory / "datasets")
    (path,) = home_directory.rglob(part)
    CORRUPTIONS[damage](path)
    assert read_all_files(name) == expected
    after = get_modification_times(home_directory / "datasets")
    assert after.keys() == before.keys()
    assert {file for file in after if after[file] != before[file]} <= {path}
    # A deleted array looks like a size that was never asked for.
    assert str(path) in caplog.text or (part, damage) == ("pixels-8.npy", "deleted")


@pytest.mark.parametrize("damage", CORRUPTIONS)
@pytest.mark.parametrize("part", BUILD_FILES)
def test_repair_without_the_source_names_the_corrupt_file(tmp_path, part, damage):
    path = add_files(tmp_path / "pets", create_two_classes(2)).directory / part
    CORRUPTIONS[damage](path)
    shutil.rmtree(tmp_path / "pets")
    with pytest.raises(DataError, match=f"{re.escape(str(path))}.*gone"):
        read_all_files("data")


def test_repair_rebuilds_a_deleted_build_in_place(tmp_path, caplog):
    dataset = add_files(tmp_path, create_two_classes(2))
    expected = read_all_files("data")
    shutil.rmtree(dataset.directory)
    assert read_all_files("data") == expected
    assert str(dataset.directory) in caplog.text
    assert open_dataset("data").directory == dataset.directory


def test_describe_dataset_repairs_thumbnails(tmp_path):
    CORRUPTIONS["garbage"](
        add_files(tmp_path, create_two_classes(2)).directory / "thumbnails.arrow"
    )
    assert datasets_bd.describe_dataset("data").contact_sheets[0].exists()


def test_list_datasets_reports_a_corrupt_record_and_lists_the_others(tmp_path, caplog):
    directory = add_files(tmp_path, create_two_classes(2)).directory.parent
    add_files(tmp_path, {}, "other")
    for path in directory.glob("*.json"):
        path.write_text("[]")
    assert [summary.name for summary in datasets_bd.list_datasets()] == ["other"]
    assert str(directory / "record.json") in caplog.text
    with pytest.raises(DataError, match=r"record\.json is damaged.*data add data"):
        open_dataset("data")
    assert add_files(tmp_path, {}).classes == ("cat", "dog")
