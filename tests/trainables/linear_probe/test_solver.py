from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F

from trainables.devices.device import Device
from trainables.generators import run_to_completion
from trainables.linear_probe.solved_head import solve_head
from trainables.linear_probe.solver import STRENGTHS, assign_folds, predict_out_of_fold, solve_probe
from trainables.specs.cell import CellData
from trainables.tasks import get_task
from trainables.training.trainers import run_job


def generate_clusters(count, width, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, classes, count)
    centres = rng.normal(size=(classes, width)) * 2 / width**0.5
    features = (centres[labels] + rng.normal(size=(count, width))) * rng.uniform(0.1, 9, width) + 5
    return torch.tensor(features).float(), labels


@pytest.mark.parametrize(("count", "width"), [(300, 20), (90, 200)])
@pytest.mark.parametrize("weights", [None, torch.tensor([0.5, 1, 3])])
def test_solve_probe_matches_scikit_learn_at_the_best_strength(count, width, weights):
    features, labels = generate_clusters(count, width)
    train_mask = np.arange(count) < 2 * count // 3
    probe = run_to_completion(
        solve_probe(features, labels, get_task(3), train_mask, np.where(train_mask, -1, 0), weights)
    )

    standardised, expected = StandardScaler().fit_transform(features.double()), {}
    for strength in STRENGTHS[:10]:
        by_class = None if weights is None else dict(enumerate(weights.tolist()))
        model = LogisticRegression(alpha=strength, tol=1e-9, max_iter=5000, class_weight=by_class)
        expected[strength] = model.fit(standardised[train_mask], labels[train_mask]).predict_proba(
            standardised
        )
    losses = {s: log_loss(labels[~train_mask], p[~train_mask]) for s, p in expected.items()}
    assert probe.strength == min(losses, key=losses.get)
    assert probe.loss == pytest.approx(losses[probe.strength], abs=1e-3)
    actual = (features @ probe.weight.T + probe.bias).softmax(1)
    np.testing.assert_allclose(actual, expected[probe.strength], atol=2e-3)


def test_predict_out_of_fold_keeps_duplicates_in_one_fold():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 3)
    noise, labels = torch.tensor(rng.normal(size=(60, 100)))[groups], rng.integers(0, 2, 60)[groups]
    assert len(set(zip(groups, assign_folds(labels, groups), strict=True))) == 60

    def compute_accuracy(groups):
        return (predict_out_of_fold(noise, labels, groups, get_task(2)).argmax(1) == labels).mean()

    assert compute_accuracy(groups) < 0.7 < 0.9 < compute_accuracy(np.arange(180))


def test_predict_out_of_fold_handles_a_constant_feature_and_a_singleton_class():
    features, labels = generate_clusters(60, 10)
    features[:, 0], labels[0] = 7, 3
    probabilities = predict_out_of_fold(features, labels, np.arange(60), get_task(4))
    assert np.isfinite(probabilities).all()
    assert (probabilities.argmax(1) == labels).mean() > 0.6


def test_run_job_starts_fine_tuning_from_the_solved_head(make_job):
    spec, settings = "resnet18", {"learning_rate": 1e-12, "image_size": 42, "train_on_val": True}
    *_, probe = run_job(make_job(f"{spec}:probe", epochs=1, image_size=42))
    *_, tuned = run_job(make_job(f"{spec}:finetune", epochs=1, head="solved", **settings))
    assert tuned.result.history[0].val_loss == pytest.approx(
        probe.result.history[0].val_loss, abs=0.01
    )
    assert tuned.result.cv_log_loss == pytest.approx(probe.result.cv_log_loss, abs=0.01)


@pytest.mark.parametrize("val", [60, 600])
def test_solve_head_fits_validation_images_and_scores_them_out_of_fold(make_job, val):
    features, labels = generate_clusters(60 + val + 30, 100)
    rows = np.split(np.arange(len(labels)), [60, 60 + val])
    splits = dict(zip(("train", "val", "test"), rows, strict=True))
    job = make_job("resnet18:probe", train_on_val=True)
    job = replace(job, data=CellData.from_images(job.data.read_images(), labels, splits))
    by_split = {split: features[split_rows] for split, split_rows in splits.items()}
    head = run_to_completion(solve_head(job, by_split, Device.from_settings(False, "float32")))

    x, y = features[: 60 + val].double(), labels[: 60 + val]
    scaler = StandardScaler().fit(x)
    fits = (
        LogisticRegression(alpha=strength, tol=1e-9, max_iter=5000).fit(scaler.transform(x), y)
        for strength in STRENGTHS[:8]
    )
    test = scaler.transform(features[splits["test"]].double())
    actual = head.logits["test"].softmax(1).numpy()
    assert min(abs(fit.predict_proba(test) - actual).max() for fit in fits) < 5e-3

    val_labels = torch.from_numpy(labels[splits["val"]])
    in_sample_loss = F.cross_entropy(head.layer(features[splits["val"]]), val_labels)
    reported_loss = F.cross_entropy(head.logits["val"], val_labels)
    assert in_sample_loss < 0.9 * reported_loss < np.log(3)
