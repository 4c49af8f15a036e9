"""Inference timing: latencies that can be compared, and throughput for planning.

Networks are timed in interleaved rounds, and each keeps its fastest round. On a CPU they run on
one thread and are timed by that thread's CPU clock. Other processes hardly change that time,
whereas they can make the wall time of several threads a hundred times longer.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import fmean
from uuid import uuid4

import psutil
import torch

from trainables import models
from trainables.artifacts.blobs import FileStore
from trainables.devices.cpu.allocator import suspend_heap_trimming
from trainables.devices.device import Device
from trainables.inference.interleaved_timing import Clock, time_interleaved
from trainables.specs.cell import Cell

_MAX_RESIDENT_BYTES = 4 * 2**30
_GPU_BATCH_SIZE = 64


@dataclass(frozen=True)
class Timing:
    latency_ms: float
    """For one image in float32, as an exported file computes. On a CPU, on one thread."""
    images_per_second: float
    """In the precision of training. On a CPU, on one thread."""
    device: str
    measurement_id: str
    """Shared by the networks that were interleaved. Only their timings can be compared."""


@dataclass(frozen=True)
class TimingFailure:
    error: str


@torch.no_grad()
@suspend_heap_trimming()  # as a worker does
def time_inference(cells: Sequence[Cell], gpu: bool) -> list[Timing | TimingFailure]:
    """Time the cells' networks together. The values of their weights make no difference.

    Once the loaded weights exceed the memory limit, the remaining cells form another measurement.
    """
    timings: list[Timing | TimingFailure] = []
    max_bytes, pending = _get_memory_limit(gpu), list(reversed(cells))
    with _limit_threads(1):
        while pending:
            group: list[_Benchmark] = []
            while pending and sum(benchmark.weights_bytes for benchmark in group) <= max_bytes:
                group.append(_Benchmark(pending.pop(), gpu))
            timings += _time_group(group)
    return timings


@torch.no_grad()
@suspend_heap_trimming()
def measure_throughput(cell: Cell, gpu: bool, threads: int) -> float | TimingFailure:
    """Images per second of wall time under the present load, for scheduling against a deadline.

    It is the mean after the warm-up, since the fastest round would hide intermittent load.
    """
    with _limit_threads(threads):
        benchmark = _Benchmark(cell, gpu)
        batch_size = benchmark.device.get_inference_batch_size(cell.recipe.image_size)
        benchmark.start_series(batch_size, benchmark.device.precision)
        (rounds,) = time_interleaved([benchmark.run_batch], time.perf_counter)
    return benchmark.failure or batch_size / fmean(rounds[1:])


def fetch_model(cell: Cell, inputs: FileStore) -> Cell:
    """The cell with its weights and code on this node of a cluster."""
    weights, code = (b and b.fetch_from(inputs) for b in (cell.model.weights, cell.model.code))
    return replace(cell, model=replace(cell.model, weights=weights, code=code))


def _time_group(group: Sequence["_Benchmark"]) -> list[Timing | TimingFailure]:
    clock = time.thread_time if group[0].on_cpu else time.perf_counter
    for benchmark in group:
        benchmark.start_series(1, "float32")
    _run_rounds(group, clock)
    latencies = [benchmark.seconds_per_image for benchmark in group]
    # Float32 came first, because another precision casts the weights in place.
    batched = [b for b in group if (b.thread_batch_size, b.device.precision) != (1, "float32")]
    for benchmark in batched:
        benchmark.start_series(benchmark.thread_batch_size, benchmark.device.precision)
    _run_rounds(batched, clock)
    measurement_id = uuid4().hex[:8]
    return [
        b.failure
        or Timing(1000 * latency, 1 / b.seconds_per_image, b.device_description, measurement_id)
        for b, latency in zip(group, latencies, strict=True)
    ]


def _run_rounds(group: Sequence["_Benchmark"], clock: Clock) -> None:
    durations = time_interleaved([benchmark.run_batch for benchmark in group], clock)
    for benchmark, rounds in zip(group, durations, strict=True):
        benchmark.seconds_per_image = min(rounds) / benchmark.batch_size


class _Benchmark:
    """One network and its fastest round. After a failure, its methods do nothing."""

    def __init__(self, cell: Cell, gpu: bool) -> None:
        self.device = Device.from_settings(gpu, cell.recipe.precision)
        self.on_cpu, self._image_size = self.device.kind == "cpu", cell.recipe.image_size
        batch_size = self.device.get_inference_batch_size(self._image_size)
        self.thread_batch_size = batch_size // 4 if self.on_cpu else _GPU_BATCH_SIZE
        self.failure: TimingFailure | None = None
        self.weights_bytes, self.batch_size, self.seconds_per_image = 0, 1, torch.inf
        with self._record_failure():
            self._network = models.build_inference_network(
                cell.model, len(cell.classes), self._image_size
            )
            self.weights_bytes = sum(p.nbytes for p in self._network.parameters())

    @property
    def device_description(self) -> str:
        precisions = " and ".join(dict.fromkeys(["float32", self.device.precision]))
        return f"{self.device.name}{', 1 thread' * self.on_cpu}, {precisions}"

    def start_series(self, batch_size: int, precision: str) -> None:
        """Start a new series of rounds."""
        if self.failure:
            return
        self._active_device = replace(self.device, precision=precision)
        self.batch_size = batch_size
        with self._record_failure():
            self._network.prepare_for_inference(self._active_device)
            shape = (batch_size, self._image_size, self._image_size, 3)
            self._images = torch.rand(shape, device=self.device.kind).permute(0, 3, 1, 2)

    def run_batch(self) -> None:
        if not self.failure:
            with self._record_failure(), self._active_device.autocast():
                self._network(self._images)
                self.device.wait_until_idle()

    @contextmanager
    def _record_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a user's network can raise anything
            self.failure = TimingFailure(f"{error!r:.200}")


def _get_memory_limit(gpu: bool) -> int:
    """Bytes of weights to hold at once: a quarter of the usable memory, up to a fixed maximum."""
    free_bytes = psutil.virtual_memory().available
    if Device.from_settings(gpu, "float32").kind == "cuda":
        free_bytes = min(free_bytes, torch.cuda.get_device_properties(0).total_memory)
    return int(min(free_bytes // 4, _MAX_RESIDENT_BYTES))


@contextmanager
def _limit_threads(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
