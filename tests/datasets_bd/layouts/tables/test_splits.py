import pytest

from datasets_bd import DataError
from tests.datasets_bd.export_writers import get_labels, get_splits, read_listing
from tests.datasets_bd.files import create_images
from tests.datasets_bd.layout_writers import format_csv


def read_column(directory, heading, values):
    rows = zip("abcd", "1010", "0101", values, strict=True)
    files = create_images(*(f"{stem}.png" for stem in "abcd"))
    return read_listing(
        directory, files | {"truth.csv": format_csv(("file", "cat", "dog", heading), *rows)}
    )


@pytest.mark.parametrize(
    ("heading", "values", "expected"),
    [
        ("is_valid", ["False", "FALSE", "", "True"], "val"),
        ("Is Valid", ["0", "0.0", "0", "1"], "val"),
        ("is_test", ["no", "no", "no", "yes"], "test"),
    ],
)
def test_a_flag_column_gives_the_split_and_is_not_a_class(tmp_path, heading, values, expected):
    listing = read_column(tmp_path, heading, values)
    assert list(get_splits(listing).values()) == ["train", "train", "train", expected]
    assert list(get_labels(listing).values()) == ["cat", "dog", "cat", "dog"]


def test_is_valid_gives_the_split_of_class_directories(tmp_path):
    files = create_images("cat/a.png", "dog/b.png") | {"items.csv": "file,is_valid\na,0\nb,1"}
    assert get_splits(read_listing(tmp_path, files)) == {"a": "train", "b": "val"}


@pytest.mark.parametrize(
    ("heading", "values", "message"),
    [("is_valid", "0111", "marks most images"), ("split", "xxyz", "splits x, y, z are not used")],
)
def test_a_split_column_that_is_not_used_is_reported(tmp_path, heading, values, message):
    listing = read_column(tmp_path, heading, values)
    assert set(get_splits(listing).values()) == {None}
    assert message in listing.notes[0]


def test_is_valid_rejects_other_values(tmp_path):
    with pytest.raises(DataError, match="line 5, has 'WAHR' for is_valid"):
        read_column(tmp_path, "is_valid", ["0", "0", "0", "WAHR"])
