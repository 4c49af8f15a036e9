"""Synthetic runs: tables that look like a sweep's, from models that were never trained."""

import hashlib
import io
import json
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from PIL import Image

from analysis.ranking.names import label_variants
from analysis.store.directory import Directory
from analysis.store.tables import SCHEMAS, write_table
from trainables.tasks import get_task

TRANSFER_ACCURACIES = {
    "custom": 0.7,
    "resnet18:frozen": 0.84,
    "vgg16:frozen": 0.82,
    "resnet18:finetune": 0.93,
    "vgg16:finetune": 0.92,
}
SPECIAL_NAMES = [
    "আম্রপালি",
    r"$\bad_{$ & <i>",
    "=cmd|'x'",
    "_50% #1 ~^",
    '[x]* "é"',
    "a very " * 9 + "long",
]
PARAMETERS = {"custom": 3_403_682, "resnet18": 11_177_538, "vgg16": 134_268_738}
RECIPE = {"epochs": 10, "image_size": 224, "batch_size": 32, "optimizer": "adam", "select": "best"}


def compute_digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@dataclass
class SyntheticPartition:
    partition_row: dict
    truth: np.ndarray
    splits: np.ndarray

    def get_indices(self, split):
        return np.flatnonzero(self.splits == split)


@dataclass
class SyntheticRun:
    """Add datasets, then cells, then `write`. `rows` holds each table's rows for tests to edit."""

    rows: dict = field(default_factory=lambda: defaultdict(list))

    def add_dataset(
        self,
        name="leaves",
        classes=3,
        images=300,
        group_size=1,
        folds=None,
        test=True,
        **partition_row,
    ):
        """Return the new partitions. Every `group_size` consecutive images are one group."""
        classes = [f"class {i:02}" for i in range(classes)] if isinstance(classes, int) else classes
        groups = np.arange(images) // group_size
        truth, round_index = groups % len(classes), groups // len(classes)
        scheme = compute_digest(name, classes, images, group_size, folds, test, partition_row)
        self.set_goal(name, scheme=scheme)
        partitions = []
        for fold in range(folds) if folds else [None]:
            slot = (round_index - (fold or 0)) % (folds or 5)
            splits = np.where(slot == 1, "val", np.where((slot == 0) & test, "test", "train"))
            key = {"dataset": name, "partition": compute_digest(scheme, fold)}
            row = key | {"scheme": scheme, "fold": fold, "split_by": "group", "classes": classes}
            row |= {"description": "Synthetic labels, assigned round-robin.", "synthetic": True}
            row |= {"task": "multiclass"}
            row |= {
                "builtin": False,
                "audit": json.dumps({"images": images}),
                "notes": [],
            } | partition_row
            self.rows["partitions"].append(row)
            self.rows["samples"] += [
                key
                | {"sample": i, "path": f"{classes[c]}/{i}.jpg", "label": classes[c]}
                | {"group": groups[i], "split": str(splits[i])}
                for i, c in enumerate(truth)
            ]
            partitions.append(SyntheticPartition(row, truth, splits))
            colours = [_make_jpeg(index) for index in range(len(classes))]
            self.rows["thumbnails"] += [
                {"partition": key["partition"], "sample": i, "jpeg": colours[truth[i]]}
                for i in partitions[-1].get_indices("test" if test else "val")
            ]
        return partitions

    def set_goal(self, dataset="leaves", **columns):
        """Change a dataset's row of `goals`."""
        goals = {row["dataset"]: row for row in self.rows["goals"]}
        goals[dataset] = goals.get(dataset, {"dataset": dataset, "metric": "accuracy"}) | columns
        self.rows["goals"] = list(goals.values())

    def add_cells(self, partitions, spec, accuracy, seeds=1, **options):
        """Add a cell for each fold and seed, and return their ids."""
        return [
            self.add_cell(p, spec, accuracy, seed, **options)
            for p in partitions
            for seed in range(seeds)
        ]

    def add_cell(self, partition, spec, accuracy, seed=0, status="done", settings=None, **columns):
        """`accuracy` is a probability, or maps each split to a probability or to predictions."""
        model, _, regime = spec.rpartition(":") if ":" in spec else (spec, "", "scratch")
        partition_row, settings = partition.partition_row, RECIPE | (settings or {})
        cell = compute_digest(partition_row["partition"], spec, seed, settings)
        row = {key: partition_row[key] for key in ("dataset", "partition", "fold")}
        row |= {"cell": cell, "model": model, "regime": regime, "seed": seed, "sweep": "transfer"}
        row |= {"settings": json.dumps(settings)}
        self.rows["plan"].append(dict(row))
        if status == "missing":
            return cell
        row |= {"classes": partition_row["classes"], "status": status}
        self.rows["results"].append(row)
        if status == "failed":
            row |= {"error": "The loss diverged."} | columns
            return cell
        row |= {"task": partition_row["task"]}
        for split in ("val", "test"):
            if len(partition.get_indices(split)):
                accuracy_or_predictions = (
                    accuracy[split] if isinstance(accuracy, dict) else accuracy
                )
                scores = self._add_predictions(cell, partition, split, accuracy_or_predictions)
                row |= scores if split == "val" else {"test_accuracy": scores["val_accuracy"]}
        size = PARAMETERS.get(model, 1_000_000 + int(compute_digest(model), 16) % 20_000_000)
        row |= {"parameters": size, "trainable_parameters": 1026 if regime == "frozen" else size}
        row |= {"weights_bytes": 4 * size, "train_seconds": row["trainable_parameters"] ** 0.3}
        row |= {"epoch": 10, "sharing": 1}
        fraction = settings.get("train_fraction", 1)
        row |= {"train_images": round(fraction * len(partition.get_indices("train")))}
        row |= {"device": "a synthetic CPU", "precision": "fp32", "threads": 1, "versions": "{}"}
        row |= {
            "latency_ms": size**0.5 / 100,
            "timing_device": "a synthetic CPU #00000000",
        } | columns
        self.add_curve(cell, row["val_accuracy"], settings["epochs"])
        return cell

    def add_study(self, partitions, trials=12, finished=True, **columns):
        """Add a search over width and dropout, whose winner is its last trial."""
        rng, name = np.random.default_rng(trials), partitions[0].partition_row["dataset"]
        key = {"study": f"custom-{name}", "dataset": name}
        for trial in range(trials):
            width, dropout = (rng.uniform(0.25, 2), rng.uniform(0, 0.7)) if trial else (1.0, 0.5)
            state = {1: "pruned", 2: "failed"}.get(trial % 4, "complete")
            score = (
                None
                if state == "failed"
                else 0.6 + 0.2 * trial / trials - 0.1 * (state == "pruned")
            )
            epochs, cell = 10 if state == "complete" else 3, compute_digest(key, trial, trials)
            self.rows["trials"].append(
                key
                | {"trial": trial, "cell": cell, "state": state, "score": score}
                | {"val_accuracy": score, "epochs": epochs, "parameters": int(3.4e6 * width**2)}
                | {"width": width, "dropout": dropout}
            )
            self.add_curve(cell, score or 0.3, epochs)
        row = key | {"model": "custom", "regime": "scratch", "objective": "accuracy"}
        if finished:
            finalists = {"winner": (0.9, width, dropout), "baseline": (0.6, 1.0, 0.5)}
            for role, (accuracy, width, dropout) in finalists.items():
                settings = {"width": width, "dropout": dropout}
                row[f"{role}_cells"] = self.add_cells(
                    partitions, "custom", accuracy, 3, settings=settings
                )
            row |= {"winner": trials - 1, "importances": json.dumps({"width": 0.7, "dropout": 0.3})}
        self.rows["studies"].append(row | columns)

    def write(self, path):
        cells = self.rows["plan"] + self.rows["results"]
        for row, variant in zip(cells, label_variants(cells), strict=True):
            row["variant"] = variant
        for name, schema in SCHEMAS.items():
            write_table(
                Directory.from_address(path), name, pa.Table.from_pylist(self.rows[name], schema)
            )
        return path

    def _add_predictions(self, cell, partition, split, accuracy_or_predictions):
        rng = np.random.default_rng(int(compute_digest(cell, split), 16))
        samples, classes = partition.get_indices(split), partition.partition_row["classes"]
        truth = partition.truth[samples]
        if np.isscalar(accuracy_or_predictions):
            offset = np.minimum(rng.geometric(0.5, len(truth)), len(classes) - 1)
            predicted = np.where(
                rng.random(len(truth)) < accuracy_or_predictions,
                truth,
                (truth + offset) % len(classes),
            )
        else:
            predicted = np.asarray(accuracy_or_predictions)
        confidence = 0.51 + 0.48 * rng.beta(np.where(predicted == truth, 4, 1.5), 1.5)
        probabilities = rng.dirichlet(np.ones(len(classes)), len(truth)) * (1 - confidence)[:, None]
        probabilities[np.arange(len(truth)), predicted] += confidence
        self.rows["predictions"] += [
            {
                "cell": cell,
                "sample": sample,
                "split": split,
                "predicted": classes[predicted_class],
                "probabilities": p,
            }
            for sample, predicted_class, p in zip(
                samples, predicted, probabilities.astype("f4"), strict=True
            )
        ]
        task = get_task(probabilities.shape[1])
        return task.compute_validation_scores(truth, probabilities.astype("f4"))

    def add_curve(self, cell, final_accuracy, epochs):
        for epoch in range(1, epochs + 1):
            accuracy = final_accuracy * (1 - 0.5 * (1 - epoch / epochs) ** 3)
            self.rows["epochs"].append(
                {
                    "cell": cell,
                    "epoch": epoch,
                    "val_accuracy": accuracy,
                    "val_loss": 2.1 - 2 * accuracy,
                }
                | {"train_accuracy": accuracy**0.8, "train_loss": 2.05 - 2 * accuracy**0.8}
            )


def _make_jpeg(index):
    file = io.BytesIO()
    Image.new("RGB", (96, 96), f"hsv({index * 47 % 360}, 45%, 80%)").save(file, "JPEG")
    return file.getvalue()


def make_transfer_run(seeds=1, models=TRANSFER_ACCURACIES):
    """Five datasets of the built-in ones' sizes, with 25 cells for each seed."""
    run = SyntheticRun()
    for name, classes, images in (
        ("streets", 2, 1238),
        ("vehicles", 2, 1331),
        ("fruit", 15, 5703),
        ("grains", 35, 14000),
        ("tarmac", 2, 450),
    ):
        partitions = run.add_dataset(name, classes, images)
        for spec, accuracy in models.items():
            run.add_cells(partitions, spec, accuracy, seeds)
    return run


def downgrade_to_format_1(path):
    """Strip a written run of all that later formats added."""
    added = {
        "results": [
            *("val_macro_f1", "val_balanced_accuracy", "val_log_loss"),
            *("val_roc_auc", "val_average_precision"),
            *("cv_log_loss", "feature_seconds"),
            *("task", "thresholds", "cv_average_precision"),
        ],
        "samples": ["digest"],
        "studies": ["scheme"],
        "partitions": ["version", "split", "task"],
    }
    (path / "goals.arrow").unlink()
    for file in path.glob("*.arrow"):
        table = pa.ipc.open_file(file.read_bytes()).read_all()
        table = table.drop_columns(added.get(file.stem, []))
        table = table.replace_schema_metadata({"bdsweep.format": "1"})
        with pa.ipc.new_file(str(file), table.schema) as writer:
            writer.write_table(table)
    return path
