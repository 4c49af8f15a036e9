"""bdsweep's outputs inside a source never become classes, images or labels."""

import shutil

import pytest
from PIL import Image

import datasets_bd
import sweeps
from analysis import write_report
from analysis.label_review import COLUMNS
from analysis.store.directory import Directory
from sweeps.run import output_files
from tests.datasets_bd.files import (
    create_image,
    create_images,
    encode_image,
    get_labels_by_path,
    write_files,
)
from tests.sweeps.synthetic_data import build_sweep, write_dataset

pytestmark = pytest.mark.usefixtures("without_ray")


@pytest.fixture(autouse=True)
def use_small_reports(monkeypatch, tmp_path):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    rows = "".join(f"red/red-{i}.png,green\ngreen/green-{i}.png,red\n" for i in range(20))
    files = create_images("figures/curves.png") | {
        "tables/failures.csv": f"path,label\n{rows}".encode()
    }
    monkeypatch.setattr(
        "analysis.report.write._render_report", lambda _: files | {"index.html": b""}
    )


@pytest.fixture
def source(tmp_path):
    return write_dataset(tmp_path / "photos")


def read_labels(source):
    return get_labels_by_path(datasets_bd.open_dataset(source, image_size=32))


def test_open_dataset_ignores_outputs_in_a_directory_and_in_its_archives(
    source, tmp_path, monkeypatch
):
    expected = read_labels(source)
    sweep = build_sweep(source, models=["custom-lite"], recipe={"image_size": 32, "epochs": 1})
    run = sweeps.grid(sweep, source / "runs/first", view=sweeps.View()).run
    for maps in (source / "maps", source / "red"):
        sweeps.predict(run, source / "green", explain=maps).save_csv(source / "labels.csv")
    for output_directory in (None, source, source / "summary"):
        write_report([run], output_directory)
    assert read_labels(source) == expected
    assert len(list(sweeps.predict(run, source))) == len(expected)

    assert datasets_bd.describe_dataset("photos").contact_sheets
    shutil.copytree(tmp_path / "home/datasets", source / "old-home/datasets")
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "another-home"))
    assert read_labels(source) == expected
    for archive_format in ("zip", "tar"):
        archive = shutil.make_archive(tmp_path / "packed", archive_format, source)
        assert read_labels(archive) == expected


def test_open_dataset_recognises_a_map_without_metadata_by_its_receipt(source):
    expected = read_labels(source)
    with output_files.write_output_file(
        Directory.from_address(source / "maps"), "a-0123456789.png"
    ) as path:
        path.write_bytes(encode_image(Image.new("RGB", (448, 224), "red")))
    lookalike = {"maps/b-0123456789.png": encode_image(Image.new("RGB", (448, 224), "blue"))}
    assert read_labels(write_files(source, lookalike)) == expected | dict.fromkeys(
        lookalike, "maps"
    )


def test_open_dataset_keeps_a_class_that_shares_a_directory_with_a_report(source, tmp_path):
    run = sweeps.grid(build_sweep(source), tmp_path / "run", view=sweeps.View()).run
    expected = read_labels(write_files(source, {"figures/doll.png": create_image("doll")}))
    write_report([run], source)
    assert read_labels(source) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("header", [",".join(COLUMNS), "path,predicted,confidence,p_red,error"])
def test_open_dataset_does_not_read_reviews_or_predictions_as_labels(source, header, encoding):
    expected = read_labels(source)
    rows = "".join(f"\n{path},{'red' if '1' in path else 'green'},,," for path in expected)
    (source / "output.csv").write_text(header + rows, encoding)
    assert read_labels(source) == expected
