"""Select the finished cells that `distill` uses as teachers."""

from analysis.ranking.names import format_candidate_name
from analysis.ranking.rule import Goal, rank_cells
from analysis.store.directory import Directory
from sweeps.errors import SweepError
from sweeps.run.model_selection import ENSEMBLE, REFIT
from sweeps.run.tables import Row
from sweeps.run.winner import read_finished_rows, read_goal, read_ranking, read_rows

SWEEP_NAME = "bdsweep distill"
"""The `sweep` column of the cells that `distill` adds to a run."""


def select_teachers(run: Directory, dataset: str | None, teacher: str | None) -> list[Row]:
    """Return the teacher's best cell in each fold, best first. `teacher` is a spec or a cell id.

    A teacher is not deployed, so the goal's limits do not apply. Students and the cells that
    `distill` added rank last, so that a repeated command selects the same teacher.
    """
    if teacher in (ENSEMBLE, REFIT, *(row["cell"] for row in read_rows(run, "refits"))):
        raise SweepError(
            f"A teacher must be one model of the ranking, and {teacher} is not one. Give "
            "--teacher a model or a cell id from `bdsweep status`."
        )
    named_rows = [row for row in read_finished_rows(run) if row["cell"] == teacher]
    goal = read_goal(run, dataset or (named_rows[0]["dataset"] if named_rows else None))
    ranking = read_ranking(run, goal, None if named_rows else teacher)
    rows = [row for cells in ranking for row in cells]
    if named_rows:
        if named_rows[0] not in rows:
            raise SweepError(
                f"Cell {teacher} was not trained on the current version and split of "
                f"{goal['dataset']}. Give --teacher {format_candidate_name(named_rows[0])}, or "
                "omit it."
            )
        return named_rows
    original_rows = [row for row in rows if not row.get("teacher") and row["sweep"] != SWEEP_NAME]
    best_by_partition: dict[str, Row] = {}
    for row in rank_cells(original_rows or rows, Goal(goal["metric"]))[0]:
        best_by_partition.setdefault(row["partition"], row)
    return list(best_by_partition.values())
