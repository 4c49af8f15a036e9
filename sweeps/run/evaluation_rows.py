"""Select the images that a model is scored on, and build its row of `evaluations`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from analysis.evaluations import UNRELATED_IDS_ADVICE
from datasets_bd import Dataset, ProgressCallback
from datasets_bd.errors import format_truncated_list
from datasets_bd.store.label_text import BACKGROUND
from sweeps.errors import SweepError
from sweeps.run.prediction_files import (
    ModelOutputs,
    PredictionFile,
    match_classes,
    select_class_columns,
)
from sweeps.run.seen_images import SeenImages
from sweeps.run.tables import Row
from trainables.metrics import NO_CLASS, compute_score
from trainables.specs.cell import IndexArray
from trainables.tasks import TaskKind

if TYPE_CHECKING:
    from trainables.inference.classifier import Classifier

SELECTION_COLUMNS = ("samples", "unknown_samples", "copies", "shared_ids")


@dataclass(frozen=True, eq=False)
class SourceScorer:
    """Scores models on one labelled source, in terms of one list of classes."""

    source: Dataset
    classes: Sequence[str]
    task_kind: TaskKind
    """That of the models. A multi-label model takes a source of either kind."""
    bit_depth: int | None
    keeps_probabilities: bool
    progress: ProgressCallback

    def __post_init__(self) -> None:
        if (self.task_kind, self.source.task_kind) == ("multiclass", "multilabel"):
            raise SweepError(
                f"{self.source.name} has several labels on an image, and the model predicts one "
                "class. Read it as two classes with --positive NAME, or give a multi-label model."
            )
        if (match_classes(self.source.classes, self.classes) == NO_CLASS).all():
            raise SweepError(
                f"{self.source.name} has the classes {format_truncated_list(self.source.classes)}, "
                f"and the model knows {format_truncated_list(self.classes)}. Rename them to match, "
                "or read it with --positive or --label-column."
            )

    @cached_property
    def targets(self) -> IndexArray:
        """The source's labels in the array form of the models' task."""
        labels, names = self.source.labels, self.source.classes
        if self.task_kind == "multiclass":
            return match_classes(names, self.classes)[labels]
        if self.source.task_kind == "multiclass":
            labels = np.eye(len(names), dtype=np.int64)[labels]
        return select_class_columns(labels, names, self.classes)

    @property
    def notes(self) -> list[str]:
        """How the source's labels were converted for multi-label models."""
        if self.task_kind == "multiclass":
            return []
        source, notes = self.source, []
        indices = match_classes(source.classes, self.classes)
        ignored = [name for name, i in zip(source.classes, indices, strict=True) if i == NO_CLASS]
        if source.task_kind == "multiclass":
            ignored = [name for name in ignored if name != BACKGROUND]
            notes.append(
                f"No image of {source.name} has several labels, so every label that it does not "
                "list for an image counts as absent."
            )
        if ignored:
            notes.append(
                f"Ignored, as labels that the model lacks: {format_truncated_list(ignored)}."
            )
        return notes

    def select_images(self, model_name: str, seen: SeenImages | None) -> Row:
        """Return the `SELECTION_COLUMNS`. `seen` is None if the training images are unknown."""
        is_original = self.source.manifest.get_int_column("derived") == 0
        is_copy = is_original & (seen.mask if seen else False)
        is_scored, is_known = is_original & ~is_copy, np.ones_like(is_original)
        if self.task_kind == "multiclass":  # a multi-label model can score any image
            is_known = self.targets != NO_CLASS
        if not (is_scored & is_known).any():
            raise SweepError(
                f"All {is_copy.sum():,} usable images of {self.source.name} are in a group with "
                f"images that {model_name} was trained or validated on. Give images that it has "
                "not seen." + (f" {UNRELATED_IDS_ADVICE}" if seen and seen.by_id_only.any() else "")
            )
        return {
            "samples": np.flatnonzero(is_scored & is_known).tolist(),
            "unknown_samples": np.flatnonzero(is_scored & ~is_known).tolist(),
            "copies": int(is_copy.sum()) if seen else None,
            "shared_ids": int((is_copy & seen.by_id_only).sum()) if seen else None,
        }

    def score_model(self, model: "Classifier | PredictionFile", name: str, selection: Row) -> Row:
        """Score the images of `selection`, which has the `SELECTION_COLUMNS`."""
        known, unknown = (np.array(selection[c], np.int64) for c in ("samples", "unknown_samples"))
        rows, count = np.append(known, unknown), len(known)
        if isinstance(model, PredictionFile):
            paths = self.source.manifest.table["path"].to_pylist()
            outputs, calibration = (
                model.get_outputs(paths, rows, self.classes, self.source.classes, self.task_kind),
                None,
            )
        else:
            outputs, calibration = self._run_classifier(model, name, rows), model.calibration
        truth, groups = self.targets[known], self.source.manifest.get_int_column("group")
        probabilities = outputs.probabilities if self.keeps_probabilities else None
        return {column: selection[column] for column in SELECTION_COLUMNS} | {
            "source": self.source.name,
            "version": self.source.content_hash,
            "model": name,
            "calibration": calibration and calibration.model_dump_json(),
            "images": count,
            "accuracy": compute_score("accuracy", truth, outputs.predicted[:count]),
            "unknown": len(unknown),
            "unknown_classes": [
                self.source.classes[i] for i in np.unique(self.source.labels[unknown])
            ],
            "unknown_groups": groups[unknown].tolist(),
            "classes": list(self.classes),
            "task": self.task_kind,
            "groups": groups[known].tolist(),
            "truth": truth.ravel().tolist(),
            "predicted": outputs.predicted[:count].ravel().tolist(),
            "probabilities": None if probabilities is None else probabilities[:count].tolist(),
            "flagged": None if outputs.flagged is None else outputs.flagged.tolist(),
        }

    def _run_classifier(self, model: "Classifier", name: str, rows: IndexArray) -> ModelOutputs:
        """An exported model may have other classes, or another order of them."""
        if model.task.kind != self.task_kind:
            raise SweepError(
                f"{name} is a {model.task.kind} model, and the first model is {self.task_kind}. "
                "Evaluate each alone."
            )
        indices = match_classes(model.classes, self.classes)
        if (indices == NO_CLASS).all():
            raise SweepError(
                f"{name} has the classes {format_truncated_list(model.classes)}, and none of "
                f"{format_truncated_list(self.classes)}. Give a model of the same classes."
            )
        predictions = model.predict_dataset(
            self.source, rows, f"Scoring {name}", self.progress, self.bit_depth
        )
        probabilities = select_class_columns(predictions.probabilities, model.classes, self.classes)
        if self.task_kind == "multilabel":
            decisions = select_class_columns(predictions.decisions, model.classes, self.classes)
        else:
            decisions = indices[predictions.decisions]
        return ModelOutputs(decisions, probabilities, predictions.unknown)
