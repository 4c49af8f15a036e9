"""Compare bdsweep with its baselines on the same images and recipe, in interleaved cold runs.

    python -m benchmarks.compare SOURCE [--phone] [--sweep scratch] [--order NAME...]

SOURCE is class directories of JPEGs, or a zip of them. `--order` names the runs: bdsweep, plain,
tuned and ray. With 32 after its name, a run uses float32, as plain always does. Only the pretrained
weights are cached.
"""

import argparse
import json
import os
import shutil
from collections import defaultdict
from importlib.resources import files
from itertools import product
from pathlib import Path
from statistics import fmean

import torch

from analysis.ranking.names import format_candidate_name
from analysis.store.directory import Directory
from analysis.store.tables import read_table
from benchmarks.photo_sets import sample_dataset
from benchmarks.processes import ProcessMeasurement, create_temporary_directory, run_python_module
from trainables.devices.device import Device

BASELINES = {
    "plain": ["benchmarks.plain"],
    "tuned": ["benchmarks.plain", "--tuned"],
    "ray": ["benchmarks.plain_tune", "--tuned"],
}
NAMES = ["plain", *(name + bits for name in ("bdsweep", "tuned", "ray") for bits in ("", "32"))]
ORDER = ["bdsweep", "plain", "bdsweep", "tuned", "ray", "bdsweep"]

ScoresByModel = dict[str, list[dict]]
"""For each model and seed: `val`, `test` and `seconds`."""


def run_bdsweep(
    image_directory: Path, sweep: str, recipe: list[object]
) -> tuple[ProcessMeasurement, ScoresByModel]:
    with create_temporary_directory() as work_directory:
        text = files("sweeps").joinpath(f"config/builtin/{sweep}.toml").read_text()
        (work_directory / "sweep.toml").write_text(
            text.replace("given = false", "")
        )  # the baseline's split
        arguments = [
            "--sweep",
            work_directory / "sweep.toml",
            "--dataset",
            image_directory,
            "--out",
            work_directory / "run",
        ]
        run = run_python_module("sweeps", "grid", *arguments, *recipe, home=work_directory / "home")
        cells = defaultdict(list)
        for row in read_table(
            Directory.from_address(work_directory / "run"), "results"
        ).to_pylist():
            scores = {split: row[f"{split}_accuracy"] for split in ("val", "test")}
            cells[format_candidate_name(row)].append(scores | {"seconds": row["train_seconds"]})
    return run, cells


def run_baseline(name: str, *arguments: object) -> tuple[ProcessMeasurement, ScoresByModel]:
    run = run_python_module(*BASELINES[name], *arguments)
    return run, json.loads(run.output.splitlines()[-1])


def print_result(name: str, run: ProcessMeasurement, cells: ScoresByModel) -> None:
    print(f"{name:9} {run.seconds:7.1f} s {run.peak_gb:5.1f} GB {run.cpu_utilisation:4.0%} busy")
    for spec, seeds in sorted(cells.items()):
        split = "val" if seeds[0]["test"] is None else "test"
        summaries = (f"{seed[split]:.3f} in {seed['seconds']:5.1f} s" for seed in seeds)
        print(f"{'':11}{spec:18} {split}", ", ".join(summaries), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--photos", type=int, default=92, help="0 for all")
    parser.add_argument("--phone", action="store_true", help="enlarge them to 12 megapixels")
    parser.add_argument("--order", nargs="+", choices=NAMES, default=ORDER)
    parser.add_argument("--sweep", choices=["transfer", "scratch"], default="transfer")
    parser.add_argument("--model", action="append", default=[])
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()

    has_bfloat16 = Device.from_settings(gpu=True, precision="auto").precision == "bfloat16"
    recipe = ["--image-size", options.image_size, "--seeds", options.seeds]
    recipe += ["--epochs", 10 if options.sweep == "transfer" else 5]
    recipe += [argument for spec in options.model for argument in ("--model", spec)]
    # Loader processes help only where decoding is heavy, or where a GPU leaves the cores free.
    loader_arguments = [
        "--workers",
        os.cpu_count() if options.phone or torch.cuda.is_available() else 0,
    ]
    times = defaultdict(list)
    with create_temporary_directory() as work_directory:
        image_directory = sample_dataset(
            options.source, work_directory / "photos", options.photos or None, options.phone
        )
        if options.sweep == "scratch":
            shutil.rmtree(image_directory / "test")
        counts = (
            f"{len([*split_directory.rglob('*.jpg')])} {split_directory.name}"
            for split_directory in image_directory.iterdir()
        )
        print(", ".join(counts), *recipe)
        for name in options.order:
            kind = name.removesuffix("32")
            arguments = [
                *recipe,
                "--precision",
                "auto" if has_bfloat16 and kind == name else "float32",
            ]
            if kind == "bdsweep":
                run, cells = run_bdsweep(image_directory, options.sweep, arguments)
            else:
                run, cells = run_baseline(
                    kind, image_directory, "--sweep", options.sweep, *arguments, *loader_arguments
                )
            print_result(name, run, cells)
            times[name].append(run.seconds)
    for bdsweep_name, baseline_name in product(times, times):
        if bdsweep_name.startswith("bdsweep") and not baseline_name.startswith("bdsweep"):
            print(
                f"{bdsweep_name} is "
                f"{fmean(times[baseline_name]) / fmean(times[bdsweep_name]):.2f}× as fast as "
                f"{baseline_name}"
            )


if __name__ == "__main__":
    main()
