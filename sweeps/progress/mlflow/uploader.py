"""Send snapshots to the worker process from a thread, and retry those that fail."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress

from sweeps.progress.mlflow.credentials import redact_credentials
from sweeps.progress.mlflow.snapshot import RunSnapshot

CLOSE_TIMEOUT_SECONDS = 20.0
SHORT_CLOSE_TIMEOUT_SECONDS = 2.0
"""After an interruption, or if the latest upload failed."""
RETRY_SECONDS = 5.0
_MAX_ERROR_LENGTH = 300


class SnapshotUploader:
    """Only `close` blocks. At most one snapshot per MLflow run is pending."""

    def __init__(self, uri: str, run_id: str, parent: RunSnapshot) -> None:
        self.error: str | None = None
        """Why the latest upload failed, without credentials. None if it succeeded."""
        self._uri = uri
        self._pending = {parent.cell: parent}
        self._condition = threading.Condition()
        self._is_closing = False
        self._final_error: str | None = None
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sweeps.progress.mlflow.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # MLflow's log messages may contain the URI
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            text=True,
            start_new_session=True,  # so that it can log the effect of Ctrl-C
        )
        configuration = {"uri": uri, "run_id": run_id, "parent_name": parent.name}
        self._thread = threading.Thread(
            target=self._upload_snapshots, args=[configuration], daemon=True
        )
        self._thread.start()

    def submit_snapshot(self, snapshot: RunSnapshot) -> None:
        with self._condition:
            self._pending[snapshot.cell] = snapshot
            self._condition.notify()

    def close(self, is_interrupted: bool) -> str | None:
        """Try each pending snapshot once more. Return the reason if any was not uploaded."""
        is_urgent = is_interrupted or self.error
        timeout = SHORT_CLOSE_TIMEOUT_SECONDS if is_urgent else CLOSE_TIMEOUT_SECONDS
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        try:
            self._thread.join(timeout)
            if self._thread.is_alive():
                return self.error or f"The upload did not finish within {timeout:g} s."
            return self._final_error
        finally:
            assert self._process.stdin
            with suppress(OSError):
                self._process.stdin.close()  # the worker exits at the end of its input
            threading.Thread(target=self._release_process, daemon=True).start()

    def _release_process(self) -> None:
        self._thread.join()
        with suppress(OSError), self._process:
            pass

    def _upload_snapshots(self, configuration: dict[str, str]) -> None:
        self._send_request(configuration)
        while snapshot := self._wait_for_snapshot():
            self.error = self._send_request(vars(snapshot))
            if self.error:
                with self._condition:
                    if self._is_closing:
                        if snapshot.cell not in self._pending:
                            self._final_error = self.error
                    else:
                        self._pending.setdefault(snapshot.cell, snapshot)
                        self._condition.wait_for(lambda: self._is_closing, RETRY_SECONDS)

    def _wait_for_snapshot(self) -> RunSnapshot | None:
        with self._condition:
            self._condition.wait_for(lambda: self._pending or self._is_closing)
            return self._pending.pop(next(iter(self._pending))) if self._pending else None

    def _send_request(self, request: object) -> str | None:
        """Return the worker's error message, or None on success."""
        assert self._process.stdin
        assert self._process.stdout
        try:
            print(json.dumps(request), file=self._process.stdin, flush=True)
            error = json.loads(self._process.stdout.readline())
        except (OSError, ValueError):
            return "The logging process exited."
        if error is None:
            return None
        return " ".join(redact_credentials(error, self._uri).split())[:_MAX_ERROR_LENGTH]
