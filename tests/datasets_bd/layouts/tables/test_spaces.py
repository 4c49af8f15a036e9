"""Space-separated lists, in which a space can separate columns or be part of a label."""

import pytest

from datasets_bd import DataError
from tests.datasets_bd.files import add_files, create_images, get_labels_by_path, get_source_splits

PATHS = [f"images/cell{index:04}.png" for index in range(24)]
SOLAR_CELLS = ["0.0 mono", "0.33 poly", "1.0 mono", "0.33 mono", "0.0 poly", "1.0 poly"]


def add_list(directory, texts, header="", **options):
    lines = (f"{path} {texts[index % len(texts)]}\n" for index, path in enumerate(PATHS))
    return add_files(
        directory, create_images(*PATHS) | {"labels.csv": header + "".join(lines)}, **options
    )


def get_first_labels(dataset, count):
    return [get_labels_by_path(dataset).get(path) for path in PATHS[:count]]


@pytest.mark.parametrize("separator", [" ", "   "])
def test_spaced_list_with_three_columns_requires_label_column(tmp_path, separator):
    texts = [text.replace(" ", separator) for text in SOLAR_CELLS]
    cause = r"columns: column3 holds mono, poly; column2 holds 0, 0\.33, 1\. .*--label-column"
    with pytest.raises(DataError, match=cause):
        add_list(tmp_path, texts)
    for column, expected in [("2", "0 0.33 1"), ("column2", "0 0.33 1"), ("3", "mono poly mono")]:
        dataset = add_list(tmp_path, texts, label_column=column)
        assert get_first_labels(dataset, 3) == expected.split()


@pytest.mark.parametrize(
    "texts",
    [
        ["golden retriever", "labrador retriever", "german shepherd"],
        ["golden retriever", "pug", "great pyrenees dog"],
        ["grade 1", "grade 2", "grade 3"],
        ["0.5 mm", "1.5 mm"],
        ["brown spot", "leaf blast"],
        ["Bari 4", "Langra", "Bari 11"],
    ],
)
def test_spaced_list_keeps_spaces_in_labels(tmp_path, texts):
    assert get_first_labels(add_list(tmp_path, texts), len(texts)) == texts


@pytest.mark.parametrize(
    "texts",
    [
        ["red apple", "green apple", "red pepper", "green pepper"],
        ["p1 cat", "p2 cat", "p3 dog", "p4 dog"],
        ["1 golden retriever", "2 pug", "2 golden retriever", "1 pug"],
    ],
)
def test_spaced_list_rejects_ambiguous_words_unless_joined(tmp_path, texts):
    with pytest.raises(DataError, match=f"joined holds {min(texts)}.*--label-column"):
        add_list(tmp_path, texts)
    assert get_first_labels(add_list(tmp_path, texts, label_column="joined"), 4) == texts
    expected = [text.partition(" ")[2] for text in texts]
    assert get_first_labels(add_list(tmp_path, texts, label_column="3"), 4) == expected


def test_spaced_list_separates_a_trailing_split_column(tmp_path):
    dataset = add_list(tmp_path, ["brown spot train", "blast train", "blast test"])
    assert get_first_labels(dataset, 3) == ["brown spot", "blast", "blast"]
    assert [get_source_splits(dataset)[path] for path in PATHS[:3]] == ["train", "train", "test"]


@pytest.mark.parametrize(
    ("header", "texts", "expected"),
    [
        ("path probability label\n", SOLAR_CELLS, ["mono", "poly"]),
        ("path label camera\n", ['"brown spot" a', "blast b"], ["brown spot", "blast"]),
        ("path class name\n", ["brown spot", "leaf blast"], ["brown spot", "leaf blast"]),
    ],
)
def test_spaced_list_takes_column_names_from_the_header(tmp_path, header, texts, expected):
    assert get_first_labels(add_list(tmp_path, texts, header), 2) == expected


def test_spaced_list_does_not_join_columns_under_a_mismatched_header(tmp_path):
    with pytest.raises(DataError, match="could be the column column3, column2"):
        add_list(tmp_path, SOLAR_CELLS, "path defect probability type\n")


def test_spaced_list_leaves_a_short_row_unlabelled(tmp_path):
    dataset = add_list(tmp_path, ["poly", "0.33", *SOLAR_CELLS * 4], label_column="2")
    assert get_first_labels(dataset, 3) == [None, None, "0"]


def test_label_column_selects_a_csv_column_by_number(tmp_path):
    files = create_images("a.png", "b.png") | {
        "t.csv": "file,colour,shape\na,red,disc\nb,blue,ring"
    }
    assert add_files(tmp_path, files, label_column="3").classes == ("disc", "ring")
