"""Fail early if decoding the images would exhaust the time budget."""

import math
import time
from collections.abc import Callable

from datasets_bd import ProgressCallback
from datasets_bd.preparation.request import DecodingStage
from sweeps.errors import SweepError

_SAMPLE_SECONDS = 3
"""The decoding rate is measured for this long before it is extrapolated."""
_TOTAL_TIME_FACTOR = 2
"""On small images, duplicate detection and the cheapest model take about as long as decoding."""


def enforce_decoding_budget(
    minutes: float,
    started: float,
    fixed_seconds: float,
    progress: ProgressCallback,
    clock: Callable[[], float] = time.monotonic,
) -> ProgressCallback:
    """Wrap `progress` to raise once decoding is projected to exceed `minutes` since `started`.

    `fixed_seconds` is the duration of the rest of the command, independent of the image count.
    """
    first_sample: list[tuple[float, int]] = []

    def check_progress(description: str, done: int, total: int | None) -> None:
        progress(description, done, total)
        if not (total and isinstance(description, DecodingStage)):
            return
        if not first_sample:
            first_sample.append((clock(), done))
        ((first_time, first_count),) = first_sample
        if clock() - first_time >= _SAMPLE_SECONDS and done > first_count:
            estimated_end = clock() + (total - done) * (clock() - first_time) / (done - first_count)
            if estimated_end - started + fixed_seconds > 60 * minutes:
                required_minutes = (
                    _TOTAL_TIME_FACTOR * (estimated_end - started) + fixed_seconds
                ) / 60
                raise SweepError(
                    f"With these {total:,} images to prepare, even the cheapest model needs about "
                    f"{math.ceil(10 * required_minutes) / 10:.1f} minutes. Raise --minutes, "
                    "or prepare them first with `bdsweep data add` and give that name."
                )

    return check_progress
