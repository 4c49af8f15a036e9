"""A study's rows of `trials`, `studies` and `epochs`."""

import json
from collections.abc import Sequence

from optuna.trial import TrialState

from sweeps.policies.search.study import SearchStudy
from sweeps.run.tables import RunTables
from trainables.specs.cell import Cell

_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


def record_study(
    tables: RunTables,
    study: SearchStudy,
    winner: Sequence[Cell] = (),
    baseline: Sequence[Cell] = (),
) -> None:
    """`winner` and `baseline` are the final cells, once the trials are over."""
    study_columns = {"study": study.name, "dataset": study.dataset}
    trials, cells_with_curves = [], tables.get_keys("epochs")
    for trial in (trial for trial in study.trials if trial.state.is_finished()):
        attributes = trial.user_attrs
        state = {"trial": trial.number, "state": _STATES[trial.state]}
        trials.append(study_columns | attributes | attributes["settings"] | state)
        if attributes["cell"] not in cells_with_curves:
            curve = [{"cell": attributes["cell"], **row} for row in attributes.get("history", [])]
            tables.put_rows("epochs", attributes["cell"], curve)
    best = study.get_best_trial() if winner else None
    row = {
        "scheme": study.baseline.partition,  # without folds, the two ids are the same
        "model": study.baseline.model.name,
        "regime": study.baseline.model.regime,
        "objective": study.baseline.recipe.metric,
        "pareto": study.settings.pareto,
        "importances": json.dumps(study.compute_importances() if best else {}),
        "winner": best.number if best else None,
        "winner_cells": [cell.id for cell in winner],
        "baseline_cells": [cell.id for cell in baseline],
    }
    tables.put_rows("trials", study.name, trials)
    tables.put_rows("studies", study.name, [study_columns | row])
