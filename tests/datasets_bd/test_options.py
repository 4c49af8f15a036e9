import pytest

from datasets_bd import DataError, open_dataset
from datasets_bd.sources.exclusion import matches_path
from tests.datasets_bd.files import (
    add_files,
    create_images,
    create_legacy_zip,
    create_two_classes,
    get_groups,
    get_labels_by_path,
    write_files,
)
from tests.datasets_bd.layout_writers import (
    build_class_directories,
    build_image_files,
    create_samples,
    format_coco,
    format_csv,
)

SAMPLES = create_samples(("cat", "dog"))
FLAT = build_image_files(SAMPLES, "{p.name}")
ROWS = [(p.id, p.label, "fm"[i // 4], f"L{i // 2}") for i, p in enumerate(SAMPLES)]
TABLE = format_csv(("image_id", "dx", "sex", "lesion_id"), *ROWS)


def test_read_options_persist_when_the_source_changes(tmp_path):
    add_files(tmp_path, FLAT | {"meta.csv": TABLE}, label_column="Sex", exclude=["p0.*"])
    write_files(tmp_path, {"meta.csv": TABLE.replace(",m,", ",x,")})
    dataset = open_dataset("data", image_size=8)
    assert (dataset.classes, len(dataset.labels)) == (("f", "x"), 7)
    assert dataset.read_as == "a table, by the column 'sex' in meta.csv, grouped by 'lesion_id'"


def test_open_dataset_reads_one_path_with_different_options(tmp_path, monkeypatch):
    write_files(tmp_path / "skin", FLAT | {"meta.csv": TABLE})
    monkeypatch.chdir(tmp_path)
    for column, classes in [("dx", ("cat", "dog")), ("sex", ("f", "m")), ("dx", ("cat", "dog"))]:
        assert open_dataset("skin", label_column=column, image_size=8).classes == classes


@pytest.mark.parametrize(
    "images", [FLAT, build_class_directories(SAMPLES)], ids=["table", "directories"]
)
def test_group_column_is_suggested_and_can_be_used(tmp_path, images):
    files = images | {"meta.csv": TABLE.replace("dx", "label").replace("lesion_id", "site_id")}
    ungrouped = add_files(tmp_path, files)
    assert not get_groups(ungrouped)
    assert ungrouped.record.notes[-1].endswith("--group-column site_id")
    grouped = get_groups(add_files(tmp_path, files, group_column="site_id"))
    assert sorted(sorted(path[-5] for path in group) for group in grouped) == [
        list(pair) for pair in ("01", "23", "45", "67")
    ]


@pytest.mark.parametrize(
    ("heading", "options", "pairs"),
    [
        ("Patient ID", {}, 10),
        ("lesion_id", {}, 10),
        ("lesion", {}, 0),
        ("site_id", {}, 0),
        ("Patient ID", {"group_column": "none"}, 0),
    ],
)
def test_group_column_defaults_to_a_column_of_individuals(tmp_path, heading, options, pairs):
    files = create_images(*(f"{i}.png" for i in range(20)))
    rows = [(name, "ab"[i // 10], i // 2) for i, name in enumerate(files)]
    dataset = add_files(
        tmp_path, files | {"t.csv": format_csv(("image", "label", heading), *rows)}, **options
    )
    assert [len(group) for group in get_groups(dataset)] == [2] * pairs


@pytest.mark.parametrize(
    ("name", "text"),
    [("truth.csv", TABLE.replace("dx", "label")), ("a.json", format_coco(SAMPLES, ["cat", "dog"]))],
)
def test_labels_option_detects_changes_to_an_external_file(tmp_path, name, text):
    external_path = write_files(tmp_path, {name: text}) / name
    assert add_files(tmp_path / "photos", FLAT, labels=external_path).classes == ("cat", "dog")
    external_path.write_text(text.replace("dog", "owl"))
    assert open_dataset("data", image_size=8).classes == ("cat", "owl")


def test_labels_option_selects_a_table_inside_the_source(tmp_path):
    files = FLAT | {"a.csv": TABLE, "b.csv": TABLE.replace("dog", "owl")}
    for labels_path in ("b.csv", tmp_path / "b.csv"):
        assert add_files(tmp_path, files, labels=labels_path, label_column="dx").classes == (
            "cat",
            "owl",
        )


@pytest.mark.parametrize(
    ("level", "classes"),
    [("folder1", "blue red"), ("folder2", "car van"), ("folders", "blue/car red/car red/van")],
)
def test_label_column_selects_a_directory_level(tmp_path, level, classes):
    files = create_images("x/red/car/1.png", "x/red/van/1.png", "x/blue/car/1.png")
    assert add_files(tmp_path, files, label_column=level).classes == tuple(classes.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_column": "dxx"}, "no column 'dxx'.*Did you mean 'dx'"),
        ({"label_column": "dx", "group_column": "lesion"}, "Did you mean 'lesion_id'"),
        ({"group_column": "lesion_id", "exclude": "*.csv"}, "No table names the images"),
        ({"labels": "other.csv"}, "no file other.csv"),
        ({"encoding": "klingon"}, "no encoding 'klingon'"),
    ],
)
def test_add_dataset_rejects_invalid_options(tmp_path, options, message):
    with pytest.raises(DataError, match=message):
        add_files(tmp_path, FLAT | {"meta.csv": TABLE}, **options)


@pytest.mark.parametrize("pattern", ["raw", "raw/", "*/raw/*", "**/ra?", "raw/cat", "*.png", "x"])
def test_matches_path_accepts_matching_patterns(pattern):
    assert matches_path(pattern, "source/x.zip/raw/cat/1.png")


@pytest.mark.parametrize("pattern", ["source", "ra", "RAW", "raw/1.png", "raw*png", ""])
def test_matches_path_rejects_other_patterns(pattern):
    assert not matches_path(pattern, "source/x.zip/raw/cat/1.png")


def test_exclude_counts_files_without_opening_them(tmp_path):
    files = create_two_classes(2) | create_images("owl/1.png") | {"broken.zip": "x"}
    dataset = add_files(tmp_path, files, exclude=["owl", "*.zip", "typo"])
    assert dataset.classes == ("cat", "dog")
    assert dataset.record.audit["files that --exclude matches"] == 2
    assert "--exclude typo matches nothing." in dataset.record.notes
    assert dataset.pixels(4).exists()


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp932", ["ア", "ヂ", "ソ", "表", "犬"]),  # their second bytes: A, a, \, \ and 0xA2
        ("gbk", ["猫", "狗", "鸟"]),
        ("cp850", ["Bär", "Bör", "Größe"]),
    ],
)
def test_encoding_decodes_non_utf8_names_that_are_otherwise_escaped(tmp_path, encoding, names):
    files = {
        "a.zip": create_legacy_zip(create_images(*(f"{name}/1.png" for name in names)), encoding)
    }
    escaped = add_files(tmp_path, files)
    assert len(escaped.classes) == len(names)
    assert "--encoding" in escaped.record.notes[-1]
    assert get_labels_by_path(add_files(tmp_path, files, encoding=encoding)) == {
        f"a.zip/{n}/1.png": n for n in names
    }
