"""An OptionError ends with a suggested command, which these tests run."""

import shlex

import pytest
from typer.testing import CliRunner

from datasets_bd import DataError, open_dataset
from datasets_bd.builtin.synthetic.archives import create_zip
from sweeps.cli import app
from tests.datasets_bd.files import add_files, create_images, create_two_classes
from tests.datasets_bd.layout_writers import (
    BOX,
    build_class_directories,
    build_image_files,
    create_samples,
    format_coco,
    format_csv,
    format_voc,
)

SAMPLES = create_samples(("cat", "dog"))
FLAT, CLASS_DIRECTORIES = (
    build_image_files(SAMPLES, "images/{p.name}"),
    build_class_directories(SAMPLES),
)
PETS = ("cat", "dog")


def format_metadata(header, get_cells):
    return format_csv(
        header.split(","), *((p.name, *get_cells(i, p)) for i, p in enumerate(SAMPLES))
    )


LABELS = format_metadata("image,kind", lambda i, p: [p.label])
NAMES = "".join(f"<t>{p.name}</t>" for p in SAMPLES)
YOLO = {f"labels/{p.id}.txt": f"0{BOX}" + f"1{BOX}" * (p.label == "dog") for p in SAMPLES}
VOC = {f"{p.id}.xml": format_voc(p.name, p.label) for p in SAMPLES}

CASES = {
    "several columns": (
        FLAT | {"meta.csv": format_metadata("image,sex,dx", lambda i, p: ["fm"[i // 4], p.label])},
        "could be the column dx, sex",
        PETS,
    ),
    "directories or a column": (
        CLASS_DIRECTORIES
        | {"meta.csv": format_metadata("image,camera", lambda i, p: ["ab"[i // 4]])},
        "could be the directories cat, dog, or the column camera",
        PETS,
    ),
    "a label NA": (
        FLAT | {"t.csv": format_metadata("image,kind", lambda i, p: [p.label if i else "NA"])},
        "line 2, has the label 'NA'",
        PETS,
    ),
    "a separator in a multi-label class": (
        FLAT | YOLO | {"classes.txt": "car\nbus;coach"},
        "has the class 'bus;coach'",
        ("bus;coach", "not bus;coach"),
    ),
    "two tables": (
        FLAT | {"a.csv": LABELS, "b.csv": LABELS.replace("cat", "owl")},
        "label p0.png differently",
        PETS,
    ),
    "two images of one name": (
        FLAT | create_images(*(f"masks/{p.name}" for p in SAMPLES)) | {"t.csv": LABELS},
        "'p0.png' could be",
        PETS,
    ),
    "a Windows table": (
        FLAT | {"t.csv": LABELS.replace("cat", "Käse").encode("cp1252")},
        "not UTF-8",
        ("dog", "Käse"),
    ),
    "a UTF-16 table": (FLAT | {"t.csv": LABELS.encode("utf-16")}, "not UTF-8", PETS),
    "a workbook": (
        CLASS_DIRECTORIES | {"t.xlsx": create_zip({"xl/sharedStrings.xml": NAMES})},
        "Save it as CSV",
        PETS,
    ),
    "truncated JSON": (
        CLASS_DIRECTORIES | {"a.json": format_coco(SAMPLES, PETS)[:-9]},
        "not valid JSON",
        PETS,
    ),
    "truncated XML": (FLAT | VOC | {"p0.xml": VOC["p0.xml"][:-9]}, "Cannot read .*p0.xml", PETS),
    "labels of nothing": (
        CLASS_DIRECTORIES | {"labels.csv": "path,label\nz.png,a\n"},
        "No row",
        PETS,
    ),
    "two levels": (
        create_images("red/car/1.png", "red/van/2.png", "blue/car/3.png", "blue/van/4.png"),
        "could be blue, red",
        ("car", "van"),
    ),
    "two versions": (
        create_images(
            *(f"{version}/{name}" for version in ("color", "grey") for name in CLASS_DIRECTORIES)
        ),
        "versions of the same images",
        PETS,
    ),
    "a version within": (
        CLASS_DIRECTORIES | create_images(*(f"small/{name}" for name in CLASS_DIRECTORIES)),
        "versions of the same images",
        PETS,
    ),
    "parts without a table": (
        create_images(*(f"images_part_{1 + i % 2}/{i}.png" for i in range(8))),
        "look like parts",
        ("images_part_1", "images_part_2"),
    ),
    "similar directory names": (
        create_two_classes(2) | create_images("c_at/1.png"),
        "differ only by",
        ("c_at", "dog"),
    ),
    "outside the split": (
        build_image_files(SAMPLES, "{p.split}/{p.label}/{p.name}") | create_images("cat/1.png"),
        "in none",
        PETS,
    ),
}


def run_suggested_command(error_info):
    program, *arguments = shlex.split(str(error_info.value).splitlines()[-1])
    assert program == "bdsweep"
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.exception


@pytest.mark.parametrize(("files", "cause", "classes"), CASES.values(), ids=CASES)
def test_option_error_suggests_a_working_command(tmp_path, files, cause, classes):
    with pytest.raises(DataError, match=cause) as error_info:
        add_files(tmp_path / "my [photos]", files)
    run_suggested_command(error_info)
    assert open_dataset("data").classes == classes


def test_option_error_corrects_a_misspelt_class_and_conflicting_options(tmp_path):
    with pytest.raises(DataError, match="Did you mean 'dog'") as error_info:
        add_files(tmp_path, CLASS_DIRECTORIES, positive="dogg")
    run_suggested_command(error_info)
    with pytest.raises(DataError, match="was not added with --positive cat") as error_info:
        open_dataset("data", positive="cat")
    run_suggested_command(error_info)
    assert open_dataset("data").classes == ("dog", "not dog")
    assert open_dataset("data-2").classes == ("cat", "not cat")
