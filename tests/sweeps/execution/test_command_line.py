import subprocess
import sys

import pytest

SCRIPT = """
import ray
from sweeps.execution.ray_session import start_embedded_ray
from sweeps.planning.machines import detect_local_machine

with start_embedded_ray(detect_local_machine()):
    print([job["Entrypoint"] for job in ray._private.state.jobs()])
"""


@pytest.mark.ray
def test_ray_does_not_store_the_command_line():
    command = [sys.executable, "-c", SCRIPT, "--mlflow", "http://user:password@127.0.0.1"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert process.stdout == "['bdsweep']\n", process.stderr
