"""The commands on multi-label runs, which are trained without Ray."""

import csv
import json
import shutil
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from sklearn.metrics import accuracy_score, average_precision_score

import analysis
import sweeps
from analysis.selection.ensemble import average_predictions
from sweeps.errors import SweepError
from sweeps.run.model_selection import ModelSelection
from tests.multilabel_drawing import (
    LABELS,
    draw_label_matrix,
    draw_labelled_pixels,
    draw_multilabel_source,
)
from tests.sweeps.helpers import RecordingView, read_table_rows
from trainables.errors import ModelError
from trainables.export.onnx_classifier import open_onnx_session
from trainables.metrics import fit_f1_thresholds
from trainables.tasks import get_task

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]

MOBILENET = "mobilenetv3_large_100.ra_in1k"
SPLIT_SIZES = {"train": 72, "val": 40, "test": 20}
NEW_LABELS = draw_label_matrix(24, seed=5)
NEW_PIXELS = draw_labelled_pixels(NEW_LABELS, 32, seed=5)
TASK = get_task(3, "multilabel")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return draw_multilabel_source(tmp_path_factory.mktemp("sources") / "tags", SPLIT_SIZES)


@pytest.fixture
def run(source, without_ray, tmp_path):
    """The first test trains it, and each test gets a copy."""
    if not (trained := source.with_name("run")).exists():
        recipe = {"image_size": 32, "epochs": 6, "batch_size": 8, "precision": "float32"}
        sweep = sweeps.load_sweep(datasets=[source], models=["custom-lite"], seeds=2, recipe=recipe)
        assert not sweeps.grid(sweep, trained, view=sweeps.View()).failed
    return shutil.copytree(trained, tmp_path / "run")


def predict_arrays(model_source, images=NEW_PIXELS, **options):
    rows = list(sweeps.predict(model_source, images, **options))
    decisions = TASK.encode_labels([row.predicted for row in rows], LABELS)
    return decisions, np.array([row.probabilities for row in rows], np.float32)


def list_split_paths(run, source, split):
    rows = [row for row in read_table_rows(run, "samples") if row["split"] == split]
    return [source / row["path"] for row in rows], TASK.encode_labels(
        [row["label"] for row in rows], LABELS
    )


def test_predict_gives_confidence_and_a_map_for_each_predicted_label(run, tmp_path):
    rows = list(sweeps.predict(run, NEW_PIXELS, explain=tmp_path / "maps"))
    assert {"", "green;red"} <= {row.predicted for row in rows}
    assert np.mean([row.unknown for row in rows]) < 0.3
    for row in rows:
        pairs = zip(LABELS, row.probabilities, strict=True)
        expected = min(p if name in row.predicted else 1 - p for name, p in pairs)
        assert row.confidence == pytest.approx(expected, abs=1e-6)
        assert Image.open(row.map).size == (224 * (2 + row.predicted.count(";")), 224)


def test_calibrate_without_a_target_keeps_every_decision(run):
    decisions, probabilities = predict_arrays(run)
    result = sweeps.calibrate(run)
    calibrated_decisions, calibrated = predict_arrays(run)
    assert result.calibration.temperature != 1
    assert (calibrated_decisions == decisions).all()
    logits = torch.from_numpy(probabilities).logit() / result.calibration.temperature
    np.testing.assert_allclose(calibrated, logits.sigmoid(), atol=1e-4)


def test_calibrate_sets_one_labels_threshold_for_predict_and_export(run, source, tmp_path):
    paths, truth = list_split_paths(run, source, "val")
    before, _ = predict_arrays(run, paths)
    result = sweeps.calibrate(run, "red", min_recall=0.8, confidence=0.9)
    after, probabilities = predict_arrays(run, paths)
    assert after[truth[:, 2] == 1, 2].mean() >= 0.8
    assert (after[:, :2] == before[:, :2]).all()
    assert (after == (probabilities >= np.float32(result.calibration.thresholds))).all()
    assert [point.class_name for point in result.test_scores] == ["red", "red"]

    test_paths, test_truth = list_split_paths(run, source, "test")
    (row,) = read_table_rows(run, "calibrations")
    assert row["truth"] == test_truth.ravel().tolist()
    assert row["predicted"] == predict_arrays(run, test_paths)[0].ravel().tolist()

    sweeps.export(run, path := tmp_path / "model.onnx")
    images = np.float32(NEW_PIXELS.transpose(0, 3, 1, 2) / 255)
    (graph_decisions,) = open_onnx_session(path.read_bytes()).run(["decision"], {"images": images})
    assert (graph_decisions == predict_arrays(run)[0]).all()
    assert (predict_arrays(path, paths)[0] == after).all()
    assert (predict_arrays(path, paths, calibration=False)[0] == before).all()


def test_calibrate_keeps_the_targets_of_other_labels(run):
    def calibrate(label, min_recall):
        return sweeps.calibrate(run, label, min_recall=min_recall, confidence=0.5).calibration

    trained = sweeps.calibrate(run).calibration
    red, both = calibrate("red", 0.5), calibrate("blue", 0.5)
    assert both.thresholds[2] == red.thresholds[2] != trained.thresholds[2]
    assert both.thresholds[0] != red.thresholds[0] == trained.thresholds[0]
    assert str(both).endswith("recall of blue at least 0.5; also for recall of red at least 0.5")
    revised = calibrate("red", 0.9)
    assert (revised.thresholds[0], revised.other_targets) == (both.thresholds[0], (both.target,))
    assert sweeps.calibrate(run).calibration == trained


def test_calibrate_fits_all_thresholds_only_for_macro_f1(run, source):
    paths, truth = list_split_paths(run, source, "val")
    thresholds = sweeps.calibrate(run, metric="macro_f1").calibration.thresholds
    expected = fit_f1_thresholds(truth, predict_arrays(run, paths)[1])
    assert thresholds == pytest.approx(expected, abs=1e-4)
    with pytest.raises(SweepError, match=r"cannot be fitted for accuracy\. Give --metric macro_f1"):
        sweeps.calibrate(run, metric="accuracy")
    with pytest.raises(SweepError, match="Too few images support a recall of blue"):
        sweeps.calibrate(run, "blue", min_recall=0.99)


def test_refit_keeps_the_thresholds_of_its_original(run):
    assert sweeps.refit(run, view=sweeps.View()).image_count == sum(SPLIT_SIZES.values())
    thresholds = sweeps.load_model(run).thresholds
    assert sweeps.load_model(run, model="refit").thresholds == thresholds
    decisions, probabilities = predict_arrays(run, model="refit")
    assert (decisions == (probabilities >= np.float32(thresholds))).all()


def test_distill_trains_a_multilabel_student(run, tmp_path):
    (unlabelled := tmp_path / "unlabelled").mkdir()
    for index, pixels in enumerate(NEW_PIXELS):
        Image.fromarray(pixels).save(unlabelled / f"{index}.png")
    options = {"recipe": {"epochs": 6, "width": 0.25}, "alone": False, "view": sweeps.View()}
    result = sweeps.distill(run, "custom", unlabelled=unlabelled, **options)
    assert (result.student["task"], result.unlabelled_count) == ("multilabel", len(NEW_PIXELS))
    assert len(result.student["thresholds"]) == 3
    assert result.student["val_average_precision"] > 0.7


def test_ensemble_decides_as_the_report_does(run, source, tmp_path, monkeypatch):
    rows = read_table_rows(run, "results")
    monkeypatch.setattr(  # greedy selection may keep one member
        "sweeps.run.model_selection._select_ensemble",
        lambda directory, _: ModelSelection(directory, "ensemble", "ensemble", rows),
    )
    (candidate,) = analysis.load(run).comparisons[0].candidates
    expected = average_predictions(candidate.cells, "test")
    paths = [source / path for path in expected.images.paths]
    sweeps.export(run, tmp_path / "model", model="ensemble")
    assert (predict_arrays(run, paths, model="ensemble")[0] == expected.predicted).all()
    assert (predict_arrays(tmp_path / "model", paths)[0] == expected.predicted).all()
    module = sweeps.load_model(tmp_path / "model")
    assert module.thresholds == pytest.approx(np.mean([row["thresholds"] for row in rows], 0))
    logits = module(torch.from_numpy(NEW_PIXELS).permute(0, 3, 1, 2) / 255)
    np.testing.assert_allclose(
        logits.sigmoid().detach(), predict_arrays(tmp_path / "model")[1], atol=1e-4
    )
    card = (tmp_path / "model/README.md").read_text()
    assert all(text in card for text in ("Thresholds", "Average precision", "Scores by label"))


def test_int8_export_reports_average_precision(run, source, tmp_path):
    quantized = sweeps.export(run, path := tmp_path / "int8.onnx", quantize=True).quantized
    paths, truth = list_split_paths(run, source, "val")
    decisions, probabilities = predict_arrays(path, paths)
    assert quantized.to_table()[0][-1] == "validation average precision"
    assert quantized.int8.score == pytest.approx(average_precision_score(truth, probabilities))
    assert quantized.agreement == accuracy_score(predict_arrays(run, paths)[0], decisions)

    model = onnx.load(path)
    entries = {entry.key: entry for entry in model.metadata_props}
    assert (entries["format"].value, entries["task"].value) == ("2", "multilabel")
    entries["format"].value = "3"
    onnx.save(model, path)
    with pytest.raises(ModelError, match="upgrade bdsweep"):
        sweeps.predict(path, NEW_PIXELS)


@pytest.mark.skipif(not find_spec("executorch"), reason="needs the executorch extra")
def test_executorch_program_decides_as_predict_does(run, tmp_path):
    from executorch.runtime import Runtime

    sweeps.export(run, path := tmp_path / "model.pte")
    program = Runtime.get().load_program(path.read_bytes())
    (metadata,) = map(json.loads, program.load_method("get_metadata").execute([]))
    assert metadata["thresholds"] == list(sweeps.load_model(run).thresholds)
    forward = program.load_method("forward")
    images = (torch.from_numpy(NEW_PIXELS).permute(0, 3, 1, 2) / 255).contiguous()
    decisions = [forward.execute([image[None].clone()])[1][0].tolist() for image in images]
    assert decisions == predict_arrays(run)[0].tolist()


def test_evaluate_reads_a_source_with_one_label_on_each_image(run, tmp_path):
    names = ["Blue", "green", "red", "background", "purple"] * 4
    truth = np.array([[name.lower() == label for label in LABELS] for name in names], np.int64)
    pixels = draw_labelled_pixels(truth, 32, seed=7)
    for index, name in enumerate(names):
        (tmp_path / "single" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[index]).save(tmp_path / "single" / name / f"{index}.png")
    decisions, probabilities = predict_arrays(run, pixels)
    sweeps.export(run, tmp_path / "model")
    for model_source in (run, tmp_path / "model"):
        result = sweeps.evaluate(model_source, tmp_path / "single")
        (model,) = result.evaluation.models
        assert model.score.estimate == pytest.approx(average_precision_score(truth, probabilities))
        assert model.row["accuracy"] == accuracy_score(truth, decisions)
        assert "Ignored, as labels that the model lacks: purple." in result.notes
        assert result.to_table()[0][2] == "average precision on single"


def test_evaluate_reads_and_checks_a_multilabel_predictions_file(run, tmp_path):
    other = draw_multilabel_source(tmp_path / "other", {"test": 12}, seed=3)
    texts = TASK.format_labels(draw_label_matrix(12, seed=3), LABELS)
    assert "" in texts

    def evaluate_rows(predictions, errors=("",) * 12):
        with (path := tmp_path / "other.csv").open("w", newline="") as file:
            rows = zip((f"3_{i}.png" for i in range(12)), predictions, errors, strict=True)
            csv.writer(file).writerows([("path", "predicted", "error"), *rows])
        return sweeps.evaluate(run, other, model=path)

    assert evaluate_rows([text.replace(";", "; ") for text in texts]).results[1]["accuracy"] == 1
    with pytest.raises(SweepError, match=r"line 2, predicts 'rde'.* separated by ';'"):
        evaluate_rows(["blue;rde", *texts[1:]])
    with pytest.raises(SweepError, match="has predictions for 11 of the 12 images"):
        evaluate_rows(["", *texts[1:]], ["truncated file", *[""] * 11])


def test_evaluate_refuses_to_mix_tasks(run, source, synthetic_source, tmp_path):
    recipe = {"image_size": 32, "epochs": 1}
    sweep = sweeps.load_sweep(datasets=[synthetic_source], models=["custom-lite"], recipe=recipe)
    sweeps.grid(sweep, tmp_path / "single", view=sweeps.View())
    with pytest.raises(SweepError, match=r"tags has several labels on an image.*--positive"):
        sweeps.evaluate(tmp_path / "single", source)
    sweeps.export(tmp_path / "single", tmp_path / "model")
    assert json.loads((tmp_path / "model/bdsweep-model.json").read_text())["format"] == 1
    with pytest.raises(
        SweepError, match="is a multiclass model, and the first model is multilabel"
    ):
        sweeps.evaluate(run, source, model=tmp_path / "model")


def test_best_ranks_by_cross_validated_average_precision(source, tmp_path, monkeypatch):
    monkeypatch.setattr("sweeps.planning.load._MIN_SECONDS", float("inf"))  # ignore other load
    monkeypatch.setattr("sweeps.policies.best.policy.LARGER_SIZES", ())
    monkeypatch.setattr("sweeps.policies.best.policy._FINETUNE_EPOCHS", (1,))
    inverted = draw_multilabel_source(tmp_path / "inverted", SPLIT_SIZES, invert_test=True)
    view, rankings = RecordingView(), []
    for dataset in (inverted, source):
        recipe = {"image_size": 32}
        sweep = sweeps.load_sweep("best", datasets=[dataset], models=[MOBILENET], recipe=recipe)
        outcome = sweeps.best(sweep, 300, out=tmp_path / f"run-{dataset.name}", view=view)
        ranked = sorted(outcome.results, key=lambda row: -row["cv_average_precision"])
        assert outcome.winners[dataset.name] == ranked[0]
        rankings.append([(row["regime"], row["thresholds"]) for row in ranked])
    assert rankings[0] == rankings[1]
    assert {regime for regime, _ in rankings[0]} == {"probe", "multiprobe", "partial", "finetune"}
    assert outcome.table_caption.startswith("Cross-validated average precision in %")
    assert any("with validation average precision" in note for note in view.notes)
