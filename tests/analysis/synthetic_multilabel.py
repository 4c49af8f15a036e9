"""Synthetic multi-label runs, in which a label's logit is its signal plus normal noise."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from tests.analysis.synthetic import SyntheticRun, compute_digest
from trainables.tasks import get_task

LABELS = ["crack", "pothole", "rut", "patch"]


@dataclass
class MultilabelRun(SyntheticRun):
    """`add_dataset` still adds a single-label dataset, so one run can have both kinds."""

    fitted_tasks: dict = field(default_factory=dict)

    def add_multilabel_dataset(
        self, name="roads", classes=LABELS, frequencies=None, truth=None, **options
    ):
        """`truth` is a 0/1 matrix. By default each group's labels are drawn from `frequencies`."""
        first_row = len(self.rows["samples"])
        partitions = self.add_dataset(name, classes, task="multilabel", **options)
        classes, rows = partitions[0].partition_row["classes"], self.rows["samples"][first_row:]
        if truth is None:
            groups = np.array([row["group"] for row in rows[: len(partitions[0].truth)]])
            draws = np.random.default_rng(0).random((groups.max() + 1, len(classes)))
            frequencies = frequencies or np.geomspace(0.5, 0.1, len(classes))
            truth = (draws < frequencies).astype(int)[groups]
        texts = get_task(len(classes), "multilabel").format_labels(truth, classes)
        for row in rows:
            row |= {"label": texts[row["sample"]], "path": f"{row['sample']}.jpg"}
            row |= {"digest": str(row["sample"]).encode()}
        self.set_goal(name, metric="average_precision")
        return [replace(partition, truth=truth) for partition in partitions]

    def add_evaluation(self, cell, signal, images=200):
        """Score `cell` on a source without the last label. Return the truth and probabilities."""
        (result,) = (row for row in self.rows["results"] if row["cell"] == cell)
        truth = (np.random.default_rng(0).random((images, len(result["classes"]))) < 0.3) * 1
        truth[:, -1] = 0
        probabilities = _draw_probabilities(truth, signal, cell, "evaluation")
        self.rows["evaluations"].append(
            {key: result[key] for key in ("dataset", "cell", "model", "classes", "task")}
            | {"source": "field", "version": "1", "members": [cell], "overlap_key": "1"}
            | {"images": images, "copies": 0, "shared_ids": 0, "unknown": 0}
            | {"samples": list(range(images)), "groups": list(range(images))}
            | {"truth": truth.ravel(), "predicted": (probabilities >= 0.5).ravel() * 1}
            | {"probabilities": list(probabilities)}
        )
        return truth, probabilities

    def _add_predictions(self, cell, partition, split, signal_or_probabilities):
        """A scalar is the distance from positives to negatives, in standard deviations."""
        if partition.truth.ndim == 1:
            return super()._add_predictions(cell, partition, split, signal_or_probabilities)
        samples, classes = partition.get_indices(split), partition.partition_row["classes"]
        truth, probabilities = partition.truth[samples], signal_or_probabilities
        if np.isscalar(signal_or_probabilities):
            probabilities = _draw_probabilities(truth, signal_or_probabilities, cell, split)
        probabilities = np.asarray(probabilities, "f4")
        if split == "val":
            task = get_task(len(classes), "multilabel")
            self.fitted_tasks[cell] = task.fit_thresholds(truth, probabilities)
        task = self.fitted_tasks[cell]
        texts = task.format_labels(task.predict_labels(probabilities), classes)
        self.rows["predictions"] += [
            {"cell": cell, "sample": sample, "split": split, "predicted": text, "probabilities": p}
            for sample, text, p in zip(samples, texts, probabilities, strict=True)
        ]
        scores = task.compute_validation_scores(truth, probabilities)
        return scores | {"thresholds": list(task.thresholds)}


def _draw_probabilities(truth, signal, *seed_parts):
    noise = np.random.default_rng(int(compute_digest(*seed_parts), 16)).normal(size=truth.shape)
    return expit(1.5 * (signal * (truth - 0.7) + noise)).astype("f4")
