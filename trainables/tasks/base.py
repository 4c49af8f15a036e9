"""The interface between a task and the code that trains, scores and runs networks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from datasets_bd.options import TaskKind
from trainables.metrics import (
    METRICS,
    PROBABILITY_METRICS,
    Labels,
    Metric,
    Probabilities,
    compute_log_loss,
    compute_score,
)

if TYPE_CHECKING:
    from torch import Tensor


class TrainingObjective(Protocol):
    """The methods of `Task` that a training step calls."""

    def compute_training_loss(
        self,
        logits: "Tensor",
        targets: "Tensor",
        class_weights: "Tensor | None",
        label_smoothing: float,
    ) -> "Tensor": ...

    def count_correct(self, logits: "Tensor", targets: "Tensor") -> "Tensor": ...


@dataclass(frozen=True)
class Task(ABC):
    """Owns the targets, the loss, the activation, the decision rule and the metrics.

    Classes are on the last axis of logits and probabilities. No tensor method may synchronise
    with the device, since the training step is captured in a CUDA graph. Tensor methods import
    torch on demand, since reports use the decision rule.
    """

    kind: ClassVar[TaskKind]
    default_metric: ClassVar[Metric]
    """Selects the epoch and the winner, unless the user sets another metric."""
    rule_description: ClassVar[str]
    """The uncalibrated decision rule, as the predicate of a sentence about a model."""

    class_count: int
    thresholds: tuple[float, ...] | None = field(default=None, init=False)
    """The decision threshold of each label, if the task has any and they are fitted."""

    @abstractmethod
    def encode_labels(self, texts: Iterable[str], classes: Sequence[str]) -> NDArray[np.int64]:
        """Convert each image's label from text. A name outside `classes` raises `ValueError`."""

    @abstractmethod
    def format_labels(self, labels: Labels, classes: Sequence[str]) -> list[str]:
        """Return each image's label as text. It is the inverse of `encode_labels`."""

    @abstractmethod
    def build_targets(self, labels: Labels) -> "Tensor":
        """Return one target for each image, on the CPU."""

    @abstractmethod
    def compute_class_weights(self, labels: Labels) -> "Tensor":
        """Return the float32 weights that balance the classes of `labels`."""

    @abstractmethod
    def compute_initial_bias(self, labels: Labels) -> "Tensor | None":
        """Return the bias that an untrained last layer starts from, or None to keep its own."""

    @abstractmethod
    def get_sample_weights(self, targets: "Tensor", class_weights: "Tensor") -> "Tensor":
        """Look up the weight of each target, in a shape that broadcasts to [images, classes]."""

    @abstractmethod
    def compute_loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        """Return the mean unweighted loss that is reported for held-out images."""

    @abstractmethod
    def compute_training_loss(
        self,
        logits: "Tensor",
        targets: "Tensor",
        class_weights: "Tensor | None",
        label_smoothing: float,
    ) -> "Tensor":
        """Return the mean loss of a training batch."""

    @abstractmethod
    def compute_divergences(self, logits: "Tensor", teacher_logits: "Tensor") -> "Tensor":
        """Return the KL divergences from the teacher, in the shape of `get_sample_weights`."""

    @abstractmethod
    def compute_probe_loss(
        self, logits: "Tensor", targets: "Tensor", sample_weights: "Tensor"
    ) -> tuple["Tensor", "Tensor"]:
        """Return the weighted float64 sum of the loss, and its gradient in `logits`.

        `logits` is [images, regressions, classes], and `sample_weights` broadcasts to that.
        """

    @abstractmethod
    def apply_activation(self, logits: "Tensor") -> "Tensor":
        """Convert logits to probabilities."""

    @abstractmethod
    def invert_activation(self, probabilities: "Tensor") -> "Tensor":
        """Convert probabilities to finite logits."""

    @abstractmethod
    def scale_probabilities[T: "Probabilities | Tensor"](
        self, probabilities: T, temperature: float
    ) -> T:
        """Return the activation of logits / `temperature`, by arithmetic that ONNX can trace."""

    @abstractmethod
    def fit_thresholds(self, labels: Labels, probabilities: Probabilities) -> Self:
        """Return this task with its decision rule fitted to held-out predictions."""

    @abstractmethod
    def predict_labels(self, probabilities: Probabilities) -> NDArray[np.int64]:
        """Apply the decision rule."""

    @abstractmethod
    def compute_decisions(self, probabilities: "Tensor") -> "Tensor":
        """The same as `predict_labels`, for an exported graph."""

    @abstractmethod
    def compute_confidences(self, probabilities: Probabilities, decisions: Labels) -> Probabilities:
        """Return the probability of each image's decision."""

    @abstractmethod
    def list_explained_classes(
        self, probabilities: Probabilities, decisions: Labels
    ) -> list[list[int]]:
        """Return the classes that get an activation map, at least one for each image."""

    @abstractmethod
    def compute_evidence(self, logits: "Tensor") -> "Tensor":
        """Return the score of each class that its activation map explains."""

    @abstractmethod
    def get_primary_classes(self, labels: Labels) -> Labels:
        """Return one non-negative index for each image, which groups images that look alike."""

    @abstractmethod
    def count_correct(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        """Count the images that the decision rule gets right, on the device of `logits`."""

    def compute_metric(self, metric: Metric, labels: Labels, probabilities: Probabilities) -> float:
        """Score the probabilities, or the decisions that they give, as `metric` requires."""
        if metric in PROBABILITY_METRICS:
            return compute_score(metric, labels, probabilities)
        return compute_score(metric, labels, self.predict_labels(probabilities))

    def compute_validation_scores(
        self, labels: Labels, probabilities: Probabilities
    ) -> dict[str, float]:
        """Return every score that can select a winner, by its column name in `results`."""
        scores = {
            f"val_{name}": self.compute_metric(name, labels, probabilities) for name in METRICS
        }
        return scores | {"val_log_loss": compute_log_loss(labels, probabilities)}

    @staticmethod
    def _find_class_indices(names: Iterable[str], classes: Sequence[str]) -> NDArray[np.int64]:
        indices = {name: index for index, name in enumerate(classes)}
        try:
            return np.array([indices[name] for name in names], np.int64)
        except KeyError as error:
            raise ValueError(f"{error} is not one of the classes {list(classes)}") from None
