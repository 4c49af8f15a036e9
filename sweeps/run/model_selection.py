"""Resolve `--model` to a ranked cell, the report's ensemble, or a refit."""

import os
import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING

from analysis.formatting.text import format_list
from analysis.ranking.names import format_candidate_name, format_cell_name
from analysis.store.directory import Directory
from analysis.store.tables import read_table
from sweeps.errors import SweepError
from sweeps.run.cells import get_cell_directory
from sweeps.run.tables import Row
from sweeps.run.winner import (
    find_cell_with_weights,
    read_finished_rows,
    read_goal,
    read_rows,
    select_cell,
)
from trainables.tasks import Task, average_tasks, get_task

if TYPE_CHECKING:
    from trainables.inference.trained_model import TrainedModel

ENSEMBLE, REFIT = "ensemble", "refit"


@dataclass(frozen=True)
class ModelSelection:
    """A model whose probabilities are the mean of its members'. Only an ensemble has several."""

    run: Directory
    id: str
    name: str
    members: list[Row]
    """Rows of `results`. A refit has its original's row, with its own cell id."""
    is_refit: bool = False
    spec: str | None = None
    """The user's `--model` value, which may hold the path of their model's source file."""

    @property
    def full_name(self) -> str:
        """The name, with the dataset and whatever else distinguishes the model in the run."""
        if self.is_refit or self.id == ENSEMBLE:
            return f"{self.members[0]['dataset']} {self.name}"
        return format_cell_name(self.members[0])

    @property
    def task(self) -> Task:
        """With the model's own decision rule, which a refit shares with its original."""
        return average_tasks(
            [get_task(len(row["classes"]), row["task"], row["thresholds"]) for row in self.members]
        )

    def load_members(self) -> list["TrainedModel"]:
        from trainables.inference.trained_model import TrainedModel

        directories = (get_cell_directory(self.run, row["cell"]) for row in self.members)
        return [TrainedModel.load_from(directory, self.spec) for directory in directories]


def select_model(
    run: str | os.PathLike[str] | Directory, dataset: str | None = None, model: str | None = None
) -> ModelSelection:
    run_directory = run if isinstance(run, Directory) else Directory.from_address(run)
    if model == ENSEMBLE:
        return _select_ensemble(run_directory, read_goal(run_directory, dataset)["dataset"])
    refits = read_table(run_directory, "refits").to_pylist() if model else []
    if model == REFIT:
        return _select_refit(
            run_directory,
            _find_current_refit(run_directory, refits, read_goal(run_directory, dataset)),
        )
    for refit in refits:
        if refit["cell"] == model:
            return _select_refit(run_directory, refit)
    row = select_cell(run_directory, dataset, model)
    return ModelSelection(run_directory, row["cell"], format_candidate_name(row), [row], spec=model)


def _select_refit(run: Directory, refit: Row) -> ModelSelection:
    original = select_cell(run, model=refit["original"], needs_weights=False)
    name = f"refit of {format_candidate_name(original)}"
    return ModelSelection(
        run, refit["cell"], name, [original | {"cell": refit["cell"]}], is_refit=True
    )


def _find_current_refit(run: Directory, refits: list[Row], goal: Row) -> Row:
    dataset_refits = [row for row in refits if row["dataset"] == goal["dataset"]]
    command = shlex.join(["bdsweep", "refit", str(run), "--dataset", goal["dataset"]])
    if not dataset_refits:
        raise SweepError(f"{goal['dataset']} has no refit yet. Run: {command}")
    versions = {p["version"] for p in read_rows(run, "partitions") if p["scheme"] == goal["scheme"]}
    if not (current_refits := [row for row in dataset_refits if row["version"] in versions]):
        raise SweepError(
            f"{goal['dataset']} has changed since its refit. Run `{command}` again, or "
            f"use the old one with --model {dataset_refits[-1]['cell']}."
        )
    return current_refits[-1]


def _select_ensemble(run: Directory, dataset: str) -> ModelSelection:
    from analysis import load
    from analysis.results.comparisons import find_comparison
    from analysis.selection.ensemble import select_ensemble

    ensemble = select_ensemble(find_comparison(load(run.address).comparisons, dataset))
    if ensemble is None:
        raise SweepError(
            f"{dataset} has no ensemble, which needs two finished models within the limits and a "
            "test split. Omit --model to use the winner."
        )
    results_by_cell = {row["cell"]: row for row in read_finished_rows(run)}
    cells = [results_by_cell[cell.row["cell"]] for fold in ensemble.members for cell in fold]
    members = [find_cell_with_weights(run, [row]) for row in cells]
    names = format_list(list(dict.fromkeys(map(format_candidate_name, members))))
    return ModelSelection(run, ENSEMBLE, f"ensemble of {names}", members)
