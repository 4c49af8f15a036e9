"""Solve a cell's last layer on the features of its frozen backbone."""

import time
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datasets_bd.options import UNUSED
from trainables.devices.device import Device
from trainables.linear_probe.solver import assign_folds, solve_probe
from trainables.specs.cell import MIN_VALIDATION_IMAGES, Job
from trainables.specs.result import CvScores
from trainables.tasks import Task


@dataclass(frozen=True)
class SolvedHead:
    layer: nn.Linear
    logits: dict[str, Tensor]
    """By split. If the layer was fitted on the validation images, theirs are out of fold."""
    cv_scores: CvScores
    task: Task
    """With its decision rule fitted to the predictions that `cv_scores` are computed from."""
    seconds: float


def solve_head(
    job: Job, features: dict[str, Tensor], device: Device
) -> Generator[float, None, SolvedHead]:
    """`features` is by split. Yields the fraction of the regularisation path that is done."""
    start_time, cell = time.monotonic(), job.cell
    splits, groups = job.data.read_splits(), job.data.read_groups()
    fitted_splits = [split for split in ("train", "val") if split in splits]
    labels = np.concatenate([splits[split][1] for split in fitted_splits])
    train_count = len(splits["train"][1])
    is_val = np.arange(len(labels)) >= train_count
    fits_val = cell.recipe.train_on_val and "train_on_val" in cell.model.traits.recipe_keys
    folds = np.where(is_val, 0, UNUSED)
    if is_val.sum() < MIN_VALIDATION_IMAGES:
        folds = assign_folds(labels, np.concatenate([groups[split] for split in fitted_splits]))
    class_weights = None
    if cell.recipe.class_weights:
        class_weights = cell.task.compute_class_weights(labels[:train_count])
    inputs = torch.cat([features[split] for split in fitted_splits])
    if device.kind == "cuda":  # the solver needs float64, which Apple's GPU lacks
        inputs = inputs.to("cuda")
    probe = yield from solve_probe(
        inputs, labels, cell.task, ~is_val | fits_val, folds, class_weights
    )

    layer = nn.Linear(*probe.weight.shape[::-1])
    layer.load_state_dict({"weight": probe.weight, "bias": probe.bias})
    logits = {split: F.linear(x, probe.weight, probe.bias) for split, x in features.items()}
    if fits_val and is_val.any():
        logits["val"] = probe.held_out[-is_val.sum() :]
    held_out = labels[folds != UNUSED], cell.task.apply_activation(probe.held_out).numpy()
    task, average_precision = cell.task.fit_thresholds(*held_out), None
    if task.default_metric == "average_precision":
        average_precision = task.compute_metric(task.default_metric, *held_out)
    scores = CvScores(probe.loss, average_precision)
    return SolvedHead(layer, logits, scores, task, time.monotonic() - start_time)
