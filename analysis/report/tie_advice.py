"""Describe how to resolve a tie, and why an interval is wide."""

from collections.abc import Iterable, Iterator
from functools import partial

from analysis.formatting.text import format_count, format_list
from analysis.report.grid_command import describe_grid_command
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison
from analysis.selection.recommendation import Recommendation
from analysis.selection.sample_size import MAX_SEEDS, SampleSizeEstimate, estimate_sample_size

SUGGESTED_FOLDS = 5
REFERENCE_GAP = 0.05
"""The gap to plan for if the observed gap is too small, and its interval includes this one."""


def describe_tie_resolution(recommendation: Recommendation, tied: Candidate) -> Iterator[str]:
    """Describe the seeds or images needed to distinguish `tied` from the winner on validation."""
    comparison, winner = recommendation.comparison, recommendation.comparison.leader
    if (paired := winner.pair_predictions(tied, "val")) is None:
        yield "They have finished no fold in common. Repeat the command to finish them."
        return
    a, b = paired
    # A probe is deterministic, so its single seed can stand for any number of seeds.
    seeded = [p for c, p in ((winner, a), (tied, b)) if c.row["regime"] != "probe"]
    seed_count = min((len(pooled.predicted) for pooled in seeded), default=0)
    a, b = (
        pooled if pooled in seeded else pooled.repeat_first_seed(max(seed_count, 1))
        for pooled in (a, b)
    )
    if len(set(a.groups)) < 2:
        yield "The validation images are all in one group. Add images of other groups."
        return
    metric = comparison.goal.score_metric
    # Holm's correction counts the tests that are still undecided.
    estimate_for_gap = partial(estimate_sample_size, a, b, metric, len(recommendation.tied))
    if (estimate := estimate_for_gap()) is None:
        gap = a.compute_difference(b, "val", metric)
        text = f"The gap on {format_count(len(a.truth), 'validation image')} is {gap}"
        if max(-gap.low, gap.high) < REFERENCE_GAP:
            yield f"{text}, which is too small to settle. Choose by size or latency."
            return
        if (estimate := estimate_for_gap(REFERENCE_GAP)) is None:
            yield f"{text}. The seeds vary too much to settle it with {MAX_SEEDS} of them."
            return
        yield (
            f"{text}, so a large gap is still possible. This advice is for a true gap of "
            f"{100 * REFERENCE_GAP:g} points."
        )
    if winner.row.get("teacher") or tied.row.get("teacher"):  # `grid` cannot train a student
        yield "To settle it, score both on new labelled images with `bdsweep evaluate`."
        return
    more_seeds = estimate.seed_count > seed_count > 1
    needs_folds = estimate.image_factor > 1 and not comparison.has_folds
    fold_count = len(comparison.partitions) if comparison.has_folds else None
    command = describe_grid_command(
        comparison,
        [winner, tied],
        seed_count=estimate.seed_count if more_seeds else seed_count,
        fold_count=SUGGESTED_FOLDS if needs_folds else fold_count,
    )
    if estimate.image_factor == 1:
        yield f"Seeds limit the answer: run {command}."
        return
    yield (
        f"{'Seeds and images' if more_seeds else 'Images'} limit the answer. "
        f"{_describe_required_images(comparison, estimate, len(a.truth))} run {command}."
    )
    if seed_count == 1:
        yield (
            "With one seed, adding `--seeds 3` to `bdsweep grid` would first show whether seeds "
            "limit it too."
        )


def _describe_required_images(
    comparison: Comparison, estimate: SampleSizeEstimate, held_out_count: int
) -> str:
    """Describe how to get enough held-out images. With folds, every image counts as held out."""
    total = sum(len(folds[0]) for folds in comparison.samples.values() if folds)
    if comparison.has_folds:
        return (
            f"Add about {_round_count(total * (estimate.image_factor - 1))} more labelled images, "
            "and"
        )
    required = estimate.image_factor * held_out_count
    text = f"It takes about {_round_count(required)} held-out images; "
    text += f"validation has {held_out_count:,}."
    if required > total:
        return f"{text} Add about {_round_count(required - total)} more labelled images, and"
    return f"{text} To test on all {total:,},"


def _round_count(count: float) -> str:
    return f"{max(float(f'{count:.2g}'), 1):,.0f}"


def explain_wide_interval(candidates: Iterable[Candidate]) -> Iterator[str]:
    """Explain the first interval that is widened by disagreement between seeds, if any."""
    if wide := [candidate for candidate in candidates if candidate.is_widened_by_seeds]:
        scores = sorted(wide[0].seed_scores)
        yield (
            f"The interval of {wide[0].name} is wide because its {len(scores)} seeds score "
            f"{format_list([f'{score:.1%}' for score in scores])}. So few seeds with that "
            "spread estimate the mean poorly. More seeds narrow it quickly."
        )
