"""A grid of five tiny cells, which is nearly all start-up, against importing torch and Ray.

    python -m benchmarks.start_up [--release CHECKOUT]

The images are synthetic. The rounds are interleaved, and the results are medians.
"""

import argparse
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.processes import create_temporary_directory, list_checkouts, run_python_module
from tests.drawing import draw_image_directory

ROUNDS = 5
IMPORTS = ["torch, ray", "torch, torchvision, ray.tune"]


def time_import(modules: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)
    return time.perf_counter() - start


def time_tiny_grid(checkout: Path) -> float:
    with create_temporary_directory() as work_directory:
        images, home = draw_image_directory(work_directory / "tints"), work_directory / "home"
        arguments = ["--dataset", images, "--out", work_directory / "run", "--seeds", 5]
        arguments += ["--model", "resnet18:frozen", "--epochs", 1, "--image-size", 32]
        return run_python_module("sweeps", "grid", *arguments, home=home, checkout=checkout).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="a checkout to compare with")
    checkouts, timings = list_checkouts(parser.parse_args().release), defaultdict(list)
    for _ in range(ROUNDS):
        for modules in IMPORTS:
            timings[f"import {modules}"].append(time_import(modules))
        for version, checkout in checkouts.items():
            timings[f"five tiny cells, {version}"].append(time_tiny_grid(checkout))
    reference_seconds = median(timings[f"import {IMPORTS[0]}"])
    for name, rounds in timings.items():
        print(f"{name:36} {median(rounds):5.1f} s, {median(rounds) / reference_seconds:.1f}×")


if __name__ == "__main__":
    main()
