"""How much sooner the default grid ends on several GPUs, by the cost model. No GPU is used.

    python -m benchmarks.placement [--gpus 2] [--seeds 1] [--cores 8]

The real allocator, queue and Ray place the cells on logical GPUs. The cells compute nothing: a
simulated clock ends each after its cost, and the cells on one GPU share its time equally.
"""

import argparse
import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from benchmarks.photo_sets import SPLIT_FRACTIONS
from benchmarks.processes import create_temporary_directory
from benchmarks.sizes import SIZES
from sweeps import Compute, load_sweep
from sweeps.execution.ray_session import start_embedded_ray
from sweeps.planning.allocation import ResourceAllocator
from sweeps.planning.costs import measure_cell_footprint
from sweeps.planning.demand import GB, ResourceDemand, estimate_resource_demand
from sweeps.planning.machines import Machine
from trainables.devices.gpus import GpuDevice
from trainables.specs.cell import Cell, Job
from trainables.specs.events import Advanced, Event, Started, Stopped
from trainables.specs.model import resolve_model
from trainables.specs.recipe import Recipe


def build_default_grid(seeds: int) -> dict[Cell, ResourceDemand]:
    demands = {}
    for name, (images, classes) in SIZES.items():
        sizes = {split: round(fraction * images) for split, fraction in SPLIT_FRACTIONS.items()}
        labels = tuple(map(str, range(classes)))
        for entry in load_sweep().models:
            for seed in range(seeds):
                cell = Cell(resolve_model(entry.spec), Recipe(), seed, name, labels)
                demands[cell] = estimate_resource_demand(
                    cell, measure_cell_footprint(cell), sizes, seed == 0
                )
    return demands


class SimulatedClock:
    """A `JobSource`. Whenever no more cells can start, it moves on to the next cell's end."""

    def __init__(self, jobs: list[Job], gpus: int) -> None:
        self.now, self._gpus, self._pending_jobs = 0.0, gpus, jobs
        self._gpu_fractions = {job.cell.id: job.allocation.gpu for job in jobs}
        self._remaining_seconds = {job.cell.id: job.cost for job in jobs}
        self._gpu_by_cell: dict[str, str] = {}

    def get_next_jobs(self) -> list[Job]:
        jobs, self._pending_jobs = self._pending_jobs, []
        return jobs

    def on_event(self, event: Event) -> None:
        if isinstance(event, Started):
            self._gpu_by_cell[event.cell] = event.location.rpartition("/")[2]
        elif isinstance(event, Stopped):
            del self._gpu_by_cell[event.cell], self._remaining_seconds[event.cell]

    def should_stop(self, cell: str) -> bool:
        return self._remaining_seconds[cell] < 1e-6

    def on_poll(self) -> None:
        if (
            not self._gpu_by_cell
            or any(map(self.should_stop, self._gpu_by_cell))
            or self._can_start_cell()
        ):
            return
        cell_counts = Counter(self._gpu_by_cell.values())
        step = min(
            self._remaining_seconds[cell] * cell_counts[gpu_id]
            for cell, gpu_id in self._gpu_by_cell.items()
        )
        self.now += step
        for cell, gpu_id in self._gpu_by_cell.items():
            self._remaining_seconds[cell] -= step / cell_counts[gpu_id]

    def _can_start_cell(self) -> bool:
        used: Counter[str] = Counter()
        for cell, gpu_id in self._gpu_by_cell.items():
            used[gpu_id] += self._gpu_fractions[cell]
        free_fraction = 1 if len(used) < self._gpus else 1 - min(used.values())
        return (
            0
            < max(
                (
                    self._gpu_fractions[c]
                    for c in self._remaining_seconds.keys() - self._gpu_by_cell
                ),
                default=0,
            )
            <= free_fraction
        )


def simulate_speedup(demands: dict[Cell, ResourceDemand], gpus: int, cores: int = 8) -> float:
    """Each GPU has 80 GB and `cores` cores, which limit its concurrent cells."""
    machine = Machine(
        "logical", cores * gpus, 64 * GB * gpus, (GpuDevice("logical", 80 * GB),) * gpus
    )
    costs = [demand.cost for demand in demands.values()]
    allocator = ResourceAllocator([machine], Compute(), len(costs), costs)
    empty_job = Job(None, None, None, None)
    jobs = [
        replace(
            empty_job,
            cell=cell,
            allocation=allocator.allocate_resources("", demand),
            cost=demand.cost,
        )
        for cell, demand in demands.items()
    ]
    clock, fake_gpu_ids = SimulatedClock(jobs, gpus), ",".join(str(90 + i) for i in range(gpus))
    with (
        create_temporary_directory() as home,
        patch.dict(os.environ, CUDA_VISIBLE_DEVICES=fake_gpu_ids, BDSWEEP_HOME=str(home)),
        patch.dict(os.environ, RAY_enable_worker_prestart="0"),  # or one for each logical core
        start_embedded_ray(machine),
    ):
        import ray

        from sweeps.execution import scheduler

        class IdleTrainable(scheduler.CellTrainable):
            def setup(self, config: dict[str, Any]) -> None:
                def generate_events(cell: str) -> Iterator[Event]:
                    yield Started(cell, f"node/{ray.get_gpu_ids()[0]}")
                    while True:
                        time.sleep(0.1)
                        yield Advanced(cell, "epoch", 0)

                self._job = config["job"]
                self._events = generate_events(self._job.cell.id)

        with patch.object(scheduler, "CellTrainable", IdleTrainable):
            scheduler.schedule_jobs(clock, allocator)
    return sum(costs) / clock.now


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--cores", type=int, default=8, help="for each GPU")
    options = parser.parse_args()
    grid = build_default_grid(options.seeds)
    times = [demand.cost for demand in grid.values()]
    print(
        f"{simulate_speedup(grid, options.gpus, options.cores):.2f}× one GPU on {options.gpus} "
        f"logical GPUs. The longest cell allows {sum(times) / max(times):.2f}×."
    )
