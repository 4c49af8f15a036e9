"""Measure how many of this machine's cores other programs leave idle."""

import time
from dataclasses import dataclass

import psutil

_MIN_SECONDS = 1
"""A shorter interval mostly measures momentary load."""


@dataclass(frozen=True)
class LoadSample:
    wall_seconds: float
    available_seconds: float
    """CPU seconds over all cores that were idle or were used by this process."""

    @classmethod
    def read_counters(cls) -> "LoadSample":
        times = psutil.cpu_times()
        idle_seconds = times.idle + getattr(times, "iowait", 0)
        return cls(time.monotonic(), idle_seconds + time.process_time())


def count_available_cores(start: LoadSample, end: LoadSample, cpu_count: int) -> int:
    """Return how many of `cpu_count` cores were available between two samples, at least 1."""
    if (seconds := end.wall_seconds - start.wall_seconds) < _MIN_SECONDS:
        return cpu_count
    available_cores = (end.available_seconds - start.available_seconds) / seconds
    return max(1, min(cpu_count, round(available_cores)))
