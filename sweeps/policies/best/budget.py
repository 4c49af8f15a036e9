"""Estimate a cell's duration from its network's measured speed, and check it against the budget."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from analysis.ranking.rule import Goal, Row
from sweeps.planning.demand import count_training_passes
from trainables.specs.cell import Cell, SideOutputs

_SAFETY_FACTOR = 1.15
_CELL_OVERHEAD_SECONDS = 1.5
"""Building the network in the worker, solving the head, and writing the files."""
_MULTIPROBE_SECONDS_PER_IMAGE = 1.5e-3
"""Solving the head of a `multiprobe`, which has several times as many features as a probe."""
_TIMING_SECONDS = 2
"""Loading a network that has not been used yet, and timing it."""
_STOP_SECONDS = 2
"""A cell can be stopped only when it reports progress, which it does this often."""
_MAX_SLOWDOWN = 3
"""A longer start-up has another cause, such as a cluster that downloads the images."""
_CNN_SUFFIX_TIME_RATIO = 0.7
"""A CNN's last blocks take less time for each multiplication than its early, memory-bound ones."""
_ACTIVATION_MAP_PASSES = 24
"""The forward passes of one image that the report's activation maps cost, if the cell wins."""


@dataclass(frozen=True)
class NetworkSpeed:
    parameters: int
    latency_ms: float
    images_per_second: float
    can_pool_depths: bool = False
    suffix_fraction: float | None = None
    """The fraction of the work that `partial` trains. None if it cannot store its activations."""
    final_timing_seconds: float = 0
    """What measuring its latency for the report will take."""


@dataclass
class TimeBudget:
    deadline: float
    """When training must end, as a value of `clock`."""
    goal: Goal
    train_count: int
    val_count: int
    test_count: int
    measure_speed: Callable[[Cell], NetworkSpeed | None]
    """Times a cell's network at its image size. None if it cannot be used."""
    get_result: Callable[[Cell], Row | None]
    """Returns a cell's row of `results`, if the run has finished it."""
    estimate_decoding_seconds: Callable[[Cell], float]
    """Returns the time to decode the dataset at a cell's image size, or 0 if it is decoded."""
    startup_seconds: float = 0
    """The time to start Ray and a worker, which is charged to the first cell."""
    shutdown_seconds: float = 0
    """The time that is reserved after `deadline`, on a machine that starts in `startup_seconds`."""
    grace_seconds: float = 0
    """Seconds by which a cell may overrun the deadline."""
    clock: Callable[[], float] = time.monotonic
    shortfall_seconds: float = math.inf
    """The minimum additional time that would have let a cell within the limits finish."""
    _speeds: dict[str, dict[int, NetworkSpeed | None]] = field(default_factory=dict)
    _startup_time: float | None = None
    _measurements_closed: bool = False
    _cached_image_counts: dict[tuple[str, int], int] = field(default_factory=dict)
    _stored_activations: set[tuple[str, int]] = field(default_factory=set)

    @property
    def remaining_seconds(self) -> float:
        return self.deadline - self.clock()

    @property
    def is_exhausted(self) -> bool:
        """Whether a running cell must be stopped now, so that it ends within the grace period."""
        return self.remaining_seconds < min(0, _STOP_SECONDS - self.grace_seconds)

    @property
    def has_started_cell(self) -> bool:
        return bool(self._cached_image_counts)

    @property
    def measured_speeds(self) -> list[NetworkSpeed]:
        """The speed of every network that has been timed, at each size."""
        return [speed for sizes in self._speeds.values() for speed in sizes.values() if speed]

    def exceeds_limits(self, cell: Cell) -> bool:
        """Whether the cell's network is known to be too large or too slow."""
        if row := self.get_result(cell):  # a killed command may not have measured its latency
            return any(row.get(name) for name in self.goal.get_exceeded_limits(row))
        speed = self._get_measured_speed(cell)
        return speed is not None and not self.goal.is_within_limits(vars(speed))

    def can_run(
        self,
        cell: Cell,
        time_fraction: float = 1,
        is_teacher: bool = False,
        may_overrun: bool = False,
    ) -> bool:
        """Whether a cell fits in `time_fraction` of the time left, and is within the limits.

        The limits do not apply to a teacher, which is not deployed. With `may_overrun`, the
        cell may use the grace period too.
        """
        if self.get_result(cell):
            return is_teacher or not self.exceeds_limits(cell)
        # Timing a network takes seconds, so rule it out without that where possible.
        estimated_speed, is_new = self._extrapolate_speed(cell), cell.model.name not in self._speeds
        grace_seconds = self.grace_seconds if may_overrun else 0
        available_seconds = time_fraction * self.remaining_seconds + grace_seconds
        available_seconds -= _TIMING_SECONDS * is_new
        cannot_finish = available_seconds <= 0 or (
            estimated_speed
            and self._estimate_seconds(cell, estimated_speed) > 1.1 * available_seconds
        )
        # Until some cell fits, the cheapest network is timed anyway, to report the shortfall.
        has_feasible_cell = self.has_started_cell or self.shortfall_seconds <= 0
        if cannot_finish and (has_feasible_cell or (is_new and self.shortfall_seconds < math.inf)):
            return False
        speed = estimated_speed if self._measurements_closed else self._get_speed(cell)
        if speed is None or not _supports_regime(cell, speed):
            return False
        if not (is_teacher or self.goal.is_within_limits(vars(speed))):
            return False
        seconds = self._estimate_seconds(cell, speed)
        if cell.is_ranked:
            self.shortfall_seconds = min(self.shortfall_seconds, seconds - self.remaining_seconds)
        return seconds <= time_fraction * self.remaining_seconds + grace_seconds

    def estimate_time_fraction(self, cell: Cell) -> float:
        """The fraction of the time left that `cell` takes. Its network must have been timed."""
        speed = self._extrapolate_speed(cell)
        assert speed
        return self._estimate_seconds(cell, speed) / self.remaining_seconds

    def record_start(self, cell: Cell) -> None:
        """Record that a cell starts, and therefore that its features will be cached."""
        if speed := self._get_measured_speed(cell):
            self.deadline -= speed.final_timing_seconds * self._is_new_architecture(cell)
        key = _get_pass_key(cell)
        if cell.side_outputs.depth or cell.model.traits.is_partial:
            self._stored_activations.add(key)
        self._cached_image_counts[key] = max(
            self._cached_image_counts.get(key, 0), self._count_images(cell)
        )
        if self._startup_time is None and not self.get_result(cell):
            self._startup_time = self.clock()

    def select_side_outputs(self, probe: Cell, partial: Cell) -> SideOutputs:
        """Return what the pass of `probe` should store. `can_run(probe)` must have been true.

        Activations are large, so they are stored only if `partial` could then finish.
        """
        speed = self._extrapolate_speed(probe)
        if speed is None or self.get_result(probe):
            return SideOutputs()
        has_time = self._estimate_seconds(partial, speed) < self.remaining_seconds
        stores_activations = has_time and _supports_regime(partial, speed)
        return SideOutputs(speed.can_pool_depths, partial.recipe.depth * stores_activations)

    def record_worker_ready(self) -> None:
        """Scale the shutdown reserve by how much longer than expected the start-up took.

        Both are mostly Python on one core, which is twice as slow on some machines as on others.
        """
        if self._startup_time is not None and self.startup_seconds:
            slowdown = (self.clock() - self._startup_time) / self.startup_seconds
            self.deadline -= (min(max(slowdown, 1), _MAX_SLOWDOWN) - 1) * self.shutdown_seconds
            self.startup_seconds = 0

    def measure_speeds(self, cells: Iterable[Cell]) -> None:
        """Time these networks now and none later, when running cells would distort the result."""
        for cell in cells:
            self._get_speed(cell)
        self._measurements_closed = True

    def _get_measured_speed(self, cell: Cell) -> NetworkSpeed | None:
        return self._speeds.get(cell.model.name, {}).get(cell.recipe.image_size)

    def _get_speed(self, cell: Cell) -> NetworkSpeed | None:
        sizes = self._speeds.setdefault(cell.model.name, {})
        if cell.recipe.image_size not in sizes:
            sizes[cell.recipe.image_size] = self.measure_speed(cell)
        return sizes[cell.recipe.image_size]

    def _is_new_architecture(self, cell: Cell) -> bool:
        """Whether the final latency measurement would have one more network after `cell`."""
        return (
            cell.model.traits.pools_depths or _get_pass_key(cell) not in self._cached_image_counts
        )

    def _count_images(self, cell: Cell) -> int:
        fraction = cell.recipe.train_fraction
        held_out_count = self.val_count * (fraction if cell.subsamples_validation else 1)
        held_out_count += self.test_count * cell.uses_test
        return round(fraction * self.train_count + held_out_count)

    def _estimate_seconds(self, cell: Cell, speed: NetworkSpeed) -> float:
        cached_count = self._cached_image_counts.get(_get_pass_key(cell), 0)
        passes: float = (
            max(0, self._count_images(cell) - cached_count)
            + _ACTIVATION_MAP_PASSES * cell.is_ranked
        )
        counts = self.train_count, self.val_count, self.test_count
        training_passes = count_training_passes(cell.recipe.epochs, *counts)
        if cell.model.traits.is_partial:
            time_ratio = _CNN_SUFFIX_TIME_RATIO if cell.model.patch_size == 1 else 1
            passes += time_ratio * (speed.suffix_fraction or 0) * training_passes
            passes += self.train_count * cell.recipe.flip
            passes += cached_count * (_get_pass_key(cell) not in self._stored_activations)
        elif not cell.model.traits.is_frozen:
            passes += training_passes
        cell_count = 2 if cell.teacher else 1  # a teacher is fitted again, without validation
        fixed_seconds = cell_count * _CELL_OVERHEAD_SECONDS + self.startup_seconds
        fixed_seconds += self.estimate_decoding_seconds(cell)
        fixed_seconds += speed.final_timing_seconds * self._is_new_architecture(cell)
        if cell.model.traits.pools_depths:
            fixed_seconds += _MULTIPROBE_SECONDS_PER_IMAGE * self._count_images(cell)
        return _SAFETY_FACTOR * passes / speed.images_per_second + fixed_seconds

    def _extrapolate_speed(self, cell: Cell) -> NetworkSpeed | None:
        """Return the measured speed, or else scale that of another image size by the pixel count.

        A new network is assumed to be as fast as the previous one at best, since they are ordered
        cheapest first.
        """
        if measured_speed := self._get_measured_speed(cell):
            return measured_speed
        model_speeds = self._speeds.get(cell.model.name)
        for size, speed in (model_speeds or next(reversed(self._speeds.values()), {})).items():
            if speed:
                pixel_ratio = (cell.recipe.image_size / size) ** 2
                return replace(
                    speed,
                    latency_ms=speed.latency_ms * max(1, pixel_ratio),
                    images_per_second=speed.images_per_second / pixel_ratio,
                    suffix_fraction=speed.suffix_fraction if pixel_ratio <= 1 else None,
                )
        return None


def _get_pass_key(cell: Cell) -> tuple[str, int]:
    return cell.model.name, cell.recipe.image_size


def _supports_regime(cell: Cell, speed: NetworkSpeed) -> bool:
    if cell.model.traits.is_partial:
        return speed.suffix_fraction is not None
    return speed.can_pool_depths or not cell.model.traits.pools_depths
