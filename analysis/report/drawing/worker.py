"""A worker process of the drawing pool: pickled jobs on stdin, and pickled results on stdout."""

import os
import pickle
import sys
from importlib import import_module

from datasets_bd.system.garbage_collection import raise_gc_threshold


def serve_jobs() -> None:
    """Run jobs until stdin closes, which includes the parent's death, or until a job raises."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as results:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that `print` corrupts no result
        with raise_gc_threshold():
            import_module("analysis.report.exhibits").load_exhibits()
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            results.write(pickle.dumps(pickle.load(sys.stdin.buffer)()))
            results.flush()


if __name__ == "__main__":
    serve_jobs()
    os._exit(0)  # the parent is waiting, so skip the interpreter's teardown
