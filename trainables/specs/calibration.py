"""A model's operating point: a temperature, and a decision rule chosen for a target.

`scale_probabilities` and `compute_decision_scores` take NumPy arrays or tensors and use only
arithmetic and comparisons, so they can be traced into an ONNX graph.
"""

from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from trainables.metrics import Probabilities
from trainables.tasks import Task, TaskKind, get_task

if TYPE_CHECKING:
    from torch import Tensor

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.1, 20.0

type _Rate = Annotated[float, Field(gt=0, lt=1)]


class CalibrationTarget(BaseModel):
    """The arguments of `calibrate`. With none set, only the temperature is fitted."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    class_name: str | None = None
    min_recall: _Rate | None = None
    min_precision: _Rate | None = None
    confidence: _Rate | None = None
    """The probability with which the threshold meets `min_recall` or `min_precision`."""
    metric: str | None = None

    def __str__(self) -> str:
        if self.min_recall is not None:
            return f"recall of {self.class_name} at least {self.min_recall:g}"
        if self.min_precision is not None:
            return f"precision of {self.class_name} at least {self.min_precision:g}"
        return f"the highest {self.metric}" if self.metric else "the lowest log loss"


class Calibration(BaseModel):
    """Serialise it with `model_dump_json`, and parse it with `model_validate_json`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    classes: tuple[str, ...]
    temperature: float = Field(default=1, ge=MIN_TEMPERATURE, le=MAX_TEMPERATURE)
    threshold: float | None = Field(default=None, ge=0, le=1)
    """`target.class_name` is predicted if and only if its scaled probability is at least this."""
    class_weights: tuple[Annotated[float, Field(gt=0, le=1)], ...] | None = None
    """Factors for the scaled probabilities. The class with the largest product is predicted."""
    target: CalibrationTarget = CalibrationTarget()
    thresholds: tuple[Annotated[float, Field(ge=0, le=1)], ...] | None = None
    """Only for a multi-label model, and then the whole decision rule: one for each label."""
    other_targets: tuple[CalibrationTarget, ...] = ()
    """The targets of other labels, from earlier calls, which `thresholds` also meet."""

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if self.threshold is not None and self.target.class_name not in self.classes:
            raise ValueError("threshold requires a target.class_name that is in classes")
        for name in ("class_weights", "thresholds"):
            if (values := getattr(self, name)) is not None and len(values) != len(self.classes):
                raise ValueError(f"{name} must have one value for each of classes")
        if self.thresholds and (self.class_weights or self.threshold is not None):
            raise ValueError("thresholds cannot be combined with threshold or class_weights")
        return self

    @property
    def task(self) -> Task:
        """It decides on the result of `compute_decision_scores`."""
        kind: TaskKind = "multilabel" if self.thresholds else "multiclass"
        return get_task(len(self.classes), kind, self.thresholds)

    def __str__(self) -> str:
        parts = [f"temperature {self.temperature:.3g}"]
        if self.threshold is not None:
            parts.append(f"threshold {self.threshold:.4g}")
        if self.thresholds and self.target.class_name in self.classes:
            threshold = self.thresholds[self.classes.index(self.target.class_name)]
            parts.append(f"threshold {threshold:.4g}")
        elif self.thresholds:
            parts.append("a threshold for each label")
        if self.class_weights is not None:
            parts.append("class weights")
        text = f"{' and '.join(parts)}, for {self.target}"
        return "; ".join([text, *(f"also for {target}" for target in self.other_targets)])

    def scale_probabilities[T: "Probabilities | Tensor"](self, probabilities: T) -> T:
        """Apply the temperature. The result equals the activation of logits / temperature."""
        return self.task.scale_probabilities(probabilities, self.temperature)

    def compute_decision_scores[T: "Probabilities | Tensor"](self, scaled: T) -> T:
        """Map the result of `scale_probabilities` to the scores that `task` decides on."""
        scores: Any = scaled
        if self.class_weights is not None:
            scores = scores * _create_array_like(scaled, self.class_weights)
        if self.threshold is not None:
            # Scores are in [0, 1], so adding 2 or -2 puts the target class first or last.
            is_target = [float(name == self.target.class_name) for name in self.classes]
            mask = _create_array_like(scaled, tuple(is_target))
            scores = scores + 4 * mask * (scaled >= self.threshold) - 2 * mask
        decision_scores: T = scores
        return decision_scores

    def predict_labels(self, scaled: Probabilities) -> NDArray[np.int64]:
        """Return the decision for each row of the result of `scale_probabilities`."""
        return self.task.predict_labels(self.compute_decision_scores(scaled))


def _create_array_like(template: "Probabilities | Tensor", values: tuple[float, ...]) -> Any:
    if isinstance(template, np.ndarray):
        return np.array(values, template.dtype)
    return template.new_tensor(values)
