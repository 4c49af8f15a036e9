"""Find the images of a dataset whose label or quality needs review, with the reason for each."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from analysis.label_review import LabelIssue
from datasets_bd import Dataset, ProgressCallback
from datasets_bd.label_review.apply import list_review_images
from datasets_bd.label_review.decisions import spell_empty_label
from datasets_bd.label_review.image_quality import find_blank_and_blurred
from datasets_bd.splitting.label_arrays import compute_label_ids, has_class
from sweeps.errors import SweepError
from trainables.artifacts import weights
from trainables.artifacts.image_array import ImageArray
from trainables.devices.device import Device
from trainables.features.extractor import FeatureExtractor
from trainables.linear_probe.label_quality import (
    Float64Array,
    compute_outlier_scores,
    estimate_class_probabilities,
    suggest_labels,
)
from trainables.specs.cell import IndexArray
from trainables.specs.model import ModelDefinition
from trainables.specs.recipe import Recipe
from trainables.tasks import get_task

_MIN_GROUPS_PER_CLASS = 3
"""With fewer groups in a class, a leave-one-group-out probe has too little training data."""
_OUTLIER_THRESHOLD = 6
"""Three real datasets scored at most 5.2, and 11 of 12 images from another scored higher."""
_TYPICAL_IMAGE_COUNT = 4


@dataclass(frozen=True)
class LabelAnalysis:
    image_count: int
    issues: dict[int, LabelIssue]
    """By manifest row, highest score first."""
    typical_rows: dict[str, IndexArray]
    """By class, a few rows on which the probe is most confident."""
    skipped_classes: list[str]
    """The classes with too few groups for their labels to be checked."""
    confirmed_count: int
    """The number of issues omitted because the user confirmed or corrected the label."""


def find_label_issues(
    dataset: Dataset, model: ModelDefinition, size: int, progress: ProgressCallback
) -> LabelAnalysis:
    """Derived images are not checked: one is used only if it has its original's label."""
    rows = np.flatnonzero(dataset.manifest.get_int_column("derived") == 0)  # they come first
    labels, groups = dataset.labels[rows], dataset.manifest.get_int_column("group")[rows]
    classes, duplicate_ids = dataset.classes, dataset.manifest.get_duplicate_ids()[rows]
    class_masks = [has_class(labels, index) for index in range(len(classes))]
    is_checkable = np.array([len(set(groups[m])) >= _MIN_GROUPS_PER_CLASS for m in class_masks])
    if is_checkable.sum() < 2:
        raise SweepError(
            f"'{dataset.name}' is too small to check. It needs two classes with at least "
            f"{_MIN_GROUPS_PER_CLASS} distinct images each."
        )
    features = compute_dataset_features(dataset, rows, model, size, progress)
    blank, blurred = find_blank_and_blurred(
        np.load(dataset.pixels(size), mmap_mode="r"), rows, progress
    )
    progress("Checking the labels", 0, None)
    probabilities = estimate_class_probabilities(
        features, labels, groups, duplicate_ids, len(classes)
    )
    outlier_scores = compute_outlier_scores(features, groups)
    suggested, error_probabilities = _compare_labels(labels, probabilities, is_checkable)
    is_disputed = (suggested != labels).reshape(len(rows), -1).any(axis=1)
    lacks_class = is_disputed & (labels.ndim == 2 and (suggested >= labels).all(axis=1))
    label_ids = compute_label_ids(labels)
    has_conflicting_labels = np.isin(
        duplicate_ids, duplicate_ids[label_ids != label_ids[duplicate_ids]]
    )
    images = list_review_images(dataset)
    votes = [dataset.record.disagreements.get(images[row].path, "") for row in rows]

    # An image gets the first reason that applies, and at least that reason's score.
    reasons = {
        "blank image": (blank, 1.0),
        "copies under two labels": (has_conflicting_labels, 0.0),
        "badly blurred": (blurred, 0.5),
        "outlier": (outlier_scores > _OUTLIER_THRESHOLD, 0.5),
        "likely wrong label": (is_disputed & ~lacks_class, 0.0),
        "likely missing label": (lacks_class, 0.0),
        "annotators disagree": (np.array(votes) != "", 0.0),
    }
    applies = np.stack([mask for mask, _ in reasons.values()])
    min_scores = np.array([min_score for _, min_score in reasons.values()])
    scores = np.maximum(error_probabilities, (applies * min_scores[:, None]).max(axis=0))
    is_flagged, task = applies.any(axis=0), get_task(len(classes), dataset.task_kind)
    label_texts, suggestions = (task.format_labels(array, classes) for array in (labels, suggested))
    flagged_rows = [row for row in rows[is_flagged].tolist() if not images[row].confirmed]
    issues = {
        row: LabelIssue(
            id=images[row].id,
            path=images[row].path,
            label=label_texts[row],
            suggested=(suggestions[row] or spell_empty_label(classes))
            if is_disputed[row] and not blank[row]
            else "",
            reason=[*reasons][applies[:, row].argmax()],
            score=float(scores[row]),
            votes=votes[row],
        )
        for row in sorted(flagged_rows, key=lambda row: (-scores[row], row))
    }
    # An image with fewer classes shows better what each of them looks like.
    typical_order = np.lexsort((error_probabilities, np.sum(class_masks, axis=0)))
    typical_rows = {
        name: _select_typical_rows(typical_order[(mask & ~is_flagged)[typical_order]], groups)
        for name, mask in zip(classes, class_masks, strict=True)
    }
    skipped_classes = [
        name
        for name, has_enough_groups in zip(classes, is_checkable, strict=True)
        if not has_enough_groups
    ]
    return LabelAnalysis(
        len(rows), issues, typical_rows, skipped_classes, int(is_flagged.sum()) - len(flagged_rows)
    )


def compute_dataset_features(
    dataset: Dataset,
    rows: IndexArray,
    model: ModelDefinition,
    size: int,
    progress: ProgressCallback,
) -> Tensor:
    """Extract features through training's feature store, on a GPU if there is one."""
    if model.weights:
        progress(f"Loading the weights of {model.name}", 0, None)
        model = replace(model, weights=weights.fetch_weights(model.name, model.weights))
    recipe = Recipe(image_size=size)
    device = Device.from_settings(gpu=True, precision=recipe.precision)
    extractor = FeatureExtractor(model, len(dataset.classes), size, device)
    images = ImageArray.from_dataset(dataset, size, recipe.fit, progress)
    description = f"Computing the features of {model.name}"
    return extractor.load_features(images, rows, description, progress)


def _compare_labels(
    labels: IndexArray, probabilities: Float64Array, is_checkable: NDArray[np.bool_]
) -> tuple[IndexArray, Float64Array]:
    """Return the suggested labels, and the probability of each image's most likely error."""
    is_checked = is_checkable if labels.ndim == 2 else is_checkable[labels]
    errors = 1 - np.take_along_axis(probabilities, labels[..., None], axis=-1)[..., 0]
    return (
        np.where(is_checked, suggest_labels(probabilities, labels), labels),
        np.where(is_checked, errors, 0).reshape(len(labels), -1).max(axis=1),
    )


def _select_typical_rows(rows: IndexArray, groups: IndexArray) -> IndexArray:
    """Return the first few of `rows`, at most one from each group."""
    return rows[np.sort(np.unique(groups[rows], return_index=True)[1])[:_TYPICAL_IMAGE_COUNT]]
