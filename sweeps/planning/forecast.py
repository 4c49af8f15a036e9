"""Forecast the duration of a sweep from the measured throughput of its networks."""

from collections.abc import Mapping

from sweeps.planning.demand import ResourceDemand

MIN_FORECAST_COST = 120
"""A sweep with a lower total cost finishes too quickly to need a forecast."""


def estimate_seconds(demand: ResourceDemand, images_per_second: float) -> float:
    """Return the duration on a whole machine or GPU with this forward-pass throughput."""
    return demand.forward_passes / images_per_second + demand.overhead


def format_forecast(
    seconds: Mapping[str, float], device_count: int, remaining_cell_count: int = 0
) -> str:
    """Describe the total duration, given each cell's `seconds` on one device, by label.

    `remaining_cell_count` more cells like the costliest will follow, which a search may prune.
    """
    costliest = max(seconds, key=seconds.__getitem__)
    max_seconds, total_seconds = (
        seconds[costliest],
        sum(seconds.values()) + remaining_cell_count * seconds[costliest],
    )
    duration = _format_duration(
        max(max_seconds, total_seconds / min(device_count, len(seconds) + remaining_cell_count))
    )
    if remaining_cell_count:
        return (
            f"Expect about {duration} if nothing is pruned, at {_format_duration(max_seconds)} a "
            "cell."
        )
    return (
        f"Expect about {duration}. The costliest cell is {costliest}, at "
        f"{_format_duration(max_seconds)}."
    )


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.2g} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
