"""Persist the time that `best` has used in a run, so that a larger budget resumes from there."""

import json
from contextlib import suppress

from analysis.store.directory import Directory

_FILE_NAME = "time-spent.json"


def read_elapsed_time(run: Directory, search_id: str) -> tuple[float, float]:
    """Return the seconds used by a search, and the largest budget in seconds that it completed."""
    elapsed_seconds, completed_budget = _read_entries(run).get(search_id, (0, 0))
    return elapsed_seconds, completed_budget


def write_elapsed_time(
    run: Directory, search_id: str, elapsed_seconds: float, completed_budget: float
) -> None:
    run.write(
        _FILE_NAME,
        json.dumps(_read_entries(run) | {search_id: [elapsed_seconds, completed_budget]}).encode(),
    )


def _read_entries(run: Directory) -> dict[str, list[float]]:
    """A damaged file counts as no time used. Finished cells are still not trained again."""
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(run.read(_FILE_NAME)))
    return {}
