"""Write the output files of a finished cell."""

import json
import platform
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version

import torch

from trainables.devices.device import Device
from trainables.errors import DivergenceError
from trainables.models.checksum import compute_checksum
from trainables.specs.cell import (
    CHECKPOINT_FILE,
    PREDICTIONS_FILE,
    RESULT_FILE,
    TEACHER_OUTPUTS_FILE,
    TRAINING_VERSION,
    WEIGHTS_FILE,
    Job,
)
from trainables.specs.result import CvScores, Result
from trainables.tasks import Task
from trainables.training.checkpoint import Tensors, TrainingProgress, save_tensors


@dataclass(frozen=True)
class TrainerOutput:
    module: torch.nn.Module
    """What was fitted: the whole network, or only its last layer."""
    held_out_logits: Tensors
    """By split."""
    progress: TrainingProgress
    device: Device
    feature_seconds: float | None
    cv_scores: CvScores | None
    task: Task
    """With its decision rule fitted to held-out training images."""


def write_outputs(job: Job, output: TrainerOutput) -> Result:
    """Write the predictions, the weights and, last, the result."""
    cell, model, progress = job.cell, job.cell.model, output.progress
    logits, splits = output.held_out_logits, job.data.read_splits()
    if not all(values.isfinite().all() for values in logits.values()):
        raise DivergenceError("the test predictions are not finite")
    probabilities = {split: cell.task.apply_activation(values) for split, values in logits.items()}
    if cell.keeps_outputs:
        rows = {f"{split}.rows": torch.from_numpy(splits[split][0]) for split in logits}
        save_tensors(job.directory, PREDICTIONS_FILE, probabilities | rows)
    weights_checksum = None
    if job.metadata.keep != "none":
        state = {name: value.cpu() for name, value in output.module.state_dict().items()}
        save_tensors(job.directory, WEIGHTS_FILE, state)
        weights_checksum = compute_checksum(state)
    task, cv_scores = cell.task if cell.thresholds else output.task, output.cv_scores
    accuracies = {
        split: task.compute_metric("accuracy", splits[split][1], values.numpy())
        for split, values in probabilities.items()
    }
    result = Result(
        training_version=TRAINING_VERSION,
        model=model.name,
        regime=model.regime,
        width=model.width,
        dropout=model.dropout,
        weights=model.weights.name if model.weights else None,
        code=model.code.name if model.code else None,
        config=model.config,
        weights_checksum=weights_checksum,
        recipe=cell.recipe,
        classes=cell.classes,
        task_kind=task.kind,
        thresholds=task.thresholds,
        **asdict(job.metadata),
        val_accuracy=accuracies.get("val"),
        test_accuracy=accuracies.get("test"),
        cv_log_loss=cv_scores.log_loss if cv_scores else None,
        cv_average_precision=cv_scores.average_precision if cv_scores else None,
        epoch=progress.chosen_epoch,
        history=tuple(progress.history),
        resumed_at=progress.resumed_at,
        train_images=len(splits["train"][0]),
        train_seconds=progress.seconds + (output.feature_seconds or 0),
        feature_seconds=output.feature_seconds,
        device=output.device.name,
        precision=progress.precision,
        threads=progress.threads,
        cuda_graph=progress.cuda_graph,
        versions=json.dumps(get_package_versions()),
        teacher=cell.teacher.id if cell.teacher else None,
        teacher_seed=cell.teacher.seed if cell.teacher else 0,
        unlabelled=cell.unlabelled,
    )
    job.directory.write(RESULT_FILE, result.model_dump_json().encode())
    job.directory.delete(CHECKPOINT_FILE)
    if cell.teacher:
        job.directory.delete(TEACHER_OUTPUTS_FILE)
    return result


@cache
def get_package_versions() -> dict[str, str]:
    packages = ("bdsweep", "torch", "torchvision", "timm", "ray", "optuna", "numpy", "pillow")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}
