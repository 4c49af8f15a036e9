"""Time functions in alternating rounds, so that a change in the machine's load affects them all."""

import time
from collections.abc import Callable, Sequence

type Clock = Callable[[], float]

_ROUND_SECONDS = 0.02
"""In each round, a function is called at least once and for at least this long."""
_MIN_ROUNDS, _MAX_ROUNDS = 2, 7
_MAX_SECONDS = 0.3
"""After `_MIN_ROUNDS`, a function that has used this much wall time takes no further rounds."""


def time_interleaved(functions: Sequence[Callable[[], object]], clock: Clock) -> list[list[float]]:
    """Return each function's seconds per call in each of its rounds. The first includes warm-up."""
    rounds: list[list[float]] = [[] for _ in functions]
    wall_seconds = [0.0] * len(functions)
    for round_index in range(_MAX_ROUNDS):
        for index, function in enumerate(functions):
            if round_index < _MIN_ROUNDS or wall_seconds[index] < _MAX_SECONDS:
                wall_start = time.perf_counter()
                rounds[index].append(_time_round(function, clock))
                wall_seconds[index] += time.perf_counter() - wall_start
    return rounds


def _time_round(function: Callable[[], object], clock: Clock) -> float:
    call_count, start, wall_end = 0, clock(), time.perf_counter() + _ROUND_SECONDS
    # The third condition waits for a coarse CPU clock to advance.
    while not call_count or time.perf_counter() < wall_end or clock() == start:
        function()
        call_count += 1
    return (clock() - start) / call_count
