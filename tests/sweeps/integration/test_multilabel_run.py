"""One multi-label grid on real Ray, and every command that uses its winner."""

import csv
import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import sweeps
from tests.multilabel_drawing import LABELS, draw_multilabel_source
from tests.sweeps.helpers import read_table_rows, run_cli

pytestmark = pytest.mark.ray

SPLIT_SIZES = {"train": 72, "val": 30, "test": 30}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """`inverted` has the images of `unchanged`, with every test label negated."""
    directory = tmp_path_factory.mktemp("multilabel")
    arguments = ["--model", "custom-lite", "--model", "resnet18:probe", "--out", directory / "run"]
    for name in ("unchanged", "inverted"):
        source = draw_multilabel_source(
            directory / name, SPLIT_SIZES, invert_test=name != "unchanged"
        )
        arguments += ["--dataset", source]
    process = run_cli("grid", *arguments, "--image-size", 32, "--epochs", 8)
    assert process.returncode == 0, process.stderr
    return SimpleNamespace(
        run=directory / "run", source=directory / "unchanged", output=process.stdout
    )


def read_test_rows(run, cell):
    """Return the cell's rows of `predictions` on the test split, with each path and label."""
    samples = {
        r["sample"]: r for r in read_table_rows(run, "samples") if r["dataset"] == "unchanged"
    }
    return [
        samples[row["sample"]] | row
        for row in read_table_rows(run, "predictions")
        if (row["cell"], row["split"]) == (cell, "test")
    ]


def encode_labels(texts):
    return np.array([[name in text.split(";") for name in LABELS] for text in texts], int)


def test_test_labels_change_no_threshold_and_no_winner(grid):
    results = {(r["dataset"], r["model"]): r for r in read_table_rows(grid.run, "results")}
    for model in ("custom-lite", "resnet18"):
        original, inverted = results["unchanged", model], results["inverted", model]
        assert original["task"] == "multilabel"
        assert 0.5 not in original["thresholds"]
        for column in ("thresholds", "epoch", "val_average_precision", "cv_average_precision"):
            assert original[column] == inverted[column]
        assert original["test_accuracy"] > inverted["test_accuracy"]
    winners = sweeps.status(grid.run).winners
    assert winners["unchanged"] == winners["inverted"]


def test_terminal_table_shows_test_average_precision(grid):
    assert "Validation average precision in % / test average precision in %" in grid.output
    for result in read_table_rows(grid.run, "results"):
        if result["dataset"] == "unchanged":
            rows = read_test_rows(grid.run, result["cell"])
            truth = encode_labels(row["label"] for row in rows)
            score = average_precision_score(truth, [row["probabilities"] for row in rows])
            assert f"{100 * result['val_average_precision']:.1f} / {100 * score:.1f}" in grid.output


@pytest.mark.parametrize("model", ["custom-lite", "resnet18:probe"])
def test_predict_evaluate_export_and_tables_agree_on_every_decision(grid, model, tmp_path):
    run, options = (
        shutil.copytree(grid.run, tmp_path / "run"),
        {"dataset": "unchanged", "model": model},
    )
    (result,) = (
        row
        for row in read_table_rows(run, "results")
        if row["dataset"] == "unchanged" and model.startswith(row["model"])
    )
    rows = read_test_rows(run, result["cell"])
    paths = [grid.source / Path(row["path"]).name for row in rows]
    expected = [row["predicted"] for row in rows]
    probabilities = np.array([row["probabilities"] for row in rows], np.float32)
    assert (encode_labels(expected) == (probabilities >= np.float32(result["thresholds"]))).all()
    assert any(";" in text for text in expected)

    process = run_cli("predict", run, *paths, "--dataset", "unchanged", "--model", model)
    csv_rows = list(csv.DictReader(io.StringIO(process.stdout)))
    assert [row["predicted"] for row in csv_rows] == expected
    actual = [[float(row[f"p_{name}"]) for name in LABELS] for row in csv_rows]
    np.testing.assert_allclose(actual, probabilities, atol=1e-4)

    (csv_path := tmp_path / "predictions.csv").write_text(process.stdout)
    files = [tmp_path / "model", tmp_path / "model.onnx"]
    for path in files:
        sweeps.export(run, path, **options)
        assert [row.predicted for row in sweeps.predict(path, paths)] == expected
    assert json.loads((files[0] / "bdsweep-model.json").read_text())["format"] == 2

    evaluated = sweeps.evaluate(run, grid.source, "unchanged", [model, csv_path, *files])
    truth = encode_labels(row["label"] for row in rows)
    assert len(evaluated.results) == 4
    for row, scored in zip(evaluated.results, evaluated.evaluation.models, strict=True):
        assert row["samples"] == [row["sample"] for row in rows]
        assert row["predicted"] == encode_labels(expected).ravel().tolist()
        assert scored.score.estimate == pytest.approx(average_precision_score(truth, probabilities))
