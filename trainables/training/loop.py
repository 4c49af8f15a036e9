"""The training loop."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import suppress

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from trainables.data.augmentation import sample_augmentation
from trainables.devices.device import Device
from trainables.errors import DivergenceError
from trainables.metrics import Metric
from trainables.specs.cell import IndexArray, Job
from trainables.specs.result import CvScores, EpochScores
from trainables.tasks import Task, TrainingObjective
from trainables.tasks.distillation import DistillationObjective
from trainables.training.checkpoint import Checkpoint, Tensors, TrainingProgress
from trainables.training.graphed_step import GraphedStep
from trainables.training.learner import Learner, build_learner
from trainables.training.outputs import TrainerOutput
from trainables.training.partial import SuffixModule
from trainables.training.step import TrainingStep, compute_learning_rate
from trainables.training.student import StudentModule, build_student
from trainables.training.teacher import estimate_student_cv_scores, load_teacher_outputs


def start_training(job: Job) -> Generator[float, None, "TrainingLoop"]:
    """Set up training, from a checkpoint if any. Yields the feature extraction progress."""
    device = Device.from_settings(job.allocation.gpu > 0, job.cell.recipe.precision)
    progress = TrainingProgress(
        device.kind, device.precision, job.allocation.threads, winograd=device.winograd
    )
    checkpoint = Checkpoint.load_from(job.directory)
    if checkpoint and checkpoint.progress.device != device.kind:
        checkpoint = None  # a CPU and a GPU have different random streams
    if checkpoint:
        progress = checkpoint.progress
        progress.resumed_at.append((len(progress.history), progress.batch))
        device = Device(device.kind, progress.precision, progress.winograd)
    device.configure_process(job.allocation.gpu_memory_fraction, progress.threads)
    start_time = time.monotonic()
    # Before seeding, since building the teacher draws random numbers.
    teacher_outputs = (yield from load_teacher_outputs(job)) if job.cell.teacher else None
    progress.seconds += time.monotonic() - start_time
    torch.manual_seed(job.cell.seed)
    rows = {split: rows for split, (rows, _) in job.data.read_splits().items()}
    learner = yield from build_learner(job, rows, device)
    return TrainingLoop(job, device, progress, learner, checkpoint, teacher_outputs)


class TrainingLoop:
    """The training state of a cell. Call `run_epoch` until `is_finished`.

    The slow methods are generators. They yield the completed fraction of the epoch after each
    batch, so that the caller can report progress or stop.
    """

    def __init__(
        self,
        job: Job,
        device: Device,
        progress: TrainingProgress,
        learner: Learner,
        checkpoint: Checkpoint | None,
        teacher_outputs: Tensors | None = None,
    ) -> None:
        self._last_counted_time = self._last_checkpoint_time = time.monotonic()
        self.job, self.recipe = job, job.cell.recipe
        self.labels = {split: labels for split, (_, labels) in job.data.read_splits().items()}
        task, class_weights = job.cell.task, None
        self._targets = task.build_targets(self.labels["train"])
        objective: TrainingObjective = task
        if teacher_outputs:
            objective = DistillationObjective(task)
            learner, self._targets = build_student(job, learner, objective, teacher_outputs)
        self.device, self.progress, self.learner = device, progress, learner
        if self.recipe.class_weights:
            class_weights = task.compute_class_weights(self.labels["train"]).to(device.kind)
        step_type = GraphedStep if job.cuda_graph and device.kind == "cuda" else TrainingStep
        self._step = step_type(learner, objective, self.recipe, class_weights)
        self._selected_weights = (
            checkpoint.restore_state(learner.module, self._step) if checkpoint else {}
        )
        self.held_out_logits: Tensors = {}
        """By split, from the selected epoch. `score_held_out` completes them."""
        self._checkpoint_interval = job.checkpoint_seconds

    @property
    def is_finished(self) -> bool:
        epoch_count = len(self.progress.history)
        stale_count = epoch_count - self._find_best_epoch()
        return epoch_count == self.recipe.epochs or 0 < self.recipe.patience <= stale_count

    def run_epoch(self) -> Generator[float, None, None]:
        yield from self._train_batches()
        logits = {}
        if "val" in self.labels:
            logits["val"] = yield from self._compute_logits("val", fraction=1)
        self._end_epoch(logits)
        self._add_elapsed_time()

    def score_held_out(self) -> Generator[float, None, None]:
        """Restore the selected epoch's weights, and score the held-out splits."""
        if self.progress.chosen_epoch < len(self.progress.history):
            self.learner.module.load_state_dict(self._selected_weights)
        for split in self.labels.keys() - {"train", *self.held_out_logits}:
            self.held_out_logits[split] = yield from self._compute_logits(split, fraction=0)

    def build_output(self, cv_scores: CvScores | None = None) -> TrainerOutput:
        """Call `score_held_out` first."""
        module, extractor, logits = (
            self.learner.module,
            self.learner.extractor,
            self.held_out_logits,
        )
        feature_seconds = extractor.seconds if extractor else None
        if isinstance(module, StudentModule | SuffixModule):
            module = module.network
        if self.job.cell.teacher and cv_scores is None and "val" in logits:
            cv_scores = estimate_student_cv_scores(self.job, logits["val"])
        task = self._fit_thresholds(logits)
        return TrainerOutput(
            module, logits, self.progress, self.device, feature_seconds, cv_scores, task
        )

    def _fit_thresholds(self, logits: Tensors) -> Task:
        """Return the cell's task, fitted to the validation split if `logits` has one."""
        task = self.job.cell.task
        if "val" not in logits:
            return task
        return task.fit_thresholds(self.labels["val"], task.apply_activation(logits["val"]).numpy())

    def _find_best_epoch(self) -> int:
        """The earliest epoch with the highest score, or the last one without a validation split."""
        scores = [row.score for row in self.progress.history if row.score is not None]
        return 1 + scores.index(max(scores)) if scores else len(self.progress.history)

    def _compute_logits(self, split: str, fraction: float) -> Generator[float, None, Tensor]:
        learner, source, logits = self.learner, self.learner.sources[split], []
        learner.module.eval()
        for batch in source.iter_batches(np.arange(len(source)), self.recipe.batch_size):
            with torch.no_grad(), learner.device.autocast():
                logits.append(learner.module(learner.to_input(batch)))
            yield fraction
        return torch.cat(logits).float().cpu()

    def _train_batches(self) -> Iterator[float]:
        progress, batch_size = self.progress, self.recipe.batch_size
        source = self.learner.sources["train"]
        order, draws = plan_epoch(self.job, len(progress.history), len(source))
        steps_per_epoch = math.ceil(len(order) / batch_size)
        remaining = slice(progress.batch * batch_size, None)
        targets = self._targets[order[remaining]]
        self.learner.module.train()
        if self.recipe.head == "solved":  # batch statistics would change the features that it fits
            for layer in self.learner.module.modules():
                if isinstance(layer, _BatchNorm):
                    layer.eval()
        for inputs in zip(
            source.iter_batches(order[remaining], batch_size),
            draws[remaining].to(self.device.kind).split(batch_size),
            targets.to(self.device.kind).split(batch_size),
            strict=True,
        ):
            if time.monotonic() - self._last_checkpoint_time >= self._checkpoint_interval:
                self._save_checkpoint()
            step = len(progress.history) * steps_per_epoch + progress.batch
            if step == 0:
                self._step.calibrate_loss_scale(*inputs)
            self._step(compute_learning_rate(self.recipe, step, steps_per_epoch), *inputs)
            progress.batch += 1
            yield progress.batch / steps_per_epoch

    def _end_epoch(self, logits: Tensors) -> None:
        loss, accuracy = (self._step.totals / len(self._targets)).tolist()
        self._step.totals.zero_()
        self.progress.batch, self.progress.cuda_graph = 0, self._step.uses_graph
        epoch = len(self.progress.history) + 1
        if not (math.isfinite(loss) and all(x.isfinite().all() for x in logits.values())):
            raise DivergenceError(
                f"the loss is not finite in epoch {epoch}; try a lower learning_rate"
            )
        task = self._fit_thresholds(logits)
        scores = score_epoch(task, self.recipe.metric, epoch, loss, accuracy, logits, self.labels)
        self.progress.history.append(scores)
        if self.recipe.select == "last" or self._find_best_epoch() == epoch:
            self._select_epoch(logits)

    def _select_epoch(self, logits: Tensors) -> None:
        self.progress.chosen_epoch, self.held_out_logits = len(self.progress.history), logits
        if self.recipe.select == "best" and not self.is_finished:
            for key, value in self.learner.module.state_dict().items():
                if key in self._selected_weights:
                    self._selected_weights[key].copy_(value)
                else:
                    self._selected_weights[key] = value.clone()

    def _save_checkpoint(self) -> None:
        self._add_elapsed_time()
        checkpoint = Checkpoint.from_state(
            self.progress, self.learner.module, self._step, self._selected_weights
        )
        # On failure the previous checkpoint remains. Only a failure of the final write is fatal.
        with suppress(OSError, SafetensorError):
            checkpoint.save_to(self.job.directory)
        save_seconds = time.monotonic() - self._last_counted_time
        self._last_counted_time = self._last_checkpoint_time = time.monotonic()
        if self._checkpoint_interval:  # limit checkpointing to 5% of the time
            self._checkpoint_interval = max(self.job.checkpoint_seconds, 20 * save_seconds)

    def _add_elapsed_time(self) -> None:
        now = time.monotonic()
        self.progress.seconds += now - self._last_counted_time
        self._last_counted_time = now


def score_epoch(
    task: Task,
    metric: Metric,
    epoch: int,
    train_loss: float,
    train_accuracy: float,
    logits: Tensors,
    labels: dict[str, IndexArray],
) -> EpochScores:
    """`logits` and `labels` are by split. Without a validation split, its scores are None."""
    if "val" not in labels:
        return EpochScores(epoch, train_loss, train_accuracy, None, None, None)
    val_logits, val_labels = logits["val"], labels["val"]
    probabilities = task.apply_activation(val_logits).numpy()
    return EpochScores(
        epoch,
        train_loss,
        train_accuracy,
        val_loss=task.compute_loss(val_logits, task.build_targets(val_labels)).item(),
        val_accuracy=task.compute_metric("accuracy", val_labels, probabilities),
        score=task.compute_metric(metric, val_labels, probabilities),
    )


def plan_epoch(job: Job, epoch: int, image_count: int) -> tuple[np.ndarray, Tensor]:
    """Return the image order and augmentation parameters, which the seed and `epoch` determine."""
    rng = np.random.default_rng([job.cell.seed, epoch])
    return rng.permutation(image_count), sample_augmentation(job.cell.recipe, image_count, rng)
