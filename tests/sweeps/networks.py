"""Tiny user-defined networks, most of which inject a fault during training."""

import os
import time
from contextlib import suppress
from pathlib import Path

import torch
from torch import nn


class Tiny(nn.Sequential):
    def __init__(self, classes, before_training=lambda: None):
        super().__init__(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, classes))
        self.before_training = before_training

    def forward(self, images):
        if self.training:
            self.before_training()
        return super().forward(images)


def tiny(num_classes):
    return Tiny(num_classes)


def broken(num_classes):
    def raise_fault():
        with Path(os.environ["MARKER_DIRECTORY"], "attempts").open("a") as attempts:
            attempts.write("x")
        raise RuntimeError("a fault that would recur")

    return Tiny(num_classes, raise_fault)


def wait_for_workers(worker_count):
    marker_directory = Path(os.environ["MARKER_DIRECTORY"])
    (marker_directory / f"{os.getpid()}.here").touch()
    for _ in range(1200):
        if len(list(marker_directory.glob("*.here"))) >= worker_count:
            return
        time.sleep(0.1)
    raise RuntimeError(f"fewer than {worker_count} workers started within 120 s")


def build_with_barrier(num_classes):
    """Trains only once four workers are training."""
    return Tiny(num_classes, lambda: wait_for_workers(4))


def build_out_of_memory(num_classes):
    """Runs out of memory on less than a whole GPU."""

    def allocate_memory():
        import ray

        if ray.get_runtime_context().get_assigned_resources()["GPU"] < 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    return Tiny(num_classes, allocate_memory)


def build_hanging(num_classes):
    return Tiny(num_classes, lambda: time.sleep(3600))


def build_disk_full(num_classes):
    """Raises a disk-full error once. After that, it trains only once two workers are training."""

    def raise_fault():
        marker_directory = Path(os.environ["MARKER_DIRECTORY"])
        with suppress(FileExistsError):
            (marker_directory / "failed").mkdir()
            raise OSError("No space left on device")
        wait_for_workers(2)

    return Tiny(num_classes, raise_fault)


def build_seed_1_failure(num_classes):
    def raise_fault():
        if torch.initial_seed() == 1 and "FAULT_FIXED" not in os.environ:
            raise RuntimeError("a fault of one seed")

    return Tiny(num_classes, raise_fault)


def build_cuda_error(num_classes):
    """After a real CUDA error, every later use of the GPU in that process fails too."""

    def raise_fault():
        os.environ["GPU_IS_BROKEN"] = "1"
        raise RuntimeError("CUDA error: device-side assert triggered")

    return Tiny(num_classes, raise_fault)


def build_gpu_state_check(num_classes):
    def check_gpu_state():
        assert "GPU_IS_BROKEN" not in os.environ

    return Tiny(num_classes, check_gpu_state)


def synchronizing(num_classes):
    """Reads a value back from the device in each step, which a CUDA graph cannot capture."""

    def read_weight():
        Path(os.environ["MARKER_DIRECTORY"], f"{os.getpid()}.pid").touch()
        network[-1].weight.sum().item()

    network = Tiny(num_classes, read_weight)
    return network
