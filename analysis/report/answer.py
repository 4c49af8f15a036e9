"""The first section of the page: each dataset's recommended model, and the evidence for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from analysis.formatting.text import describe_ranking_rule, format_list, format_truncated_list
from analysis.ranking.names import SPLIT_NAMES
from analysis.ranking.timings import TIMED_SEPARATELY
from analysis.report.blocks import MODEL_COLUMN, NOTE_COLUMN, Column, ReportTable, Value
from analysis.report.caveats import collect_warnings
from analysis.report.columns import build_baseline_row, build_score_fields
from analysis.report.drawing.styles import PlotStyle
from analysis.report.exhibits import ReportContext
from analysis.report.formats import format_value
from analysis.report.tie_advice import describe_tie_resolution, explain_wide_interval
from analysis.results.candidates import Candidate
from analysis.results.cells import HELD_OUT_SPLITS
from analysis.results.comparisons import Comparison
from analysis.selection.recommendation import Recommendation

MAX_NAMED_MODELS = 6


@dataclass(frozen=True)
class Answer:
    title: str
    winner: PlotStyle | None
    topics: dict[str, list[str]]  # the sentences under each heading
    warnings: list[str]
    table: ReportTable | None = None
    single_seed_models: str = ""  # which models have a single seed, if any

    @property
    def sentences(self) -> list[str]:
        return [sentence for sentences in self.topics.values() for sentence in sentences]


def build_answers(context: ReportContext) -> list[Answer]:
    run = context.run
    searches = [
        Answer(f"Tuning {s.title}", None, {"Search": [s.summary]}, []) for s in run.searches
    ]
    return [*(_build_answer(context, comparison) for comparison in run.comparisons), *searches]


def _build_answer(context: ReportContext, comparison: Comparison) -> Answer:
    warnings = list(collect_warnings(context.run, comparison))
    if not comparison.candidates:
        return Answer(comparison.title, None, {"Status": ["No cell has finished."]}, warnings)
    recommendation = context.run.recommendations[comparison]
    has_one_seed = [
        len(c.replicates) == 1 and c.row["regime"] != "probe" for c in comparison.candidates
    ]
    return Answer(
        title=comparison.title,
        winner=context.get_style(recommendation.winner)
        if recommendation.winner and comparison.is_current
        else None,
        topics={
            "Ranking": [_describe_rule(comparison)],
            "Validation": [*_describe_validation_result(recommendation)],
            "Test": [*_describe_test_result(recommendation)],
            "Sample size": [*_describe_sample_size(recommendation)],
            "Tie": [*_describe_tie(recommendation)],
        },
        warnings=warnings,
        table=_build_answer_table(context, recommendation),
        single_seed_models="each model"
        if all(has_one_seed)
        else "some models"
        if any(has_one_seed)
        else "",
    )


def _describe_rule(comparison: Comparison) -> str:
    text = f"Models are ranked by {describe_ranking_rule(comparison.goal)}."
    if comparison.goal.is_loss:
        text += f" The other scores and the paired tests are of {comparison.metric_name}."
    elif comparison.is_multilabel and comparison.goal.score_metric != "accuracy":
        text += " An image can have several labels, and a score is the mean over the labels."
    return text


def _describe_validation_result(recommendation: Recommendation) -> Iterator[str]:
    """Describe how the winner compares with the other candidates on validation."""
    comparison, winner = recommendation.comparison, recommendation.winner
    if winner is None:
        return
    metric, limits_note = (
        comparison.metric_name,
        " within the limits" if comparison.goal.limits else "",
    )
    if sum(candidate.within_limits for candidate in comparison.candidates) == 1:
        yield f"{winner.name} is the only model{limits_note} with a finished cell."
    elif recommendation.tied:
        yield (
            f"{winner.name} leads, but its validation {metric} cannot be told apart from that of "
            f"{_format_candidate_names(recommendation.tied)}."
        )
        roles = _assign_roles(recommendation)
        for role_candidate in dict.fromkeys(roles.values()):
            role_names = format_list(
                [role for role, candidate in roles.items() if candidate is role_candidate]
            )
            name = (
                "the winner"
                if role_candidate is winner
                else ", which ".join([role_candidate.name, *role_candidate.flags])
            )
            yield f"The {role_names} of these is {name}."
        if recommendation.fastest is None:
            yield "Their latencies were not measured together, so none is named the fastest."
    elif not recommendation.ahead:
        yield (
            f"{winner.name} is ahead of every other model{limits_note} on validation, by more than "
            "chance explains."
        )
    if recommendation.ahead:
        yield (
            f"Validation {metric} is clearly higher for "
            f"{_format_candidate_names(recommendation.ahead)}, ranked lower."
        )


def _format_candidate_names(candidates: Sequence[Candidate]) -> str:
    return format_truncated_list([candidate.name for candidate in candidates], MAX_NAMED_MODELS)


def _describe_test_result(recommendation: Recommendation) -> Iterator[str]:
    comparison = recommendation.comparison
    for pair in recommendation.pairs:
        if (
            comparison.split == "test"
            and pair.a is recommendation.winner
            and pair.b.within_limits
            and pair.is_significant
            and (pair.difference.estimate < 0 or pair.b in _assign_roles(recommendation).values())
        ):
            relation = "behind" if pair.difference.estimate > 0 else "ahead of"
            yield f"On test, which selects nothing, {pair.b.name} is clearly {relation} the winner."
    if recommendation.nested_score:
        yield (
            "One fold's validation images are another's test images, so the winner's test score is "
            "not independent of its choice. Choosing anew in each fold, on that fold's validation "
            f"alone, gives {format_value(recommendation.nested_score, 'percent')}% on test."
        )


def _describe_sample_size(recommendation: Recommendation) -> Iterator[str]:
    comparison = recommendation.comparison
    sizes = [
        f"{size:,} {SPLIT_NAMES[split]}"
        for split in HELD_OUT_SPLITS
        if (size := comparison.count_images(split))
    ]
    opening = "Each fold has about" if comparison.has_folds else "There are"
    yield f"{opening} {format_list(sizes)} images."
    yield from explain_wide_interval([comparison.leader, *recommendation.tied[:MAX_NAMED_MODELS]])


def _describe_tie(recommendation: Recommendation) -> Iterator[str]:
    if recommendation.tied:
        tied_candidate = recommendation.tied[0]
        yield f"What would settle it against {tied_candidate.name}?"
        yield from describe_tie_resolution(recommendation, tied_candidate)


def _assign_roles(recommendation: Recommendation) -> dict[str, Candidate]:
    roles = {"smallest": recommendation.smallest, "fastest": recommendation.fastest}
    return {
        role: candidate for role, candidate in roles.items() if candidate and recommendation.tied
    }


def _build_answer_table(context: ReportContext, recommendation: Recommendation) -> ReportTable:
    comparison, roles = recommendation.comparison, _assign_roles(recommendation)
    included = {
        recommendation.winner,
        *recommendation.tied[:MAX_NAMED_MODELS],
        *roles.values(),
        comparison.best_custom,
    }
    excluded = [candidate for candidate in comparison.candidates if not candidate.within_limits]
    included.update(
        comparison.candidates[:2], recommendation.ahead[:MAX_NAMED_MODELS], excluded[:1]
    )
    lead_column = Column(f"Winner's lead on {comparison.split_name}", "points", interval=True)
    rows: list[dict[Column, Value]] = []
    for candidate in filter(included.__contains__, comparison.candidates):
        pair = recommendation.get_test_against_winner(candidate)
        notes = _get_ranking_note(recommendation, candidate)
        if pair and pair.is_significant and comparison.split == "test":
            notes.append("behind on test" if pair.difference.estimate > 0 else "ahead on test")
        notes += [role for role, role_candidate in roles.items() if role_candidate is candidate]
        timing = comparison.timings.get(candidate, candidate.row)
        latency = timing["latency_ms"] if comparison.goal.max_latency_ms else None
        if latency and candidate not in comparison.timings:
            notes.append(TIMED_SEPARATELY)
        rows.append(
            {
                MODEL_COLUMN: context.get_style(candidate),
                **build_score_fields(comparison, candidate),
                lead_column: pair.difference if pair else None,
                Column("Parameters", "count"): candidate.get_mean_cost("parameters"),
                Column("Latency (ms)", "number"): latency,
                NOTE_COLUMN: ", ".join([*notes, *comparison.get_flags(candidate)]),
            }
        )
    rows.append(build_baseline_row(comparison))
    return ReportTable.from_rows("answer", comparison.title, "Scores with 95% intervals.", rows)


def _get_ranking_note(recommendation: Recommendation, candidate: Candidate) -> list[str]:
    if not candidate.within_limits:
        return []
    if candidate is recommendation.winner:
        return ["winner" if recommendation.comparison.is_current else "best on this split"]
    if candidate in recommendation.tied:
        return ["not told apart on validation"]
    return ["ahead on validation" if candidate in recommendation.ahead else "behind on validation"]
