import json

import pytest

from datasets_bd import DataError
from tests.datasets_bd.export_writers import (
    describe_class_label,
    encode_table,
    get_labels,
    read_listing,
)
from tests.datasets_bd.files import add_files, create_images
from tests.datasets_bd.layout_writers import BOX, format_csv, format_voc

CLASSES = ["crack", "pot hole", "rut"]
CLASS_IDS = {"a": [0, 1], "b": [1], "c": [], "d": [0, 2], "e": [2]}
NAMES = {stem: [CLASSES[i] for i in ids] for stem, ids in CLASS_IDS.items()}
VECTORS = {stem: [int(i in ids) for i in range(3)] for stem, ids in CLASS_IDS.items()}
IMAGES = create_images(*(f"{stem}.png" for stem in NAMES))
CLASS_LABEL = describe_class_label(*CLASSES)


def create_table(cells, heading="label"):
    rows = [(f"{index}.png", cell) for index, cell in enumerate(cells)]
    return create_images(*dict(rows)) | {"truth.csv": format_csv(("file", heading), *rows)}


def create_tag_table(format_cell):
    rows = ((stem, format_cell(names)) for stem, names in NAMES.items())
    return IMAGES | {"truth.csv": format_csv(("file", "tags"), *rows)}


MULTILABEL_SOURCES = {
    "semicolons": create_tag_table(";".join),
    "commas": create_tag_table(", ".join),
    "bars": create_tag_table("|".join),
    "python lists": create_tag_table(repr),
    "numpy lists": create_tag_table(lambda names: repr(names).replace(",", "")),
    "one-hot": IMAGES
    | {"truth.csv": format_csv(("file", *CLASSES), *((s, *v) for s, v in VECTORS.items()))},
    "json lines": IMAGES
    | {"metadata.jsonl": "\n".join(json.dumps({"file": s, "labels": n}) for s, n in NAMES.items())},
    "json pairs": IMAGES | {"truth.json": json.dumps(NAMES)},
    "class label lists": {
        "a.parquet": encode_table(
            NAMES,
            {"labels": {"_type": "List", "feature": CLASS_LABEL}},
            labels=list(CLASS_IDS.values()),
        )
    },
    "class label vectors": {
        "a.parquet": encode_table(NAMES, {"labels": [CLASS_LABEL]}, labels=list(VECTORS.values()))
    },
    "parquet boxes": {
        "a.parquet": encode_table(
            NAMES,
            {"objects": {"_type": "Sequence", "feature": {"category": CLASS_LABEL}}},
            objects=[{"category": ids, "area": [0.5]} for ids in CLASS_IDS.values()],
        )
    },
    "voc": IMAGES | {f"{stem}.xml": format_voc(stem, *names) for stem, names in NAMES.items()},
    "yolo": IMAGES
    | {f"{s}.txt": "".join(f"{i}{BOX}" for i in ids) for s, ids in CLASS_IDS.items()}
    | {"classes.txt": "\n".join(CLASSES)},
}


@pytest.mark.parametrize("files", MULTILABEL_SOURCES.values(), ids=MULTILABEL_SOURCES)
def test_several_classes_on_an_image_give_a_multilabel_dataset(tmp_path, files):
    dataset = add_files(tmp_path, files)
    assert (dataset.task_kind, list(dataset.classes)) == ("multilabel", CLASSES)
    paths = dataset.manifest.table["path"].to_pylist()
    assert dict(zip((path[-5] for path in paths), dataset.labels.tolist(), strict=True)) == VECTORS


@pytest.mark.parametrize(
    "names",
    [
        ["golden retriever", "labrador retriever", "pug"],
        ["hot dog", "dog", "cat"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "tench"],
        ["plastic/metal", "plastic", "metal"],
        ["a;b", "c;d"],
    ],
)
def test_class_names_with_separators_stay_single_labels(tmp_path, names):
    listing = read_listing(tmp_path, create_table(names))
    assert (listing.task_kind, list(get_labels(listing).values())) == ("multiclass", names)


@pytest.mark.parametrize(
    ("names", "heading", "separator"),
    [
        (["orange juice", "orange", "juice"], "label", "space"),
        (["a j", "b j", "c j", "a", "b", "c", "j"], "labels", "space"),
        (["red,ripe", "red", "ripe"], "class", ","),
        (["golden retriever", "german shepherd"], "tags", "space"),
    ],
)
def test_choose_separator_asks_if_a_value_could_be_one_class(tmp_path, names, heading, separator):
    files = create_table(names, heading)
    with pytest.raises(
        DataError, match=f"(?s)--label-separator {separator}.*--label-separator none"
    ):
        read_listing(tmp_path, files)
    assert list(get_labels(read_listing(tmp_path, files, label_separator="none")).values()) == names
    assert read_listing(tmp_path, files, label_separator=separator).task_kind == "multilabel"


def test_choose_separator_splits_freely_combined_labels(tmp_path):
    listing = read_listing(tmp_path, create_table(["a b", "b c", "a c", "a", "b", "c", "", "NaN"]))
    assert list(get_labels(listing).values()) == ["a;b", "b;c", "a;c", "a", "b", "c", ""]
    assert "image with no class (1)" in listing.notes[0]


def test_label_column_lists_the_flag_columns(tmp_path):
    rows = [(stem, *vector, "xy"[i % 2]) for i, (stem, vector) in enumerate(VECTORS.items())]
    files = IMAGES | {"truth.csv": format_csv(("file", *CLASSES, "site"), *rows)}
    assert get_labels(read_listing(tmp_path, files, label_column="crack,rut"))["d"] == "crack;rut"
    with pytest.raises(DataError, match="'site' holds values other than 0 and 1"):
        read_listing(tmp_path, files, label_column="crack,site")
