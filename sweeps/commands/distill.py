"""`bdsweep distill`."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from analysis.ranking.names import format_candidate_name
from analysis.ranking.rule import Goal, rank_cells
from analysis.store.directory import Directory
from datasets_bd import Split
from datasets_bd.system.garbage_collection import raise_gc_threshold
from sweeps.config.compute import Compute
from sweeps.config.sweep import Sweep
from sweeps.config.sweep_file import load_sweep
from sweeps.errors import SweepError
from sweeps.planning.distillation import build_student_cell
from sweeps.planning.plan import DatasetPartition, Plan
from sweeps.policies.grid import GridPolicy
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.run.dataset_lookup import get_partition_row, require_exact_dataset
from sweeps.run.migration import load_run_tables
from sweeps.run.splits import get_run_partitions
from sweeps.run.stored_cells import load_cell
from sweeps.run.tables import Row
from sweeps.run.teachers import SWEEP_NAME, select_teachers
from sweeps.run.winner import read_goal
from sweeps.session.outcome import Outcome
from sweeps.session.session import open_session
from trainables.specs.cell import Cell
from trainables.specs.model import require_code, resolve_model

type PathInput = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class DistillResult:
    """The rows are those of `results.arrow`, each for a model's best cell."""

    outcome: Outcome
    """Its `results` are the teacher's cells, the students, and the cells trained alone."""
    teacher: Row
    student: Row | None
    """None if every student failed."""
    alone: Row | None
    """The student's network and recipe without a teacher. None if it was omitted or failed."""
    unlabelled_count: int
    """The unlabelled images that `student` trained on."""

    def __repr__(self) -> str:
        student = format_candidate_name(self.student) if self.student else "failed"
        return f"DistillResult({student!r}, teacher={format_candidate_name(self.teacher)!r})"


@raise_gc_threshold()
def distill(
    run: PathInput,
    student: str,
    teacher: str | None = None,
    dataset: str | None = None,
    unlabelled: PathInput | Iterable[PathInput] = (),
    recipe: Mapping[str, Any] | None = None,
    seeds: int = 1,
    alone: bool = True,
    compute: Compute | None = None,
    view: View | None = None,
) -> DistillResult:
    """Train the model `student` from the run's best model, or from `teacher`, in the same run.

    `unlabelled` is files, directories or archives of more images. `recipe` overrides the student's
    settings, and a list is an axis. With `alone`, each student is also trained without a teacher,
    for comparison. A failed cell raises nothing.
    """
    run_directory = Directory.from_address(run)
    teacher_rows = select_teachers(run_directory, dataset, teacher)
    name = teacher_rows[0]["dataset"]
    sweep = load_sweep(datasets=[name], models=[{"spec": student}], seeds=seeds, recipe=recipe)
    teachers = [_load_teacher(run_directory, row, teacher) for row in teacher_rows]
    students = _build_students(teachers, sweep, recipe or {})
    data = _restore_partitions(run_directory, teacher_rows[0])
    split = data[teachers[0].partition].partition.split
    sweep = sweep.model_copy(update={"name": SWEEP_NAME, "split": split, "keep": "all"})
    goal = Goal.from_row(read_goal(run_directory, name))
    sources = [unlabelled] if isinstance(unlabelled, str | os.PathLike) else unlabelled
    with open_progress_view(view) as view:
        view.note(f"Teacher: {format_candidate_name(teacher_rows[0])}")
        if paths := [Path(source).expanduser() for source in sources]:
            from sweeps.run.unlabelled_images import add_unlabelled_images  # which imports OpenCV

            students, notes = add_unlabelled_images(students, paths, data, view.progress)
            for note in notes:
                view.note(note)
        cells = [*students, *(map(_remove_teacher, students) if alone else ())]
        plan = Plan(sweep, cells, data)
        with open_session(run_directory, plan, compute or Compute(), view, goal) as session:
            session.train_cells(GridPolicy(cells))
            outcome = session.finalize_run()
            teacher_rows = session.recorder.get_result_rows(cell.id for cell in teachers)
    return _build_result(outcome, teacher_rows, students, goal)


def _load_teacher(run: Directory, row: Row, spec: str | None) -> Cell:
    teacher = load_cell(run, row["cell"], row["seed"], row["partition"])
    if teacher.id != row["cell"]:
        raise SweepError(
            f"{format_candidate_name(row)} was trained by another version of bdsweep. Repeat the "
            "command that made the run."
        )
    require_code(teacher.model, spec)
    return teacher


def _build_students(
    teachers: Sequence[Cell], sweep: Sweep, recipe: Mapping[str, Any]
) -> list[Cell]:
    """`sweep` has validated `recipe`, and its other settings do not apply."""
    students = {}
    axes = {key: values for key, values in sweep.recipe.axes.items() if recipe.get(key) is not None}
    for values in product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        options = {key: settings.pop(key, None) for key in ("width", "dropout")}
        model = resolve_model(sweep.models[0].spec, **options)
        for teacher in teachers:
            for seed in range(sweep.seeds):
                cell = replace(build_student_cell(teacher, model, **settings), seed=seed)
                students[cell.id] = cell
    return list(students.values())


def _restore_partitions(run: Directory, teacher: Row) -> dict[str, DatasetPartition]:
    """Return every fold of the teacher's split, by partition id."""
    partition_row = get_partition_row(run, teacher)
    dataset = require_exact_dataset(partition_row, "distill")
    split = Split(**json.loads(partition_row["split"] or "{}"))
    folds = get_run_partitions(load_run_tables(run, [dataset], split), dataset, split)
    data = {fold.partition.id: fold for fold in folds}
    if teacher["partition"] not in data:
        raise SweepError(
            f"The split of {teacher['dataset']} cannot be restored from {run}. Repeat the command "
            "that made the run."
        )
    return data


def _remove_teacher(student: Cell) -> Cell:
    return replace(student, teacher=None, unlabelled=None)


def _build_result(
    outcome: Outcome, teacher_rows: list[Row], students: Sequence[Cell], goal: Goal
) -> DistillResult:
    finished = {row["cell"]: row for row in outcome.results if row["status"] == "done"}
    cells = {cell.id: cell for cell in students if cell.id in finished}
    rows_by_cell = {row["cell"]: row for row in (*teacher_rows, *outcome.results)}
    outcome = replace(outcome, results=list(rows_by_cell.values()))
    if not cells:
        return DistillResult(outcome, teacher_rows[0], None, None, 0)
    best_row = rank_cells([finished[cell_id] for cell_id in cells], goal)[0][0]
    best = cells[best_row["cell"]]
    teacher_row = next(row for row in teacher_rows if row["partition"] == best.partition)
    alone_row = finished.get(_remove_teacher(best).id)
    return DistillResult(outcome, teacher_row, best_row, alone_row, best.unlabelled_count)
