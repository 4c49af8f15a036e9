import copy
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR

from tests.trainables.helpers import (
    assert_same_predictions,
    build_training,
    get_train_losses,
    train_job,
)
from trainables.data.augmentation import FLIP
from trainables.errors import DivergenceError
from trainables.metrics import compute_score
from trainables.specs.cell import CHECKPOINT_FILE, RESULT_FILE, WEIGHTS_FILE
from trainables.specs.events import Advanced, Epoch
from trainables.training.loop import plan_epoch
from trainables.training.outputs import write_outputs
from trainables.training.step import TrainingStep
from trainables.training.trainers import run_job

pytestmark = pytest.mark.slow

NORMALISE = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def run_reference_steps(job, network, optimizer, criterion, scheduler=None):
    """The loss at each step of an ordinary loop that sees the same images in the same order."""
    recipe, pixels = job.cell.recipe, np.load(job.data.pixels.path)
    rows, labels = job.data.read_splits()["train"]
    for epoch in range(recipe.epochs):
        order, draws = plan_epoch(job, epoch, len(rows))
        images = [torchvision.transforms.functional.to_tensor(pixels[rows[i]]) for i in order]
        images = [x.flip(2) if row[FLIP] else x for x, row in zip(images, draws, strict=True)]
        for start in range(0, len(order), recipe.batch_size):
            batch_slice = slice(start, start + recipe.batch_size)
            optimizer.zero_grad()
            logits = network(NORMALISE(torch.stack(images[batch_slice])))
            loss = criterion(logits, torch.tensor(labels[order[batch_slice]]))
            loss.backward()
            optimizer.step()
            if scheduler:
                scheduler.step()
            yield loss.item()


@pytest.fixture
def step_losses(monkeypatch):
    recorded_losses, step = [], TrainingStep.__call__

    def record_step(self, rate, batch, draws, labels):
        before = self.totals[0].item()
        step(self, rate, batch, draws, labels)
        recorded_losses.append((self.totals[0].item() - before) / len(labels))

    monkeypatch.setattr(TrainingStep, "__call__", record_step)
    return recorded_losses


def test_training_loop_matches_a_plain_pytorch_loop(make_job, step_losses):
    job = make_job("resnet18", image_size=64, learning_rate=1e-5)
    training = build_training(job)
    reference = torchvision.models.resnet18(num_classes=3)
    module = training.learner.module
    reference.load_state_dict(module.body.state_dict() | module.head.state_dict(prefix="fc."))
    optimizer = torch.optim.Adam(reference.parameters(), 1e-5)
    expected = list(run_reference_steps(job, reference, optimizer, nn.CrossEntropyLoss()))
    list(training.run_epoch())
    list(training.run_epoch())
    assert step_losses == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["adam", "adamw", "sgd"])
def test_training_loop_matches_torch_optimizers_schedulers_and_losses(make_job, step_losses, name):
    job = make_job(
        "custom-lite",
        width=0.25,
        epochs=3,
        optimizer=name,
        weight_decay=0.1,
        schedule="cosine",
        warmup_epochs=1,
        label_smoothing=0.1,
        class_weights=True,
    )
    training = build_training(job)
    network = copy.deepcopy(training.learner.module)
    network = nn.Sequential(network.body, network.head)
    optimizer_type = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[
        name
    ]
    extra_options = {"momentum": 0.9} if name == "sgd" else {}
    optimizer = optimizer_type(network.parameters(), 1e-3, weight_decay=0.1, **extra_options)
    phases = [LinearLR(optimizer, 1 / 3, total_iters=2), CosineAnnealingLR(optimizer, 6)]
    class_weights = compute_class_weight(
        "balanced", classes=np.arange(3), y=training.labels["train"]
    )
    criterion = nn.CrossEntropyLoss(torch.tensor(class_weights).float(), label_smoothing=0.1)
    scheduler = SequentialLR(optimizer, phases, [3])
    expected = list(run_reference_steps(job, network, optimizer, criterion, scheduler))
    while not training.is_finished:
        list(training.run_epoch())
    assert step_losses == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("spec", ["resnet18", "resnet18:frozen", "custom", "custom-lite"])
def test_training_loop_accepts_a_last_batch_of_one_image(make_job, step_losses, spec):
    training = train_job(make_job(spec, train=9, epochs=1))
    assert len(step_losses) == 2
    assert np.isfinite(get_train_losses(training)).all()


def test_training_loop_scores_and_keeps_the_best_epoch(make_job):
    job = make_job("custom-lite", width=0.25, epochs=8, learning_rate=0.03)
    training = train_job(job)
    write_outputs(job, training.build_output())
    record = json.loads(job.directory.read(RESULT_FILE))
    scores = [row["val_accuracy"] for row in record["history"]]
    assert record["epoch"] == 1 + np.argmax(scores) < 8
    assert record["val_accuracy"] == max(scores)
    recipe = job.cell.recipe.model_copy(update={"epochs": record["epoch"], "select": "last"})
    assert_same_predictions(
        training, train_job(replace(job, cell=replace(job.cell, recipe=recipe)))
    )
    assert job.directory.exists(WEIGHTS_FILE)


def test_training_loop_stops_early_with_patience(make_job):
    progress = train_job(make_job("custom-lite", width=0.25, epochs=50, patience=2)).progress
    assert len(progress.history) == progress.chosen_epoch + 2 < 50


def test_training_loop_raises_on_divergence(make_job):
    with pytest.raises(DivergenceError, match="not finite"):
        train_job(make_job("custom", width=0.125, optimizer="sgd", learning_rate=1e20))


@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.parametrize(("spec", "width"), [("custom", 0.125), ("resnet18:frozen", None)])
def test_checkpoint_within_an_epoch_resumes_to_the_same_result(
    make_job, monkeypatch, spec, width, precision
):
    settings = {"width": width, "epochs": 3, "precision": precision, "rotation": 10}
    uninterrupted = train_job(make_job(spec, **settings))
    job, step = make_job(spec, job={"checkpoint_seconds": 0}, **settings), TrainingStep.__call__
    steps = [None] * 4
    with monkeypatch.context() as patch:
        patch.setattr(TrainingStep, "__call__", lambda *arguments: (steps.pop(), step(*arguments)))
        with pytest.raises(IndexError):
            train_job(job)
    resumed = train_job(replace(job, allocation=replace(job.allocation, cpu=2)))
    assert resumed.progress.resumed_at == [(1, 1)]
    assert resumed.progress.threads == 1
    assert resumed.progress.history == uninterrupted.progress.history
    assert_same_predictions(resumed, uninterrupted)
    write_outputs(job, resumed.build_output())
    assert not job.directory.exists(CHECKPOINT_FILE)


def test_batch_sources_give_identical_predictions(make_job):
    jobs = (make_job("custom", width=0.125, job={"resident": enabled}) for enabled in (False, True))
    assert_same_predictions(*map(train_job, jobs))


@pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label")
@pytest.mark.parametrize("seed", range(20))
def test_compute_score_matches_scikit_learn(seed):
    labels, predicted = np.random.default_rng(seed).integers(0, 6, (2, 8))
    assert compute_score("macro_f1", labels, predicted) == pytest.approx(
        metrics.f1_score(labels, predicted, average="macro")
    )
    assert compute_score("balanced_accuracy", labels, predicted) == pytest.approx(
        metrics.balanced_accuracy_score(labels, predicted)
    )


def test_run_job_reports_progress_and_the_selected_epoch(make_job, monkeypatch):
    monkeypatch.setattr("trainables.training.trainers.PROGRESS_INTERVAL_SECONDS", 0)
    *events, finished = run_job(make_job("custom", width=0.125, rotation=10))
    fractions = [event.fraction for event in events if isinstance(event, Advanced)]
    assert fractions[:5] == pytest.approx([1 / 3, 2 / 3, 1, 1, 1])
    epochs = [event for event in events if isinstance(event, Epoch)]
    assert tuple(event.scores for event in epochs) == finished.result.history
    assert [event.last for event in epochs] == [False, True]
    assert epochs[-1].selected_scores.val_accuracy == finished.result.val_accuracy


@pytest.mark.parametrize("keep", [0, 0.5])
def test_start_training_restarts_after_a_damaged_checkpoint(make_job, keep):
    job = make_job("custom", width=0.125, job={"checkpoint_seconds": 0})
    uninterrupted, saved = train_job(job), job.directory.read(CHECKPOINT_FILE)
    job.directory.write(CHECKPOINT_FILE, saved[: int(keep * len(saved))])
    assert_same_predictions(train_job(job), uninterrupted)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_write_outputs_respects_the_umask(make_job, umask, mode):
    job, before = make_job("custom", width=0.125, epochs=1), os.umask(umask)
    try:
        write_outputs(job, train_job(job).build_output())
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in Path(job.directory.address).iterdir()} == {mode}
