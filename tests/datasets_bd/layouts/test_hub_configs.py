import pytest

from datasets_bd import DataError
from tests.datasets_bd.export_writers import (
    describe_class_label,
    encode_table,
    format_card,
    get_labels,
    get_splits,
    read_listing,
)
from tests.datasets_bd.files import create_images

SHARD = "-00000-of-00001.parquet"


def encode_shard(stems, names=("moss", "fern")):
    labels = [index % len(names) for index in range(len(stems))]
    return encode_table(stems, {"label": describe_class_label(*names)}, label=labels)


def create_configs(pattern):
    return {
        pattern.format("plants", "train"): encode_shard("ab"),
        pattern.format("plants", "test"): encode_shard("cd"),
        pattern.format("weather", "train"): encode_shard("ef", ("dry", "wet")),
    }


def test_select_config_reads_the_default_or_the_requested_config(tmp_path):
    configs = [
        {"config_name": "weather", "data_dir": "weather"},
        {"config_name": "plants", "default": True, "data_files": "plants/**.parquet"},
    ]
    files = create_configs("{}/{}.parquet") | {"README.md": format_card(configs=configs)}
    listing = read_listing(tmp_path, files)
    assert get_splits(listing) == {"a": "train", "b": "train", "c": "test", "d": "test"}
    assert "For weather, give --hub-config" in listing.notes[-1]
    assert get_labels(read_listing(tmp_path, {}, hub_config="weather")) == {"e": "dry", "f": "wet"}
    with pytest.raises(DataError, match="Did you mean 'plants'"):
        read_listing(tmp_path, {}, hub_config="plant")


@pytest.mark.parametrize("pattern", ["{}/{}" + SHARD, "wrapper/{}/partial-{}/0000.parquet"])
def test_select_config_asks_between_configs_that_no_card_declares(tmp_path, pattern):
    with pytest.raises(DataError, match=r"(?s)configs plants, weather.*--hub-config plants"):
        read_listing(tmp_path, create_configs(pattern))
    assert get_splits(read_listing(tmp_path, {}, hub_config="plants"))["c"] == "test"


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        *((["training", name], "val") for name in ("validation", "valid", "dev", "val")),
        *((["train", name], "test") for name in ("test", "testing", "eval", "evaluation")),
    ],
)
@pytest.mark.parametrize("pattern", ["data/{}" + SHARD, "01{}_0.parquet", "my-{}/x.parquet"])
def test_every_split_keyword_of_datasets_is_used(tmp_path, pattern, keywords, expected):
    files = {pattern.format(k): encode_shard(s) for k, s in zip(keywords, ["ab", "c"], strict=True)}
    assert get_splits(read_listing(tmp_path, files)) == {"a": "train", "b": "train", "c": expected}


def test_eval_is_the_validation_split_beside_a_test_split(tmp_path):
    files = {
        name + SHARD: encode_shard(s) for name, s in (("train", "ab"), ("eval", "c"), ("test", "d"))
    }
    assert get_splits(read_listing(tmp_path, files)) == {
        "a": "train",
        "b": "train",
        "c": "val",
        "d": "test",
    }


def test_an_unknown_split_is_reported(tmp_path):
    files = {"train" + SHARD: encode_shard("ab"), "extra" + SHARD: encode_shard("c")}
    assert "splits extra, train are not used" in read_listing(tmp_path, files).notes[0]
    with pytest.raises(DataError, match=r"--exclude \S+/extra-00000"):
        read_listing(tmp_path, {"test" + SHARD: encode_shard("d")})


def test_the_card_gives_the_splits_and_classes_of_tables_beside_images(tmp_path):
    card = """---\x20
configs:
- config_name: all
  data_files: {train: first.csv, test: second.csv}
dataset_info:
  features:
  - {name: label, dtype: {class_label: {names: [no, null, 007]}}}
---
"""
    files = create_images("a.png", "b.png", "c.png") | {"README.md": card}
    files |= {"first.csv": "file,label\na.png,0\nb.png,1", "second.csv": "file,label\nc.png,2"}
    listing = read_listing(tmp_path, files)
    assert get_labels(listing) == {"a": "no", "b": "null", "c": "007"}
    assert get_splits(listing) == {"a": "train", "b": "train", "c": "test"}


def test_the_card_renames_the_classes_of_a_parquet_file(tmp_path):
    feature = {"name": "label", "dtype": {"class_label": {"names": ["dry", "wet"]}}}
    files = {
        "a.parquet": encode_shard("ab"),
        "README.md": format_card(dataset_info={"features": [feature]}),
    }
    listing = read_listing(tmp_path, files)
    assert get_labels(listing) == {"a": "dry", "b": "wet"}
    assert "The card's names are used" in listing.notes[0]


def test_class_label_names_are_literal(tmp_path):
    names = ("null", "NA", "a|b", "a", "b", "a b", "[a]", "1.0")
    listing = read_listing(tmp_path, {"data.parquet": encode_shard("stuvwxyz", names)})
    assert tuple(get_labels(listing).values()) == names


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("configs: [", "line 2 is not valid YAML"),
        ("configs: [{data_files: a}]", "`configs` is not in the form"),
        ("configs: [{config_name: a, data_files: 'hf://a/b'}]", "has the URL hf://a/b"),
        (
            "dataset_info: {features: [{name: label, dtype: {class_label: {names: {1: a}}}}]}",
            "ids of 'label'",
        ),
        (
            "dataset_info: {features: [{name: label, dtype: {class_label: {names: [a]}}}]}",
            "label 1, but only 1",
        ),
    ],
)
def test_read_card_refuses_what_it_does_not_understand(tmp_path, header, message):
    files = {"a.parquet": encode_shard("ab"), "README.md": f"---\n{header}\n---\n"}
    with pytest.raises(DataError, match=message):
        read_listing(tmp_path, files)
