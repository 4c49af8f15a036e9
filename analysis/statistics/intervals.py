"""95% confidence intervals and paired tests whose sampling units are image groups and seeds.

The variance between groups comes from a leave-one-group-out jackknife. With several seeds, the
variance between seeds is added, minus the part that the jackknife already includes. The computation
is deterministic, and its cost is linear in the number of predictions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from analysis.formatting.tabular import format_html_table
from analysis.formatting.text import format_points
from analysis.statistics.label_jackknife import LEAVE_OUT_FUNCTIONS, compute_group_influence
from analysis.statistics.labels import is_multilabel
from analysis.statistics.metrics import FloatArray, IntArray, ScoreInfluence, compute_influence
from trainables.metrics import Metric

ALPHA = 0.05
_QUANTILE = 1 - ALPHA / 2

type SeedOutputs = NDArray[Any]
"""Class indices as [seeds, images]. Probabilities and 0/1 decisions have an axis of classes too."""


@dataclass(frozen=True, repr=False)
class Estimate:
    """A value and its 95% interval, on a scale where 1 is 100%."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.1%} [{100 * self.low:.1f}, {100 * self.high:.1f}]"

    def __repr__(self) -> str:
        return f"<Estimate {self}>"

    def _repr_html_(self) -> str:
        return format_html_table(["Estimate [95% interval]"], [[self]])


@dataclass(frozen=True, repr=False)
class Difference(Estimate):
    """One model's score minus another's on the same images. The p-value is two-sided."""

    p_value: float
    split: str

    @property
    def verdict(self) -> Literal["better", "worse", "undecided"]:
        """How the first model compares: "undecided" if the interval includes zero."""
        return "better" if self.low > 0 else "worse" if self.high < 0 else "undecided"

    def __str__(self) -> str:
        estimate, low, high = map(format_points, (self.estimate, self.low, self.high))
        return f"{estimate} [{low}, {high}] points"

    def __repr__(self) -> str:
        return f"<Difference {self} on {self.split}, p={self.p_value:.2g}: {self.verdict}>"

    def _repr_html_(self) -> str:
        header = ["Difference [95% interval]", "Split", "p", "Verdict"]
        return format_html_table(header, [[self, self.split, f"{self.p_value:.2g}", self.verdict]])


def compute_score_interval(
    truth: IntArray, predicted: SeedOutputs, groups: IntArray, metric: Metric = "accuracy"
) -> Estimate:
    return compute_interval(VarianceComponents.from_predictions(truth, predicted, groups, metric))


def compute_interval(components: "VarianceComponents") -> Estimate:
    """Return Wilson's interval at the effective image count."""
    from scipy.special import stdtrit  # slow to import, and a repeated command does not need it

    p = components.score
    if len(components.weight) < 2:
        return Estimate(p, 0, 1)
    # A few errors cannot show whether errors cluster in groups, so a pseudo-count of half an
    # all-wrong group is added. With no errors at all, this counts each group as one image.
    group_weight, binomial = components.typical_weight, p * (1 - p)
    between_groups = _compute_jackknife_variance(components.effect, components.weight)
    inverse_sample_size = (between_groups + group_weight**2 / 2) / (binomial + group_weight / 2)
    t = stdtrit(components.group_dof, _QUANTILE)
    if components.excess_variance:
        inverse_sample_size += components.excess_variance / binomial
        # Cochran and Cox's weighted t. With few seeds, Satterthwaite's interval is too narrow.
        seed_fraction = components.excess_variance / (between_groups + components.excess_variance)
        t += seed_fraction * (stdtrit(components.seeds - 1, _QUANTILE) - t)
    k = t**2 * inverse_sample_size
    centre, half_width = (p + k / 2) / (1 + k), np.sqrt(k * binomial + k**2 / 4) / (1 + k)
    # Averaging over labels shrinks the variance but not the bias, so one end is extended by it.
    low = centre - half_width - max(components.bias, 0)
    high = centre + half_width - min(components.bias, 0)
    return Estimate(p, float(np.clip(low, 0, p)), float(np.clip(high, p, 1)))


def compute_paired_difference(
    truth: IntArray,
    a: SeedOutputs,
    b: SeedOutputs,
    groups: IntArray,
    split: str,
    metric: Metric = "accuracy",
) -> Difference:
    """Return the t interval and test for `a` minus `b`, each with one prediction row per seed."""
    from scipy.special import stdtr, stdtrit

    first, second = (
        VarianceComponents.from_predictions(truth, predicted, groups, metric)
        for predicted in (a, b)
    )
    difference = first.score - second.score
    if len(first.weight) < 2:
        return Difference(difference, -1, 1, 1, split)
    variance = sum(compute_paired_variance(truth, a, b, groups, first, second))
    variance += first.excess_variance + second.excess_variance
    dof, standard_error = compute_degrees_of_freedom(variance, first, second), variance**0.5
    half_width = float(stdtrit(dof, _QUANTILE)) * standard_error
    p_value = 2 * float(stdtr(dof, -abs(difference) / standard_error))
    return Difference(
        difference,
        max(difference - half_width, -1),
        min(difference + half_width, 1),
        p_value,
        split,
    )


def compute_paired_variance(
    truth: IntArray,
    a: SeedOutputs,
    b: SeedOutputs,
    groups: IntArray,
    first: "VarianceComponents",
    second: "VarianceComponents",
) -> tuple[float, float]:
    """Return the between-group variance of a difference, and a pseudo-count term to add to it.

    The term is half of one disagreement, so that a few disagreements are not significant and the
    interval has a non-zero width without any. The size of that disagreement is the mean of the
    observed ones and one whole group.
    """
    variance = _compute_jackknife_variance(first.effect - second.effect, first.weight)
    # Rankings and label sets disagree by degrees, so a group counts in proportion to its effect.
    if a.ndim == 3:
        disagreement_count = float((abs(first.effect - second.effect) / first.weight).sum()) / 2
    else:
        disagreement_count = len(
            np.unique(groups[(a == truth).mean(axis=0) != (b == truth).mean(axis=0)])
        )
    return variance, (variance + first.typical_weight**2) / (disagreement_count + 1) / 2


def apply_holm_correction(p_values: Sequence[float], family_size: int | None = None) -> list[float]:
    """Return Holm's adjusted p-values.

    `family_size` is the total number of tests, if `p_values` covers only some of them.
    """
    order = np.argsort(p_values)
    remaining = (family_size or len(order)) - np.arange(len(order))
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * remaining)
    return [min(float(p), 1) for p in adjusted]


@dataclass(frozen=True)
class VarianceComponents:
    """The variation of one model's score between image groups and between seeds."""

    score: float
    effect: FloatArray  # of each group, averaged over seeds
    weight: FloatArray  # of each group
    seeds: int
    between_seeds: float  # the variance of the mean over seeds
    disagreement: float  # the seed variance that the jackknife over `effect` includes
    bias: float = 0  # the jackknife's estimate, only for a mean over multi-label columns

    @classmethod
    def from_predictions(
        cls, truth: IntArray, predicted: SeedOutputs, groups: IntArray, metric: Metric
    ) -> "VarianceComponents":
        if not (is_multilabel(truth) and metric in LEAVE_OUT_FUNCTIONS):
            influences = [compute_influence(metric, truth, seed) for seed in predicted]
            return cls.from_influences(influences, groups)
        group_ids, indices = np.unique(groups, return_inverse=True)
        influences = [compute_group_influence(metric, truth, seed, indices) for seed in predicted]
        components = cls.from_influences(influences, group_ids)
        return replace(components, bias=float(-components.effect.mean() * (len(group_ids) - 1)))

    @classmethod
    def from_influences(
        cls, influences: Sequence[ScoreInfluence], groups: IntArray
    ) -> "VarianceComponents":
        """`influences` has one item per seed. Each image must have a weight in at least one."""
        group_indices = np.unique(groups, return_inverse=True)[1]
        effects = np.stack(
            [np.bincount(group_indices, seed_influence.effect) for seed_influence in influences]
        )
        scores, seed_count = (
            np.array([seed_influence.score for seed_influence in influences]),
            len(influences),
        )
        between_seeds = disagreement = 0.0
        if seed_count > 1:
            between_seeds, disagreement = (
                scores.var(ddof=1) / seed_count,
                effects.var(axis=0, ddof=1).sum() / seed_count,
            )
        weight = np.bincount(group_indices, np.sum([seed.weight for seed in influences], axis=0))
        return cls(
            float(scores.mean()),
            effects.mean(axis=0),
            weight / weight.sum(),
            seed_count,
            between_seeds,
            disagreement,
        )

    @property
    def excess_variance(self) -> float:
        """The part of `between_seeds` that the jackknife does not include."""
        return max(self.between_seeds - self.disagreement, 0)

    @property
    def typical_weight(self) -> float:
        """The expected weight of a random image's group: 1 / the effective group count."""
        return float(self.weight @ self.weight)

    @property
    def group_dof(self) -> float:
        return max(1 / self.typical_weight - 1, 1)


def _compute_jackknife_variance(effect: FloatArray, weight: FloatArray) -> float:
    shifts = effect / (1 - weight)
    return float(shifts.var() * (len(shifts) - 1))


def compute_degrees_of_freedom(variance: float, *models: VarianceComponents) -> float:
    """Return Satterthwaite's degrees of freedom.

    The lower bound is that of the smallest seed count, and the upper bound that of the groups.
    """
    group_dof = models[0].group_dof
    varying_models = [model for model in models if model.excess_variance]
    if not varying_models:
        return group_dof
    denominator = (
        variance - sum(model.excess_variance for model in varying_models)
    ) ** 2 / group_dof
    denominator += sum(model.between_seeds**2 / (model.seeds - 1) for model in varying_models)
    return min(
        max(variance**2 / denominator, min(model.seeds for model in varying_models) - 1), group_dof
    )
