"""Fuzz each parser with corrupt and oversized files. It must return a result or raise DataError."""

import json
import os
import random
from contextlib import suppress

import pytest
import yaml

from datasets_bd import DataError
from datasets_bd.layouts import json_records, voc, xml_elements
from datasets_bd.layouts.exports import cvat, webdataset
from datasets_bd.layouts.tables import rows
from datasets_bd.preparation.source_listing import list_images
from datasets_bd.sources import file, hub_card, yaml_text
from datasets_bd.sources.reader import open_reader
from datasets_bd.store.records import DatasetOrigin
from tests.datasets_bd.export_writers import EXPORT_LAYOUTS, read_listing
from tests.datasets_bd.files import add_files, create_image, get_labels_by_path, write_files
from tests.datasets_bd.layout_writers import (
    LAYOUTS,
    build_image_files,
    create_samples,
    encode_parquet,
    format_voc,
)

pytestmark = pytest.mark.slow

ROUND_COUNT = int(os.environ.get("BDSWEEP_FUZZ_ROUNDS", "40"))
FRAGMENTS = [b'"', b",", b"\n", b"\0", b"\xff", b"[", b"{", b"}", b"<", b"&a;", b"../", b"9" * 30]
FRAGMENTS += [b"null", b"-1", b"1e999", b"\\ud800", b"NA", b" ", b"\t", b";", b"|", b":", b"[]"]
SAMPLES = create_samples(("cat", "dog"), 2)
FLAT = build_image_files(SAMPLES, "{p.name}")
PARSED_LAYOUTS = [
    *("parts_and_metadata", "indexed_table_with_a_split", "roboflow_classes", "text_lists"),
    *("tiny_imagenet", "json_lines", "json_pairs", "parquet", "coco", "voc", "yolo_lists"),
    *EXPORT_LAYOUTS,
]
ALL_LAYOUTS = LAYOUTS | EXPORT_LAYOUTS
JSON_VALUES = [None, True, -1, 10**12, 0.5, "", "x", "../*", [], {}, [None], [[1]], [{}], {"": {}}]


def mutate_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(len(data) + 1)
        fragment = rng.choice(
            [b"", rng.randbytes(1), rng.choice(FRAGMENTS), data[offset : offset + 30]]
        )
        data = (
            data[:offset] + fragment + data[offset + rng.choice([0, 1, len(fragment), 8, 10**6]) :]
        )
    return data


def mutate_value(value, rng):
    """Replace or remove one nested value."""
    if not (value and isinstance(value, list | dict)) or rng.random() < 0.1:
        return rng.choice(JSON_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_value(value[key], rng)
    return value


def mutate_structure(path, rng):
    """Return valid JSON or YAML of another structure. None for a file of another format."""
    if path.suffix == ".json":
        return json.dumps(mutate_value(json.loads(path.read_bytes()), rng)).encode()
    if path.suffix == ".yaml" or path.read_bytes().startswith(b"---"):
        header = mutate_value(next(yaml.safe_load_all(path.read_bytes())), rng)
        return f"---\n{yaml.safe_dump(header)}{'---' * (path.suffix == '.md')}\n".encode()
    return None


@pytest.mark.parametrize("name", PARSED_LAYOUTS)
def test_list_images_raises_only_data_error_on_corrupt_files(tmp_path, name):
    write_files(tmp_path, ALL_LAYOUTS[name][0](SAMPLES))
    parsed = sorted(path for path in tmp_path.rglob("*.*") if path.suffix not in (".png", ".gif"))
    rng = random.Random(0)
    for index in range(2 * ROUND_COUNT):
        path = rng.choice(parsed)
        intact = path.read_bytes()
        path.write_bytes((index % 2 and mutate_structure(path, rng)) or mutate_bytes(intact, rng))
        with suppress(DataError), open_reader() as reader:
            listing = list_images(reader, "data", DatasetOrigin((str(tmp_path),)))
            assert all(label.encode() for label in listing.get_classes())
        path.write_bytes(intact)


@pytest.mark.parametrize(
    ("name", "module", "limit"),
    [
        ("one_hot", rows, "MAX_CELLS"),
        ("one_hot", file, "MAX_TEXT_BYTES"),
        ("coco", json_records, "MAX_BYTES"),
        ("coco", json_records, "MAX_DEPTH"),
        ("voc", voc, "MAX_BYTES"),
        ("voc", xml_elements, "MAX_DEPTH"),
        ("label_studio_json", json_records, "MAX_BYTES"),
        ("label_studio_json", json_records, "MAX_DEPTH"),
        ("label_studio_json", rows, "MAX_CELLS"),
        ("label_studio_csv", file, "MAX_TEXT_BYTES"),
        ("label_studio_yolo", json_records, "MAX_BYTES"),
        ("cvat", cvat, "MAX_BYTES"),
        ("cvat", xml_elements, "MAX_DEPTH"),
        ("voc_tags", file, "MAX_TEXT_BYTES"),
        ("datumaro", json_records, "MAX_DEPTH"),
        ("fiftyone_labels", json_records, "MAX_BYTES"),
        ("fiftyone_samples", json_records, "MAX_DEPTH"),
        ("unpacked_shards", webdataset, "MAX_MEMBER_BYTES"),
        ("unpacked_shards", json_records, "MAX_DEPTH"),
        ("hub_card", yaml_text, "MAX_BYTES"),
        ("hub_card", yaml_text, "MAX_DEPTH"),
        ("hub_card", yaml_text, "MAX_VALUES"),
        ("hub_card", hub_card, "MAX_WILDCARDS"),
        ("yolo_directories", yaml_text, "MAX_BYTES"),
    ],
)
def test_parsers_enforce_size_and_depth_limits(tmp_path, monkeypatch, name, module, limit):
    monkeypatch.setattr(module, limit, 0)
    with pytest.raises(DataError, match=r"over the limit|nested over"):
        read_listing(tmp_path, ALL_LAYOUTS[name][0](SAMPLES))


def test_read_yolo_rejects_deeply_nested_yaml(tmp_path):
    with pytest.raises(DataError, match="Cannot read the class names"):
        add_files(tmp_path, LAYOUTS["yolo_lists"][0](SAMPLES) | {"data.yaml": "[" * 1000})


def test_read_card_rejects_aliases_that_expand_exponentially(tmp_path):
    lines = ["a0: &a0 [x]", *(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]" for i in range(12))]
    card = "\n".join(["---", *lines, "configs: *a12", "---"])
    with pytest.raises(DataError, match="over the limit of 1,000,000 values"):
        read_listing(tmp_path, FLAT | {"README.md": card})


def test_cvat_reader_rejects_xml_entities(tmp_path):
    files = EXPORT_LAYOUTS["cvat"][0](SAMPLES)
    files["annotations.xml"] = '<!DOCTYPE a [<!ENTITY e "cat">]>' + files["annotations.xml"]
    with pytest.raises(DataError, match="EntitiesForbidden"):
        read_listing(tmp_path, files)


@pytest.mark.parametrize("value", ['"cat"', 'SYSTEM "name.txt"'])
def test_voc_reader_rejects_xml_entities(tmp_path, value):
    text = f"<!DOCTYPE a [<!ENTITY e {value}>]>" + format_voc("p0.png", "X").replace("X", "&e;")
    with pytest.raises(DataError, match="EntitiesForbidden"):
        add_files(tmp_path, FLAT | {"p0.xml": text, "name.txt": "cat"})


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_image_resolver_ignores_paths_outside_the_source(tmp_path, kind):
    outside = write_files(tmp_path, {"outside.png": create_image(0)}) / "outside.png"
    names = ["p0.png", "p1.png", "../outside.png", str(outside)]
    if kind == "csv":
        text = "path,label\n" + "".join(f"{name},{i % 2}\n" for i, name in enumerate(names))
    else:
        text = encode_parquet(
            [{"bytes": None, "path": name} for name in names], [0, 1, 0, 1], ["0", "1"]
        )
    dataset = add_files(tmp_path / "source", FLAT | {f"t.{kind}": text})
    assert get_labels_by_path(dataset) == {"p0.png": "0", "p1.png": "1"}
