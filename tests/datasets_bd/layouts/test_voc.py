import pytest

from datasets_bd import DataError
from tests.datasets_bd.export_writers import get_labels, get_splits, read_listing
from tests.datasets_bd.files import create_images
from tests.datasets_bd.layout_writers import format_voc

IMAGES = create_images("JPEGImages/a.png", "JPEGImages/b.png", "JPEGImages/c.png")
BOXES = {
    f"Annotations/{s}.xml": format_voc(s, c)
    for s, c in (("a", "train"), ("b", "bus"), ("c", "train"))
}


def create_lists(**texts):
    return {f"ImageSets/Main/{stem}.txt": text for stem, text in texts.items()}


def test_class_lists_and_other_tasks_lists_are_not_splits(tmp_path):
    files = create_lists(
        train="a\nb", test="c", train_train="a 1\nb -1", train_test="c 0", bus_test="c -1"
    )
    files |= {"ImageSets/Segmentation/val.txt": "a\nb"}
    listing = read_listing(tmp_path, IMAGES | BOXES | files)
    assert get_splits(listing) == {"a": "train", "b": "train", "c": "test"}
    assert listing.has_box_labels


def test_class_lists_give_the_tags_and_splits_without_any_other_file(tmp_path):
    files = create_lists(dry_leaf_train="a 1\nb 1", moss_train="a 1\nb -1", moss_val="c 1")
    listing = read_listing(tmp_path, IMAGES | files)
    assert get_labels(listing) == {"a": "dry_leaf;moss", "b": "dry_leaf", "c": "moss"}
    assert get_splits(listing) == {"a": "train", "b": "train", "c": "val"}


def test_tags_take_precedence_over_boxes_with_a_note(tmp_path):
    files = (
        IMAGES | BOXES | create_lists(my_set="a\nb\nc", day_my_set="a 1\nb -1", night_my_set="b 1")
    )
    listing = read_listing(tmp_path, files)
    assert get_labels(listing) == {"a": "day", "b": "night"}
    assert "--exclude" in listing.notes[0]


def test_parse_class_list_rejects_an_invalid_line(tmp_path):
    with pytest.raises(DataError, match=r"moss_train\.txt, line 3, is 'c 2'"):
        read_listing(tmp_path, IMAGES | create_lists(moss_train="a 1\nb -1\nc 2"))
