"""The GPU benchmark: each model against its bare step, and the 5×5 grid against two scripts.

    python -m benchmarks.gpu [--out FILE] [--minutes M] [--scale 1] [--run NAME]...

The weights are random, and the images are synthetic, in the numbers of the five datasets: 22,722.
Nothing is downloaded. Each result is appended to FILE as soon as it is known.
"""

import argparse
import math
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import ceiling
from benchmarks.processes import create_temporary_directory, run_python_module
from benchmarks.sizes import SIZES
from benchmarks.synthetic_study import STUDY_MODELS, generate_datasets, write_sweep
from trainables.devices.gpus import find_gpus, get_driver_version

GRID_FLAGS = {"default": [], "eager": ["--no-cuda-graph"], "unshared": ["--cells-per-gpu", 1]}
SCRIPT_FLAGS = {"tuned": ["--tuned"], "plain": []}


def run_measurements(
    options: argparse.Namespace, work_directory: Path, deadline: float
) -> Iterator[str]:
    gpu_names = ", ".join(gpu.name for gpu in find_gpus()) or "the CPU"
    simulated = "SIMULATED on the CPU, so no measurement applies to a GPU: "
    yield simulated * ("fakecuda" in sys.modules) + gpu_names
    yield f"torch {torch.__version__}, driver {get_driver_version()}, {os.cpu_count()} cores"
    yield (
        f"random weights, synthetic images, {options.image_size} px, {options.epochs} epochs, "
        f"scale {options.scale}"
    )
    graph_modes = [False, True] if torch.cuda.is_available() else [False]
    image_count = max(64, round(2048 * options.scale) // 32 * 32)
    unfrozen_specs = [
        spec for spec in options.model or ceiling.MODELS if not spec.endswith((":frozen", ":probe"))
    ]
    for graphed in graph_modes:
        yield from ceiling.measure_models(
            unfrozen_specs, image_count, work_directory, graphed, options.image_size
        )
    torch.cuda.empty_cache()
    directories = generate_datasets(work_directory, options.dataset or SIZES, options.scale)
    specs, home = options.model or STUDY_MODELS, work_directory / "home"
    recipe = ["--epochs", options.epochs, "--image-size", options.image_size]
    grid = ["sweeps", "grid", "--sweep", write_sweep(work_directory, directories, specs), *recipe]
    preparation = run_python_module(*grid, "--dry-run", home=home, deadline=deadline)
    yield f"preparation: {preparation.seconds:.0f} s"
    script_flags = [*recipe, "--random-weights", "--workers", min(12, os.cpu_count() or 1)]
    script_flags += [argument for spec in specs for argument in ("--model", spec)]
    for name in options.run or [*GRID_FLAGS, *SCRIPT_FLAGS]:
        if name in GRID_FLAGS:
            commands = [[*grid, *GRID_FLAGS[name], "--out", work_directory / name]]
        else:
            flags = [*script_flags, *SCRIPT_FLAGS[name]]
            commands = [["benchmarks.plain", directory, *flags] for directory in directories]
        runs = [run_python_module(*command, home=home, deadline=deadline) for command in commands]
        shutil.rmtree(home / "features", ignore_errors=True)
        seconds = sum(run.seconds for run in runs)
        yield f"{len(specs)}×{len(directories)} grid, {name}: {seconds:.0f} s"


def stop_at_deadline(lines: Iterator[str], deadline: float) -> Iterator[str]:
    try:
        for line in lines:
            yield line
            if time.monotonic() > deadline:
                raise TimeoutError
    except TimeoutError:
        yield "The time ran out here. Raise --minutes for the rest."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-benchmark.txt"))
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--scale", type=float, default=1, help="of the numbers of images")
    parser.add_argument("--model", action="append", help="instead of the default ones")
    parser.add_argument("--dataset", action="append", choices=SIZES, help="instead of all five")
    parser.add_argument("--run", action="append", choices=[*GRID_FLAGS, *SCRIPT_FLAGS])
    parser.add_argument("--allow-cpu", action="store_true", help="to try the benchmark itself")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--image-size", type=int, default=224)
    options = parser.parse_args()
    if not (torch.cuda.is_available() or options.allow_cpu):
        raise SystemExit("This benchmark needs a CUDA device. `bdsweep doctor` may say more.")
    deadline = time.monotonic() + 60 * options.minutes
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with (
        create_temporary_directory() as work_directory,
        options.out.open("a", encoding="utf-8") as file,
    ):
        for line in stop_at_deadline(run_measurements(options, work_directory, deadline), deadline):
            for stream in (sys.stdout, file):
                print(line, file=stream, flush=True)


if __name__ == "__main__":
    main()
