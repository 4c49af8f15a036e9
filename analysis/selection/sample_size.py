"""Estimate the seeds or images needed to distinguish two models, if their difference is real.

The variance of a paired difference has three parts: one that only more images reduce, one that only
more seeds reduce, and one that either reduces, from the images on which a model's seeds disagree.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from analysis.results.pooling import PooledPredictions
from analysis.statistics.intervals import (
    ALPHA,
    VarianceComponents,
    compute_degrees_of_freedom,
    compute_paired_variance,
)
from trainables.metrics import Metric

POWER = 0.8
MAX_SEEDS, MAX_IMAGE_FACTOR = 20, 100
MAX_GROUPS = 10_000
"""A small split may grow to this many groups, even if that exceeds `MAX_IMAGE_FACTOR`."""
_IMAGE_FACTORS = np.geomspace(1, MAX_GROUPS, 189)[1:]  # steps of 5%


@dataclass(frozen=True)
class SampleSizeEstimate:
    seed_count: int
    """The seeds per model. It equals the current count if more seeds would not help."""
    image_factor: float
    """The required held-out images, as a multiple of the current count."""


def estimate_sample_size(
    a: PooledPredictions,
    b: PooledPredictions,
    metric: Metric,
    test_count: int = 1,
    effect_size: float | None = None,
) -> SampleSizeEstimate | None:
    """Return the sample size at which a test detects `effect_size` with probability `POWER`.

    Return None if `MAX_SEEDS`, and the larger of `MAX_IMAGE_FACTOR` and `MAX_GROUPS`, are not
    enough. More seeds are preferred, because they need no labelling. The 5% level is divided among
    `test_count` tests. `effect_size` defaults to the observed difference. With one seed the seed
    variance is unknown, so only the image count is estimated.
    """
    models = [
        VarianceComponents.from_predictions(
            pooled.truth, pooled.get_outputs(metric), pooled.groups, metric
        )
        for pooled in (a, b)
    ]
    observed_gap = abs(models[0].score - models[1].score)
    effect_size = observed_gap if effect_size is None else abs(effect_size)
    if len(models[0].weight) < 2:
        return None
    measured_variance, pseudo_variance = compute_paired_variance(
        a.truth, a.get_outputs(metric), b.get_outputs(metric), a.groups, *models
    )
    if effect_size > observed_gap:
        # A gap implies disagreement on that fraction of images, even if a small split shows none.
        min_variance = effect_size * (1 - effect_size) * models[0].typical_weight
        measured_variance = max(measured_variance, min_variance)
    image_variance = max(measured_variance - sum(model.disagreement for model in models), 0)
    current_seeds = min(model.seeds for model in models)

    def has_enough_power(seeds: int, image_factor: float) -> bool:
        scaled = [_scale_to_seed_count(model, seeds) for model in models]
        variance = (image_variance + sum(model.disagreement for model in scaled)) / image_factor
        variance += pseudo_variance / image_factor**2 + sum(
            model.excess_variance for model in scaled
        )
        dof = compute_degrees_of_freedom(variance, *scaled)
        margin = stdtrit(dof, 1 - ALPHA / 2 / test_count) + stdtrit(dof, POWER)
        return bool(margin * variance**0.5 <= effect_size)

    seed_counts = (
        range(current_seeds, max(current_seeds, MAX_SEEDS) + 1)
        if current_seeds > 1
        else [current_seeds]
    )
    if seeds := next((count for count in seed_counts[1:] if has_enough_power(count, 1)), None):
        return SampleSizeEstimate(seeds, 1)
    max_factor = max(MAX_IMAGE_FACTOR, MAX_GROUPS / len(models[0].weight))
    image_factors = _IMAGE_FACTORS[max_factor >= _IMAGE_FACTORS]
    factors = {
        n: next((float(t) for t in image_factors if has_enough_power(n, t)), np.inf)
        for n in seed_counts
    }
    # Choose the smallest seed count that needs at most twice the minimum image count.
    seeds = next(count for count in seed_counts if factors[count] <= 2 * min(factors.values()))
    return SampleSizeEstimate(seeds, factors[seeds]) if factors[seeds] <= max_factor else None


def _scale_to_seed_count(model: VarianceComponents, seeds: int) -> VarianceComponents:
    scale = model.seeds / max(seeds, model.seeds)
    return replace(
        model,
        seeds=max(seeds, model.seeds),
        between_seeds=model.between_seeds * scale,
        disagreement=model.disagreement * scale,
    )
