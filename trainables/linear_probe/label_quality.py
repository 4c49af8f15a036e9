"""Detect likely label errors and outlier images from frozen features."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from trainables.linear_probe.solver import predict_out_of_fold
from trainables.specs.cell import IndexArray
from trainables.tasks import get_task

Float64Array = NDArray[np.float64]

_SUSPECT_RATIO = 0.25
"""A label is suspect if its probability is below this fraction of the top class's."""
_DISAGREEMENT_ODDS, _AGREEMENT_ODDS = 20.0, 5.0
"""The prior odds from duplicates' labels: for each vote if they disagree, else once.

Agreement has little weight, since duplicates that were made after labelling share a wrong label.
"""
_NEIGHBOUR_COUNT = 5


def estimate_class_probabilities(
    features: Tensor,
    labels: IndexArray,
    groups: IndexArray,
    duplicate_ids: IndexArray,
    class_count: int,
) -> Float64Array:
    """Return each image's class probabilities, from probes fitted without its group.

    Wrong labels bias the first probe, so a second is fitted on the corrected labels. Images with
    the same value in `duplicate_ids` are duplicates, so their evidence is averaged.

    The last axis of the result is the values that an entry of `labels` can have. For a 0/1 matrix
    of `labels` it is therefore [images, classes, 2], with each class absent and present.
    """
    is_multilabel = labels.ndim == 2
    task = get_task(class_count, "multilabel" if is_multilabel else "multiclass")
    one_hot = np.eye(2 if is_multilabel else class_count)[labels]
    duplicate_ids = np.unique(duplicate_ids, return_inverse=True)[1]

    def sum_over_duplicates(values: Float64Array) -> Float64Array:
        sums = np.zeros_like(one_hot)
        np.add.at(sums, duplicate_ids, values)
        return sums[duplicate_ids]

    votes = sum_over_duplicates(one_hot)
    duplicate_counts, max_votes = votes.sum(-1, keepdims=True), votes.max(-1, keepdims=True)
    prior = np.where(
        max_votes == duplicate_counts,
        one_hot * (duplicate_counts > 1) * np.log(_AGREEMENT_ODDS),
        (votes - max_votes).clip(-3) * np.log(_DISAGREEMENT_ODDS),
    )

    def compute_log_evidence(training_labels: IndexArray) -> Float64Array:
        probabilities = predict_out_of_fold(features, training_labels, groups, task).astype(float)
        if is_multilabel:
            probabilities = np.stack([1 - probabilities, probabilities], axis=-1)
        log_evidence: Float64Array = (
            sum_over_duplicates(np.log(probabilities.clip(1e-12))) / duplicate_counts + prior
        )
        return log_evidence

    first_pass = compute_log_evidence(labels)
    is_suspect = (first_pass * one_hot).sum(-1) < first_pass.max(-1) + np.log(_SUSPECT_RATIO)
    second_pass = (
        compute_log_evidence(np.where(is_suspect, first_pass.argmax(-1), labels))
        if is_suspect.any()
        else first_pass
    )
    return torch.from_numpy((first_pass + second_pass) / 2).softmax(-1).numpy()


def suggest_labels(probabilities: Float64Array, labels: IndexArray) -> IndexArray:
    """Return `labels`, changed where the result of `estimate_class_probabilities` disputes them.

    A class of a multi-label image changes only if it is suspect. Each class is a chance of a false
    alarm, and at even odds a fifth of the images of a real dataset of seven classes were listed.
    """
    suggested: IndexArray = probabilities.argmax(-1)
    if labels.ndim == 1:
        return suggested
    is_confident = probabilities.min(-1) < _SUSPECT_RATIO * probabilities.max(-1)
    return np.where(is_confident, suggested, labels)


def compute_outlier_scores(features: Tensor, groups: IndexArray) -> Float64Array:
    """Return each image's distance to its neighbours in other groups, as a robust z-score."""
    normalised, group = F.normalize(features.float()), torch.from_numpy(groups)
    distances = []
    for start in range(0, len(normalised), 512):
        rows = slice(start, start + 512)
        similarity = (normalised[rows] @ normalised.T).masked_fill_(group[rows, None] == group, -1)
        distances.append(1 - similarity.topk(min(_NEIGHBOUR_COUNT, len(normalised))).values.mean(1))
    distance = torch.cat(distances).double()
    deviation = distance - distance.median()
    return (deviation / (1.4826 * deviation.abs().median()).clamp(min=1e-6)).numpy()
