import io
import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import datasets_bd
from datasets_bd import DataError, Split, check_dataset, decode, open_dataset
from datasets_bd.builtin.synthetic import drawings
from datasets_bd.builtin.synthetic.archives import encode_jpeg
from datasets_bd.errors import format_byte_count
from tests.datasets_bd.files import (
    add_files,
    create_image,
    create_two_classes,
    get_column,
    start_python,
    write_files,
)


def test_pixels_match_decode_whichever_size_was_prepared_first(tmp_path):
    rng = np.random.RandomState(0)
    files = {
        f"{i % 2}/{i}.jpg": encode_jpeg(drawings.draw_road(rng, True).resize((900, 700)))
        for i in range(4)
    }
    write_files(tmp_path, files | {"0/bad.jpg": b"bad"})
    small, large = (datasets_bd.add(f"d{n}", [tmp_path], image_size=n) for n in (16, 400))
    assert small.content_hash == large.content_hash
    for dataset in (small, large):
        for image_size in (16, 400):
            expected = [decode(files[path], image_size) for path in get_column(dataset, "label")]
            assert np.array_equal(np.load(dataset.pixels(image_size), mmap_mode="r"), expected)
    assert Image.open(io.BytesIO(small.load_thumbnails([3])[0])).size == (96, 75)


def test_partitions_do_not_depend_on_names_or_paths(tmp_path):
    files = create_two_classes()
    renamed = {f"{name[:3]}/z{99 - i}.png": data for i, (name, data) in enumerate(files.items())}
    first, other = (
        add_files(tmp_path / "a", files, "one"),
        add_files(tmp_path / "b", renamed, "other"),
    )
    assert first.partitions(Split())[0].id == other.partitions(Split())[0].id
    assert (
        pickle.loads(pickle.dumps(first)).partitions(Split())[0].id
        == first.partitions(Split())[0].id
    )


def test_open_dataset_rebuilds_only_a_changed_source(tmp_path):
    first = add_files(tmp_path, create_two_classes())
    assert open_dataset("data").directory == first.directory
    write_files(tmp_path, {"cat/0.png": create_image("new")})
    assert open_dataset("data", image_size=8).content_hash != first.content_hash


def test_open_dataset_works_after_the_source_is_deleted(tmp_path):
    source = write_files(tmp_path / "pets", create_two_classes())
    open_dataset(str(source), image_size=8)
    shutil.rmtree(source)
    for text in ("pets", str(source)):
        assert np.load(open_dataset(text).pixels(8)).shape == (20, 8, 8, 3)
    with pytest.raises(DataError, match=r"prepared at 8 px.*gone"):
        open_dataset("pets").pixels(16)


def test_open_dataset_tags_a_name_that_is_taken_or_builtin(tmp_path, monkeypatch):
    locations = ["a/pets", "b/pets", "c/mango"]
    paths = [
        write_files(tmp_path / location, create_two_classes(i + 1))
        for i, location in enumerate(locations)
    ]
    first, second, mango = (open_dataset(str(path), image_size=8) for path in paths)
    assert first.name == "pets"
    assert second.name.startswith("pets-")
    assert mango.name.startswith("mango-")
    assert not mango.builtin
    assert open_dataset("pets").content_hash == first.content_hash
    monkeypatch.chdir(tmp_path / "b")
    assert open_dataset("pets").directory == second.directory


def test_add_dataset_keeps_the_existing_dataset_on_failure(tmp_path):
    first = add_files(tmp_path / "good", create_two_classes())
    with pytest.raises(DataError, match="two classes"):
        add_files(tmp_path / "bad", {"a/1.png": create_image(1), "b/1.png": b"broken"})
    assert open_dataset("data").pixels(8) == first.pixels(8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dta", "Did you mean 'data'"),
        ("padddy", "Did you mean 'paddy'"),
        ("paddy", "bdsweep data fetch paddy"),
        ("road", "arXiv.*bdsweep data add road"),
        ("no/such.zip", "does not exist"),
    ],
)
def test_open_dataset_rejects_an_unknown_name_or_path(tmp_path, text, message):
    add_files(tmp_path, create_two_classes(1))
    for call in (check_dataset, open_dataset):
        with pytest.raises(DataError, match=message):
            call(text)


def test_list_datasets_and_remove_dataset(tmp_path):
    add_files(tmp_path, create_two_classes())
    (summary,) = datasets_bd.list_datasets()
    assert (summary.name, summary.image_count, summary.class_count) == ("data", 20, 2)
    assert summary.byte_count > 20 * 8 * 8 * 3
    with pytest.raises(DataError, match="no dataset"):
        datasets_bd.remove_dataset("..")
    datasets_bd.remove_dataset("data")
    assert datasets_bd.list_datasets() == []
    assert {
        name: (tmp_path / name).read_bytes() for name in create_two_classes()
    } == create_two_classes()


def test_open_dataset_rejects_a_newer_format(tmp_path):
    record = add_files(tmp_path, create_two_classes(1)).directory.parent / "record.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(DataError, match="format 99"):
        open_dataset("data")


def test_open_dataset_shares_one_build_between_concurrent_processes(tmp_path):
    code = "import sys, datasets_bd; print(datasets_bd.open_dataset(sys.argv[1]).directory)"
    source = write_files(tmp_path, create_two_classes())
    first, second = (
        p.communicate()[0] for p in [start_python(code, source), start_python(code, source)]
    )
    assert first == second == f"{open_dataset(str(source)).directory}\n"


def test_add_dataset_leaves_the_dataset_intact_when_killed(tmp_path):
    first = add_files(tmp_path / "old", create_two_classes())
    code = """if True:
        import os, sys, datasets_bd
        die = lambda stage, done, total: stage.startswith("Decoding") and done == 5 and os._exit(9)
        datasets_bd.add("data", [sys.argv[1]], progress=die)"""
    with start_python(code, write_files(tmp_path / "new", create_two_classes(6))) as killed:
        assert killed.wait() == 9
    assert open_dataset("data").content_hash == first.content_hash
    del first
    second = add_files(tmp_path / "new", {})
    assert [path for path in second.directory.parent.iterdir() if path.is_dir()] == [
        second.directory
    ]


def test_open_dataset_imports_no_heavy_library(tmp_path):
    add_files(tmp_path, create_two_classes())
    code = """if True:
        import sys, datasets_bd
        heavy = {"numpy", "pyarrow", "PIL", "cv2", "scipy", "pandas", "sklearn"}
        datasets_bd.list_datasets()
        print(*sorted(heavy & sys.modules.keys()))
        datasets_bd.open_dataset("data").partitions(datasets_bd.Split())
        print(*sorted(heavy & sys.modules.keys()))"""
    assert start_python(code).communicate()[0] == "\nnumpy pyarrow\n"


def test_describe_dataset_counts_images_and_draws_contact_sheets(tmp_path):
    add_files(
        tmp_path,
        create_two_classes(20) | {f"cat/twin{i}.png": create_image("cat/0.png") for i in range(4)},
    )
    description = datasets_bd.describe_dataset("data")
    assert np.sum(list(description.counts.values()), axis=0).tolist() == [24, 20]
    assert description.imbalance == 1.2
    assert description.audit["images in the largest group"] == 5
    assert [sheet.name for sheet in description.contact_sheets] == ["classes-1.png", "copies-1.png"]
    assert [Image.open(sheet).height for sheet in description.contact_sheets] == [240, 120]


@pytest.mark.parametrize("name", ["photos", "photos.zip", "photos.tar.gz", "a/photos.tgz"])
def test_get_source_stem_strips_archive_suffixes(name):
    assert datasets_bd.get_source_stem(name) == "photos"


def test_format_byte_count_uses_decimal_units():
    counts = (0, 40_000, 999_990, 3_200_000, 5 * 10**9)
    assert [format_byte_count(count) for count in counts] == [
        "0 B",
        "40.0 kB",
        "1.0 MB",
        "3.2 MB",
        "5.0 GB",
    ]


@pytest.mark.parametrize(
    ("name", "expected"), [("ধানের রোগ: ২০২৪", "ধানের-রোগ-২০২৪"), ("a: b_c?.zip", "a-b_c")]
)
def test_get_source_stem_keeps_combining_marks(name, expected):
    assert datasets_bd.get_source_stem(name) == expected
