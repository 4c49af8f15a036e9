"""The device on which a cell runs, and its precision."""

import platform
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from trainables.devices.cpu.allocator import disable_heap_trimming
from trainables.devices.cpu.max_pooling import use_lean_pooling
from trainables.devices.cpu.strided_convolution import replace_strided_convolutions
from trainables.devices.cpu.winograd import use_winograd
from trainables.devices.gpus import APPLE_GPU_NAME, detect_gpu_backend
from trainables.specs.cell import CUDA_CONTEXT_BYTES


@dataclass(frozen=True)
class Device:
    kind: str
    precision: str
    winograd: bool = False
    """Whether 3×3 convolutions use Winograd's algorithm, which changes their rounding."""

    @classmethod
    def from_settings(cls, gpu: bool, precision: str) -> "Device":
        """`auto` becomes bfloat16 where it is native, float16 on older GPUs, and else float32."""
        kind = (gpu and detect_gpu_backend()) or "cpu"
        if precision == "auto" and kind == "cuda":
            major, _ = torch.cuda.get_device_capability()
            precision = "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"
        elif precision == "auto" and kind == "mps":
            precision = "bfloat16" if torch.backends.mps.is_macos_or_newer(14, 0) else "float32"
        elif precision == "auto":
            bfloat16_flags = {"avx512_bf16", "amx_bf16", "bf16"} & {
                *_read_cpu_info().get("flags", "").split()
            }
            precision = "bfloat16" if bfloat16_flags else "float32"
        # Wider vectors and bfloat16 speed up torch's own convolution, and not Winograd's.
        is_avx2_cpu = kind == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
        return cls(kind, precision, winograd=is_avx2_cpu and precision == "float32")

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.precision)
        return dtype

    @property
    def accumulator_dtype(self) -> torch.dtype:
        """The widest float type, for long sums. Apple's GPU has no float64."""
        return torch.float32 if self.kind == "mps" else torch.float64

    @property
    def name(self) -> str:
        if self.kind == "mps":
            return APPLE_GPU_NAME
        if self.kind == "cuda":
            return torch.cuda.get_device_name()
        return _read_cpu_info().get("model name") or platform.processor() or platform.machine()

    def autocast(self, cache: bool = True) -> AbstractContextManager[object]:
        is_mixed = self.precision != "float32"
        return torch.autocast(self.kind, self.dtype if is_mixed else None, is_mixed, cache)

    def configure_process(self, gpu_fraction: float, threads: int) -> None:
        """Limit this process to `gpu_fraction` and `threads`. Ray does not enforce allocations."""
        torch.set_num_threads(threads)
        disable_heap_trimming()
        if self.kind == "cuda":
            total_bytes = torch.cuda.get_device_properties(0).total_memory
            torch.cuda.set_per_process_memory_fraction(
                max(0.001, gpu_fraction - CUDA_CONTEXT_BYTES / total_bytes)
            )
            torch.backends.cudnn.benchmark = True
            torch.backends.cudnn.allow_tf32 = self.precision != "float32"

    def prepare_network[Module: torch.nn.Module](self, network: Module) -> Module:
        """Move `network` to this device, and substitute the layers that are optimised for it."""
        if self.kind == "cpu":
            replace_strided_convolutions(network)
            use_lean_pooling(network)
        if self.winograd:
            use_winograd(network)
        return network.to(self.kind)

    def get_inference_batch_size(self, image_size: int) -> int:
        """On a CPU it is small, so that activations stay in the cache."""
        if self.kind == "cpu":
            return max(4, min(32, 4 * 224**2 // image_size**2))
        return max(1, min(32, 32 * 224**2 // image_size**2))

    def wait_until_idle(self) -> None:
        torch.get_device_module(self.kind).synchronize()


@cache
def _read_cpu_info() -> dict[str, str]:
    if sys.platform != "linux":
        return {}
    lines = Path("/proc/cpuinfo").read_text().replace("Features", "flags").splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
