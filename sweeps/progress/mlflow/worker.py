"""The process that calls MLflow.

Its standard input has one JSON object per line: the configuration, and then snapshots. It answers
each with null or an error message, and exits at the end of its input, even during a request.
"""

import json
import os
import sys
import threading
from queue import SimpleQueue
from typing import NoReturn

from sweeps.progress.mlflow.credentials import split_http_credentials
from sweeps.progress.mlflow.snapshot import RunSnapshot

_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",  # MLflow starts its usage reporting on import
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the uploader retries, after reading the tracker again
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
}
_REQUEST_TIMEOUT_SECONDS = 10
_CONNECTION_TIMEOUT_SECONDS = 60

_connection_lock = threading.Lock()
"""The first connection to a database creates its tables, and is unusable if that is cut short."""


def main() -> NoReturn:
    requests: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=_serve_requests, args=[requests], daemon=True).start()
    for line in sys.stdin:
        requests.put(line)
    _connection_lock.acquire(timeout=_CONNECTION_TIMEOUT_SECONDS)
    os._exit(0)


def _serve_requests(requests: SimpleQueue[str]) -> NoReturn:
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # MLflow prints links to standard output
    configuration = json.loads(requests.get())
    uri, credentials = split_http_credentials(configuration.pop("uri"))
    os.environ.update(_ENVIRONMENT | credentials)
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", str(_REQUEST_TIMEOUT_SECONDS))
    synchronizer, message = None, None
    while True:
        print(json.dumps(message), file=responses, flush=True)
        snapshot, message = RunSnapshot(**json.loads(requests.get())), None
        try:
            if synchronizer is None:
                from mlflow import MlflowClient

                from sweeps.progress.mlflow.synchronizer import RunSynchronizer

                with _connection_lock:
                    client = MlflowClient(uri)
                synchronizer = RunSynchronizer(client, **configuration)
            synchronizer.write_snapshot(snapshot)
        except Exception as error:
            # A request that timed out may have been applied, so the cached state is discarded.
            synchronizer, message = None, _format_error(error)


def _format_error(error: BaseException) -> str:
    """MLflow wraps a socket's error in four others, whose messages repeat each other."""
    cause: BaseException | None = error
    while cause:
        if type(cause).__module__ in ("builtins", "socket", "ssl") and isinstance(cause, OSError):
            error = cause
        cause = cause.__cause__ or cause.__context__
    return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    main()
