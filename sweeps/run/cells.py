"""The cell directories, from which `results`, `epochs` and `predictions` can be rebuilt."""

import json
import re
import struct
from collections import defaultdict
from contextlib import suppress

import numpy as np
import pyarrow as pa
from safetensors.numpy import load

from analysis.store.directory import Directory
from analysis.store.tables import SCHEMAS
from datasets_bd.system.atomic import PARTIAL_SUFFIX
from trainables.errors import DamagedFileError
from trainables.specs.cell import CHECKPOINT_FILE, PREDICTIONS_FILE, RESULT_FILE, WEIGHTS_FILE
from trainables.specs.result import Result

_BLOB_NAME_PATTERN = re.compile(r"[0-9a-f]{16,64}\.(npy|safetensors|zip)")


def get_cell_directory(run: Directory, cell: str) -> Directory:
    return run / "cells" / cell


def list_cell_files(run: Directory) -> defaultdict[str, set[str]]:
    """Return the file names of every cell, using one storage listing."""
    files_by_cell = defaultdict(set)
    for path in (run / "cells").list_files():
        cell, _, name = path.partition("/")
        files_by_cell[cell].add(name)
    return files_by_cell


def delete_inputs(run: Directory) -> None:
    """Delete the inputs uploaded for a cluster, to keep the run small. The nodes cache them."""
    for name in filter(_BLOB_NAME_PATTERN.fullmatch, (run / "inputs").list_files()):
        (run / "inputs").delete(name)


def read_verified_result(run: Directory, cell: str) -> Result:
    """Read a finished cell's result. Raises `DamagedFileError` if a retained file is incomplete."""
    directory = get_cell_directory(run, cell)
    result = Result.read_from(directory)
    has_weights = result.keep == "all" or directory.exists(WEIGHTS_FILE)
    for name in (PREDICTIONS_FILE, WEIGHTS_FILE) if has_weights else (PREDICTIONS_FILE,):
        if not is_safetensors_complete(directory, name):
            raise DamagedFileError(f"{directory}/{name}")
    return result


class CellIndex:
    """Decides whether a cell is finished, from one storage listing that is taken on creation."""

    def __init__(self, run: Directory) -> None:
        self._run = run
        self.files = list_cell_files(run)

    def read_finished_result(self, cell: str, is_recorded: bool = False) -> Result | None:
        """Return None if the cell is unfinished. `is_recorded` says that `results` has it as done.

        Raises `DamagedFileError` if it has finished, and a retained file is incomplete.
        """
        if is_recorded or RESULT_FILE in self.files[cell]:
            return read_verified_result(self._run, cell)
        return None

    def read_intact_result(self, cell: str) -> Result | None:
        """Return None if the cell is unfinished or damaged, and so has to be trained."""
        with suppress(DamagedFileError):
            return self.read_finished_result(cell)
        return None

    def reset_cell(self, cell: str) -> None:
        """Mark a cell as unfinished, so that it is trained again. A checkpoint is kept."""
        for name in (RESULT_FILE, WEIGHTS_FILE):
            self.files[cell].discard(name)
            get_cell_directory(self._run, cell).delete(name)

    def delete_stale_files(self) -> None:
        """Delete partial files, and the checkpoints of cells that have written a result."""
        for cell, names in self.files.items():
            for name in names:
                if name.endswith(PARTIAL_SUFFIX) or (
                    name == CHECKPOINT_FILE and RESULT_FILE in names
                ):
                    get_cell_directory(self._run, cell).delete(name)


def is_safetensors_complete(directory: Directory, name: str) -> bool:
    """Return whether a safetensors file has the size that its header declares."""
    try:
        with directory.open(name) as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(min(length, file.size() - 8)))
            header.pop("__metadata__", None)
            # A refit's predictions have no tensors.
            end = max((tensor["data_offsets"][1] for tensor in header.values()), default=0)
            return bool(file.size() == 8 + length + end)
    except (FileNotFoundError, struct.error, ValueError):
        return False


def read_predictions(run: Directory, cell: str, result: Result) -> pa.Table:
    arrays = load(get_cell_directory(run, cell).read(PREDICTIONS_FILE))
    splits = [split for split in ("val", "test") if split in arrays]
    values = np.concatenate([arrays[split] for split in splits])
    offsets = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
    columns = [
        pa.repeat(cell, len(values)),
        np.concatenate([arrays[f"{split}.rows"] for split in splits]),
        [split for split in splits for _ in arrays[split]],
        result.task.format_labels(result.task.predict_labels(values), result.classes),
        pa.ListArray.from_arrays(offsets, values.ravel()),
    ]
    return pa.table(columns, schema=SCHEMAS["predictions"])
