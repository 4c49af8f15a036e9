"""Compare multi-label `best` with a plain fine-tuning script, and with a single-label `best`.

    python -m benchmarks.multilabel SOURCE [--repeats 3] [--minutes 3] [--positive CLASS]

`best` reads SOURCE as it is, and the script gets the same split as files. The single-label run has
`--positive CLASS`, by default the label that is on nearest to half of the images, and only its
time is compared. The three take turns. Every run starts from an empty BDSWEEP_HOME, with the
weights downloaded. scikit-learn computes the test macro AP, over the labels with a test positive.
"""

import argparse
import csv
import json
import os
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from sklearn.metrics import average_precision_score

import datasets_bd
from analysis import load
from benchmarks.best import get_file_name, write_split_directories
from benchmarks.processes import create_temporary_directory, run_python_module

MULTILABEL, PLAIN, SINGLE_LABEL = "best", "plain ResNet-18", "best --positive"


class MethodResult(NamedTuple):
    seconds: float
    macro_ap: float | None
    """None for the single-label run."""
    model: str


def write_split_tables(source: Path, target: Path) -> tuple[str, str]:
    """Write the input of `plain_multilabel`. Return the partition id and the most even label."""
    with create_temporary_directory() as home, patch.dict(os.environ, BDSWEEP_HOME=str(home)):
        dataset = datasets_bd.open_dataset(str(source))
        if dataset.task_kind != "multilabel":
            raise SystemExit(f"No image of {source} has several labels. Give a multi-label source.")
        (partition,) = dataset.partitions(datasets_bd.Split())
        rows, labels = partition.build_sample_table().to_pylist(), dataset.labels
    write_split_directories([row | {"label": ""} for row in rows], source, target)
    for split in ("train", "val", "test"):
        with (target / f"{split}.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["path", *dataset.classes])
            writer.writerows(
                [f"{split}/{get_file_name(row)}", *labels[row["sample"]]]
                for row in rows
                if row["split"] == split
            )
    return partition.id, dataset.classes[np.abs(labels.mean(0) - 0.5).argmin()]


def run_best(options: argparse.Namespace, partition_id: str, positive: str | None) -> MethodResult:
    arguments = [
        "--dataset",
        options.source,
        "--minutes",
        options.minutes,
        "--sweep",
        options.sweep,
    ]
    arguments += ["--positive", positive] if positive else []
    with create_temporary_directory() as home:
        seconds = run_python_module(
            "sweeps", "best", *arguments, "--out", home / "run", home=home
        ).seconds
        winner = load(home / "run").recommendation().winner
    if positive:
        return MethodResult(seconds, None, winner.name)
    if winner.row["partition"] != partition_id:
        raise SystemExit("best split the images differently from the script's input.")
    test = winner.cells[0].predictions["test"]
    is_present = test.images.truth.any(0)
    score = average_precision_score(
        test.images.truth[:, is_present], test.probabilities[:, is_present]
    )
    return MethodResult(seconds, score, winner.name)


def run_plain(options: argparse.Namespace, directory: Path, seed: int) -> MethodResult:
    arguments = ["--epochs", options.epochs, "--image-size", options.image_size, "--seed", seed]
    measurement = run_python_module("benchmarks.plain_multilabel", directory, *arguments)
    return MethodResult(measurement.seconds, json.loads(measurement.output)["test"], "resnet18")


def format_results(results: list[MethodResult]) -> str:
    """The median of each figure, with the range if there are several results."""

    def format_values(values: list[float], number_format: str) -> str:
        spread = f" ({min(values):{number_format}} to {max(values):{number_format}})"
        return f"{median(values):{number_format}}{spread if values[1:] else ''}"

    parts = [f"{format_values([result.seconds for result in results], '.1f')} s"]
    if scores := [result.macro_ap for result in results if result.macro_ap is not None]:
        parts.append(f"test macro AP {format_values(scores, '.1%')}")
    return ", ".join([*parts, *dict.fromkeys(result.model for result in results)])


def main(options: argparse.Namespace) -> None:
    results: defaultdict[str, list[MethodResult]] = defaultdict(list)
    with create_temporary_directory() as directory:
        partition_id, even_label = write_split_tables(options.source, directory)
        positive = options.positive or even_label
        print(f"The single-label run has --positive {positive}.", flush=True)
        methods = {
            MULTILABEL: lambda _: run_best(options, partition_id, None),
            PLAIN: lambda seed: run_plain(options, directory, seed),
            SINGLE_LABEL: lambda _: run_best(options, partition_id, positive),
        }
        for repeat in range(options.repeats):
            for name, run_method in methods.items():
                results[name].append(run_method(repeat))
                print(f"  {name}: {format_results(results[name][-1:])}", flush=True)
    for name, method_results in results.items():
        print(f"{name}: {format_results(method_results)}")
    seconds = {name: median(result.seconds for result in results[name]) for name in results}
    for name in (PLAIN, SINGLE_LABEL):
        print(f"best takes {seconds[MULTILABEL] / seconds[name]:.2f} of the time of {name}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--positive", metavar="CLASS")
    parser.add_argument("--epochs", type=int, default=10, help="of the script")
    parser.add_argument("--image-size", type=int, default=224, help="of the script")
    parser.add_argument("--sweep", default="best", metavar="FILE", help="of best")
    main(parser.parse_args())
