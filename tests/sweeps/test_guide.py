"""The guide's commands, on a few real images with injected label errors and a small backbone."""

import csv
import shlex
from pathlib import Path
from zipfile import ZipFile

import pytest
from typer.testing import CliRunner

from sweeps.cli import app
from tests.sweeps.helpers import read_table_rows
from tests.sweeps.test_docs import read_code_blocks

BACKBONE = "mobilenetv3_large_100.ra_in1k"
FAST_OPTIONS = {
    "check": ["--model", BACKBONE, "--image-size", "128"],
    "best": ["--model", BACKBONE, "--sweep", "small.toml"],
}


def extract_dataset(archive):
    """Return the true class of each image that is written to the wrong class directory."""
    true_labels = {}
    with ZipFile(archive) as zipped:
        paths = [Path(name) for name in sorted(zipped.namelist()) if name.endswith(".jpg")]
        classes = sorted({path.parent.name for path in paths})[-3:]
        for directory, split, count in (("photos", "train", 20), ("field", "test", 8)):
            for k, name in enumerate(classes):
                selected = [path for path in paths if path.parts[-3:-1] == (split, name)][:count]
                for i, path in enumerate(selected):
                    target_path = f"{classes[k - ((directory, i) == ('photos', 0))]}/{k}-{i}.jpg"
                    Path(directory, target_path).parent.mkdir(parents=True, exist_ok=True)
                    Path(directory, target_path).write_bytes(zipped.read(path.as_posix()))
                    if not target_path.startswith(f"{name}/"):
                        true_labels[target_path] = name
    return true_labels


def write_decisions(review, true_labels):
    """Fill in the review with the true labels."""
    with review.open(encoding="utf-8-sig", newline="") as file:
        issues = list(csv.DictReader(file))
    with review.open("w", newline="") as file:
        writer = csv.DictWriter(file, issues[0])
        writer.writeheader()
        writer.writerows(row | {"decision": true_labels.get(row["path"], "keep")} for row in issues)


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
def test_guide_commands_correct_labels_and_export_a_model(real_images, tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    Path("small.toml").write_text("[recipe]\nimage_size = 64")
    true_labels = extract_dataset(real_images / "coffee.zip")
    for line in read_code_blocks("guide.md", "sh"):
        arguments = shlex.split(line)[1:]
        if "correct" in arguments:
            write_decisions(Path("review.csv"), true_labels)
        arguments += [
            option for argument in arguments[:2] for option in FAST_OPTIONS.get(argument, ())
        ]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output

    corrected = {
        s["path"]: s["label"]
        for s in read_table_rows("runs/photos", "samples")
        if s["source_label"]
    }
    assert (corrected, len(true_labels)) == (true_labels, 3)
    (evaluation,) = read_table_rows("runs/photos", "evaluations")
    assert evaluation["images"] == 24
    assert evaluation["accuracy"] > 0.5
    session = onnxruntime.InferenceSession("model.onnx")
    assert session.get_outputs()[0].shape[1] == 3
    assert "balanced_accuracy" in session.get_modelmeta().custom_metadata_map["calibration"]
    labels = list(csv.DictReader(Path("labels.csv").read_text("utf-8-sig").splitlines()))
    correct_count = sum(Path(row["path"]).parent.name == row["predicted"] for row in labels)
    assert correct_count / 24 == pytest.approx(evaluation["accuracy"])
