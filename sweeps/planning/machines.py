"""Detect a machine's CPUs, memory and GPUs."""

import socket
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from datasets_bd.system.parallel import count_usable_cores
from sweeps.config.compute import Compute
from sweeps.errors import SweepError
from trainables.devices.gpus import GpuDevice, find_gpus

_USABLE_MEMORY_FRACTION = 0.85
"""The fraction of memory that is allocated to cells. Ray kills workers at 95%."""


@dataclass(frozen=True)
class Machine:
    name: str
    cpu_count: int
    memory: int
    """Bytes available to cells, derived from total memory so that plans are repeatable."""
    gpu_devices: tuple[GpuDevice, ...] = ()
    accelerator: str = ""
    """The Ray resource name of its GPU type, on a cluster."""

    @property
    def gpu_count(self) -> int:
        return len(self.gpu_devices)

    @property
    def gpu_memory(self) -> int:
        """The smallest amount of free memory on any of its GPUs, in bytes."""
        return min((gpu.free_bytes for gpu in self.gpu_devices), default=0)


def detect_local_machine() -> Machine:
    quotas = [quota // period for quota, period in _read_cgroup_limits("", "cpu.max")]
    limits = _read_cgroup_limits("", "memory.max") + _read_cgroup_limits(
        "memory", "memory.limit_in_bytes"
    )
    return Machine(
        name=socket.gethostname(),
        cpu_count=max(1, min([count_usable_cores(), *quotas])),
        memory=int(
            min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])
            * _USABLE_MEMORY_FRACTION
        ),
        gpu_devices=find_gpus(),
    )


def select_gpus(machines: list[Machine], requested_count: int | None) -> list[Machine]:
    """Return the machines that will train, limited to `requested_count` GPUs in total.

    Raises `SweepError` if there are too few GPUs or a selected one is unusable.
    """
    available_count = sum(machine.gpu_count for machine in machines)
    remaining_count = available_count if requested_count is None else requested_count
    if remaining_count > available_count:
        raise SweepError(
            f"--gpus {requested_count} asks for more GPUs than the {available_count} that torch "
            "can use."
        )
    if remaining_count == 0:
        return [replace(machine, gpu_devices=()) for machine in machines]
    selected = []
    for machine in machines:
        selected.append(replace(machine, gpu_devices=machine.gpu_devices[:remaining_count]))
        remaining_count -= selected[-1].gpu_count
        for gpu in selected[-1].gpu_devices:
            if gpu.problem:
                raise SweepError(f"{machine.name}: {gpu.problem}")
    return [machine for machine in selected if machine.gpu_count]


def should_use_gpu(gpus: int | None) -> bool:
    """Return whether local single-GPU work runs on a GPU, given the value of `--gpus`."""
    if Compute(gpus=gpus).gpus == 0:
        return False
    local_machine = detect_local_machine()
    return select_gpus([local_machine], gpus or min(1, local_machine.gpu_count))[0].gpu_count > 0


def _read_cgroup_limits(controller: str, name: str) -> list[list[int]]:
    """Read the limits that containers and Slurm set on this process's cgroup and its parents."""
    cgroup_file, root = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup", controller)
    lines = (
        [line.split(":", 2) for line in cgroup_file.read_text().splitlines()]
        if cgroup_file.exists()
        else []
    )
    groups = [Path(path.lstrip("/")) for _, kind, path in lines if kind == controller]
    files = [root / directory / name for group in groups for directory in (group, *group.parents)]
    limits = [file.read_text().split() for file in files if file.exists()]
    return [[*map(int, tokens)] for tokens in limits if tokens[0] != "max"]
