"""`bdsweep doctor`."""

import os
import platform
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from datasets_bd.errors import format_byte_count
from sweeps.config.compute import Compute
from sweeps.execution import ray_session
from trainables.artifacts import hub, weights
from trainables.devices.gpus import GpuDevice

if TYPE_CHECKING:
    from sweeps.execution.diagnostics import NodeDiagnostics

_MIN_DISK_BYTES = 2 * 2**30
"""About what VGG-16's weights and one checkpoint of it take."""


@dataclass(frozen=True, repr=False)
class Diagnosis:
    details: dict[str, dict[str, str]] = field(default_factory=dict)
    """Named values, by machine."""
    problems: list[str] = field(default_factory=list)
    """Each with its remedy."""

    def __repr__(self) -> str:
        lines = []
        for machine, details in self.details.items():
            lines += [machine, *(f"  {key:10} {value}" for key, value in details.items()), ""]
        fixes = [f"To fix: {problem}" for problem in self.problems]
        return "\n".join([*lines, *(fixes or ["Nothing to fix."])])


def doctor(address: str | None = None) -> Diagnosis:
    """Describe this machine, and each worker of the cluster at `address`. It downloads nothing."""
    from sweeps.execution.diagnostics import (
        NodeRequirements,
        collect_diagnostics,
        find_node_problems,
    )

    address = ray_session.resolve_cluster_address(Compute(address=address).address)
    requirements, name = NodeRequirements(), "This machine"
    local_diagnostics = collect_diagnostics(requirements)
    diagnosis = Diagnosis(
        {
            name: {"system": platform.platform()}
            | _format_diagnostics(local_diagnostics)
            | _describe_cached_weights()
        }
    )
    diagnosis.problems.extend(
        [
            *find_node_problems(
                name, local_diagnostics, requirements, local_diagnostics.machine.gpu_count
            ),
            *_find_local_problems(local_diagnostics),
        ]
    )
    if address:
        with ray_session.join_cluster(address):
            from sweeps.execution.preflight import check_nodes, list_worker_nodes

            results = check_nodes(list_worker_nodes(), requirements, with_gpus=True)
        diagnosis.details[f"Cluster at {address}"] = {"workers": str(len(results))}
        for result in results:
            diagnosis.details[result.name] = (
                _format_diagnostics(result.diagnostics) if result.diagnostics else {}
            )
            diagnosis.problems.extend(result.problems)
    return diagnosis


def _format_diagnostics(diagnostics: "NodeDiagnostics") -> dict[str, str]:
    machine = diagnostics.machine
    return {
        "versions": ", ".join(
            f"{name} {version}" for name, version in diagnostics.versions.items()
        ),
        "cores": str(machine.cpu_count),
        "memory": f"{format_byte_count(machine.memory)} for cells",
        **({"driver": f"NVIDIA {diagnostics.driver}"} if diagnostics.driver else {}),
        **(
            {f"GPU {i}": _describe_gpu(gpu) for i, gpu in enumerate(machine.gpu_devices)}
            or {"GPU": "none"}
        ),
        "precision": f"{diagnostics.device.precision} on {diagnostics.device.kind}",
        "disk": f"{format_byte_count(diagnostics.disk_free)} free in {diagnostics.home}",
    }


def _describe_gpu(gpu: GpuDevice) -> str:
    if gpu.problem:
        return f"{gpu.name}, unusable"
    exclusive_note = ", one cell at a time" * gpu.exclusive
    return (
        f"{gpu.name}, {format_byte_count(gpu.free_bytes)} free of "
        f"{format_byte_count(gpu.memory_bytes)}{exclusive_note}"
    )


def _describe_cached_weights() -> dict[str, str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    states = [
        f"{name} "
        f"{'cached' if hub.find_cached_file(repository, hub.WEIGHTS_FILE) else 'not downloaded'}"
        for name in weights.TORCHVISION
        if (repository := weights.find_repository(name))
    ]
    return {"weights": f"{', '.join(states)}, in {HF_HUB_CACHE}"}


def _find_local_problems(diagnostics: "NodeDiagnostics") -> list[str]:
    """Return the local problems that the preflight check does not detect."""
    import torch

    home, fixes = Path(diagnostics.home), []
    if not os.access(
        next(directory for directory in (home, *home.parents) if directory.exists()), os.W_OK
    ):
        fixes.append(f"{home} cannot be written. Set BDSWEEP_HOME to a writable directory.")
    if diagnostics.disk_free < _MIN_DISK_BYTES:
        fixes.append(
            f"{home} has {format_byte_count(diagnostics.disk_free)} free. Free more, or set "
            "BDSWEEP_HOME."
        )
    if diagnostics.driver and not torch.backends.cuda.is_built():
        fixes.append("There is an NVIDIA driver, but this torch has no CUDA. Install a CUDA build.")
    return fixes
