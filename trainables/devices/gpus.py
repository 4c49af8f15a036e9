"""Discover this machine's GPUs, with their memory or the reason why torch cannot use them.

Discovery creates no CUDA context, which would hold memory and block other processes from a GPU in
exclusive mode.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import pynvml

APPLE_GPU_NAME = "Apple GPU (MPS)"
_CPU_HINT = "or use the CPU with --gpus 0."


@dataclass(frozen=True)
class GpuDevice:
    name: str
    memory_bytes: int
    used_bytes: int = 0
    """The memory that other programs hold."""
    exclusive: bool = False
    """Whether it can run only one cell at a time."""
    problem: str = ""
    """Why torch cannot use it, and the remedy."""

    @property
    def free_bytes(self) -> int:
        return self.memory_bytes - self.used_bytes


def detect_gpu_backend() -> str | None:
    """Return `cuda`, `mps` or None. `CUDA_VISIBLE_DEVICES` without 0 also hides Apple's GPU."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # `find_gpus` reports the cause
        if torch.cuda.is_available():
            return "cuda"
    is_visible = "0" in os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
    return "mps" if is_visible and torch.backends.mps.is_available() else None


def find_gpus() -> tuple[GpuDevice, ...]:
    import torch

    if detect_gpu_backend() == "mps":
        return (GpuDevice(APPLE_GPU_NAME, torch.mps.recommended_max_memory(), exclusive=True),)
    if not torch.backends.cuda.is_built():
        return ()
    with warnings.catch_warnings(action="ignore"):
        try:
            # Before this, torch counts physical GPUs. Under MIG, a process can use only one.
            torch.cuda.init()
        except RuntimeError as error:
            return _list_unusable_gpus(str(error))
        return tuple(map(_query_cuda_gpu, range(torch.cuda.device_count())))


def get_driver_version() -> str | None:
    """Return the version of NVIDIA's driver, or None if there is none."""
    with suppress(pynvml.NVMLError), _open_nvml():
        return str(pynvml.nvmlSystemGetDriverVersion())
    return None


def _list_unusable_gpus(error: str) -> tuple[GpuDevice, ...]:
    """Return the GPUs that the driver lists, after CUDA initialisation failed with `error`."""
    import torch

    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or "No CUDA GPUs" in error:
        return ()
    if "too old" in error:
        problem = (
            f"NVIDIA driver {get_driver_version()} is too old for torch {torch.__version__}. "
            "Update it, install a torch built for the CUDA version that nvidia-smi shows, "
            f"{_CPU_HINT}"
        )
    else:
        problem = f"torch cannot start CUDA ({error.splitlines()[0]}). Fix the driver, {_CPU_HINT}"
    with suppress(pynvml.NVMLError), _open_nvml():
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return tuple(
            GpuDevice(pynvml.nvmlDeviceGetName(handle), 0, problem=problem) for handle in handles
        )
    return ()


def _query_cuda_gpu(index: int) -> GpuDevice:
    import torch

    properties = torch.cuda.get_device_properties(index)
    gpu = GpuDevice(properties.name, properties.total_memory)
    if torch.version.cuda and not _has_kernels(properties.major, properties.minor):
        problem = (
            f"torch {torch.__version__} has no kernels for the {properties.name} (compute "
            f"capability {properties.major}.{properties.minor}). Install a build that has, such "
            "as CUDA 12.6's for a V100 or P100, hide the GPU with CUDA_VISIBLE_DEVICES, "
            f"{_CPU_HINT}"
        )
        return replace(gpu, problem=problem)
    # NVML numbers the GPUs in its own order. A MIG instance is not found, and counts as free.
    with suppress(pynvml.NVMLError), _open_nvml():
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{properties.uuid}")
        mode = pynvml.nvmlDeviceGetComputeMode(handle)
        gpu = replace(gpu, exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)
        gpu = replace(
            gpu, used_bytes=max(0, gpu.memory_bytes - pynvml.nvmlDeviceGetMemoryInfo(handle).free)
        )
    return gpu


def _has_kernels(major: int, minor: int) -> bool:
    """Machine code (`sm_86`) runs on later GPUs of its generation, and PTX on any later GPU."""
    import torch

    for target in torch.cuda.get_arch_list():
        kind, _, number = target.partition("_")
        capability = divmod(int(number.rstrip("af")), 10)
        if capability <= (major, minor) and (kind == "compute" or capability[0] == major):
            return True
    return False


@contextmanager
def _open_nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()
