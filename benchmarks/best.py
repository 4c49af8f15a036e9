"""Compare `best` with AutoGluon, the grid and a release, on the same splits of real images.

    python -m benchmarks.best SOURCE... [--splits 3] [--autogluon PYTHON] [--grid]
                              [--minutes 0.5 2 10] [--release CHECKOUT | --baseline NAME]
                              [--results FILE]

A source is a path, or PATH=CLASS for `--positive CLASS`. After each baseline, `best` gets the
baseline's time and then a fraction of it: a fifth of AutoGluon's, or a tenth of the grid's. Every
run starts from an empty BDSWEEP_HOME, with the weights downloaded. The intervals pool all sources
and splits.

The whole benchmark takes many hours on a CPU. Each run is appended to the results when it ends, and
is not repeated on the same device. The summary covers all stored runs of these sources and splits.
"""

import argparse
import hashlib
import json
import re
import subprocess
import time
import tomllib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import datasets_bd
from analysis import load
from benchmarks.contests import BenchmarkRun, append_run, read_runs, summarise_runs
from benchmarks.processes import create_temporary_directory, run_python_module
from datasets_bd.sources.reader import open_reader
from sweeps.planning.machines import detect_local_machine
from trainables.devices.device import Device


class MethodResult(NamedTuple):
    seconds: float
    predicted_classes: dict[str, str]
    """The predicted class by file name."""
    model: str
    budget: float | None = None
    """The time budget in seconds."""


def write_split_directories(rows: list[dict], source: Path, target: Path) -> None:
    """Copy a partition's samples into train/, val/ and test/."""
    with open_reader() as reader:
        files = (file.read_bytes() for file in reader.list_files(source) if file.is_image())
        contents = {hashlib.sha256(data).digest(): data for data in files}
    for row in rows:
        path = target / row["split"] / row["label"] / get_file_name(row)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[row["digest"]])


def get_file_name(row: dict) -> str:
    return f"{row['sample']}{Path(row['path']).suffix}"


def run_bdsweep(
    image_directory: Path, *arguments: object, checkout: Path | None = None
) -> MethodResult:
    with create_temporary_directory() as work_directory:
        measurement = run_python_module(
            "sweeps",
            *arguments,
            "--dataset",
            image_directory,
            "--out",
            work_directory / "run",
            home=work_directory,
            checkout=checkout,
        )
        winner = load(work_directory / "run").recommendation().winner
        test = winner.cells[0].predictions["test"]
        names = (Path(path).name for path in test.images.paths)
        classes = [winner.row["classes"][index] for index in test.predicted]
        return MethodResult(
            measurement.seconds, dict(zip(names, classes, strict=True)), winner.name
        )


def run_best(image_directory: Path, minutes: float, checkout: Path | None = None) -> MethodResult:
    """Run `best`. If it rejects `minutes`, retry with the minimum that it reports."""
    try:
        return run_bdsweep(
            image_directory, "best", "--minutes", minutes, checkout=checkout
        )._replace(budget=60 * minutes)
    except SystemExit as error:
        if not (required_minutes := re.search(r"needs about ([\d.]+) minutes", str(error))):
            raise
        print(f"  {minutes:.2f} minutes are too few, and it asks for {required_minutes[1]}")
        return run_best(image_directory, float(required_minutes[1]), checkout)


def run_autogluon(interpreter: str, image_directory: Path) -> MethodResult:
    with create_temporary_directory() as work_directory:
        start, script = time.perf_counter(), Path(__file__).with_name("autogluon_peer.py")
        arguments = [interpreter, "-P", script, image_directory, work_directory / "model"]
        output = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True).stdout
        predicted_classes = json.loads(output.splitlines()[-1])
        return MethodResult(time.perf_counter() - start, predicted_classes, "medium_quality")


class BenchmarkMethod(NamedTuple):
    name: str
    run: Callable[[Path, float], MethodResult]
    """Takes the image directory, and the seconds that the baseline took."""
    baseline: str = ""
    """The name of an earlier method, to compare it with."""


def compare_with_baseline(
    baseline: str, run: Callable[[Path], MethodResult], time_fractions: list[float]
) -> Iterator[BenchmarkMethod]:
    yield BenchmarkMethod(baseline, lambda image_directory, _: run(image_directory))
    for fraction in time_fractions:
        yield BenchmarkMethod(
            f"best in {fraction:g} of {baseline}'s time",
            lambda image_directory, seconds, fraction=fraction: run_best(
                image_directory, fraction * seconds / 60
            ),
            baseline,
        )


def list_methods(options: argparse.Namespace) -> Iterator[BenchmarkMethod]:
    previous_name = options.baseline
    for minutes in sorted(options.minutes):
        if options.release:
            project = tomllib.loads((options.release / "pyproject.toml").read_text())["project"]
            previous_name = f"{project['version']} in {minutes:g} min"
            yield BenchmarkMethod(
                previous_name,
                lambda directory, _, minutes=minutes: run_best(directory, minutes, options.release),
            )
        name = f"best in {minutes:g} min"
        yield BenchmarkMethod(
            name,
            lambda image_directory, _, minutes=minutes: run_best(image_directory, minutes),
            previous_name,
        )
        previous_name = name
    if options.autogluon:
        yield from compare_with_baseline(
            "AutoGluon", partial(run_autogluon, options.autogluon), [1, 0.2]
        )
    if options.grid:
        yield from compare_with_baseline(
            "grid", lambda image_directory: run_bdsweep(image_directory, "grid"), [0.1]
        )


def encode_correctness(result: MethodResult, test_rows: list[dict]) -> str:
    return "".join(
        "." if result.predicted_classes[get_file_name(row)] == row["label"] else "x"
        for row in test_rows
    )


def main(options: argparse.Namespace) -> None:
    selected_device = Device.from_settings(bool(detect_local_machine().gpu_count), "auto")
    device = f"{selected_device.name}, {selected_device.precision}"
    groups: dict[str, list[str]] = {}
    for seed, argument in product(range(options.splits), options.sources):
        source, _, positive = argument.partition("=")
        dataset = datasets_bd.open_dataset(source, positive=positive or None)
        (partition,) = dataset.partitions(datasets_bd.Split(given=False, seed=seed))
        rows = partition.build_sample_table().to_pylist()
        test_rows = [row for row in rows if row["split"] == "test"]
        groups[partition.id] = [f"{argument} {row['group']}" for row in test_rows]
        stored_runs = (
            r
            for r in read_runs(options.results)
            if (r.partition, r.device) == (partition.id, device)
        )
        seconds_by_name = {run.name: run.seconds for run in stored_runs}
        for method in list_methods(options):
            if method.name in seconds_by_name:
                continue
            with create_temporary_directory() as image_directory:
                write_split_directories(rows, Path(source), image_directory)
                result = method.run(image_directory, seconds_by_name.get(method.baseline, 0))
            run = BenchmarkRun(
                dataset=dataset.name,
                seed=seed,
                partition=partition.id,
                device=device,
                name=method.name,
                rival=method.baseline,
                budget=result.budget and round(result.budget, 1),
                seconds=round(result.seconds, 1),
                model=result.model,
                marks=encode_correctness(result, test_rows),
            )
            print(run, flush=True)
            append_run(options.results, run)
            seconds_by_name[run.name] = run.seconds
    print(*summarise_runs(read_runs(options.results), groups), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", nargs="+", metavar="SOURCE")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--autogluon", metavar="PYTHON")
    parser.add_argument("--grid", action="store_true")
    parser.add_argument("--minutes", type=float, nargs="*", default=[])
    parser.add_argument("--release", type=Path, help="A checkout, which gets the same minutes.")
    parser.add_argument("--baseline", default="", help="A stored method, for the fewest minutes.")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("best.jsonl"))
    main(parser.parse_args())
