"""Decide which weights a run must retain, and which it deletes under ``keep = "best"``."""

from collections.abc import Iterable

from analysis.ranking.rule import get_candidate_key
from analysis.store.directory import Directory
from sweeps.run.cells import get_cell_directory, is_safetensors_complete, list_cell_files
from sweeps.run.recorder import RunRecorder
from sweeps.run.stored_cells import load_cell
from sweeps.run.tables import Row
from trainables.errors import DamagedFileError
from trainables.specs.cell import RESULT_FILE, WEIGHTS_FILE, Cell


class BestWeightsRetention:
    """Deletes a cell's weights as soon as it can no longer win, to bound disk usage.

    It affects only cells that were trained with ``keep = "best"``, never those that a user chose to
    keep. It never deletes a student's teacher, which is needed to resume or refit the student.
    """

    def __init__(self, recorder: RunRecorder) -> None:
        self._recorder, self._run = recorder, recorder.tables.run
        self._cells_with_weights = {
            cell for cell, files in list_cell_files(self._run).items() if WEIGHTS_FILE in files
        }
        self._teacher_ids = {row.get("teacher") for row in recorder.results.values()}

    def retain_teachers(self, cells: Iterable[Cell]) -> None:
        self._teacher_ids |= {cell.teacher.id for cell in cells if cell.teacher}

    def delete_outranked_weights(self, finished_cell: str) -> None:
        recorder = self._recorder
        self._cells_with_weights.add(finished_cell)
        dataset = recorder.plan[finished_cell]["dataset"]
        ranked = recorder.rank_candidates(dataset)
        # The rank of a candidate with a waiting or failed seed can still change.
        unfinished_rows = (
            row for row in recorder.get_unfinished_rows() if row["dataset"] == dataset
        )
        undecided = set(map(get_candidate_key, unfinished_rows))
        if recorder.get_goal(dataset).max_latency_ms is not None:
            undecided |= {get_candidate_key(c[0]) for c in ranked if c[0]["latency_ms"] is None}
        outranked = [cells[0] for cells in ranked if get_candidate_key(cells[0]) not in undecided][
            1:
        ]
        for row in (*outranked, *(row for cells in ranked for row in cells[1:])):
            is_deletable = row["keep"] == "best" and row["cell"] not in self._teacher_ids
            if is_deletable and row["cell"] in self._cells_with_weights:
                self._cells_with_weights.remove(row["cell"])
                get_cell_directory(self._run, row["cell"]).delete(WEIGHTS_FILE)


def has_intact_weights(run: Directory, cell_id: str) -> bool:
    """Return whether the cell has finished, and its weights file is complete."""
    directory = get_cell_directory(run, cell_id)
    return directory.exists(RESULT_FILE) and is_safetensors_complete(directory, WEIGHTS_FILE)


def get_winner_to_retrain(recorder: RunRecorder, winner: Row) -> Cell | None:
    """Return the winning cell if its weights are missing and it can be retrained.

    More seeds or another goal can turn a cell whose weights were deleted into the winner.
    """
    directory = get_cell_directory(recorder.tables.run, winner["cell"])
    if is_safetensors_complete(directory, WEIGHTS_FILE):
        return None
    directory.delete(WEIGHTS_FILE)
    try:
        cell = load_cell(recorder.tables.run, winner["cell"], winner["seed"], winner["partition"])
    except DamagedFileError:  # only a command that requests this cell can reconstruct it
        return None
    has_code = cell.model.code is None or cell.model.code.path.is_file()
    has_images = (
        all(blob.path.is_file() for blob in cell.unlabelled.blobs) if cell.unlabelled else True
    )
    return cell if has_code and has_images and cell.id == winner["cell"] else None
