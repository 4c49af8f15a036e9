"""Reasons to distrust a winner's score. The report, the terminal and notebooks all show these."""

from collections.abc import Iterator

from analysis.evaluations import EvaluatedModel, RunEvaluation, build_evaluations
from analysis.formatting.text import format_list
from analysis.results.comparisons import Comparison
from analysis.run_results import RunResults
from analysis.statistics.baseline import BASELINE_NAME, compute_source_baseline

MIN_SCORE_DROP = 0.05
"""The smallest drop from the run's score to an evaluation's that counts as a contradiction."""


def summarize_winners(run: RunResults) -> dict[str, list[str]]:
    """By dataset: the winner's score beside the baseline, and the report's warnings about it.

    A dataset without a winner has only its baseline, in the validation accuracy that curves show.
    """
    summaries = {}
    for comparison in filter(lambda c: c.is_current, run.comparisons):
        if winner := comparison.winner:
            summaries[comparison.dataset] = [
                f"It has {winner.score_text}{winner.baseline_suffix}.",
                *list_winner_warnings(run, comparison),
            ]
        elif (accuracy := comparison.baseline.compute_score("accuracy", "val")) is not None:
            summaries[comparison.dataset] = [
                f"The {BASELINE_NAME} has validation accuracy {accuracy:.1%}."
            ]
    return summaries


def list_winner_warnings(run: RunResults, comparison: Comparison) -> list[str]:
    """`Comparison.winner_warnings`, and the results of `evaluate` that contradict the winner."""
    warnings = comparison.winner_warnings
    for evaluation in build_evaluations(run):
        if evaluation.comparison is comparison and comparison.winner:
            warnings += _describe_contradictions(run, evaluation)
    return warnings


def _describe_contradictions(run: RunResults, evaluation: RunEvaluation) -> Iterator[str]:
    """If the winner was not evaluated, the best-ranked model that was is checked instead."""
    winner = evaluation.comparison.leader
    cell_ids = {cell.row["cell"] for cell in winner.cells}
    refits = run.tables["refits"].to_pylist()
    cell_ids |= {refit["cell"] for refit in refits if refit["original"] in cell_ids}
    winners = [model for model in evaluation.models if model.row["cell"] in cell_ids]
    for model in winners or [model for model in evaluation.models if model.row["members"]][:1]:
        if problems := list(_describe_low_score(evaluation, model)):
            yield (
                f"On {evaluation.source}, {model.name} has {evaluation.metric_name} {model.score}, "
                f"which {format_list(problems)}."
                + ("" if winners else " The winner was not evaluated.")
            )
    better_models = dict.fromkeys(
        better
        for pair in evaluation.pairs
        for better, worse in [(pair.a, pair.b)[:: 1 if pair.difference.estimate > 0 else -1]]
        if pair.is_significant and worse in winners and better not in winners
    )
    if better_models:
        names = format_list(
            [f"{model.name} ({model.score.estimate:.1%})" for model in better_models]
        )
        yield (
            f"On {evaluation.source}, the winner ({winners[0].score.estimate:.1%}) is "
            f"significantly worse than {names}."
        )


def _describe_low_score(evaluation: RunEvaluation, model: EvaluatedModel) -> Iterator[str]:
    # A refit has no held-out score of its own, so it is compared with the winner's.
    run_score = model.own_score or evaluation.comparison.leader.score
    estimate = model.score.estimate
    if estimate < run_score.low and run_score.estimate - estimate >= MIN_SCORE_DROP:
        yield f"is far below the {run_score.estimate:.1%} {evaluation.own_score_label}"
    baseline = compute_source_baseline(model.metric, model.get_predictions().truth)
    if baseline is not None and estimate <= baseline:
        yield f"does not beat the {BASELINE_NAME} there ({baseline:.1%})"
