"""Build the parts of the `--json` results that several commands share."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analysis import Run
    from analysis.results.comparisons import Comparison
    from sweeps.session.outcome import Outcome

JsonObject = dict[str, Any]

_JSON_COLUMNS = ("settings", "versions")


def describe_outcome(outcome: "Outcome") -> JsonObject:
    return {
        "run": outcome.run,
        "report": outcome.report,
        "cells": [
            row | {name: json.loads(row[name] or "null") for name in _JSON_COLUMNS}
            for row in outcome.results
        ],
        "rankings": [
            ranking
            for ranking in describe_rankings([outcome.run])
            if ranking["is_current"] and ranking["dataset"] in outcome.goals
        ],
    }


def describe_rankings(runs: Sequence[str]) -> list[JsonObject]:
    """Return one object per section of the report, with the report's scores."""
    import analysis

    run = analysis.load(*runs)
    return [_describe_ranking(run, comparison) for comparison in run.comparisons]


def _describe_ranking(run: "Run", comparison: "Comparison") -> JsonObject:
    from analysis.winner_warnings import list_winner_warnings

    recommendation = run.recommendations.get(comparison)
    return {
        "dataset": comparison.dataset,
        "title": comparison.title,
        "is_current": comparison.is_current,
        "metric": comparison.goal.score_metric,
        "split": comparison.split,
        "winner": comparison.winner.name if comparison.winner else None,
        "tied": [candidate.name for candidate in recommendation.tied] if recommendation else [],
        "majority_score": comparison.majority_score,
        "warnings": list_winner_warnings(run, comparison),
        "models": [
            {
                "name": candidate.name,
                "cells": [cell.row["cell"] for cell in candidate.cells],
                "score": candidate.score,
                "val_score": candidate.val_score,
                "within_limits": candidate.within_limits,
            }
            for candidate in comparison.candidates
        ],
    }
