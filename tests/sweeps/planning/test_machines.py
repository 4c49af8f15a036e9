"""Detection of each kind of GPU, with torch and the NVIDIA driver mocked."""

from types import SimpleNamespace

import pynvml
import pytest
import torch
from torch.utils._foreach_utils import _get_fused_kernels_supported_devices
from typer.testing import CliRunner

import sweeps
from sweeps.cli import app
from sweeps.planning.demand import GB
from sweeps.planning.machines import detect_local_machine, select_gpus
from trainables.devices.device import Device
from trainables.devices.gpus import GpuDevice, find_gpus

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020). Please update"


@pytest.fixture
def mock_gpu(monkeypatch):
    def apply_mocks(capability=(9, 0), error=None, mode=0, free=16 * GB, physical_count=1):
        started = []

        def init_cuda():
            if error:
                raise RuntimeError(error)
            started.append(True)

        def get_properties(index):
            init_cuda()
            assert index == 0, "Invalid device id"
            major, minor = capability
            return SimpleNamespace(name="X", total_memory=16 * GB, major=major, minor=minor, uuid=7)

        mocks = {
            "torch.version.cuda": "13.0",
            "torch.backends.cuda.is_built": lambda: True,
            "torch.cuda.init": init_cuda,
            "torch.cuda.is_available": lambda: not error,
            "torch.cuda.device_count": lambda: 1 if started else physical_count,
            "torch.cuda.get_device_properties": get_properties,
            "torch.cuda.get_device_capability": lambda: capability,
            "torch.cuda.get_arch_list": lambda: ["sm_75", "sm_80", "sm_90a", "compute_100"],
            "pynvml.nvmlInit": lambda: None,
            "pynvml.nvmlShutdown": lambda: None,
            "pynvml.nvmlSystemGetDriverVersion": lambda: "535.1",
            "pynvml.nvmlDeviceGetCount": lambda: physical_count,
            "pynvml.nvmlDeviceGetHandleByIndex": lambda index: index,
            "pynvml.nvmlDeviceGetHandleByUUID": {"GPU-7": 0}.__getitem__,
            "pynvml.nvmlDeviceGetName": lambda _: "X",
            "pynvml.nvmlDeviceGetComputeMode": lambda _: mode,
            "pynvml.nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(free=free),
        }
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        for name, mock in mocks.items():
            monkeypatch.setattr(name, mock)

    return apply_mocks


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize(
    ("gpu_options", "cause"),
    [
        ({"error": TOO_OLD}, "driver 535.1 is too old for torch"),
        ({"capability": (7, 0)}, r"no kernels for the X \(compute capability 7.0\)"),
    ],
)
def test_grid_rejects_an_unusable_gpu_with_a_one_line_error(
    mock_gpu, monkeypatch, synthetic_source, tmp_path, gpu_options, cause
):
    mock_gpu(**gpu_options)
    recipe = {"image_size": 32, "epochs": 1}
    sweep = sweeps.load_sweep(datasets=[synthetic_source], models=["custom-lite"], recipe=recipe)
    with pytest.raises(sweeps.SweepError, match=f"^.*{cause}.*--gpus 0.$"):
        sweeps.grid(sweep, tmp_path, view=sweeps.View())
    assert not (tmp_path / "cells").exists()
    (problem,) = (message for message in sweeps.doctor().problems if "--gpus 0" in message)
    assert f"To fix: {problem}" in repr(sweeps.doctor())
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # or Adam would ask the driver
    assert not sweeps.grid(sweep, tmp_path, sweeps.Compute(gpus=0), sweeps.View()).failed


@pytest.mark.parametrize(
    ("capability", "usable"),
    [((6, 0), False), ((7, 5), True), ((8, 9), True), ((9, 0), True), ((12, 0), True)],
)
def test_gpu_detection_accepts_kernels_of_the_same_generation(mock_gpu, capability, usable):
    mock_gpu(capability)
    assert (not find_gpus()[0].problem) == usable


def test_gpu_detection_ignores_hidden_gpus(mock_gpu, monkeypatch):
    mock_gpu(error=TOO_OLD)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert find_gpus() == ()


def test_gpu_detection_reads_exclusive_mode_and_used_memory(mock_gpu):
    mock_gpu(mode=pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, free=6 * GB)
    assert find_gpus() == (GpuDevice("X", 16 * GB, used_bytes=10 * GB, exclusive=True),)


def test_gpu_detection_counts_only_the_usable_mig_instance(mock_gpu, monkeypatch):
    def raise_not_found(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    mock_gpu(physical_count=4)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", raise_not_found)
    assert detect_local_machine().gpu_devices == (GpuDevice("X", 16 * GB),)


@pytest.mark.parametrize(("macos", "precision"), [(13, "float32"), (14, "bfloat16")])
def test_gpu_detection_finds_an_apple_gpu_with_supported_settings(monkeypatch, macos, precision):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    monkeypatch.setattr("torch.backends.mps.is_macos_or_newer", lambda major, _: macos >= major)
    monkeypatch.setattr("torch.mps.recommended_max_memory", lambda: 11 * GB)
    assert Device.from_settings(True, "auto").kind == "cpu"  # the tests hide every GPU
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    device = Device.from_settings(True, "auto")
    assert (device.kind, device.precision, device.accumulator_dtype) == (
        "mps",
        precision,
        torch.float32,
    )
    assert device.kind in _get_fused_kernels_supported_devices()
    (machine,) = select_gpus([detect_local_machine()], None)
    assert machine.gpu_devices == (GpuDevice(device.name, 11 * GB, exclusive=True),)
    assert Device.from_settings(False, "auto").kind == "cpu"


@pytest.mark.usefixtures("without_ray")
def test_predict_rejects_an_unusable_gpu_and_can_use_the_cpu(
    mock_gpu, synthetic_source, networks_file, tmp_path
):
    recipe = {"image_size": 32, "epochs": 1}
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=[f"{networks_file}:tiny"], recipe=recipe
    )
    sweeps.grid(sweep, tmp_path, view=sweeps.View())
    mock_gpu(capability=(7, 0))
    arguments = ["predict", str(tmp_path), str(synthetic_source / "test")]
    assert "--gpus 0" in str(CliRunner().invoke(app, arguments).exception)
    assert "18 labelled" in CliRunner().invoke(app, [*arguments, "--gpus", "0"]).stderr
