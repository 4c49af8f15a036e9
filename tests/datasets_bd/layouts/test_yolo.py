import pytest

from datasets_bd import DataError
from tests.datasets_bd.export_writers import get_labels, get_splits, read_listing
from tests.datasets_bd.files import add_files, create_images, get_labels_by_path, get_source_splits

BOX = " 0.5 0.5 0.2 0.2\n"
POLYGON = " 0.1 0.1 0.9 0.1 0.5 0.9\n"
BOXES = {"a": f"0{BOX}1{POLYGON}", "b": f"0{BOX}", "c": ""}


def create_export(image="images/{}.png", label="labels/{}.txt", boxes=BOXES):
    texts = {label.format(stem): text for stem, text in boxes.items()}
    return create_images(*map(image.format, boxes)) | texts


@pytest.mark.parametrize(
    "names",
    [
        {"data.yaml": "names: [car, truck]"},
        {"data.yaml": "\ufeffnames:\r\n  0: car\r\n  1: truck\r\n"},
        {"classes.txt": "car\r\ntruck \r\n\r\n"},
    ],
)
@pytest.mark.parametrize("paths", [("images/{}.png", "labels/{}.txt"), ("{}.png", "{}.txt")])
def test_read_yolo_is_positive_if_any_box_is(tmp_path, names, paths):
    actual = get_labels_by_path(
        add_files(tmp_path, create_export(*paths) | names, positive="Truck")
    )
    assert [actual[paths[0].format(stem)] for stem in "abc"] == ["truck", "not truck", "not truck"]


@pytest.mark.parametrize("shape", ["{split}/{kind}/", "{kind}/{split}/"])
def test_read_yolo_finds_splits_at_either_level(tmp_path, shape):
    files, expected = {}, {}
    for split in ("train", "val"):
        images, texts = (shape.format(split=split, kind=kind) for kind in ("images", "labels"))
        files |= create_export(images + "{}.png", texts + "{}.txt")
        expected |= {f"{images}{stem}.png": split for stem in "abc"}
    assert get_source_splits(add_files(tmp_path, files, positive="1")) == expected


def test_read_yolo_needs_no_option_for_one_class_per_image_and_keeps_names_as_text(tmp_path):
    files = create_export(boxes={"a": f"0{BOX}", "b": f"1{BOX}1{BOX}", "c": "\n"})
    files |= create_images("images/d.png", "cover.png")
    dataset = add_files(tmp_path, files | {"data.yaml": "names: [no, 007]"})
    assert get_labels_by_path(dataset) == {
        "images/a.png": "no",
        "images/b.png": "007",
        "images/c.png": "background",
        "images/d.png": "background",
    }


def test_find_label_files_ignores_captions_in_class_directories(tmp_path):
    dataset = add_files(tmp_path, create_images("cat/1.png", "dog/1.png") | {"cat/1.txt": "a cat"})
    assert dataset.classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("extra", "positive", "message"),
    [
        ({"notes.json": '{"categories": [{"name": "car"}]}'}, "car", "its own numeric id"),
        ({}, "truk", "Did you mean 'truck'"),
        ({"labels/b.txt": f"2{BOX}"}, "car", r"b.txt, line 1, has class 2"),
        ({"labels/b.txt": "\ncar 1 2 3 4"}, "car", r"b.txt, line 2, is not a YOLO box"),
        ({"data.yaml": "names: [car, '']"}, "car", "is not a list of names"),
        ({"data.yaml": "names: [car"}, "car", "Cannot read the class names"),
        ({"classes.txt": "Vehicles\n\ncar\ntruck\n"}, "car", "line 2"),
    ],
)
def test_read_yolo_rejects_invalid_annotations(tmp_path, extra, positive, message):
    with pytest.raises(DataError, match=message):
        add_files(
            tmp_path, create_export() | {"classes.txt": "car\ntruck"} | extra, positive=positive
        )


def test_read_class_names_rejects_a_data_yaml_that_reorders_label_studio_ids(tmp_path):
    notes = '{"categories": [{"id": 1, "name": "car"}, {"id": 0, "name": "truck"}]}'
    files = create_export() | {"notes.json": notes, "data.yaml": "names: [car, truck]"}
    with pytest.raises(DataError, match=r"notes\.json list different classes or class ids"):
        read_listing(tmp_path, files)
    assert get_labels(read_listing(tmp_path, {"data.yaml": "names: [lorry, car]"}))["b"] == "lorry"


def create_directories(**directories):
    """One image with a box in each of `directories`, which are keyed by the image's stem."""
    files = create_images(*(f"images/{name}/{stem}.png" for stem, name in directories.items()))
    return files | {f"labels/{name}/{stem}.txt": f"0{BOX}" for stem, name in directories.items()}


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("train: images/x\nval: images/y\ntest: images/z", ["train", "val", "test"]),
        ("train: [images/x, images/y]\nval: C:\\data\\Images\\z", ["train", "train", "val"]),
        ("train: images\nval: images\ntest: images/y", ["train", "test", "train"]),
        ("train: images/x\nval: held.txt", ["train", None, "val"]),
    ],
)
def test_read_yolo_takes_the_split_from_data_yaml(tmp_path, paths, expected):
    files = create_directories(a="x", b="y", c="z") | {"held.txt": "images/z/c.png"}
    splits = get_splits(read_listing(tmp_path, files | {"data.yaml": paths}))
    assert [splits.get(stem) for stem in "abc"] == expected


def test_read_yolo_prefers_data_yaml_to_directory_names(tmp_path):
    files = create_directories(a="train", b="test") | {
        "data.yaml": "train: images/train\nval: images/test"
    }
    assert get_splits(read_listing(tmp_path, files)) == {"a": "train", "b": "val"}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("images/bare/z.png", "background"),
        ("negatives/z.png", "background"),
        ("images/unlabeled/z.png", None),
        ("images/test/z.png", None),
        ("previews/z.png", None),
    ],
)
def test_read_yolo_reads_a_directory_without_label_files_as_background(tmp_path, path, expected):
    listing = read_listing(tmp_path, create_directories(a="x") | create_images(path))
    assert get_labels(listing).get("z") == expected
