"""`bdsweep refit`."""

import os
from dataclasses import dataclass, replace
from statistics import median_high

import numpy as np

from analysis import write_report
from analysis.ranking.names import format_candidate_name
from analysis.ranking.rule import get_candidate_key
from analysis.store.directory import Directory
from datasets_bd import Dataset, Partition, Split
from datasets_bd.options import TRAIN, UNUSED
from datasets_bd.splitting.partition import build_partitions
from datasets_bd.system.garbage_collection import raise_gc_threshold
from sweeps.config.compute import Compute
from sweeps.config.sweep_file import load_sweep
from sweeps.errors import SweepError
from sweeps.planning.plan import DatasetPartition, Plan
from sweeps.policies.refit import RefitPolicy
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.run.cells import CellIndex, delete_inputs
from sweeps.run.dataset_lookup import get_partition_row, require_exact_dataset
from sweeps.run.model_selection import ENSEMBLE, REFIT
from sweeps.run.splits import restore_assignments
from sweeps.run.stored_cells import load_cell
from sweeps.run.tables import Row, RunTables
from sweeps.run.winner import read_finished_rows, read_rows, select_cell
from sweeps.session.session import open_session
from trainables.specs.model import require_code
from trainables.specs.recipe import Recipe


@dataclass(frozen=True, repr=False)
class RefitResult:
    """A model that was trained on every image, and therefore has no test score."""

    cell: str
    model: str
    image_count: int
    epochs: int
    report: str | None = None
    error: str | None = None
    """Why the training failed, if it did. Then there is no model and no new report."""

    def __repr__(self) -> str:
        state = "failed" if self.error else "no test score"
        return f"RefitResult({self.model!r}, {self.image_count:,} images, {state})"


@raise_gc_threshold()
def refit(
    run: str | os.PathLike[str],
    dataset: str | None = None,
    model: str | None = None,
    compute: Compute | None = None,
    view: View | None = None,
) -> RefitResult:
    """Train the winner's recipe, or that of `model`, on all of its dataset's images.

    A student keeps its teacher and its unlabelled images, and a multi-label model its thresholds.

    The result is never ranked. `predict`, `export` and `evaluate` take it as `model="refit"`.
    """
    if model in (ENSEMBLE, REFIT):
        raise SweepError(f"Only one model of the ranking can be refitted, and {model} is not one.")
    run_directory = Directory.from_address(run)
    original = select_cell(run_directory, dataset, model, needs_weights=False)
    partition_info = get_partition_row(run_directory, original)
    cell = load_cell(run_directory, original["cell"], original["seed"], original["partition"])
    training_dataset, name = (
        require_exact_dataset(partition_info, "refit"),
        format_candidate_name(original),
    )
    require_code(cell.model, model)
    folds = {
        p["partition"]
        for p in read_rows(run_directory, "partitions")
        if p["scheme"] == partition_info["scheme"]
    }
    partition = _build_full_partition(training_dataset, RunTables(run_directory), folds)
    recipe = _build_refit_recipe(cell.recipe, _get_selected_epochs(run_directory, original, folds))
    cell = replace(cell, recipe=recipe, partition=partition.id, is_ranked=False)
    cell = replace(cell, thresholds=original["thresholds"] and tuple(original["thresholds"]))
    refit_result = RefitResult(cell.id, name, len(partition.train), recipe.epochs)
    partitions = [partition]
    if cell.teacher:  # its weights may have to be trained again
        partitions.append(
            _restore_partition(training_dataset, run_directory, original["partition"])
        )
    data = {
        p.id: DatasetPartition(partition_info["dataset"], training_dataset, p) for p in partitions
    }
    plan = Plan(load_sweep(datasets=[training_dataset.name], keep="all"), [cell], data)
    with (
        open_progress_view(view) as view,
        open_session(run_directory, plan, compute or Compute(), view) as session,
    ):
        tables = session.tables
        tables.write_changes("evaluations", "refits")  # restores them from their backups
        if not (cell_index := CellIndex(run_directory)).read_intact_result(cell.id):
            cell_index.reset_cell(cell.id)
            session.train_cells(
                policy := RefitPolicy(cell, f"{name} on {refit_result.image_count:,} images")
            )
            delete_inputs(run_directory)
            if policy.error:
                return replace(refit_result, error=policy.error)
        row = {
            "dataset": partition_info["dataset"],
            "version": training_dataset.content_hash,
            "cell": cell.id,
        }
        row |= {
            "original": original["cell"],
            "train_images": refit_result.image_count,
            "epochs": recipe.epochs,
        }
        tables.put_rows("refits", cell.id, [row])
        tables.write_changes("refits")
        view.progress("Writing the report", 0, None)
        return replace(refit_result, report=write_report([run_directory.address]))


def _build_full_partition(
    training_dataset: Dataset, tables: RunTables, folds: set[str]
) -> Partition:
    """Return a partition that trains on all originals and the run's derived images."""
    assignments = np.where(training_dataset.manifest.get_int_column("derived") == 0, TRAIN, UNUSED)
    for fold in folds:
        assignments[tables.select_rows("samples", fold)["sample"].to_pylist()] = TRAIN
    (partition,) = build_partitions(
        training_dataset.record, training_dataset.manifest, Split(), [assignments]
    )
    return partition


def _restore_partition(training_dataset: Dataset, run: Directory, partition_id: str) -> Partition:
    samples = RunTables(run).select_rows("samples", partition_id)
    assignments = restore_assignments(samples, partition_id, training_dataset)
    assert assignments is not None  # the dataset is the partition's version
    record, manifest = training_dataset.record, training_dataset.manifest
    return build_partitions(record, manifest, Split(), [assignments])[0]


def _get_selected_epochs(run: Directory, original: Row, folds: set[str]) -> list[int]:
    """Return the epoch that validation selected, for each seed and fold of the original's model."""
    same_model_rows = (
        row
        for row in read_finished_rows(run)
        if get_candidate_key(row) == get_candidate_key(original)
    )
    return [row["epoch"] for row in same_model_rows if row["partition"] in folds]


def _build_refit_recipe(recipe: Recipe, selected_epochs: list[int]) -> Recipe:
    """Train for the median of `selected_epochs`, since no validation split is left to select one.

    A decaying learning rate keeps its full length, since fewer epochs would change the schedule.
    """
    epochs = median_high(selected_epochs) if recipe.schedule == "constant" else recipe.epochs
    data_settings = {"train_fraction": 1.0, "train_on_val": False}
    return recipe.model_copy(
        update={"epochs": epochs, "select": "last", "patience": 0, **data_settings}
    )
