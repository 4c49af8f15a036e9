"""Reconstruct the definition of a finished cell from its directory."""

from analysis.store.directory import Directory
from sweeps.run.cells import get_cell_directory
from trainables.specs.cell import Cell
from trainables.specs.result import Result


def load_cell(
    run: Directory, cell_id: str, seed: int, partition: str, with_teacher: bool = True
) -> Cell:
    """Raises `DamagedFileError`, for the teacher's record too if `with_teacher` is set.

    Its id differs from `cell_id` if it was trained under another `TRAINING_VERSION`.
    """
    result = Result.read_from(get_cell_directory(run, cell_id))
    teacher = None
    if result.teacher and with_teacher:
        teacher = load_cell(run, result.teacher, result.teacher_seed, partition)
    return Cell(
        result.model_definition,
        result.recipe,
        seed,
        partition,
        result.classes,
        teacher=teacher,
        unlabelled=result.unlabelled,
        task_kind=result.task_kind,
    )
