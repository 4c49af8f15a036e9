import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from analysis.statistics.metrics import (
    compute_class_scores,
    compute_confusion_matrix,
    compute_influence,
    compute_reliability_curve,
)
from trainables.metrics import compute_score

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")

REFERENCES = {
    "accuracy": reference.accuracy_score,
    "balanced_accuracy": reference.balanced_accuracy_score,
    "macro_f1": lambda truth, predicted: reference.f1_score(truth, predicted, average="macro"),
}


@pytest.fixture
def truth_and_predicted():
    """Of six classes, 3 is never predicted, 4 is never true and 5 is neither."""
    rng = np.random.default_rng(0)
    truth = rng.choice(4, 120, p=[0.5, 0.25, 0.15, 0.1])
    predicted = np.where(rng.random(120) < 0.7, truth, rng.integers(0, 5, 120))
    return truth, np.where(predicted == 3, 4, predicted)


def test_compute_averages_matches_scikit_learn(truth_and_predicted):
    averages = compute_class_scores(*truth_and_predicted, 6).compute_averages()
    for average in ("macro", "weighted"):
        expected = reference.precision_recall_fscore_support(
            *truth_and_predicted, average=average, zero_division=0
        )
        actual = [averages[f"{average}_{name}"] for name in ("precision", "recall", "f1")]
        assert actual == pytest.approx(expected[:3])
    assert averages["balanced_accuracy"] == pytest.approx(
        REFERENCES["balanced_accuracy"](*truth_and_predicted)
    )


def test_compute_class_scores_gives_nan_recall_without_images(truth_and_predicted):
    assert (
        np.isnan(compute_class_scores(*truth_and_predicted, 6).recall).tolist()
        == [False] * 4 + [True] * 2
    )


def test_compute_confusion_matrix_matches_scikit_learn_over_seeds(truth_and_predicted):
    truth, predicted = truth_and_predicted
    expected = reference.confusion_matrix(truth, predicted, labels=range(6))
    assert (
        compute_confusion_matrix(truth, np.stack([predicted, predicted]), 6) == 2 * expected
    ).all()


@pytest.mark.parametrize("metric", REFERENCES)
def test_compute_influence_matches_leave_one_out(truth_and_predicted, metric):
    score, actual = REFERENCES[metric], compute_influence(metric, *truth_and_predicted)
    assert actual.score == pytest.approx(score(*truth_and_predicted))
    costs = [
        actual.score - score(*(np.delete(x, i) for x in truth_and_predicted)) for i in range(40)
    ]
    assert actual.effect[:40] == pytest.approx(costs, rel=0.02)
    assert actual.weight.sum() == pytest.approx(1)


def test_compute_reliability_curve_matches_scikit_learn():
    rng = np.random.default_rng(0)
    confidence = np.append(rng.uniform(0.3, 1, 500), 1.0)
    correct = rng.random(501) < confidence**2
    actual = compute_reliability_curve(confidence, correct)
    accuracy, mean = calibration_curve(correct, confidence, n_bins=10, strategy="uniform")
    assert actual.accuracy == pytest.approx(accuracy)
    assert actual.confidence == pytest.approx(mean)
    assert actual.calibration_error == pytest.approx(confidence.mean() - correct.mean(), abs=0.01)


def draw_tied_probabilities(seed):
    rng = np.random.default_rng(seed)
    class_count = rng.integers(2, 5)
    truth = np.append(np.arange(2 * class_count) // 2, rng.integers(0, class_count, 25))
    logits = rng.normal(size=(len(truth), class_count)) + np.eye(class_count)[truth]
    return truth, softmax(logits, axis=1).round(1 + seed % 3).astype(np.float32)


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize(
    ("metric", "reference_score"),
    [
        ("roc_auc", reference.roc_auc_score),
        ("average_precision", reference.average_precision_score),
    ],
)
def test_probability_metrics_match_scikit_learn_and_effects_match_leave_one_out(
    metric, reference_score, seed
):
    truth, probabilities = draw_tied_probabilities(seed)
    one_hot = np.eye(probabilities.shape[1])
    influence = compute_influence(metric, truth, probabilities)
    assert influence.score == compute_score(metric, truth, probabilities)
    assert influence.score == pytest.approx(reference_score(one_hot[truth], probabilities))
    predicted = probabilities.argmax(axis=1)
    assert compute_score(metric, truth, predicted) == pytest.approx(
        reference_score(one_hot[truth], one_hot[predicted])
    )
    left_out = [
        compute_score(metric, np.delete(truth, index), np.delete(probabilities, index, axis=0))
        for index in range(len(truth))
    ]
    np.testing.assert_allclose(influence.effect, influence.score - np.array(left_out), atol=1e-12)
    assert influence.weight.sum() == pytest.approx(1)


def test_probability_metrics_skip_classes_without_images():
    truth, probabilities = np.array([0, 2, 2]), np.array([[0.5, 0.4, 0.1], *[[0.1, 0.6, 0.3]] * 2])
    assert compute_score("roc_auc", truth, probabilities) == 1
    assert compute_influence("roc_auc", truth[1:], probabilities[1:]).score == 0.5
