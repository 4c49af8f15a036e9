"""`bdsweep predict`: memory on 1,000 and 10,000 images, and speed on 12-megapixel images.

    python -m benchmarks.predict SOURCE [--photos 400]

The model is a fine-tuned ResNet-18 at 224 px. The baseline is a plain loop with a DataLoader.
"""

import argparse
import itertools
import os
from pathlib import Path

from benchmarks.photo_sets import sample_dataset
from benchmarks.processes import create_temporary_directory, run_python_module


def link_images(source: Path, target: Path, count: int) -> Path:
    (target / "images").mkdir(parents=True)
    for i, path in zip(range(count), itertools.cycle(sorted(source.rglob("*.jpg")))):
        (target / "images" / f"{i}.jpg").hardlink_to(path)
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--photos", type=int, default=400)
    options = parser.parse_args()
    with create_temporary_directory() as work_directory:
        small = sample_dataset(options.source, work_directory / "small", 100)
        arguments = [
            "--dataset",
            small,
            "--model",
            "resnet18",
            "--epochs",
            1,
            "--out",
            work_directory / "run",
        ]
        run_python_module("sweeps", "grid", *arguments, home=work_directory / "home")
        predict = [
            "sweeps",
            "predict",
            work_directory / "run",
            "--out",
            work_directory / "labels.csv",
        ]
        for count in (1000, 10_000):
            run = run_python_module(
                *predict, link_images(small, work_directory / str(count), count)
            )
            print(f"{count} images: {run.seconds:.1f} s, {run.peak_gb:.2f} GB", flush=True)
        large = link_images(
            sample_dataset(options.source, work_directory / "large", 50, True),
            work_directory / "phone",
            options.photos,
        )
        for workers in (0, os.cpu_count()):
            bdsweep_run, baseline_run = (
                run_python_module(*predict, large),
                run_python_module("benchmarks.plain_predict", large, workers),
            )
            print(
                f"{options.photos} phone images: {bdsweep_run.seconds:.1f} s against "
                f"{baseline_run.seconds:.1f} s with {workers} loader workers, "
                f"{baseline_run.seconds / bdsweep_run.seconds:.2f}× as fast",
                flush=True,
            )


if __name__ == "__main__":
    main()
