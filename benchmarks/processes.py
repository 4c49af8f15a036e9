"""Measure the wall time, memory and CPU utilisation of a command and its child processes."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class ProcessMeasurement:
    seconds: float
    peak_gb: float
    """Peak anonymous memory, summed over the processes and sampled twice a second."""
    cpu_utilisation: float
    """The fraction of the machine's cores that was in use."""
    output: str


def run_python_module(
    *arguments: object,
    home: Path | None = None,
    deadline: float = math.inf,
    checkout: Path | None = None,
    site: Path | None = None,
) -> ProcessMeasurement:
    """Run ``python -m ARGUMENTS``, with `home` as its BDSWEEP_HOME, in `checkout` if given.

    `site` is a further directory for PYTHONPATH.
    At `deadline`, a `time.monotonic` value, terminate it and raise `TimeoutError`.
    """
    env = os.environ | ({"BDSWEEP_HOME": str(home)} if home else {})
    if python_path := [str(directory.resolve()) for directory in (checkout, site) if directory]:
        env["PYTHONPATH"] = os.pathsep.join(python_path)
    return measure_command([sys.executable, "-m", *map(str, arguments)], env, checkout, deadline)


def measure_command(
    command: list[str],
    env: dict[str, str],
    directory: Path | None,
    deadline: float = math.inf,
    check: bool = True,
) -> ProcessMeasurement:
    """Run `command` in `directory`. With `check`, its failure ends the benchmark."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        psutil.cpu_percent()
        start, peak_bytes = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=env, cwd=directory)
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
            if process.returncode is None and time.monotonic() > deadline:
                process.terminate()
                process.wait()
                raise TimeoutError
            peak_bytes = max(peak_bytes, _measure_tree_memory(process.pid))
        seconds, cpu_utilisation = time.perf_counter() - start, psutil.cpu_percent() / 100
        stdout.seek(0)
        stderr.seek(0)
        if check and process.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{stdout.read()}{stderr.read()}")
        return ProcessMeasurement(seconds, peak_bytes / 2**30, cpu_utilisation, stdout.read())


def list_checkouts(release: Path | None) -> dict[str, Path]:
    """Return this checkout and `release`, if given, by the name under which each is printed."""
    return {"current": Path(__file__).parents[1]} | ({"release": release} if release else {})


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="benchmark") as directory:
        yield Path(directory)


def _measure_tree_memory(pid: int) -> int:
    total_bytes = 0
    with suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            memory = process.memory_info()
            total_bytes += memory.rss - getattr(memory, "shared", 0)
    return total_bytes
