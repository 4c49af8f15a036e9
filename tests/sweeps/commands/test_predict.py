import csv
import shutil
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import datasets_bd
import sweeps
from tests.sweeps.helpers import read_probabilities, read_table_rows, run_cli


def read_finished_rows(run):
    return [row for row in read_table_rows(run, "results") if row["status"] == "done"]


def test_predict_reproduces_the_stored_test_predictions(first_grid, synthetic_source):
    test_rows = [
        row for row in read_table_rows(first_grid.run, "samples") if row["split"] == "test"
    ]
    files = [next(synthetic_source.rglob(row["path"].rpartition("/")[2])) for row in test_rows]
    stored = read_probabilities(first_grid.run)
    for result in read_finished_rows(first_grid.run):
        outputs = sweeps.predict(first_grid.run, files, model=result["cell"])
        expected = [stored[result["cell"], row["sample"]] for row in test_rows]
        np.testing.assert_allclose([a.probabilities for a in outputs], expected, atol=0.01)


def test_predict_csv_lists_unreadable_files_and_escapes_formulas(
    first_grid, synthetic_source, tmp_path
):
    with zipfile.ZipFile(tmp_path / "new.zip", "w") as archive:
        archive.write(next(synthetic_source.rglob("*.png")), "ছবি.png")
        archive.writestr("torn.jpg", b"\xff\xd8\xff\xe0 and no more")
    shutil.copy(next(synthetic_source.rglob("*.png")), tmp_path / "=1+1.png")
    process = run_cli(
        "predict", first_grid.run, "new.zip", "=1+1.png", "--out", "p.csv", cwd=tmp_path
    )
    assert process.returncode == 0, process.stderr
    table = list(csv.DictReader((tmp_path / "p.csv").read_text("utf-8-sig").splitlines()))
    assert len(table) == 3
    (unreadable_row,) = [row for row in table if row["error"]]
    assert (unreadable_row["path"].endswith("torn.jpg"), unreadable_row["confidence"]) == (True, "")
    assert not any(value.startswith("=") for row in table for value in (*row, *row.values()))
    best = max(row["val_accuracy"] for row in read_finished_rows(first_grid.run))
    assert any(
        r["model"] in process.stderr
        for r in read_finished_rows(first_grid.run)
        if r["val_accuracy"] == best
    )


def test_export_matches_the_loaded_module(first_grid, synthetic_source, tmp_path):
    sweeps.export(first_grid.run, tmp_path / "m.onnx", model="custom-lite")
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    module = sweeps.load_model(first_grid.run, model="custom-lite")
    pixels = datasets_bd.decode(
        next(synthetic_source.rglob("*.png")).read_bytes(), module.image_size
    )
    images = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    output, *_ = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"images": images.numpy()}
    )
    np.testing.assert_allclose(output, module(images).softmax(1).detach(), atol=1e-5)


def test_load_model_never_takes_user_code_from_the_run(
    first_grid, networks_file, monkeypatch, tmp_path
):
    (cell,) = [row["cell"] for row in read_finished_rows(first_grid.run) if "tiny" in row["model"]]
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path))
    with pytest.raises(ValueError, match="a run does not carry"):
        sweeps.load_model(first_grid.run, model=cell)
    assert len(sweeps.load_model(first_grid.run, model=f"{networks_file}:tiny").classes) == 3


def test_load_model_suggests_the_closest_name(first_grid):
    with pytest.raises(sweeps.SweepError, match="Did you mean 'resnet18:frozen'"):
        sweeps.load_model(first_grid.run, model="resnet18")
    with pytest.raises(sweeps.SweepError, match="Did you mean 'tints'"):
        sweeps.load_model(first_grid.run, dataset="tint")


def test_predict_treats_images_in_memory_like_their_files(first_grid, synthetic_source, tmp_path):
    file = next(synthetic_source.rglob("*.png"))
    image, rotated = Image.open(file), Image.open(file).transpose(Image.Transpose.ROTATE_90)
    rotated.getexif()[0x0112] = 6  # the EXIF orientation that undoes the rotation
    array = np.asarray(image)
    inputs = [file, image, array, array / 255, rotated, image.convert("RGBA")]
    table = sweeps.predict(first_grid.run, inputs, model="custom-lite").to_pandas()
    assert list(table["path"][1:]) == ["#1", "#2", "#3", "#4", "#5"]
    np.testing.assert_allclose(table["p_green"], table["p_green"][0], atol=1e-6)
    assert len(list(sweeps.predict(first_grid.run, array))) == 1
    assert len(list(sweeps.predict(first_grid.run, np.stack([array] * 3)))) == 3
    with pytest.raises(sweeps.SweepError, match=r"\[3, 48, 48\] is not an image"):
        sweeps.predict(first_grid.run, array.transpose(2, 0, 1))


def test_predict_replaces_only_its_own_unedited_output_without_force(
    first_grid, synthetic_source, tmp_path
):
    def run_predict(*extra_arguments):
        return run_cli(
            "predict", first_grid.run, synthetic_source / "val", "--out", labels, *extra_arguments
        )

    labels, user_text = tmp_path / "labels.csv", "path,label\na.png,cat\n"
    labels.write_text(user_text)
    rejected = run_predict()
    assert (rejected.returncode, "--force" in rejected.stderr, labels.read_text()) == (
        2,
        True,
        user_text,
    )
    assert run_predict("--force").returncode == 0
    assert sweeps.predict(first_grid.run, synthetic_source / "test").save_csv(labels) == (18, 0)
    labels.write_bytes(labels.read_bytes() + b"a row of the user's own")
    assert run_predict().returncode == 2

    (tmp_path / "m.onnx").write_text("another model")
    with pytest.raises(sweeps.SweepError, match="--force"):
        sweeps.export(first_grid.run, tmp_path / "m.onnx")
