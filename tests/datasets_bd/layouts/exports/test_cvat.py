import pytest

from datasets_bd import DataError
from tests.datasets_bd.export_writers import format_cvat, get_labels, read_listing
from tests.datasets_bd.files import create_images

IMAGES = create_images("images/a.png", "images/b.png", "images/c.png")
MOSS, FERN = '<tag label="moss"/>', '<tag label="fern"/>'
CAR, PERSON = '<box label="car"/>', '<skeleton label="person"><points label="head"/></skeleton>'


def read_images(directory, children, **options):
    images = [(f'name="{stem}.png"', text) for stem, text in zip("abc", children, strict=True)]
    return read_listing(directory, IMAGES | {"annotations.xml": format_cvat(*images)}, **options)


def format_plant(species):
    return f'<tag label="plant"><attribute name="species">{species}</attribute></tag>'


@pytest.mark.parametrize(
    ("children", "expected"),
    [
        ([MOSS, FERN, ""], ["moss", "fern", None]),
        ([MOSS, MOSS, ""], ["moss", "moss", "background"]),
        ([MOSS + FERN, FERN, ""], ["fern;moss", "fern", ""]),
        ([CAR + CAR, PERSON, ""], ["car", "person", "background"]),
        ([CAR + PERSON, PERSON, ""], ["car;person", "person", ""]),
        (list(map(format_plant, ["moss", "fern", "__undefined__"])), ["moss", "fern", None]),
    ],
)
def test_read_export_labels_by_tags_attributes_or_shapes(tmp_path, children, expected):
    labels = get_labels(read_images(tmp_path, children))
    assert [labels.get(stem) for stem in "abc"] == expected


def test_read_export_does_not_merge_tags_with_shapes(tmp_path):
    children = [MOSS + CAR, FERN + PERSON, FERN]
    listing = read_images(tmp_path, children)
    assert get_labels(listing) == {"a": "moss", "b": "fern", "c": "fern"}
    assert "--label-column shape" in listing.notes[0]
    listing = read_images(tmp_path, children, label_column="shape")
    assert get_labels(listing) == {"a": "car", "b": "person", "c": "background"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<annotations><track label="car"/></annotations>', "CVAT for video"),
        (format_cvat(('name="a.png"', "")), "no image has a tag or a shape"),
        (format_cvat(('name="a.png"', "<tag/>")), "<tag> of the image 'a.png' has no label"),
        (
            format_cvat(('name="a.png" subset="Train"', MOSS), ('name="b.png" subset="new"', FERN)),
            "record 2, has the split 'new'",
        ),
    ],
)
def test_read_export_refuses_what_it_does_not_understand(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_listing(tmp_path, IMAGES | {"annotations.xml": text})
