"""Runs the GPU tests on tensors that act as `cuda` ones and compute on the CPU.

That catches wrong devices, memory limits and reads that would stall a GPU. It says nothing of
streams, cuDNN or speed.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.ray
def test_gpu_tests_pass_in_simulation():
    if not (directory := os.environ.get("BDSWEEP_SIMULATED_CUDA")):
        pytest.skip("BDSWEEP_SIMULATED_CUDA names no directory with a simulated CUDA")
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-m", "gpu", "-q", "-p", "no:cacheprovider"],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"PYTHONPATH": directory, "CUDA_VISIBLE_DEVICES": "90"},  # no real GPU's
        capture_output=True,
        text=True,
        timeout=1500,
    )
    assert process.returncode == 0, process.stdout
    assert "skipped" not in process.stdout.splitlines()[-1]
