"""Measure what distillation from a ConvNeXt-T probe gains, on splits of real images.

    python -m benchmarks.distillation SOURCE... [--splits 3] [--students mobilenet custom]
        [--epochs 20] [--image-size 224] [--threads N] [--results FILE]

A source is a path, or PATH=CLASS for `--positive CLASS`. There are two targets: a distilled
MobileNetV3 closes half the gap between its probe and the teacher, and a distilled `custom` beats
`custom` trained alone by 5 points. The teacher always has 224 px, and `--image-size` applies to
the other models.

Each finished model is appended to the results, and is not trained again with the same settings on
the same device. The intervals are paired, and pool the sources and splits.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import numpy as np

import datasets_bd
import sweeps
from analysis import load
from analysis.statistics.intervals import Difference, compute_paired_difference
from benchmarks.processes import create_temporary_directory
from sweeps.planning.machines import detect_local_machine
from trainables.devices.device import Device

TEACHER = "convnext_tiny.fb_in22k:probe"
MOBILENET = "mobilenetv3_large_100.ra_in1k"
STUDENT_SPECS = {"mobilenet": MOBILENET, "custom": "custom"}
BASELINE_ROLES = {"mobilenet": "probe", "custom": "alone"}


@dataclass(frozen=True)
class TrialKey:
    """One student on one split. A trial has a result for its teacher, student and baseline."""

    partition: str
    device: str
    student: str
    epochs: int
    image_size: int


@dataclass(frozen=True)
class ModelResult:
    key: TrialKey
    dataset: str
    split_seed: int
    role: str
    marks: str
    """For each test image, "." if the prediction was correct and "x" if it was wrong."""


type Trial = dict[str, ModelResult]
"""By role."""


def read_trials(file: Path) -> dict[TrialKey, Trial]:
    trials: dict[TrialKey, Trial] = {}
    for line in file.read_text().splitlines() if file.exists() else ():
        fields = json.loads(line)
        result = ModelResult(**fields | {"key": TrialKey(**fields["key"])})
        trials.setdefault(result.key, {})[result.role] = result
    return trials


def read_marks(run: Path, cell_id: str) -> str:
    (comparison,) = load(run).comparisons
    test = comparison.filter_candidates({cell_id})[0].cells[0].predictions["test"]
    return "".join(np.where(test.predicted == test.images.truth, ".", "x"))


def train_missing_roles(
    key: TrialKey, stored_roles: set[str], sweep_options: dict, compute: sweeps.Compute
) -> Iterator[tuple[str, str]]:
    """Yield the role and marks of each model that is not among `stored_roles`."""
    missing_roles = {"teacher", "student", BASELINE_ROLES[key.student]} - stored_roles
    if not missing_roles:
        return
    models = {"teacher": {"spec": TEACHER}}
    if "probe" in missing_roles:
        models["probe"] = {"spec": f"{MOBILENET}:probe", "image_size": key.image_size}
    sweep = sweeps.load_sweep(
        models=list(models.values()), recipe={"train_on_val": True}, **sweep_options
    )
    with create_temporary_directory() as directory:
        rows = dict(zip(models, sweeps.grid(sweep, directory, compute).results, strict=True))
        for role in rows.keys() & missing_roles:
            yield role, read_marks(directory, rows[role]["cell"])
        if missing_roles <= rows.keys():
            return
        result = sweeps.distill(
            directory,
            STUDENT_SPECS[key.student],
            teacher=rows["teacher"]["cell"],
            recipe={"epochs": key.epochs, "image_size": key.image_size},
            alone="alone" in missing_roles,
            compute=compute,
        )
        for role, row in (("student", result.student), ("alone", result.alone)):
            if row and role in missing_roles:
                yield role, read_marks(directory, row["cell"])
        for row in result.outcome.failed:
            raise SystemExit(f"{row['model']} failed: {row['error']}")


def format_summary(trials: list[Trial], groups: dict[str, list[str]]) -> str:
    """`trials` have one student. `groups` has the group of each test image, by partition."""
    baseline = BASELINE_ROLES[trials[0]["student"].key.student]
    correct = {
        role: np.array([[mark == "." for trial in trials for mark in trial[role].marks]], int)
        for role in ("teacher", "student", baseline)
    }
    # An image that is tested in several splits is one group, and so counts once.
    names = [group for trial in trials for group in groups[trial["student"].key.partition]]
    group_ids = np.unique(names, return_inverse=True)[1]
    gain, gap = (
        compute_paired_difference(
            np.ones(len(names), int), correct[role], correct[baseline], group_ids, "test"
        )
        for role in ("student", "teacher")
    )
    accuracies = ", ".join(f"{role} {values.mean():.1%}" for role, values in correct.items())
    text = f"{len(trials)} splits, {len(names)} images; {accuracies}; "
    text += f"student minus {baseline} {format_points(gain)}"
    if baseline == "alone":
        return f"{text} (target: +5)"
    text += f"; teacher minus probe {format_points(gap)}"
    if gap.estimate <= 0:
        return f"{text}; there is no gap to close"
    return f"{text}; closes {gain.estimate / gap.estimate:.0%} of the gap (target: 50%)"


def format_points(difference: Difference) -> str:
    values = 100 * np.array([difference.estimate, difference.low, difference.high])
    return "{:+.1f} points [{:+.1f}, {:+.1f}]".format(*values)


def main(options: argparse.Namespace) -> None:
    device = Device.from_settings(bool(detect_local_machine().gpu_count), "auto")
    device_name, compute = (
        f"{device.name}, {device.precision}",
        sweeps.Compute(threads=options.threads),
    )
    groups: dict[str, list[str]] = {}
    keys = []
    for seed, argument, student in product(
        range(options.splits), options.sources, options.students
    ):
        source, _, positive = argument.partition("=")
        reading, split = {"positive": positive or None}, {"given": False, "seed": seed}
        dataset = datasets_bd.open_dataset(source, **reading)
        (partition,) = dataset.partitions(datasets_bd.Split(**split))
        test_groups = dataset.manifest.get_int_column("group")[np.sort(partition.test)]
        groups[partition.id] = [f"{argument} {group}" for group in test_groups]
        key = TrialKey(partition.id, device_name, student, options.epochs, options.image_size)
        keys.append(key)
        stored_roles = set(read_trials(options.results).get(key, ()))
        sweep_options = {"datasets": [source], "split": split, **reading}
        for role, marks in train_missing_roles(key, stored_roles, sweep_options, compute):
            result = ModelResult(key, dataset.name, seed, role, marks)
            with options.results.open("a") as stream:
                stream.write(json.dumps(asdict(result)) + "\n")
    stored = read_trials(options.results)
    for student in options.students:
        trials = [stored[key] for key in keys if key.student == student]
        print(f"{student}, {options.epochs} epochs at {options.image_size} px, on {device_name}")
        for name in dict.fromkeys(trial["student"].dataset for trial in trials):
            subset = [trial for trial in trials if trial["student"].dataset == name]
            print(f"  {name}: {format_summary(subset, groups)}")
        print(f"  all: {format_summary(trials, groups)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sources", nargs="+", metavar="SOURCE")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--students", nargs="+", choices=STUDENT_SPECS, default=[*STUDENT_SPECS])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--results", type=Path, default=Path(__file__).with_suffix(".jsonl"))
    main(parser.parse_args())
