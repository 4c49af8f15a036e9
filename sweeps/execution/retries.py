"""Decide whether a failed job is retried, and with which resources. Does not import Ray."""

from collections import Counter
from dataclasses import replace

from sweeps.execution.job_source import JobSource
from sweeps.planning.allocation import ResourceAllocator
from trainables.specs.cell import Job
from trainables.specs.events import Ended, Failed, Retrying

MAX_TRANSIENT_RETRIES = 3
"""Per cell. Applies to a lost worker or a storage fault."""


class RetryHandler:
    def __init__(self, source: JobSource, allocator: ResourceAllocator) -> None:
        self._source, self._allocator = source, allocator
        self._retry_counts: Counter[str] = Counter()

    def end_attempt(self, job: Job, event: Ended) -> Job | None:
        """Return the job of the next attempt, or None if `event` is the cell's last.

        The source receives `Retrying` in the first case, and `event` in the second.
        """
        if isinstance(event, Failed) and (retry_job := self._build_retry_job(job, event)):
            self._source.on_event(Retrying(event.cell, event.error))
            return retry_job
        self._source.on_event(event)
        return None

    def _build_retry_job(self, job: Job, failure: Failed) -> Job | None:
        if failure.fault == "graph":
            return replace(job, cuda_graph=False)
        if failure.fault == "memory":
            return self._allocator.increase_memory(job, on_gpu=job.allocation.gpu > 0)
        retry_count = self._retry_counts[failure.cell]
        if not failure.is_transient or retry_count == MAX_TRANSIENT_RETRIES:
            return None
        self._retry_counts[failure.cell] += 1
        # One worker death may be transient. A second suggests an out-of-memory kill.
        if failure.fault == "worker" and retry_count > 0:
            return self._allocator.increase_memory(job, on_gpu=False) or job
        return job
