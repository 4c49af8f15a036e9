"""Score how far an image's features are from those of every class.

The score is the Mahalanobis distance of the L2-normalised features to the nearest class mean, with
one covariance for all classes. The covariance keeps its principal components, and replaces the
other eigenvalues by their mean (probabilistic PCA), so its size is linear in the feature count.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainables.specs.cell import IndexArray

FALSE_ALARM_RATE = 0.05
"""The fraction of held-out images whose novelty exceeds 1."""
MAX_COMPONENTS = 128
_MIN_VARIANCE = 1e-9


class NoveltyDetector(nn.Module):
    """Maps [images, features] to each image's distance, as a multiple of the threshold."""

    centre: Tensor
    components: Tensor
    """[features, k]: principal axes, scaled so that subtracting the projection whitens them."""
    class_means: Tensor
    """[classes, features], whitened."""
    threshold: Tensor

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("centre", "components", "class_means", "threshold"):
            self.register_buffer(name, state[name].float().contiguous())

    def whiten_features(self, features: Tensor) -> Tensor:
        centred = F.normalize(features, dim=1) - self.centre
        return centred - centred @ self.components @ self.components.T

    def forward(self, features: Tensor) -> Tensor:
        whitened, means = self.whiten_features(features), self.class_means
        nearest = ((means * means).sum(1) - 2 * whitened @ means.T).amin(1)
        return ((whitened * whitened).sum(1) + nearest).clamp(min=0).sqrt() / self.threshold


def fit_detector(
    features: Tensor, labels: IndexArray, fit_mask: np.ndarray, folds: IndexArray
) -> NoveltyDetector:
    """Fit on the images in `fit_mask`, and set the threshold on those with a fold of 0 or more.

    Each fold is scored by a detector that was fitted without it.
    """
    fold_masks = [folds == fold for fold in np.unique(folds[folds >= 0])]
    # Distances shrink as the rank grows, so all fits share the rank that the smallest supports.
    min_image_count = min(int((fit_mask & ~mask).sum()) for mask in fold_masks)
    degrees_of_freedom = max(0, min_image_count - len(np.unique(labels)))
    rank = min(MAX_COMPONENTS, degrees_of_freedom // 2, features.shape[1] // 2)

    def fit_subset(mask: np.ndarray) -> NoveltyDetector:
        return _fit_gaussians(features[torch.from_numpy(mask)], labels[mask], rank)

    distances = [
        fit_subset(fit_mask & ~mask)(features[torch.from_numpy(mask)]) for mask in fold_masks
    ]
    detector = fit_subset(fit_mask)
    detector.threshold.fill_(max(select_threshold(torch.cat(distances).numpy()), 1e-4))
    return detector


def select_threshold(scores: np.ndarray) -> float:
    """The conformal quantile, which a new score exceeds at a rate of at most `FALSE_ALARM_RATE`.

    With fewer than 19 scores it is their maximum, and the rate is 1 / (count + 1).
    """
    rank = math.ceil((len(scores) + 1) * (1 - FALSE_ALARM_RATE))
    return float(np.sort(scores)[min(rank, len(scores)) - 1])


def _fit_gaussians(features: Tensor, labels: IndexArray, rank: int) -> NoveltyDetector:
    """The threshold is 1. Distances are in units of the features, and so comparable across fits."""
    normalised = F.normalize(features, dim=1)
    present, indices = np.unique(labels, return_inverse=True)
    class_masks = torch.from_numpy(labels == present[:, None])
    means = torch.stack([normalised[mask].mean(0) for mask in class_masks])
    residuals, centre = normalised - means[indices], normalised.mean(0)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _, singular_values, axes = torch.svd_lowrank(residuals, max(rank, 1), niter=3)
    variances = singular_values.square().clamp(min=_MIN_VARIANCE)
    residual_variance = (residuals.square().sum() - variances.sum()) / (len(centre) - rank)
    scales = (residual_variance.clamp(min=_MIN_VARIANCE) / variances).clamp(max=1).sqrt()
    components = axes * (1 - scales).sqrt() * (rank > 0)
    centred_means = means - centre
    return NoveltyDetector(
        {
            "centre": centre,
            "components": components,
            "class_means": centred_means - centred_means @ components @ components.T,
            "threshold": torch.tensor(1),
        }
    )
