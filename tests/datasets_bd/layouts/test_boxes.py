import json

import pytest

from tests.datasets_bd.files import add_files, create_images, get_labels_by_path
from tests.datasets_bd.layout_writers import format_voc

BOX_CLASSES = {"a": ["car", "bus"], "b": ["car"], "c": []}


def annotate_coco(classes_by_stem):
    names = sorted({name for classes in classes_by_stem.values() for name in classes})
    boxes = [
        {"image_id": stem, "category_id": names.index(name)}
        for stem in classes_by_stem
        for name in classes_by_stem[stem]
    ]
    images = [{"id": stem, "file_name": f"{stem}.png"} for stem in classes_by_stem]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    return {
        "all.json": json.dumps({"annotations": boxes, "images": images, "categories": categories})
    }


def annotate_voc(classes_by_stem):
    return {
        f"xml/{stem}.xml": format_voc(f"{stem}.png", *classes_by_stem[stem])
        for stem in classes_by_stem
    }


@pytest.mark.parametrize("annotate", [annotate_coco, annotate_voc])
def test_label_by_boxes_is_positive_if_any_box_is(tmp_path, annotate):
    files = create_images("a.png", "b.png", "c.png", "d.png") | annotate(BOX_CLASSES)
    assert get_labels_by_path(add_files(tmp_path, files, positive="Car")) == {
        "a.png": "car",
        "b.png": "car",
        "c.png": "not car",
    }


@pytest.mark.parametrize("annotate", [annotate_coco, annotate_voc])
def test_label_by_boxes_labels_an_image_without_boxes_as_background(tmp_path, annotate):
    files = create_images("b.png", "c.png") | annotate({"b": ["car"], "c": []})
    assert get_labels_by_path(add_files(tmp_path, files)) == {"b.png": "car", "c.png": "background"}


@pytest.mark.parametrize("annotate", [annotate_coco, annotate_voc])
def test_read_layout_keeps_class_directories_if_boxes_only_locate_the_subject(tmp_path, annotate):
    files = create_images("rust/a.png", "scab/b.png") | annotate({"a": ["leaf"], "b": ["leaf"]})
    assert add_files(tmp_path, files).classes == ("rust", "scab")
