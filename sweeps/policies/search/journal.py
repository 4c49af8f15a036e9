"""Optuna's journal, stored in the run directory."""

import json
from typing import Any

from optuna.storages.journal import BaseJournalBackend

from analysis.store.directory import Directory
from sweeps.errors import SweepError
from sweeps.run.tables import BACKUP_DIRECTORY

JOURNAL_FILE = "optuna.log"
_REPLICA_PATHS = (f"{BACKUP_DIRECTORY}/{JOURNAL_FILE}", JOURNAL_FILE)


class RunJournalBackend(BaseJournalBackend):
    """Uses the format of Optuna's own journal file, which optuna-dashboard opens.

    An object store cannot append, and an interrupted append leaves a partial line, so
    `write_journal` replaces the whole file. The run's lease makes this the only writer.
    """

    def __init__(self, run: Directory) -> None:
        self._run = run
        replicas = [_read_lines(run, name) for name in _REPLICA_PATHS if run.exists(name)]
        self._lines = max(replicas, key=len, default=[])
        if replicas and not self._lines:
            raise SweepError(
                f"{run}/{JOURNAL_FILE} is damaged. Delete it to start the search again."
            )
        if replicas and replicas != [self._lines] * len(_REPLICA_PATHS):
            self.write_journal()

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._lines[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._lines += map(json.dumps, logs)

    def write_journal(self) -> None:
        for name in _REPLICA_PATHS:
            self._run.write(name, "".join(f"{line}\n" for line in self._lines).encode())


def _read_lines(run: Directory, name: str) -> list[str]:
    """Return a replica's lines, or [] if it is damaged."""
    try:
        lines = run.read(name).decode().splitlines()
        for line in lines:
            json.loads(line)
    except ValueError:
        return []
    return lines
