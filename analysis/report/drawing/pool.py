"""Render figures in a pool of subprocesses.

`multiprocessing` would either fork a process that has threads or run the caller's script again.
Its queues also start resource tracker processes that outlive the pool.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from datasets_bd.system.parallel import count_usable_cores

if TYPE_CHECKING:
    from analysis.report.drawing.render import RenderedFigure

MAX_PROCESSES = 6

RenderJob = Callable[[], "RenderedFigure"]
Worker = subprocess.Popen[bytes]


class DrawingPool:
    """Runs jobs in the workers, if any, and also in this process during `collect_results`."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        self._idle_workers: SimpleQueue[Worker] = SimpleQueue()
        for worker in workers:
            self._idle_workers.put(worker)
        self._executor = ThreadPoolExecutor(len(workers) or 1)
        self._jobs: dict[str, RenderJob] = {}
        self._futures: dict[str, Future[RenderedFigure]] = {}

    def submit_job(self, name: str, job: RenderJob) -> None:
        self._jobs[name] = job
        if self._workers:
            self._futures[name] = self._executor.submit(self._run_in_worker, job)

    def collect_results(self) -> dict[str, "RenderedFigure"]:
        """Return the figures by name.

        A job that failed in a worker is retried in this process, so that its exception reaches the
        caller.
        """
        results = {}
        for name, job in reversed(self._jobs.items()):  # the workers start from the other end
            future = self._futures.get(name)
            if future is None or future.cancel() or future.exception():
                results[name] = job()
            else:
                results[name] = future.result()
        return results

    def close(self) -> None:
        """Cancel the jobs that have not started, and wait for the workers to exit."""
        self._executor.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.communicate()  # closes its stdin

    def _run_in_worker(self, job: RenderJob) -> "RenderedFigure":
        worker = self._idle_workers.get()
        try:
            assert worker.stdin
            assert worker.stdout
            worker.stdin.write(pickle.dumps(job))
            worker.stdin.flush()
            figure: RenderedFigure = pickle.load(worker.stdout)
            return figure
        finally:
            self._idle_workers.put(worker)


@contextmanager
def open_drawing_pool() -> Iterator[DrawingPool]:
    """Start the workers at once, so that they import matplotlib while the caller computes."""
    workers: list[Worker] = []
    with suppress(OSError):  # this process renders the figures that no worker does
        while len(workers) < min(count_usable_cores(), MAX_PROCESSES) - 1:
            workers.append(_start_worker())
    with closing(DrawingPool(workers)) as pool:
        yield pool


def _start_worker() -> Worker:
    python_path = os.pathsep.join(map(str, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "analysis.report.drawing.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a failed job raises again when this process retries it
        env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": python_path},
    )
