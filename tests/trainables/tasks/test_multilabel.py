import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn import metrics

from trainables.metrics import METRICS, compute_log_loss, compute_score, fit_f1_thresholds
from trainables.tasks import get_task


def draw_predictions(seed, image_count=80, decimals=7):
    rng = np.random.default_rng(seed)
    labels = (rng.random((image_count, 4)) < [0.15, 0.3, 0.5, 0.8]).astype(np.int64)
    logits = 2 * labels - 1.5 + rng.normal(size=labels.shape)
    return labels, (1 / (1 + np.exp(-logits))).round(decimals).astype(np.float32)


@pytest.mark.parametrize("decimals", [1, 7])
def test_scores_agree_with_scikit_learn(decimals):
    labels, probabilities = draw_predictions(0, decimals=decimals)
    probabilities = probabilities.clip(0.01, 0.99)
    decisions = probabilities >= 0.5
    assert get_task(4, "multilabel").compute_validation_scores(
        labels, probabilities
    ) == pytest.approx(
        {
            "val_accuracy": metrics.accuracy_score(labels, decisions),
            "val_macro_f1": metrics.f1_score(labels, decisions, average="macro"),
            "val_balanced_accuracy": np.mean(
                [*map(metrics.balanced_accuracy_score, labels.T, decisions.T)]
            ),
            "val_roc_auc": metrics.roc_auc_score(labels, probabilities),
            "val_average_precision": metrics.average_precision_score(labels, probabilities),
            "val_log_loss": metrics.log_loss(labels.ravel(), probabilities.ravel()),
        }
    )


def test_label_without_positives_is_omitted_from_ranking_metrics_and_has_f1_zero():
    labels, probabilities = draw_predictions(1)
    labels[:, 0], probabilities[:, 0] = 0, 0
    decisions = (probabilities >= 0.5).astype(np.int64)
    assert compute_score("average_precision", labels, probabilities) == pytest.approx(
        metrics.average_precision_score(labels[:, 1:], probabilities[:, 1:])
    )
    assert compute_score("macro_f1", labels, decisions) == pytest.approx(
        metrics.f1_score(labels, decisions, average="macro", zero_division=0)
    )
    assert all(np.isfinite(compute_score(name, 0 * labels, decisions)) for name in METRICS)


@pytest.mark.parametrize("decimals", [1, 7])
@pytest.mark.parametrize("seed", range(3))
def test_thresholds_reach_the_highest_f1_of_each_label(seed, decimals):
    labels, probabilities = draw_predictions(seed, decimals=decimals)
    task = get_task(4, "multilabel").fit_thresholds(labels, probabilities)
    f1_scores = metrics.f1_score(labels, task.predict_labels(probabilities), average=None)
    for label, f1_score in enumerate(f1_scores):
        precision, recall, _ = metrics.precision_recall_curve(
            labels[:, label], probabilities[:, label]
        )
        assert f1_score == pytest.approx(max(2 * precision * recall / (precision + recall + 1e-12)))


def test_threshold_separates_adjacent_floats_and_defaults_with_few_positives():
    low = np.float32(0.75)
    high = np.nextafter(low, np.float32(1))
    labels = np.array([[1, 1]] * 4 + [[1, 0]] + [[0, 0]] * 5)
    assert fit_f1_thresholds(labels, np.where(labels, high, low)) == (high, 0.5)


def test_probability_equal_to_its_threshold_in_float32_is_predicted():
    probabilities = np.array([[0.7, 0.5]], np.float32)
    assert get_task(2, "multilabel", [0.7, 0.6]).predict_labels(probabilities).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("kind", "classes", "texts", "expected"),
    [
        ("multilabel", ["a", "b"], ["a;b", "", "b"], [[1, 1], [0, 0], [0, 1]]),
        ("multiclass", ["a", "a;b"], ["a;b", "a"], [1, 0]),
    ],
)
def test_labels_convert_between_text_and_arrays(kind, classes, texts, expected):
    task = get_task(2, kind)
    labels = task.encode_labels(texts, classes)
    assert labels.tolist() == expected
    assert task.format_labels(labels, classes) == texts
    assert task.encode_labels([], classes).shape == (0, *labels.shape[1:])
    with pytest.raises(ValueError, match="'c' is not one of the classes"):
        task.encode_labels(["c"], classes)


def test_losses_are_binary_cross_entropy():
    labels, probabilities = draw_predictions(2)
    task = get_task(4, "multilabel")
    logits = task.invert_activation(torch.from_numpy(probabilities))
    targets = task.build_targets(labels)
    assert task.compute_loss(logits, targets) == pytest.approx(
        compute_log_loss(labels, probabilities), 1e-5
    )
    balanced_losses = [
        (compute_log_loss(truth[mask, None], scores[mask, None]))
        for truth, scores in zip(labels.T, probabilities.T, strict=True)
        for mask in (truth == 0, truth == 1)
    ]
    weights = task.compute_class_weights(labels)
    assert task.compute_training_loss(logits, targets, weights, 0) == pytest.approx(
        np.mean(balanced_losses), 1e-5
    )
    assert task.count_correct(logits, targets) == ((probabilities >= 0.5) == labels).all(1).sum()


def test_primary_class_is_the_rarest_label_and_unlabelled_images_have_their_own():
    labels = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1], [0, 0, 0]])
    assert get_task(3, "multilabel").get_primary_classes(labels).tolist() == [1, 0, 2, 3]


def test_importing_tasks_does_not_import_torch():
    code = "import sys, trainables.tasks; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
