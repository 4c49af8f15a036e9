"""`calibrate`, and the commands that apply its result."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as reference
from typer.testing import CliRunner

import analysis
import sweeps
from analysis.errors import RunError
from analysis.store.directory import Directory
from analysis.store.tables import SCHEMAS, write_table
from sweeps.cli import app
from sweeps.run.calibrations import read_calibration
from sweeps.run.model_selection import select_model
from tests.analysis.report_helpers import get_column, read_section
from tests.sweeps.helpers import read_table_rows
from tests.sweeps.synthetic_data import build_sweep, write_dataset, write_image

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]
VIEW = sweeps.View()
TARGET = {"class_name": "green", "min_recall": 0.7, "view": VIEW}


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr("analysis.report.write._render_report", lambda _: {"index.html": b""})


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A fifth of the green images are drawn like red ones, so that no model is perfect."""
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    directory = write_dataset(tmp_path / "photos", (90, 48))
    for index in range(12):
        write_image(directory, f"green/mislabelled-{index}.png", 0, 3000 + index)
    return directory


@pytest.fixture
def run(source, tmp_path):
    sweep = build_sweep(source, split={"val": 0.3, "test": 0.3})
    sweeps.grid(sweep, tmp_path / "run", view=VIEW)
    return tmp_path / "run"


def swap_labels(run, should_swap):
    rows = read_table_rows(run, "samples")
    for row in filter(should_swap, rows):
        row["label"] = {"red": "green", "green": "red"}[row["label"]]
    table = pa.Table.from_pylist(rows, SCHEMAS["samples"])
    write_table(Directory.from_address(run), "samples", table)


def test_calibrate_predict_evaluate_and_the_report_agree(run, source):
    result = sweeps.calibrate(run, **TARGET)
    test_rows = [row for row in read_table_rows(run, "samples") if row["split"] == "test"]
    labels, files = [row["label"] for row in test_rows], [source / r["path"] for r in test_rows]
    decisions = {}
    for point in result.test_scores:
        outputs = list(sweeps.predict(run, files, calibration=point.is_calibrated))
        predicted = decisions[point.is_calibrated] = [output.predicted for output in outputs]
        precision, recall, *_ = reference.precision_recall_fscore_support(
            labels, predicted, labels=["green"], average=None
        )
        assert point.precision.score.estimate == pytest.approx(precision[0])
        assert point.recall.score.estimate == pytest.approx(recall[0])
        evaluation = sweeps.evaluate(run, source, calibration=point.is_calibrated, view=VIEW)
        (model,) = evaluation.evaluation.models
        assert model.score.estimate == reference.accuracy_score(labels, predicted)
        assert model.own_score.estimate == model.score.estimate
        assert model.name.endswith(", calibrated") == point.is_calibrated
    assert decisions[True] != decisions[False]
    blocks, text = read_section(analysis.load(run), "photos")
    recalls = get_column(blocks["operating-points"], "Recall")
    assert recalls == [point.recall.score for point in result.test_scores]
    assert "recall of green at least 0.7" in text
    assert "<table>" in result._repr_html_()


def test_changing_every_test_label_changes_no_threshold(run):
    targets = [
        TARGET,
        {"class_name": "red", "min_precision": 0.6, "view": VIEW},
        {"metric": "balanced_accuracy", "view": VIEW},
        {"view": VIEW},
    ]
    before = [sweeps.calibrate(run, **target) for target in targets]
    swap_labels(run, lambda row: row["split"] == "test")
    for target, earlier in zip(targets, before, strict=True):
        later = sweeps.calibrate(run, **target)
        assert later.calibration == earlier.calibration
        assert later.test_scores != earlier.test_scores
    swap_labels(run, lambda row: row["split"] == "val")
    assert sweeps.calibrate(run, **TARGET).calibration != before[0].calibration
    assert len(read_table_rows(run, "calibrations")) == 1


def test_other_weights_never_inherit_a_calibration(run, source, tmp_path):
    result = sweeps.calibrate(run, **TARGET)
    (run / "calibrations.arrow").unlink()
    moved = shutil.move(run, tmp_path / "moved")
    assert read_calibration(select_model(moved)) == result.calibration

    write_image(source, "red/new.png", 0, 9000)
    sweeps.grid(
        build_sweep(source, (0.05, 0.01), split={"val": 0.3, "test": 0.3}), moved, view=VIEW
    )
    for model in (None, "ensemble"):
        notes = []
        assert read_calibration(select_model(moved, model=model), notes.append) is None
        assert "--class green --min-recall 0.7" in notes[0]
    assert "does not apply" in sweeps.evaluate(moved, source, view=VIEW).notes[0]
    assert "is not calibrated" in read_section(analysis.load(moved), "photos")[1]

    earlier = select_model(moved, model=result.cell)
    assert read_calibration(earlier) == result.calibration
    done = moved / "cells" / result.cell / "done.json"
    done.write_text(json.dumps(json.loads(done.read_text()) | {"weights_checksum": 1}))
    assert read_calibration(earlier) is None


def test_out_of_fold_calibration_ignores_the_models_own_test_images(source, tmp_path):
    run = tmp_path / "run"
    sweeps.grid(build_sweep(source, (0.05, 0.01), split={"folds": 3}), run, view=VIEW)
    with pytest.raises(sweeps.SweepError, match=r"needs 29 groups.*Add --out-of-fold"):
        sweeps.calibrate(run, "green", min_recall=0.9, view=VIEW)
    result = sweeps.calibrate(run, "green", min_recall=0.9, out_of_fold=True, view=VIEW)
    assert (result.image_count, result.test_scores[0].recall.image_count) == (100, 20)
    assert "approximate" in " ".join(result.notes)

    sweeps.refit(run, view=VIEW)
    for model in ("refit", "ensemble"):
        with pytest.raises(RunError, match="Add --out-of-fold"):
            sweeps.calibrate(run, model=model, **TARGET)
        other = sweeps.calibrate(run, model=model, out_of_fold=True, **TARGET)
        assert (other.image_count, other.test_scores) == (150, [])
        assert read_calibration(select_model(run, model=model)) == other.calibration

    partition = select_model(run).members[0]["partition"]
    own_test = {
        row["sample"]
        for row in read_table_rows(run, "samples")
        if (row["partition"], row["split"]) == (partition, "test")
    }
    swap_labels(run, lambda row: row["sample"] in own_test)
    repeated = sweeps.calibrate(run, "green", min_recall=0.9, out_of_fold=True, view=VIEW)
    assert repeated.calibration == result.calibration


def test_calibrate_rejects_bad_targets_and_keeps_the_stored_calibration(run):
    done = CliRunner().invoke(
        app, ["calibrate", str(run), "--class", "green", "--min-recall", "0.7", "--json"]
    )
    stored = read_calibration(select_model(run))
    assert json.loads(done.stdout)["result"]["calibration"]["threshold"] == stored.threshold
    assert "test recall" in done.stderr
    for options, message in [
        ({"class_name": "green", "min_recall": 0.9}, "29 groups.* 18 groups.* at most 0.84"),
        ({"class_name": "gren", "min_recall": 0.5}, "no class 'gren'.*green"),
        ({"class_name": "green", "min_recall": 90}, "below 1"),
        ({"class_name": "green", "min_precision": np.nan}, "below 1"),
        ({"class_name": "green"}, "need --min-recall"),
        ({"min_recall": 0.5}, "need --class"),
        ({"min_recall": 0.5, "metric": "macro_f1"}, "only one"),
        ({"metric": "roc_auc"}, "that a threshold changes"),
        ({"out_of_fold": True}, "--folds 5"),
    ]:
        with pytest.raises((sweeps.SweepError, RunError), match=message):
            sweeps.calibrate(run, view=VIEW, **options)
    assert read_calibration(select_model(run)) == stored


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision"])
def test_probability_metric_selects_the_winner_and_scores_it(source, tmp_path, metric):
    sweep = build_sweep(source, (0.05, 0.001), metric, seeds=2)
    run = sweeps.grid(sweep, tmp_path / "run", view=VIEW).run
    loaded = analysis.load(run)

    def score_cells(candidate, split):
        frame = loaded.predictions(candidate.name).query("split == @split")
        return {
            cell: getattr(reference, f"{metric}_score")(
                np.stack([rows.label == "green", rows.label == "red"], 1),
                rows[["p(green)", "p(red)"]],
            )
            for cell, rows in frame.groupby("cell")
        }

    winner, other = loaded.comparisons[0].candidates
    expected = [np.mean([*score_cells(c, "val").values()]) for c in (winner, other)]
    assert [winner.val_score, other.val_score] == pytest.approx(sorted(expected, reverse=True))
    test_scores = score_cells(winner, "test")
    assert winner.score.estimate == pytest.approx(np.mean([*test_scores.values()]))
    (model,) = sweeps.evaluate(run, source, view=VIEW).evaluation.models
    assert model.score.estimate == pytest.approx(test_scores[winner.row["cell"]])
    assert read_section(analysis.load(run), "photos")[0]["auroc"].rows

    rows = read_table_rows(run, "results")
    without_scores = [row | dict.fromkeys(["val_roc_auc", "val_average_precision"]) for row in rows]
    table = pa.Table.from_pylist(without_scores, SCHEMAS["results"])
    write_table(Directory.from_address(run), "results", table)
    sweeps.grid(sweep, run, view=VIEW)
    assert read_table_rows(run, "results") == rows
