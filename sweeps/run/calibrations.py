"""Find the stored calibration of a model. It applies only to the weights that it was fitted to."""

import hashlib
import shlex
from collections.abc import Callable, Iterator

from analysis.store.tables import read_table
from sweeps.run.cells import get_cell_directory
from sweeps.run.model_selection import ModelSelection
from sweeps.run.tables import BACKUP_DIRECTORY
from trainables.specs.calibration import Calibration, CalibrationTarget
from trainables.specs.result import Result


def compute_model_key(selection: ModelSelection) -> str:
    """Hash the members' ids and weights. A cell id covers the dataset version and the split."""
    members = [
        (row["cell"], Result.read_from(get_cell_directory(selection.run, row["cell"])))
        for row in selection.members
    ]
    text = ascii(sorted((cell, result.weights_checksum) for cell, result in members))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def read_calibration(
    selection: ModelSelection, note: Callable[[str], None] | None = None
) -> Calibration | None:
    """Return the calibration of `selection`, or None if it has none.

    `note` receives one message: the calibration that is returned, or else that the dataset's latest
    calibration belongs to another model.
    """
    run, dataset = selection.run, selection.members[0]["dataset"]
    directory = run if run.exists("calibrations.arrow") else run / BACKUP_DIRECTORY
    table = read_table(directory, "calibrations")
    if not (rows := [row for row in table.to_pylist() if row["dataset"] == dataset]):
        return None
    model_key = compute_model_key(selection)
    for row in rows:
        if row["model_key"] == model_key:
            calibration = Calibration.model_validate_json(row["calibration"])
            if note:
                note(f"Calibrated: {calibration}. --no-calibration turns this off.")
            return calibration
    if note:
        latest = Calibration.model_validate_json(rows[-1]["calibration"])
        command = ["bdsweep", "calibrate", str(run), "--dataset", dataset, "--model", selection.id]
        commands = (
            shlex.join([*command, *_list_options(target)])
            for target in (*latest.other_targets, latest.target)
        )
        note(
            f"The calibration for {latest.target} does not apply: it was fitted to other weights, "
            f"those of {rows[-1]['model']} ({rows[-1]['cell']}). {selection.name} "
            f"{selection.task.rule_description}. To calibrate it, run: {' && '.join(commands)}"
        )
    return None


def _list_options(target: CalibrationTarget) -> Iterator[str]:
    for name, value in target.model_dump(exclude_none=True).items():
        yield from (f"--{name.removesuffix('_name').replace('_', '-')}", str(value))
