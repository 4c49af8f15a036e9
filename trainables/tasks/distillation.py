"""A training objective that also matches a teacher's probabilities and features."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

from trainables.metrics import Labels
from trainables.tasks.base import Task

if TYPE_CHECKING:
    from torch import Tensor

TEMPERATURE = 2.0
SOFT_TARGET_WEIGHT = 0.5
"""The weight of the teacher's probabilities. The labels have the remainder."""
FEATURE_WEIGHT = 4.0


@dataclass(frozen=True)
class DistillationObjective:
    """Replaces `task` only in the training step: a student is scored like any other network.

    A row of training targets is the task's target, the teacher's logits and the teacher's features.
    A row of the student's training outputs is its logits and its projected features. Both may have
    no features.
    """

    task: Task

    def build_student_targets(
        self, labels: Labels, teacher_logits: "Tensor", teacher_features: "Tensor"
    ) -> "Tensor":
        """The teacher labels the images after the first `len(labels)`."""
        import torch

        task = self.task
        pseudo_labels = task.predict_labels(
            task.apply_activation(teacher_logits[len(labels) :]).numpy()
        )
        targets = torch.cat([task.build_targets(labels), task.build_targets(pseudo_labels)])
        # Without centring, the features' common component would dominate their cosine similarity.
        centred_features = teacher_features - teacher_features.mean(0)
        return torch.cat([targets.view(len(targets), -1), teacher_logits, centred_features], dim=1)

    def compute_training_loss(
        self,
        logits: "Tensor",
        targets: "Tensor",
        class_weights: "Tensor | None",
        label_smoothing: float,
    ) -> "Tensor":
        from torch.nn.functional import cosine_similarity

        task, class_count = self.task, self.task.class_count
        labels, teacher_outputs = self._split_targets(targets)
        student_logits, teacher_logits = logits[:, :class_count], teacher_outputs[:, :class_count]
        label_loss = task.compute_training_loss(
            student_logits, labels, class_weights, label_smoothing
        )
        divergences = task.compute_divergences(
            student_logits / TEMPERATURE, teacher_logits / TEMPERATURE
        )
        if class_weights is not None:
            weights = task.get_sample_weights(labels, class_weights)
            divergences = divergences * weights / weights.mean()
        soft_loss = TEMPERATURE**2 * divergences.mean()
        loss = (1 - SOFT_TARGET_WEIGHT) * label_loss + SOFT_TARGET_WEIGHT * soft_loss
        if teacher_outputs.shape[1] == class_count:
            return loss
        similarities = cosine_similarity(logits[:, class_count:], teacher_outputs[:, class_count:])
        return loss + FEATURE_WEIGHT * (1 - similarities.mean())

    def count_correct(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        labels, _ = self._split_targets(targets)
        return self.task.count_correct(logits[:, : self.task.class_count], labels)

    @cached_property
    def _empty_targets(self) -> "Tensor":
        """The task's targets for no images, which give the shape and the dtype of a target."""
        return self.task.build_targets(self.task.encode_labels([], []))

    def _split_targets(self, targets: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Return the task's own targets, and the teacher's outputs."""
        shape, dtype = self._empty_targets.shape[1:], self._empty_targets.dtype
        column_count = prod(shape)
        return targets[:, :column_count].reshape(-1, *shape).to(dtype), targets[:, column_count:]
