"""Allocate CPUs, memory and GPU fractions to cells.

Allocations come in a few sizes, because Tune reuses an actor only for an identical request.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from datasets_bd.errors import format_byte_count
from sweeps.config.compute import MAX_CELLS_PER_GPU, Compute
from sweeps.errors import SweepError
from sweeps.planning.demand import GB, ResourceDemand
from sweeps.planning.machines import Machine
from trainables.specs.cell import CUDA_CONTEXT_BYTES, Cell, Job, ResourceAllocation

_MB = 2**20
_MAX_IMBALANCE = 1.15
"""A cell gets more cores if it would outlast a perfectly balanced sweep by this factor."""
_MIN_SECONDS_PER_CORE = 60
"""With less work per core than this, starting more workers costs more time than it saves."""
_MIN_PARALLEL_SECONDS = 10
"""With less total work than this, the first worker finishes before a second has started."""
_MAX_CELL_TIME_FRACTION = 0.2
"""With several GPUs, the maximum fraction of the sweep's duration for a cell on a shared GPU."""


@dataclass(frozen=True)
class ResourceAllocator:
    """Allocates the resources of `machines` to each cell of a sweep."""

    machines: Sequence[Machine]
    compute: Compute
    cell_count: int
    """Includes finished cells, so that a resumed sweep allocates the same thread counts."""
    costs: Sequence[float] = ()
    """The cost of each cell. If empty, all cells are assumed to cost the same."""

    @property
    def cpu_count(self) -> int:
        return sum(machine.cpu_count for machine in self.machines)

    @property
    def gpu_count(self) -> int:
        return sum(machine.gpu_count for machine in self.machines)

    @property
    def device_count(self) -> int:
        """The number of GPUs, or of machines if there is no GPU."""
        return self.gpu_count or len(self.machines)

    @property
    def has_exclusive_gpu(self) -> bool:
        """Whether any GPU accepts only one process. Ray cannot target a GPU, so all then do."""
        return any(gpu.exclusive for machine in self.machines for gpu in machine.gpu_devices)

    def allocate_resources(self, label: str, demand: ResourceDemand) -> ResourceAllocation:
        required_bytes = demand.get_host_memory(on_gpu=self.gpu_count > 0)
        largest_machine = max(self.machines, key=lambda machine: machine.memory)
        # The estimate is conservative, so reject only a demand well above the machine's memory.
        if required_bytes > 1.25 * largest_machine.memory:
            raise SweepError(
                f"{label} needs about {format_byte_count(required_bytes)} of memory, and "
                f"{largest_machine.name}, the largest machine, has "
                f"{format_byte_count(largest_machine.memory)} for cells. Lower image_size or "
                "batch_size, or use a larger machine."
            )
        allocation = (
            self._allocate_gpu(label, demand) if self.gpu_count else self._allocate_cpus(demand)
        )
        eligible_memory = [
            machine.memory for machine in self.machines if machine.cpu_count >= allocation.cpu
        ]
        if not eligible_memory:
            max_cpu_machine = max(self.machines, key=lambda machine: machine.cpu_count)
            raise SweepError(
                f"--threads {allocation.threads} fits no machine: {max_cpu_machine.name} has "
                f"{max_cpu_machine.cpu_count} cores."
            )
        memory = (
            allocation.memory_bytes
            if allocation.memory_bytes >= required_bytes
            else _ceil_to_power_of_two(required_bytes / GB) * GB
        )
        return replace(allocation, memory_bytes=min(memory, max(eligible_memory)) // _MB * _MB)

    def count_slots(self, allocation: ResourceAllocation) -> int:
        """Return how many cells with this allocation can run concurrently."""
        return max(
            1,
            int(
                self.gpu_count / allocation.gpu
                if allocation.gpu
                else self.cpu_count / allocation.cpu
            ),
        )

    def can_keep_images_on_gpu(
        self, allocation: ResourceAllocation, demand: ResourceDemand
    ) -> bool:
        """Return whether the images fit in the allocated GPU memory together with the network."""
        required_bytes = self._estimate_gpu_bytes(demand, self._fits_graph(demand))
        return required_bytes + demand.image_bytes <= allocation.gpu * self._min_gpu_memory

    def uses_graph(
        self, cell: Cell, allocation: ResourceAllocation, demand: ResourceDemand
    ) -> bool:
        """A user's network may branch in Python after the step on which a graph is verified."""
        if self.compute.cuda_graph is not None:
            return self.compute.cuda_graph
        return (
            not cell.model.code
            and self._estimate_gpu_bytes(demand, True) <= allocation.gpu * self._min_gpu_memory
        )

    def increase_memory(self, job: Job, on_gpu: bool) -> Job | None:
        """Return `job` with more GPU or host memory, or None if it has the maximum."""
        allocation = job.allocation
        if not on_gpu:
            max_memory = (
                max(m.memory for m in self.machines if m.cpu_count >= allocation.cpu) // _MB * _MB
            )
            increased = replace(
                allocation, memory_bytes=min(2 * allocation.memory_bytes, max_memory)
            )
            return replace(job, allocation=increased) if increased != allocation else None
        if allocation.gpu < 1:
            return replace(
                job,
                allocation=replace(
                    allocation, gpu=_get_gpu_fraction(round(1 / allocation.gpu) // 2)
                ),
            )
        if allocation.gpu_resource != self._largest_accelerator:
            return replace(
                job, allocation=replace(allocation, gpu_resource=self._largest_accelerator)
            )
        if job.resident:
            return replace(job, resident=False)
        return replace(job, cuda_graph=False) if job.cuda_graph else None

    @property
    def _min_gpu_memory(self) -> int:
        return min(machine.gpu_memory for machine in self.machines)

    @property
    def _largest_accelerator(self) -> str:
        """The Ray resource name of the GPU with the most memory. Empty if all have the same."""
        largest_machine = max(self.machines, key=lambda machine: machine.gpu_memory)
        accelerators = {machine.accelerator for machine in self.machines}
        return (
            largest_machine.accelerator
            if len(accelerators) > 1 and largest_machine.gpu_memory > self._min_gpu_memory
            else ""
        )

    def _allocate_cpus(self, demand: ResourceDemand) -> ResourceAllocation:
        """One core per cell maximizes throughput, unless cores would idle beside a long cell."""
        memory_per_core = min(machine.memory // machine.cpu_count for machine in self.machines)
        balanced_threads = (
            self.cpu_count if self._is_sequential else self._get_balanced_thread_count(demand.cost)
        )
        requested_threads = max(
            balanced_threads,
            _ceil_to_power_of_two(demand.get_host_memory(on_gpu=False) / memory_per_core),
        )
        max_threads = max(machine.cpu_count for machine in self.machines)
        threads = self.compute.threads or min(requested_threads, max_threads)
        return ResourceAllocation(gpu=0, cpu=threads, memory_bytes=threads * memory_per_core)

    def _get_balanced_thread_count(self, cost: float) -> int:
        cost_fraction = cost / self._total_cost if self.costs else 1 / self.cell_count
        return _ceil_to_power_of_two(cost_fraction * self.cpu_count / _MAX_IMBALANCE)

    @cached_property
    def _total_cost(self) -> float:
        return sum(self.costs)

    @cached_property
    def _is_sequential(self) -> bool:
        """Whether the cells should run sequentially in one worker that uses the only machine."""
        if not self.costs or len(self.machines) > 1:
            return False
        max_cost = max(self.costs)
        rest_is_short = self._total_cost - max_cost < _MIN_SECONDS_PER_CORE * self.cpu_count
        needs_all_cores = self._get_balanced_thread_count(max_cost) >= self.cpu_count
        return self._total_cost < _MIN_PARALLEL_SECONDS or (rest_is_short and needs_all_cores)

    def _estimate_gpu_bytes(self, demand: ResourceDemand, with_graph: bool) -> int:
        # A graph keeps a step's activations and gradients in a pool that validation and a short
        # last batch cannot use, and its verification copies the weights and the optimizer's state.
        return demand.gpu_memory + demand.memory_bytes * with_graph + CUDA_CONTEXT_BYTES

    def _fits_graph(self, demand: ResourceDemand) -> bool:
        if self.compute.cuda_graph is not None:
            return self.compute.cuda_graph
        return self._estimate_gpu_bytes(demand, True) <= self._min_gpu_memory

    def _get_max_balanced_cells_per_gpu(self, cost: float) -> float:
        """Return how many cells may share a GPU with one of this cost while the GPUs stay balanced.

        Ray cannot be told which GPU to use, and a cell never migrates. But a cell with 1/n of a GPU
        takes at most n times as long. So long cells get whole GPUs, and the cells that are still
        running when the queue empties finish soon after.
        """
        if self.gpu_count == 1 or not self.costs:
            return math.inf
        return _MAX_CELL_TIME_FRACTION * self._total_cost / self.gpu_count / cost

    def _allocate_gpu(self, label: str, demand: ResourceDemand) -> ResourceAllocation:
        required_bytes = self._estimate_gpu_bytes(demand, self._fits_graph(demand))
        largest_machine = max(self.machines, key=lambda machine: machine.gpu_memory)
        if required_bytes > 1.5 * largest_machine.gpu_memory:
            raise SweepError(
                f"{label} needs about {format_byte_count(required_bytes)} of GPU memory, and the "
                f"largest GPU, in {largest_machine.name}, has "
                f"{format_byte_count(largest_machine.gpu_memory)} free. Lower image_size or "
                "batch_size, or hide a small or busy GPU with CUDA_VISIBLE_DEVICES."
            )
        if self.has_exclusive_gpu and (self.compute.cells_per_gpu or 1) > 1:
            raise SweepError(
                "Apple's GPU, or one in exclusive-process mode, takes one cell at a time. "
                "Drop --cells-per-gpu."
            )
        threads = self.compute.threads or 1
        cores = min(machine.cpu_count / machine.gpu_count for machine in self.machines)
        memory = min(machine.memory // machine.gpu_count for machine in self.machines)
        # Ray fills one GPU before the next. So each GPU is limited to its fraction of the cores, of
        # the host memory and of the sweep's cells. Otherwise another GPU would stay idle.
        max_cells = min(
            1 if self.has_exclusive_gpu else MAX_CELLS_PER_GPU,
            self._get_max_balanced_cells_per_gpu(demand.cost),
            self._min_gpu_memory / required_bytes,
            cores / threads,
            memory / demand.get_host_memory(on_gpu=True),
            self.cell_count / self.gpu_count,
        )
        cells_per_gpu = self.compute.cells_per_gpu or 2 ** int(math.log2(max(1, max_cells)))
        cpu = (
            threads
            if self.compute.threads
            else math.floor(min(1, cores / cells_per_gpu) * 1e4) / 1e4
        )
        accelerator = self._largest_accelerator if required_bytes > self._min_gpu_memory else ""
        free_fraction = min(
            device.free_bytes / device.memory_bytes
            for machine in self.machines
            for device in machine.gpu_devices
        )
        return ResourceAllocation(
            gpu=_get_gpu_fraction(cells_per_gpu),
            cpu=cpu,
            memory_bytes=memory // cells_per_gpu,
            gpu_resource=accelerator,
            free_fraction=free_fraction,
        )


def _get_gpu_fraction(count: int) -> float:
    """Return 1/count, rounded down to Ray's resolution so that `count` fractions fit in one GPU."""
    return math.floor(1e4 / max(1, count)) / 1e4


def _ceil_to_power_of_two(minimum: float) -> int:
    return int(2 ** max(0, math.ceil(math.log2(minimum))))
