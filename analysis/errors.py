"""Errors that the user can correct."""


class RunError(ValueError):
    """A run cannot be opened or used. The message gives the cause and the remedy."""


class DamagedTableError(RunError):
    """A table's file is corrupt, missing, or was not written by bdsweep."""


def make_missing_rows_error(cell_id: str) -> DamagedTableError:
    return DamagedTableError(
        f"predictions.arrow or samples.arrow lacks rows of the finished cell {cell_id}. "
        "Copy the whole run, or repeat the command that made it."
    )
