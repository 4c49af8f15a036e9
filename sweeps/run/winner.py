"""Select the finished cell of a run that `predict`, `export` and `load_model` use."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from analysis.ranking.names import format_candidate_name
from analysis.ranking.rule import Goal, get_current_cells, rank_cells
from analysis.store.directory import Directory
from analysis.store.tables import read_table
from datasets_bd.errors import format_suggestion
from sweeps.errors import SweepError
from sweeps.run.cells import get_cell_directory
from sweeps.run.tables import BACKUP_DIRECTORY, Row
from trainables.errors import DamagedFileError
from trainables.specs.cell import WEIGHTS_FILE
from trainables.specs.model import is_user_code, split_spec


def select_cell(
    run: Directory, dataset: str | None = None, model: str | None = None, needs_weights: bool = True
) -> Row:
    """Return the best cell of the winner or of the spec `model`, on the current dataset version.

    `model` may also be a cell id.
    """
    cells = [row for row in read_finished_rows(run) if row["cell"] == model] or _find_best_cells(
        run, dataset, model
    )
    if not needs_weights:
        return cells[0]
    if cells[0]["keep"] == "best" and not (model or any(has_weights(run, row) for row in cells)):
        raise DamagedFileError(f"{get_cell_directory(run, cells[0]['cell'])}/{WEIGHTS_FILE}")
    return find_cell_with_weights(run, cells)


def has_weights(run: Directory, row: Row) -> bool:
    """Return whether the run retained the cell's weights. Damage is detected on loading."""
    return row["keep"] == "all" or get_cell_directory(run, row["cell"]).exists(WEIGHTS_FILE)


def find_cell_with_weights(run: Directory, cells: Sequence[Row]) -> Row:
    """Return the first of one model's `cells` that has weights."""
    for row in cells:
        if has_weights(run, row):
            return row
    raise SweepError(
        f"The run did not keep the weights of {format_candidate_name(cells[0])}. "
        "Train it again in a new run, with `bdsweep grid --keep all --out NEW_RUN`."
    )


def find_winner(results: Sequence[Row], partitions: Sequence[Row], goal: Row) -> Row | None:
    """Return the winner's best cell for a row of `goals`, or None if none meets its limits."""
    ranked = rank_cells(get_current_cells(results, partitions, goal), Goal.from_row(goal))
    return ranked[0][0] if ranked and Goal.from_row(goal).is_within_limits(ranked[0][0]) else None


def read_rows(run: Directory, name: str) -> list[Row]:
    """Read a table's rows. A run with a backup has written every table, so none may be missing."""
    if not run.exists(f"{name}.arrow") and run.exists(f"{BACKUP_DIRECTORY}/plan.arrow"):
        raise DamagedFileError(f"{run}/{name}.arrow")
    return list(read_table(run, name).to_pylist())


def read_finished_rows(run: Directory) -> list[Row]:
    """Return the rows of `results` with status "done". Raises `SweepError` if there are none."""
    if finished_rows := [row for row in read_rows(run, "results") if row["status"] == "done"]:
        return finished_rows
    raise SweepError(f"{run} has no finished cell. Give the run directory of best, grid or tune.")


def read_goal(run: Directory, dataset: str | None) -> Row:
    """Return the row of `goals` for `dataset`, or for the run's only dataset."""
    names = sorted({row["dataset"] for row in read_finished_rows(run)})
    if dataset is None and len(names) > 1:
        raise SweepError(f"The run has several datasets. Give --dataset: {', '.join(names)}.")
    if (dataset := dataset or names[0]) not in names:
        raise SweepError(f"The run has no dataset {dataset!r}. {format_suggestion(dataset, names)}")
    goals = {row["dataset"]: row for row in read_rows(run, "goals")}
    if dataset not in goals:
        raise DamagedFileError(f"{run}/partitions.arrow")
    return goals[dataset]


def read_ranking(run: Directory, goal: Row, model: str | None = None) -> list[list[Row]]:
    """Return the candidates of the current version and split, best first, filtered by `model`."""
    rows = get_current_cells(read_finished_rows(run), read_rows(run, "partitions"), goal)
    if not rows:
        raise SweepError(
            f"No cell has finished on the current version and split of {goal['dataset']}. Finish "
            "the last command, or give as the model the id of an earlier cell from "
            f"`bdsweep status {shlex.quote(str(run))}`."
        )
    return rank_cells(_filter_by_model(rows, model) if model else rows, Goal.from_row(goal))


def _find_best_cells(run: Directory, dataset: str | None, model: str | None) -> list[Row]:
    goal = read_goal(run, dataset)
    best = read_ranking(run, goal, model)[0]
    if not (model or Goal.from_row(goal).is_within_limits(best[0])):
        raise SweepError(
            f"No finished model of {goal['dataset']} is within the limits that the last command "
            "set. To use one regardless, add --model "
            f"{shlex.quote(format_candidate_name(best[0]))}."
        )
    return best


def _filter_by_model(rows: list[Row], model: str) -> list[Row]:
    if matches := [row for row in rows if row["variant"] and format_candidate_name(row) == model]:
        return matches
    name, regime = split_spec(model)
    stored_name = Path(name).name if is_user_code(name) else name
    if matches := [r for r in rows if (r["model"], r["regime"]) == (stored_name, regime)]:
        return matches
    raise SweepError(
        f"The run has no finished {model}. "
        f"{format_suggestion(model, map(format_candidate_name, rows))}"
    )
