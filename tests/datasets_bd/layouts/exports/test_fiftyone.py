import json

import pytest

from datasets_bd import DataError
from tests.datasets_bd.export_writers import get_labels, read_listing
from tests.datasets_bd.files import create_images, create_two_classes

IMAGES = create_images("data/a.png", "data/x/b.png", "data/c.png")
CLASSES = {"classes": ["moss", "fern"]}


def create_box(label):
    return {"label": label, "bounding_box": [0, 0, 1, 1]}


@pytest.mark.parametrize(
    ("header", "targets", "expected"),
    [
        (CLASSES, [1.0, "0", "moss"], ["fern", "moss", "moss"]),
        (CLASSES, [1, 0, None], ["fern", "moss", None]),
        ({"classes": None}, ["fern", "null", None], ["fern", "null", None]),
        ({}, [{"label": "fern", "confidence": 1}, {"label": "moss"}, None], ["fern", "moss", None]),
        (CLASSES, [[0, 1], [0], []], ["fern;moss", "moss", ""]),
        (CLASSES, [[create_box(1)], [create_box(0)], []], ["fern", "moss", "background"]),
    ],
)
def test_read_labels_accepts_each_form_of_target(tmp_path, header, targets, expected):
    document = header | {"labels": dict(zip(["a", "x/b", "c"], targets, strict=True))}
    labels = get_labels(read_listing(tmp_path, IMAGES | {"labels.json": json.dumps(document)}))
    assert [labels.get(stem) for stem in "abc"] == expected


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (CLASSES | {"labels": {"a": 2}}, "the label 2, but `classes` has 2 names"),
        (CLASSES | {"labels": {"a": {"mask": 1}}}, "it has no 'label'"),
        ({"type": "eta.core.datasets.LabeledImageDataset"}, "FiftyOneImageLabelsDataset"),
    ],
)
def test_read_export_refuses_what_it_does_not_understand(tmp_path, document, message):
    with pytest.raises(DataError, match=f"FiftyOne export .*{message}"):
        read_listing(tmp_path, IMAGES | {"labels.json": json.dumps(document)})


def test_is_export_ignores_a_mapping_of_class_names(tmp_path):
    files = create_two_classes() | {"labels.json": '{"labels": {"0": "cat", "1": "dog"}}'}
    assert read_listing(tmp_path, files).read_as == "class folders"
