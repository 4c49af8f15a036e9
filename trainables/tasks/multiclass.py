"""One class for each image: softmax, cross-entropy and argmax."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from trainables.metrics import Labels, Probabilities
from trainables.tasks.base import Task

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class MulticlassTask(Task):
    """Labels and decisions are class indices."""

    kind = "multiclass"
    default_metric = "accuracy"
    rule_description = "predicts its most probable class"

    def encode_labels(self, texts: Iterable[str], classes: Sequence[str]) -> NDArray[np.int64]:
        return self._find_class_indices(texts, classes)

    def format_labels(self, labels: Labels, classes: Sequence[str]) -> list[str]:
        """`NO_CLASS` becomes the empty string."""
        names = [*classes, ""]
        return [names[index] for index in labels.tolist()]

    def build_targets(self, labels: Labels) -> "Tensor":
        import torch

        return torch.from_numpy(labels)

    def compute_class_weights(self, labels: Labels) -> "Tensor":
        """The inverse of each class's frequency, scaled so that the mean over images is 1."""
        import torch

        counts = np.bincount(labels, minlength=self.class_count)
        return torch.tensor(counts.sum() / (self.class_count * counts.clip(min=1))).float()

    def compute_initial_bias(self, labels: Labels) -> None:
        return None

    def get_sample_weights(self, targets: "Tensor", class_weights: "Tensor") -> "Tensor":
        return class_weights[targets][:, None]

    def compute_loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, targets)

    def compute_training_loss(
        self,
        logits: "Tensor",
        targets: "Tensor",
        class_weights: "Tensor | None",
        label_smoothing: float,
    ) -> "Tensor":
        from torch.nn.functional import cross_entropy

        # reduction="mean" synchronises with the device if it has both weights and smoothing.
        total = cross_entropy(
            logits, targets, class_weights, reduction="sum", label_smoothing=label_smoothing
        )
        return total / (len(targets) if class_weights is None else class_weights[targets].sum())

    def compute_divergences(self, logits: "Tensor", teacher_logits: "Tensor") -> "Tensor":
        from torch.nn.functional import kl_div

        terms = kl_div(
            logits.log_softmax(-1),
            teacher_logits.log_softmax(-1),
            reduction="none",
            log_target=True,
        )
        return terms.sum(-1, keepdim=True)

    def compute_probe_loss(
        self, logits: "Tensor", targets: "Tensor", sample_weights: "Tensor"
    ) -> tuple["Tensor", "Tensor"]:
        import torch

        one_hot = logits.new_zeros(len(targets), 1, self.class_count)
        one_hot.scatter_(2, targets[:, None, None], 1)
        log_probabilities = logits.log_softmax(-1)
        loss = -(log_probabilities * one_hot * sample_weights).sum(dtype=torch.float64)
        return loss, (log_probabilities.exp() - one_hot).mul_(sample_weights)

    def apply_activation(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(-1)

    def invert_activation(self, probabilities: "Tensor") -> "Tensor":
        return probabilities.clamp(min=1e-30).log()

    def scale_probabilities[T: "Probabilities | Tensor"](
        self, probabilities: T, temperature: float
    ) -> T:
        powers: Any = probabilities ** (1 / temperature)
        scaled: T = powers / powers.sum(-1)[..., None]
        return scaled

    def fit_thresholds(self, labels: Labels, probabilities: Probabilities) -> Self:
        return self

    def predict_labels(self, probabilities: Probabilities) -> NDArray[np.int64]:
        return np.asarray(probabilities.argmax(-1))

    def compute_decisions(self, probabilities: "Tensor") -> "Tensor":
        return probabilities.argmax(-1)

    def compute_confidences(self, probabilities: Probabilities, decisions: Labels) -> Probabilities:
        return probabilities[np.arange(len(decisions)), decisions]

    def list_explained_classes(
        self, probabilities: Probabilities, decisions: Labels
    ) -> list[list[int]]:
        return [[decision] for decision in decisions.tolist()]

    def compute_evidence(self, logits: "Tensor") -> "Tensor":
        """The margin over the mean, since softmax ignores what all logits have in common."""
        return logits - logits.mean(-1, keepdim=True)

    def get_primary_classes(self, labels: Labels) -> Labels:
        return labels

    def count_correct(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        return (logits.argmax(-1) == targets).sum()
