import pytest

import datasets_bd
from datasets_bd import DataError
from datasets_bd.builtin.synthetic.archives import create_zip
from datasets_bd.sources import reader
from tests.datasets_bd.files import (
    add_files,
    create_image,
    create_tar,
    create_two_classes,
    get_labels_by_path,
    write_files,
)


def test_reader_gives_the_same_content_for_every_archive_format(tmp_path):
    files = create_two_classes(3)
    reversed_files = dict(reversed(files.items()))
    archives = {
        "a.zip": create_zip(reversed_files),
        "b.tar.gz": create_tar(reversed_files),
        "c.zip": create_zip({"x/inner.tgz": create_tar({"y/deep.ZIP": create_zip(files)})}),
        "download": create_zip(files),
        "windows.zip": create_zip({name.replace("/", "\\"): data for name, data in files.items()}),
    }
    expected = add_files(tmp_path / "plain", files).content_hash
    for name in archives:
        path = write_files(tmp_path, archives) / name
        assert datasets_bd.open_dataset(str(path), image_size=8).content_hash == expected


def test_reader_ignores_system_files_and_detects_images_by_content(tmp_path):
    system_files = ["__MACOSX/cat/._0.png", "cat/._0.png", "cat/Thumbs.db"]
    system_files += [".git/x.png", ".DS_Store"]
    misnamed_images = {
        "cat/noextension": create_image(1),
        "dog/really_png.jpg": create_image(2),
        "dog/a.dat": create_image(3),
    }
    dataset = add_files(
        tmp_path, misnamed_images | dict.fromkeys(system_files, b"junk") | {"README.md": "hello"}
    )
    assert get_labels_by_path(dataset).keys() == misnamed_images.keys()
    assert dataset.record.notes == []


def test_add_dataset_counts_and_names_unreadable_files(tmp_path):
    write_files(tmp_path, create_two_classes())
    (tmp_path / "dog/link.png").symlink_to("nowhere")
    dataset = add_files(tmp_path, {"cat/broken.jpg": b"\xff\xd8\xff", "cat/empty.png": b""})
    (partition,) = dataset.partitions(datasets_bd.Split())
    assert len(dataset.labels) == 20
    assert partition.audit["unreadable files"] == 3
    assert all(name in partition.notes[0] for name in ("broken.jpg", "empty.png", "link.png"))


def test_walk_directory_visits_a_symlink_cycle_once(tmp_path):
    write_files(tmp_path, create_two_classes(2))
    (tmp_path / "cat/again").symlink_to(tmp_path)
    assert len(add_files(tmp_path, {}).labels) == 4


@pytest.mark.parametrize("pack", [create_zip, create_tar])
def test_reader_never_uses_member_names_as_paths(tmp_path, home_directory, pack):
    target = tmp_path / "escaped.txt"
    escapes = {str(target): b"x", "../" * 12 + str(target).lstrip("/"): b"x"}
    dataset = add_files(
        tmp_path / "source",
        {"a.tar" if pack is create_tar else "a.zip": pack(create_two_classes(2) | escapes)},
    )
    assert len(dataset.labels) == 4
    assert not target.exists()
    assert not list(home_directory.rglob("escaped.txt"))


def test_reader_rejects_deep_nesting(tmp_path):
    files = create_two_classes(1)
    for _ in range(reader.MAX_NESTING + 1):
        files = {"a.zip": create_zip(files)}
    with pytest.raises(DataError, match="nested over"):
        add_files(tmp_path, files)


@pytest.mark.parametrize(
    "files",
    [{"a.zip": create_zip(create_two_classes())}, {"a.tgz": create_tar(create_two_classes())}],
)
def test_reader_limits_the_unpacked_size(tmp_path, monkeypatch, files):
    monkeypatch.setattr(reader, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(DataError, match="unpacks to over"):
        add_files(tmp_path, files)


@pytest.mark.parametrize(("name", "pack"), [("a.zip", create_zip), ("a.tgz", create_tar)])
def test_reader_rejects_a_truncated_archive_and_stores_nothing(tmp_path, name, pack):
    with pytest.raises(DataError, match=r"Cannot unpack .*Download it again"):
        add_files(tmp_path, {name: pack(create_two_classes())[:3000]})
    assert datasets_bd.list_datasets() == []


def test_reader_rejects_an_archive_of_zeros(tmp_path):
    with pytest.raises(DataError, match=r"Cannot unpack .*owl.zip"):
        add_files(tmp_path, create_two_classes(1) | {"owl.zip": bytes(20_000)})


def test_add_dataset_rejects_a_lone_rar_and_reports_one_among_images(tmp_path):
    with pytest.raises(DataError, match="Unpack it yourself"):
        add_files(tmp_path, {"pets.rar": b"Rar!"})
    assert "pets.rar" in add_files(tmp_path, create_two_classes(1)).record.notes[0]
