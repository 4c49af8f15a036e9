"""Collect a node's diagnostics and list its problems, for the preflight check and `doctor`."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from analysis.store.directory import Directory
from datasets_bd import get_home_directory
from datasets_bd.errors import format_byte_count
from sweeps.planning.machines import Machine, detect_local_machine
from trainables.artifacts.blobs import get_cache_path
from trainables.devices.device import Device
from trainables.devices.gpus import get_driver_version
from trainables.specs.cell import TRAINING_VERSION
from trainables.training.outputs import get_package_versions

_MATCHED_VERSIONS = ("bdsweep", "training", "torch", "torchvision", "timm")


@dataclass(frozen=True)
class NodeRequirements:
    """What a command requires of every node."""

    run: Directory | None = None
    test_file: str = ""
    """A file in `run` that the node must be able to read and write."""
    input_sizes: Mapping[str, int] = field(default_factory=dict)
    """The size of each blob in bytes, by name."""


@dataclass(frozen=True)
class NodeDiagnostics:
    machine: Machine
    versions: dict[str, str]
    driver: str | None
    device: Device
    """The device and precision that a cell would use."""
    home: str
    disk_free: int
    disk_required: int
    """Bytes of the inputs that the node has not cached yet."""
    storage_error: str | None


def collect_diagnostics(requirements: NodeRequirements) -> NodeDiagnostics:
    """Collect the diagnostics of the machine that runs this function."""
    error = None
    try:
        if requirements.run:
            requirements.run.read(requirements.test_file)
            requirements.run.write(requirements.test_file, b"")
    except OSError as failure:
        error = str(failure).splitlines()[0]
    existing_directory = next(
        directory
        for directory in (get_home_directory(), *get_home_directory().parents)
        if directory.exists()
    )
    machine = detect_local_machine()
    return NodeDiagnostics(
        machine=machine,
        versions=_get_local_versions(),
        driver=get_driver_version(),
        device=Device.from_settings(any(not gpu.problem for gpu in machine.gpu_devices), "auto"),
        home=str(get_home_directory()),
        disk_free=shutil.disk_usage(existing_directory).free,
        disk_required=sum(
            n for name, n in requirements.input_sizes.items() if not get_cache_path(name).exists()
        ),
        storage_error=error,
    )


def find_node_problems(
    name: str, diagnostics: NodeDiagnostics, requirements: NodeRequirements, gpu_count: int
) -> Iterator[str]:
    """Yield each reason that the node cannot train on `gpu_count` GPUs, with its remedy."""
    for package in _MATCHED_VERSIONS:
        # CPU and CUDA builds of one release may work together.
        node_version, driver_process_version = (
            package_versions[package].partition("+")[0]
            for package_versions in (diagnostics.versions, _get_local_versions())
        )
        if node_version != driver_process_version:
            yield (
                f"{name} has {package} {node_version}, not {driver_process_version}. Install the "
                "same there."
            )
    if diagnostics.storage_error:
        yield (
            f"{name} cannot use {requirements.run} ({diagnostics.storage_error}). "
            "The run must be at a path that all nodes share, or an s3:// URI that all can write."
        )
    if diagnostics.disk_required > diagnostics.disk_free:
        yield (
            f"{name} needs {format_byte_count(diagnostics.disk_required - diagnostics.disk_free)} "
            "more disk for the data and weights. Free it, or set BDSWEEP_HOME there."
        )
    for problem in dict.fromkeys(
        gpu.problem for gpu in diagnostics.machine.gpu_devices[:gpu_count]
    ):
        if problem:
            yield f"{name}: {problem}"
    if gpu_count > diagnostics.machine.gpu_count:
        yield (
            f"{name} offers {gpu_count} GPUs, but torch can use {diagnostics.machine.gpu_count} "
            "there. Install a CUDA build of torch, or start it with --num-gpus=0."
        )


def _get_local_versions() -> dict[str, str]:
    return get_package_versions() | {"training": str(TRAINING_VERSION)}
