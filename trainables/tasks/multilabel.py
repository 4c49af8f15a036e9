"""Any number of labels for each image: sigmoid, binary cross-entropy and a threshold per label."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from datasets_bd.options import LABEL_SEPARATOR
from datasets_bd.store.label_text import split_label
from trainables.metrics import DEFAULT_THRESHOLD, Labels, Probabilities, fit_f1_thresholds
from trainables.tasks.base import Task

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class MultilabelTask(Task):
    """Labels and decisions are 0/1 matrices, [images, classes]."""

    kind = "multilabel"
    default_metric = "average_precision"
    rule_description = "uses the thresholds that training fitted"

    thresholds: tuple[float, ...] | None = None

    def encode_labels(self, texts: Iterable[str], classes: Sequence[str]) -> NDArray[np.int64]:
        names = [split_label(text, self.kind) for text in texts]
        rows = np.repeat(np.arange(len(names)), [len(image_names) for image_names in names])
        columns = self._find_class_indices((name for row in names for name in row), classes)
        labels = np.zeros((len(names), self.class_count), np.int64)
        labels[rows, columns] = 1
        return labels

    def format_labels(self, labels: Labels, classes: Sequence[str]) -> list[str]:
        return [LABEL_SEPARATOR.join(compress(classes, row)) for row in labels.tolist()]

    def build_targets(self, labels: Labels) -> "Tensor":
        import torch

        return torch.from_numpy(labels.astype(np.float32))

    def compute_class_weights(self, labels: Labels) -> "Tensor":
        """[2, classes]: for each label, the weight of a negative and that of a positive."""
        import torch

        counts = np.stack([len(labels) - labels.sum(0), labels.sum(0)])
        return torch.tensor(len(labels) / (2 * counts.clip(min=1))).float()

    def compute_initial_bias(self, labels: Labels) -> "Tensor":
        """Each label's log odds, since learning that most labels are absent takes many steps."""
        return ((self.build_targets(labels).sum(0) + 1) / (len(labels) + 2)).logit()

    def get_sample_weights(self, targets: "Tensor", class_weights: "Tensor") -> "Tensor":
        return class_weights[0].lerp(class_weights[1], targets)

    def compute_loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(logits, targets)

    def compute_training_loss(
        self,
        logits: "Tensor",
        targets: "Tensor",
        class_weights: "Tensor | None",
        label_smoothing: float,
    ) -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        weights = None if class_weights is None else self.get_sample_weights(targets, class_weights)
        smoothed_targets = targets * (1 - label_smoothing) + label_smoothing / 2
        return binary_cross_entropy_with_logits(logits, smoothed_targets, weights)

    def compute_divergences(self, logits: "Tensor", teacher_logits: "Tensor") -> "Tensor":
        from torch.nn.functional import softplus

        linear_terms = teacher_logits.sigmoid() * (teacher_logits - logits)
        return linear_terms + softplus(logits) - softplus(teacher_logits)

    def compute_probe_loss(
        self, logits: "Tensor", targets: "Tensor", sample_weights: "Tensor"
    ) -> tuple["Tensor", "Tensor"]:
        import torch
        from torch.nn.functional import softplus

        signs = 1 - 2 * targets[:, None]
        loss = softplus(logits * signs).mul_(sample_weights).sum(dtype=torch.float64)
        return loss, (logits.sigmoid() - targets[:, None]).mul_(sample_weights)

    def apply_activation(self, logits: "Tensor") -> "Tensor":
        return logits.sigmoid()

    def invert_activation(self, probabilities: "Tensor") -> "Tensor":
        return probabilities.logit(eps=1e-7)

    def scale_probabilities[T: "Probabilities | Tensor"](
        self, probabilities: T, temperature: float
    ) -> T:
        powers: Any = probabilities ** (1 / temperature)
        scaled: T = powers / (powers + (1 - probabilities) ** (1 / temperature))
        return scaled

    def fit_thresholds(self, labels: Labels, probabilities: Probabilities) -> Self:
        return replace(self, thresholds=fit_f1_thresholds(labels, probabilities))

    def predict_labels(self, probabilities: Probabilities) -> NDArray[np.int64]:
        """A label is predicted if its probability is at least its threshold, both in float32."""
        thresholds = np.asarray(self.thresholds or DEFAULT_THRESHOLD, np.float32)
        return (probabilities.astype(np.float32, copy=False) >= thresholds).astype(np.int64)

    def compute_decisions(self, probabilities: "Tensor") -> "Tensor":
        thresholds = probabilities.new_tensor(self.thresholds or DEFAULT_THRESHOLD)
        return (probabilities >= thresholds).long()

    def compute_confidences(self, probabilities: Probabilities, decisions: Labels) -> Probabilities:
        """That of the least certain label: p if it is predicted, and 1 - p if it is not."""
        return np.asarray(np.where(decisions, probabilities, 1 - probabilities).min(-1))

    def list_explained_classes(
        self, probabilities: Probabilities, decisions: Labels
    ) -> list[list[int]]:
        """The predicted labels, or the most probable one if there are none."""
        return [
            np.flatnonzero(row).tolist() or [int(scores.argmax())]
            for row, scores in zip(decisions, probabilities, strict=True)
        ]

    def compute_evidence(self, logits: "Tensor") -> "Tensor":
        return logits

    def get_primary_classes(self, labels: Labels) -> Labels:
        """Each image's rarest label, or `class_count` if it has none."""
        counts = np.where(labels, labels.sum(0), len(labels) + 1)
        return np.where(labels.any(1), counts.argmin(1), self.class_count)

    def count_correct(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        """An image counts if all of its labels are right at a threshold of 0.5."""
        return ((logits >= 0) == targets.bool()).all(-1).sum()
