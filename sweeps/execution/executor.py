"""Check a command's machines, upload inputs for them, and run jobs on them."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch

from analysis.report.write import import_report
from analysis.store.directory import Directory
from datasets_bd import ProgressCallback
from datasets_bd.errors import format_byte_count
from sweeps.config.compute import Compute
from sweeps.errors import SweepError
from sweeps.execution import ray_session
from sweeps.execution.job_source import JobSource
from sweeps.execution.jobs import JobFactory
from sweeps.planning import machines
from sweeps.planning.allocation import ResourceAllocator
from sweeps.planning.demand import ResourceDemand
from sweeps.planning.plan import Plan
from trainables.artifacts.blobs import Blob
from trainables.devices.gpus import APPLE_GPU_NAME
from trainables.inference.latency import (
    Timing,
    TimingFailure,
    fetch_model,
    measure_throughput,
    time_inference,
)
from trainables.specs.cell import Cell, Job, get_input_blobs


class Executor:
    """Importing this module imports torch, so commands import it only when they have work."""

    def __init__(
        self,
        run: Directory,
        plan: Plan,
        compute: Compute,
        progress: ProgressCallback,
        stack: ExitStack,
        initial_cells: Sequence[Cell],
        concurrency: int | None,
    ) -> None:
        """Raise `SweepError` if the machines cannot run `initial_cells`.

        A cluster stays connected until `stack` closes. Resources are allocated for `concurrency`
        equal cells, or if that is None, for all the plan's cells.
        """
        self._run, self._progress = run, progress
        self._address = ray_session.resolve_cluster_address(compute.address)
        self._job_factory = JobFactory(run, plan, progress)
        self._uploaded_blobs: set[Blob] = set()
        self._admit_node: Callable[[str], bool] = lambda _: False
        self._stack = stack
        self._embedded_ray: ExitStack | None = None
        if self._address:
            available_machines = self._join_cluster(self._address, initial_cells, compute.gpus)
        else:
            available_machines = [machines.detect_local_machine()]
        available_machines = machines.select_gpus(available_machines, compute.gpus)
        self._first_machine = available_machines[0]
        if initial_cells:  # the first worker imports torch while the networks are measured here
            self._start_ray()
        for cell in initial_cells:
            self._job_factory.prepare_inputs(cell)
        # GPU fractions change no result, so they depend only on the pending cells.
        sized_cells = initial_cells if self._first_machine.gpu_count else plan.cells
        costs = [self.estimate_demand(cell).cost for cell in sized_cells if not concurrency]
        self.allocator = ResourceAllocator(
            available_machines,
            replace(compute, address=self._address),
            concurrency or len(plan.cells),
            costs,
        )
        required_bytes = self._job_factory.cost_model.estimate_disk_bytes(
            initial_cells, self.allocator
        )
        if run.is_local and required_bytes > (free_bytes := shutil.disk_usage(run.address).free):
            raise SweepError(
                f"This sweep needs {format_byte_count(required_bytes)}, and {run} has "
                f"{format_byte_count(free_bytes)} free. Free some space, or use a run directory "
                "on another disk. `bdsweep grid --keep best` stores fewer weights."
            )

    def estimate_demand(self, cell: Cell) -> ResourceDemand:
        return self._job_factory.cost_model.estimate_demand(cell)

    def prepare_job(self, cell: Cell, label: str) -> Job:
        """Build the cell's job, and upload its inputs so that every node can fetch them."""
        job = self._job_factory.create_job(cell, label, self.allocator)
        self._upload_blobs(job.input_blobs)
        return job

    def run_jobs(self, source: JobSource, deadline: float) -> None:
        """Run jobs until `source` has no more and the last has ended."""
        with self._use_ray():
            from sweeps.execution.scheduler import schedule_jobs

            if not self._address:
                import_report()  # the first worker needs longer than this for its own imports
            schedule_jobs(
                source, self.allocator, deadline, self._admit_node, self._run.check_writable
            )

    @property
    def can_time_in_process(self) -> bool:
        """Whether `measure_timing` runs in this process. If not, it needs a machine with no worker.

        On a GPU in exclusive-process mode, this process would block every later worker.
        """
        gpus = self.allocator.machines[0].gpu_devices
        return not (
            self._address or any(gpu.exclusive and gpu.name != APPLE_GPU_NAME for gpu in gpus)
        )

    @property
    def cores_per_device(self) -> int:
        """The cores of the smallest machine, or 1 if the devices are GPUs."""
        return 1 if self.allocator.gpu_count else self._min_cores

    def measure_timing(self, cells: Sequence[Cell]) -> list[Timing | TimingFailure]:
        """Time the cells' networks in one measurement. Call it while nothing else trains."""
        gpu = self.allocator.gpu_count > 0
        return self._run_exclusively(lambda fetched: time_inference(fetched, gpu), cells)

    def measure_throughput(self, cell: Cell) -> float | TimingFailure:
        """Images per second with a cell's threads. Call it while nothing else trains."""
        gpu, threads = (
            self.allocator.gpu_count > 0,
            self.allocator.compute.threads or self._min_cores,
        )
        return self._run_exclusively(
            lambda cells: measure_throughput(cells[0], gpu, threads), [cell]
        )

    @property
    def _min_cores(self) -> int:
        return min(machine.cpu_count for machine in self.allocator.machines)

    def _run_exclusively[T](self, measure: Callable[[list[Cell]], T], cells: Sequence[Cell]) -> T:
        """Call `measure` on a whole machine, with the cells' weights and code present there."""
        local_cells = [
            self._job_factory.fetch_weights(c)
            if c.model.weights and not c.model.weights.path.is_file()
            else c
            for c in cells
        ]
        if self.can_time_in_process:
            result = measure(local_cells)
            torch.cuda.empty_cache()  # that memory is allocated to the workers
            return result
        self._upload_blobs(b for c in local_cells for b in (c.model.weights, c.model.code) if b)
        inputs = self._run / "inputs" if self._address else None

        def measure_on_node() -> T:
            return measure([fetch_model(cell, inputs) if inputs else cell for cell in local_cells])

        with self._use_ray():
            import ray

            exclusive = ray.remote(
                num_cpus=self._min_cores, num_gpus=min(1, self.allocator.gpu_count)
            )
            return ray.get(exclusive(measure_on_node).remote(), timeout=300 + 30 * len(cells))

    def _upload_blobs(self, blobs: Iterable[Blob]) -> None:
        """Put the blobs where the nodes of a cluster can fetch them."""
        for blob in set(blobs) - self._uploaded_blobs if self._address else ():
            self._progress("Sending data and weights", 0, None)
            if not self._run.exists(f"inputs/{blob.name}"):
                self._run.upload(f"inputs/{blob.name}", blob.path)
            self._uploaded_blobs.add(blob)

    def _join_cluster(
        self, address: str, initial_cells: Sequence[Cell], gpu_count: int | None
    ) -> list[machines.Machine]:
        """Connect, and return the nodes that pass the preflight check."""
        blobs = {
            blob
            for cell in initial_cells
            for blob in get_input_blobs(*self._job_factory.prepare_inputs(cell))
        }
        self._progress("Joining the cluster", 0, None)
        self._stack.enter_context(ray_session.join_cluster(address))
        from sweeps.execution.preflight import PreflightChecker

        preflight, nodes = PreflightChecker(self._run, blobs, gpu_count), list[machines.Machine]()
        while not nodes:  # a node can leave while it is checked
            self._stack.enter_context(preflight.wait_for_resources(self._progress))
            self._progress("Checking the cluster's nodes", 0, None)
            nodes = preflight.check_new_nodes()
        self._admit_node = preflight.admit_node
        return nodes

    def _start_ray(self) -> None:
        """Start the embedded Ray, unless it is running or the command has a cluster."""
        if not (self._address or self._embedded_ray):
            self._progress("Starting Ray", 0, None)
            self._embedded_ray = self._stack.enter_context(ExitStack())
            self._embedded_ray.enter_context(ray_session.start_embedded_ray(self._first_machine))

    @contextmanager
    def _use_ray(self) -> Iterator[None]:
        """The embedded Ray stops after the block, which frees the memory of its workers."""
        self._start_ray()
        with self._embedded_ray or ExitStack():
            self._embedded_ray = None
            yield
