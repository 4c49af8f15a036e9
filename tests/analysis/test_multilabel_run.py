"""Results, selection and the Python API on multi-label runs."""

import numpy as np
import pytest
from sklearn import metrics as reference

from analysis import RunError, load
from analysis.evaluations import build_evaluations
from analysis.results.calibrations import compute_operating_points
from analysis.selection.calibration_data import select_calibration_data
from analysis.selection.ensemble import average_predictions, select_ensemble
from analysis.selection.version_comparison import align_version_predictions
from analysis.winner_warnings import list_winner_warnings
from tests.analysis.synthetic_multilabel import LABELS, MultilabelRun

PROBABILITY_COLUMNS = [f"p({name})" for name in LABELS]


@pytest.fixture
def run():
    return MultilabelRun()


def test_winner_has_the_highest_validation_average_precision(run, tmp_path):
    partitions = run.add_multilabel_dataset()
    run.add_cells(partitions, "custom", {"val": 1, "test": 5})
    run.add_cells(partitions, "resnet18:frozen", {"val": 3, "test": 1})
    loaded = load(run.write(tmp_path))
    recommendation = loaded.recommendation()
    assert (recommendation.winner.name, recommendation.tied) == ("resnet18:frozen", [])
    assert loaded.compare("custom", "resnet18").verdict == "better"
    assert set(loaded.scores()["metric"]) == {"average_precision"}


def test_frames_match_scikit_learn(run, tmp_path):
    (partition,) = run.add_multilabel_dataset()
    run.add_cell(partition, "custom", 2)
    loaded, truth = load(run.write(tmp_path)), partition.truth[partition.get_indices("test")]
    frame, by_label = loaded.predictions().query("split == 'test'"), loaded.class_scores()
    probabilities = frame[PROBABILITY_COLUMNS].to_numpy()
    predicted = probabilities >= by_label["threshold"].to_numpy("f4")
    for column, matrix in (("label", truth), ("predicted", predicted)):
        assert frame[column].tolist() == [";".join(np.compress(row, LABELS)) for row in matrix]
    confidences = np.where(predicted, probabilities, 1 - probabilities).min(axis=1)
    np.testing.assert_allclose(frame["confidence"], confidences)
    expected = reference.precision_recall_fscore_support(truth, predicted, average=None)
    np.testing.assert_allclose(by_label[["precision", "recall", "f1", "images"]].T, expected)
    expected = reference.average_precision_score(truth, probabilities, average=None)
    np.testing.assert_allclose(by_label["average_precision"], expected)
    (scores,) = loaded.scores().itertuples()
    assert (scores.score, scores.majority_score) == pytest.approx((expected.mean(), truth.mean()))
    confusion = loaded.confusion()
    assert confusion["false_negatives"].tolist() == (truth > predicted).sum(axis=0).tolist()
    assert confusion["false_positives"].tolist() == (truth < predicted).sum(axis=0).tolist()


def test_thresholds_and_probabilities_follow_the_partitions_class_order(run, tmp_path):
    run.add_cells(run.add_multilabel_dataset(), "custom", 2)
    expected = load(run.write(tmp_path)).class_scores()
    (result,) = run.rows["results"]
    result |= {name: result[name][::-1] for name in ("classes", "thresholds")}
    for row in run.rows["predictions"]:
        row["probabilities"] = row["probabilities"][::-1]
    assert load(run.write(tmp_path)).class_scores().equals(expected)


def test_prediction_of_an_unknown_label_is_rejected(run, tmp_path):
    run.add_cells(run.add_multilabel_dataset(), "custom", 2)
    run.rows["predictions"][0]["predicted"] = "crack;moss"
    with pytest.raises(RunError, match="disagree on the classes"):
        load(run.write(tmp_path)).scores()


def test_ensemble_decides_at_the_mean_of_its_members_thresholds(run, tmp_path):
    partitions = run.add_multilabel_dataset(images=1000)
    for spec in ("custom", "resnet18:frozen"):
        run.add_cells(partitions, spec, 1.5)
    ensemble = select_ensemble(load(run.write(tmp_path)).comparisons[0])
    assert (len(ensemble.members[0]), ensemble.gain.verdict) == (2, "better")
    mean = average_predictions(ensemble.members[0], "test")
    thresholds = np.mean([row["thresholds"] for row in run.rows["results"]], axis=0)
    np.testing.assert_array_equal(mean.predicted, mean.probabilities >= thresholds)


def test_calibration_data_is_out_of_fold_and_excludes_the_test_groups(run, tmp_path):
    cell_ids = run.add_cells(run.add_multilabel_dataset(folds=3), "custom", 2)
    comparisons = load(run.write(tmp_path)).comparisons
    data = select_calibration_data(comparisons, cell_ids[:1], is_refit=False, out_of_fold=True)
    assert (data.fit.truth.shape, data.test.truth.shape) == ((200, 4), (100, 4))
    assert set(data.fit.groups).isdisjoint(data.test.groups)


def test_operating_points_read_the_flattened_matrices():
    row = {"task": "multilabel", "classes": ["a", "b"], "class_name": "b", "groups": [0, 1, 2]}
    row |= {"truth": [1, 1, 0, 1, 1, 0], "predicted": [0, 1] * 3, "uncalibrated": [1, 1] + [0] * 4}
    points = compute_operating_points(row)
    scores = [(point.precision.score.estimate, point.recall.score.estimate) for point in points]
    assert scores == [(2 / 3, 1), (1, 0.5)]


def test_warnings_name_absent_and_undetected_labels(run, tmp_path):
    (partition,) = run.add_multilabel_dataset(frequencies=[0.5, 0.4, 0.3, 0])
    test = partition.truth[partition.get_indices("test")] * [1, 1, 0, 0]
    run.add_cell(partition, "custom", {"val": 3, "test": test})
    absent, undetected = load(run.write(tmp_path)).comparisons[0].winner_warnings
    assert absent.startswith("No test image has the label patch.")
    assert undetected == "The winner has a test recall of 0 for the label rut."


def test_warnings_flag_a_constant_model(run, tmp_path):
    (partition,) = run.add_multilabel_dataset()
    run.add_cell(partition, "custom", np.full((60, 4), 0.3))
    text = " ".join(load(run.write(tmp_path)).comparisons[0].winner_warnings)
    assert "predicts one set of labels" in text
    assert "does not beat the majority-class baseline" in text


def test_random_model_is_not_clearly_better_than_the_baseline(run, tmp_path):
    """On a small split, its average precision is well above the labels' mean frequency."""
    run.add_cells(run.add_multilabel_dataset(classes=20, frequencies=[0.08] * 20), "custom", 0)
    winner = load(run.write(tmp_path)).comparisons[0].winner
    assert winner.score.estimate > 1.4 * winner.majority_score
    assert "is not clearly better" in winner.baseline_flags[0]


def test_evaluation_matches_scikit_learn_and_warns_of_a_low_score(run, tmp_path):
    partitions = run.add_multilabel_dataset()
    (winner,), (other,) = (
        run.add_cells(partitions, *model) for model in [("custom", 4), ("resnet18:frozen", 1)]
    )
    truth, probabilities = run.add_evaluation(winner, 0.5)
    run.add_evaluation(other, 3)
    loaded = load(run.write(tmp_path))
    (evaluation,) = build_evaluations(loaded)
    expected = reference.average_precision_score(truth[:, :-1], probabilities[:, :-1])
    assert evaluation.models[0].score.estimate == pytest.approx(expected)
    assert evaluation.models[0].own_score == loaded.recommendation().winner.score
    assert evaluation.baseline_score == pytest.approx(truth[:, :-1].mean())
    assert "No image of patch was scored." in evaluation.notes
    low_score, worse = list_winner_warnings(loaded, evaluation.comparison)
    assert "is far below" in low_score
    assert "significantly worse than resnet18:frozen" in worse


def test_evaluation_without_probabilities_uses_exact_match_accuracy(run, tmp_path):
    (cell,) = run.add_cells(run.add_multilabel_dataset(), "custom", 3)
    truth, probabilities = run.add_evaluation(cell, 3)
    run.rows["evaluations"][0]["probabilities"] = None
    (evaluation,) = build_evaluations(load(run.write(tmp_path)))
    assert evaluation.metric_name == "exact-match accuracy"
    expected = reference.accuracy_score(truth, probabilities >= 0.5)
    assert evaluation.models[0].score.estimate == pytest.approx(expected)


def test_versions_are_aligned_by_label_name(run, tmp_path):
    (old,) = run.add_multilabel_dataset(version="old")
    test_indices = old.get_indices("test")
    run.add_cell(old, "custom", {"val": 3, "test": old.truth[test_indices]})
    # `crack` is removed, `alligator` is added to two test images, and the order changes.
    truth = np.column_stack([np.isin(np.arange(300), test_indices[:2]), old.truth[:, :0:-1]])
    classes = ["alligator", *LABELS[:0:-1]]
    run.add_cells(
        run.add_multilabel_dataset("roads", classes, truth=truth, version="new"), "custom", 3
    )
    loaded = load(run.write(tmp_path))
    (earlier,), (current,) = loaded.earlier_comparisons, loaded.comparisons
    aligned = align_version_predictions(earlier, earlier.leader, current, current.leader)
    assert aligned.is_relabelled.sum() == (old.truth[:, 0] | truth[:, 0])[test_indices].sum()
    assert aligned.before_with_old_labels.compute_score("average_precision").estimate == 1
    before = aligned.before.compute_score("average_precision").estimate
    assert before == pytest.approx((3 + 2 / 60) / 4)


def test_versions_of_different_tasks_are_not_paired(run, tmp_path):
    run.add_cells(run.add_dataset("roads", LABELS, version="old"), "custom", 0.8)
    for row in run.rows["samples"]:
        row["digest"] = str(row["sample"]).encode()
    run.add_cells(run.add_multilabel_dataset(version="new"), "custom", 3)
    loaded = load(run.write(tmp_path))
    (earlier,), (current,) = loaded.earlier_comparisons, loaded.comparisons
    assert (earlier.is_multilabel, current.is_multilabel) == (False, True)
    assert align_version_predictions(earlier, earlier.leader, current, current.leader) is None
