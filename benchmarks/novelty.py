"""How many images a model flags as unknown: its own test images, other sets' and unseen classes'.

    python -m benchmarks.novelty PHOTOS RUNS [--model SPEC] [--set NAME ...]

It trains the model on each image set into RUNS/NAME, unless that run exists. For unseen classes,
a frozen model's detector is fitted again without one class at a time, on the same features.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch

import datasets_bd
import sweeps
from analysis.store.tables import read_table
from sweeps.run.model_loading import find_model, load_classifier
from trainables.inference.novelty import fit_detector
from trainables.linear_probe.solver import assign_folds

READ_OPTIONS = {
    "aquarium": {"positive": "fish"},
    "traffic": {"positive": "truck"},
    **{name: {} for name in ("coffee", "fruit", "plant-diseases", "rice", "roads", "solar-cells")},
}
MAX_UNSEEN_CLASSES = 5


def ignore_progress(*_: object) -> None:
    pass


def measure_unseen_classes(member, dataset, samples) -> float | None:
    """Return the mean flagged fraction of a class that the detector was fitted without."""
    if not member.uses_feature_store or len(dataset.classes) < 3:
        return None
    rows, groups = samples["sample"].to_numpy(), samples["group"].to_numpy()
    (outputs,) = member.iter_dataset_outputs(dataset, rows, "", ignore_progress)
    labels, is_test = dataset.labels[rows], samples["split"].to_numpy() == "test"
    rates = []
    for label in np.random.default_rng(0).permutation(np.unique(labels))[:MAX_UNSEEN_CLASSES]:
        mask = ~is_test & (labels != label)
        folds = assign_folds(labels[mask], groups[mask])
        detector = fit_detector(outputs.features[mask], labels[mask], folds >= 0, folds)
        rates.append((detector(outputs.features[labels == label]) > 1).float().mean())
    return float(torch.stack(rates).mean())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("photos", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--model", default="mobilenetv3_large_100.ra_in1k:probe")
    parser.add_argument("--set", action="append", choices=READ_OPTIONS, dest="sets")
    parser.add_argument("--sample", type=int, default=200, help="Images of each other set.")
    options = parser.parse_args()
    datasets = {
        name: datasets_bd.open_dataset(next(options.photos.glob(f"{name}*")), **reading)
        for name, reading in sorted(READ_OPTIONS.items())
    }
    print("| Set | Test images | Own | Other sets | Least flagged set | Unseen classes | Blank |")
    for name in options.sets or datasets:
        if not (run := options.runs / name).exists():
            sweep = sweeps.load_sweep(datasets=[name], models=[options.model])
            sweeps.grid(sweep, run, view=sweeps.View())
        selection = find_model(run, model=options.model)
        classifier = load_classifier(selection)
        partition = pc.field("partition") == selection.members[0]["partition"]
        samples = read_table(selection.run, "samples").filter(partition)
        rows = {
            other: np.random.default_rng(0).permutation(len(dataset.labels))[: options.sample]
            for other, dataset in datasets.items()
        } | {name: samples.filter(pc.field("split") == "test")["sample"].to_numpy()}
        flags = {
            other: classifier.predict_dataset(dataset, rows[other], "", ignore_progress).unknown
            for other, dataset in datasets.items()
        }
        own_flags = flags.pop(name)
        least_flagged = min(flags, key=lambda other: flags[other].mean())
        unseen = measure_unseen_classes(classifier.members[0], datasets[name], samples)
        size = classifier.decodings[0].image_size
        blank_frames = np.stack([np.full((size, size, 3), v, np.uint8) for v in (0, 128, 255)])
        print(
            f"| {name} | {len(own_flags)} | {own_flags.mean():.1%} "
            f"| {np.concatenate([*flags.values()]).mean():.1%} "
            f"| {flags[least_flagged].mean():.1%} ({least_flagged}) "
            f"| {'–' if unseen is None else f'{unseen:.0%}'} "
            f"| {classifier.predict_batch([blank_frames]).unknown.sum()} of 3 |",
            flush=True,
        )


if __name__ == "__main__":
    main()
