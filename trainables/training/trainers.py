"""The trainers: gradient descent and the linear probe. Each runs a job without Ray."""

import time
from collections.abc import Generator
from typing import Literal, Protocol

import numpy as np
from torch import nn

from trainables.devices.device import Device
from trainables.generators import map_progress
from trainables.linear_probe.solved_head import SolvedHead, solve_head
from trainables.specs.cell import Job
from trainables.specs.events import Advanced, Epoch, Event, Finished, Resumed
from trainables.training.checkpoint import TrainingProgress
from trainables.training.cv_estimate import estimate_cv_scores
from trainables.training.learner import create_extractor
from trainables.training.loop import TrainingLoop, score_epoch, start_training
from trainables.training.outputs import TrainerOutput, write_outputs

PROGRESS_INTERVAL_SECONDS = 2.0


class Trainer(Protocol):
    def __call__(self, job: Job) -> Generator[Event, None, TrainerOutput]:
        """Fit the job's cell, from its checkpoint if it has one, and yield events meanwhile."""


def run_job(job: Job) -> Generator[Event, None, None]:
    """Train a cell with the trainer of its regime, and write its files."""
    output = yield from TRAINERS[job.cell.model.traits.trainer](job)
    yield Finished(job.cell.id, write_outputs(job, output))


def fit_linear_probe(job: Job) -> Generator[Event, None, TrainerOutput]:
    device = Device.from_settings(job.allocation.gpu > 0, job.cell.recipe.precision)
    head, feature_seconds = yield from _extract_and_solve(job, device)
    task, labels = head.task, {s: labels for s, (_, labels) in job.data.read_splits().items()}
    train_loss = task.compute_loss(head.logits["train"], task.build_targets(labels["train"])).item()
    train_probabilities = task.apply_activation(head.logits["train"]).numpy()
    train_accuracy = task.compute_metric("accuracy", labels["train"], train_probabilities)
    scores = score_epoch(
        task, job.cell.recipe.metric, 1, train_loss, train_accuracy, head.logits, labels
    )
    yield Epoch(job.cell.id, scores, scores, head.seconds, last=True)
    progress = TrainingProgress(device.kind, device.precision, job.allocation.threads, [scores])
    progress.chosen_epoch, progress.seconds = 1, head.seconds
    held_out = {split: logits for split, logits in head.logits.items() if split != "train"}
    return TrainerOutput(
        head.layer, held_out, progress, device, feature_seconds, head.cv_scores, task
    )


def fit_by_gradient_descent(job: Job) -> Generator[Event, None, TrainerOutput]:
    cell_id, head, head_seconds = job.cell.id, None, 0.0
    if job.cell.recipe.head != "random":  # the probe is also the reference for `cv_scores`
        device = Device.from_settings(job.allocation.gpu > 0, job.cell.recipe.precision)
        head, feature_seconds = yield from _extract_and_solve(job, device)
        # The activations come from the same pass as the features, and are counted with them.
        head_seconds = head.seconds + (0 if job.caches_activations else feature_seconds)
    training = yield from _report_progress(job, "features", start_training(job))
    progress = training.progress
    if not progress.resumed_at:
        _initialize_head(training, head)
        progress.seconds += head_seconds
    if progress.history:
        yield Resumed(cell_id, tuple(progress.history))
    while not training.is_finished:
        yield from _report_progress(job, "epoch", training.run_epoch())
        selected = progress.history[progress.chosen_epoch - 1]
        yield Epoch(cell_id, progress.history[-1], selected, progress.seconds, training.is_finished)
    yield from _report_progress(job, "epoch", training.score_held_out())
    val_logits = training.held_out_logits.get("val")
    if head is None or val_logits is None:
        return training.build_output()
    task, labels = job.cell.task, training.labels["val"]
    return training.build_output(
        estimate_cv_scores(task, labels, val_logits, head.logits["val"], head.cv_scores)
    )


TRAINERS: dict[str, Trainer] = {
    "gradient_descent": fit_by_gradient_descent,
    "linear_probe": fit_linear_probe,
}


def _initialize_head(training: TrainingLoop, head: SolvedHead | None) -> None:
    """Apply the recipe's `head`. A user's network keeps the bias of its own last layer."""
    module, recipe = training.learner.module, training.recipe
    layer = getattr(module, "head", module)  # a frozen backbone's learner is only its last layer
    if head:
        scale = float(recipe.head == "solved")
        layer.load_state_dict({name: scale * x for name, x in head.layer.state_dict().items()})
    # Class weights balance each label, so that its best constant logit is 0.
    if recipe.head == "solved" or recipe.class_weights or not isinstance(layer, nn.Linear):
        return
    bias = training.job.cell.task.compute_initial_bias(training.labels["train"])
    if bias is not None and layer.bias is not None:
        layer.bias.data.copy_(bias)


def _extract_and_solve(
    job: Job, device: Device
) -> Generator[Event, None, tuple[SolvedHead, float]]:
    """Return the head, and the seconds that its features took."""
    rows = {split: rows for split, (rows, _) in job.data.read_splits().items()}
    device.configure_process(job.allocation.gpu_memory_fraction, job.allocation.threads)
    extractor = create_extractor(job, device)
    extraction = extractor.extract_features(
        job.data.read_images(), np.concatenate([*rows.values()])
    )
    features = yield from _report_progress(job, "features", extraction)
    split_features = features.split([len(split_rows) for split_rows in rows.values()])
    by_split = {s: x.float().clone() for s, x in zip(rows, split_features, strict=True)}
    head = yield from _report_progress(job, "epoch", solve_head(job, by_split, device))
    return head, extractor.seconds


def _report_progress[T](
    job: Job, stage: Literal["features", "epoch"], computation: Generator[float, None, T]
) -> Generator[Event, None, T]:
    """Convert a computation's progress to at most one event in each interval."""
    last_report_time = time.monotonic()

    def throttle_event(fraction: float) -> Event | None:
        nonlocal last_report_time
        if time.monotonic() - last_report_time < PROGRESS_INTERVAL_SECONDS:
            return None
        last_report_time = time.monotonic()
        return Advanced(job.cell.id, stage, fraction)

    return map_progress(computation, throttle_event)
