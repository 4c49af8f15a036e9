from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, average_precision_score, log_loss
from sklearn.preprocessing import StandardScaler
from torch.distributions import Bernoulli, kl_divergence
from torch.nn import functional as F

from tests.multilabel_drawing import draw_label_matrix
from trainables.generators import run_to_completion
from trainables.linear_probe.solver import STRENGTHS, solve_probe
from trainables.metrics import fit_f1_thresholds
from trainables.specs.cell import PREDICTIONS_FILE
from trainables.specs.result import CvScores
from trainables.tasks import distillation, get_task
from trainables.tasks.distillation import DistillationObjective
from trainables.training.cv_estimate import estimate_cv_scores
from trainables.training.trainers import run_job

TASK = get_task(3, "multilabel")


def generate_features(count, width):
    rng, labels = np.random.default_rng(1), draw_label_matrix(count)
    signal = labels @ rng.normal(size=(3, width)) * 2 / width**0.5
    features = (signal + rng.normal(size=(count, width))) * rng.uniform(0.1, 9, width) + 5
    return torch.tensor(features).float(), labels


@pytest.mark.parametrize(("count", "width"), [(300, 20), (90, 200)])
@pytest.mark.parametrize("is_balanced", [False, True])
def test_probe_matches_one_vs_rest_logistic_regression(count, width, is_balanced):
    features, labels = generate_features(count, width)
    is_train = np.arange(count) < 2 * count // 3
    weights = TASK.compute_class_weights(labels[is_train]) if is_balanced else None
    probe = run_to_completion(
        solve_probe(features, labels, TASK, is_train, np.where(is_train, -1, 0), weights)
    )

    standardised = StandardScaler().fit_transform(features.double())

    def predict_label(strength, column):
        class_weight = "balanced" if is_balanced else None
        model = LogisticRegression(alpha=strength, tol=1e-9, class_weight=class_weight)
        return model.fit(standardised[is_train], column[is_train]).predict_proba(standardised)[:, 1]

    expected = {s: np.transpose([predict_label(s, y) for y in labels.T]) for s in STRENGTHS[:10]}
    losses = {
        s: log_loss(labels[~is_train].ravel(), p[~is_train].ravel()) for s, p in expected.items()
    }
    assert probe.strength == min(losses, key=losses.get)
    assert probe.loss == pytest.approx(losses[probe.strength], abs=1e-3)
    actual = F.linear(features, probe.weight, probe.bias).sigmoid()
    np.testing.assert_allclose(actual, expected[probe.strength], atol=2e-3)


def test_probe_is_finite_for_labels_that_are_never_or_always_present():
    features, labels = generate_features(60, 10)
    labels[:, 0], labels[:, 1] = 0, 1
    probe = run_to_completion(
        solve_probe(features, labels, TASK, np.ones(60, bool), np.arange(60) % 5)
    )
    assert probe.held_out.isfinite().all()
    assert TASK.predict_labels(probe.held_out.sigmoid().numpy())[:, :2].tolist() == [[0, 1]] * 60


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        ("custom-lite", {"class_weights": True, "label_smoothing": 0.1}),
        *(
            pytest.param(
                f"mobilenetv3_large_100.ra_in1k:{regime}", settings, marks=pytest.mark.slow
            )
            for regime, settings in [
                ("frozen", {}),
                ("probe", {"train_on_val": True}),
                ("multiprobe", {}),
                ("partial", {"head": "zero"}),
                ("finetune", {"head": "solved", "learning_rate": 1e-5}),
            ]
        ),
    ],
)
def test_every_regime_records_its_thresholds_and_scores(make_job, spec, settings):
    job = make_job(
        spec, task_kind="multilabel", held_out=24, metric="average_precision", **settings
    )
    result = list(run_job(job))[-1].result
    predictions, splits = load(job.directory.read(PREDICTIONS_FILE)), job.data.read_splits()
    val_labels, scores = splits["val"][1], result.history[result.epoch - 1]
    assert (result.task_kind, len(result.thresholds)) == ("multilabel", 3)
    if job.cell.model.traits.has_epochs:
        assert result.thresholds == fit_f1_thresholds(val_labels, predictions["val"])
    assert scores.score == pytest.approx(average_precision_score(val_labels, predictions["val"]))
    assert scores.val_accuracy == result.val_accuracy
    assert result.test_accuracy == accuracy_score(
        splits["test"][1], predictions["test"] >= np.float32(result.thresholds)
    )
    assert (result.cv_average_precision is None) == (result.cv_log_loss is None)


def test_scratch_network_learns_the_labels(make_job):
    job = make_job("custom-lite", task_kind="multilabel", train=96, held_out=24, epochs=6)
    list(run_job(job))
    probabilities = load(job.directory.read(PREDICTIONS_FILE))["test"]
    assert average_precision_score(job.data.read_splits()["test"][1], probabilities) > 0.9


def test_cell_with_thresholds_keeps_them_and_has_its_own_id(make_job):
    job = make_job("custom-lite", task_kind="multilabel", held_out=24, epochs=1)
    cell = replace(job.cell, thresholds=(0.1, 0.2, 0.3))
    assert list(run_job(replace(job, cell=cell)))[-1].result.thresholds == (0.1, 0.2, 0.3)
    assert len({cell.id, job.cell.id, replace(job.cell, task_kind="multiclass").id}) == 3


def test_cv_estimate_adds_the_lead_in_average_precision():
    labels = draw_label_matrix(200)
    noise = torch.from_numpy(np.random.default_rng(1).normal(size=labels.shape))
    reference_logits, logits = (noise + gain * torch.from_numpy(labels) for gain in (1, 1.3))
    lead = average_precision_score(labels, logits) - average_precision_score(
        labels, reference_logits
    )
    scores = estimate_cv_scores(TASK, labels, logits, reference_logits, CvScores(0.5, 0.6))
    assert scores.average_precision == pytest.approx(0.6 + lead)
    scores = estimate_cv_scores(TASK, labels, logits, reference_logits, CvScores(0.5, 0.999))
    assert scores.average_precision == 1


def test_distillation_loss_is_each_labels_bernoulli_divergence():
    student, teacher = torch.randn(2, 7, 3, generator=torch.Generator().manual_seed(0))
    objective, labels = DistillationObjective(TASK), draw_label_matrix(4)
    targets = objective.build_student_targets(labels, teacher, torch.zeros(7, 0))
    all_labels = torch.cat([torch.from_numpy(labels), teacher[4:] >= 0]).float()
    temperature, soft_weight = distillation.TEMPERATURE, distillation.SOFT_TARGET_WEIGHT
    divergences = kl_divergence(*(Bernoulli(logits=x / temperature) for x in (teacher, student)))
    expected = (1 - soft_weight) * F.binary_cross_entropy_with_logits(student, all_labels)
    expected += soft_weight * temperature**2 * divergences.mean()
    assert objective.compute_training_loss(student, targets, None, 0) == pytest.approx(
        expected.item(), 1e-5
    )


@pytest.mark.parametrize("is_student", [False, True])
def test_step_reads_no_tensor_values(is_student):
    """A meta tensor has no values, so anything that would synchronise a GPU raises on it."""
    labels = draw_label_matrix(8)
    objective, targets = TASK, TASK.build_targets(labels)
    if is_student:
        objective = DistillationObjective(TASK)
        targets = objective.build_student_targets(labels, torch.zeros(8, 3), torch.zeros(8, 0))
    logits = torch.zeros(8, 3, device="meta", requires_grad=True)
    targets, weights = targets.to("meta"), TASK.compute_class_weights(labels).to("meta")
    objective.compute_training_loss(logits, targets, weights, 0.1).backward()
    assert logits.grad.shape == (8, 3)
    assert objective.count_correct(logits, targets).is_meta
