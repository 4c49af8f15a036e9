"""Compare how `data check` and cleanlab rank wrong labels, given the same features.

    pip install cleanlab
    python -m benchmarks.labels SOURCE...

5% of the labels are flipped at random. The score is their recall within the first 1.25 times as
many rows. Nothing is timed. The source's own wrong labels count against every method equally.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import datasets_bd
from sweeps.commands.check import DEFAULT_BACKBONE
from sweeps.label_issues import compute_dataset_features
from sweeps.progress.view import View
from trainables.linear_probe.label_quality import estimate_class_probabilities
from trainables.linear_probe.solver import predict_out_of_fold
from trainables.specs.model import resolve_model
from trainables.tasks import get_task

FLIP_FRACTION, REVIEW_FACTOR = 0.05, 1.25
FIRST_SEED = 100
"""Lower seeds were used to develop the method."""


def flip_labels(labels: np.ndarray, units: np.ndarray, seed: int) -> np.ndarray:
    """Flip the labels of random units. All the images of a unit get the same class shift."""
    rng, class_count = np.random.default_rng(seed), labels.max() + 1
    distinct, shifts = np.unique(units), np.zeros(len(labels), int)
    flipped_units = rng.choice(distinct, round(FLIP_FRACTION * len(distinct)), replace=False)
    shifts[flipped_units] = rng.integers(1, class_count, len(flipped_units))
    return (labels + shifts[units]) % class_count


def measure_recall(source: str, repeat_count: int, whole_groups: bool) -> dict[str, list[float]]:
    dataset = datasets_bd.open_dataset(source)
    rows, groups = np.arange(len(dataset.labels)), dataset.manifest.get_int_column("group")
    features = compute_dataset_features(
        dataset, rows, resolve_model(f"{DEFAULT_BACKBONE}:probe"), 224, View().progress
    )
    feature_array, class_count, recalls = features.numpy(), len(dataset.classes), defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + repeat_count):
        labels = flip_labels(dataset.labels, groups if whole_groups else rows, seed)
        search = LogisticRegressionCV(alphas=np.logspace(3, 0, 4), cv=3, scoring="neg_log_loss")
        strength = search.fit(StandardScaler().fit_transform(feature_array), labels).alpha_
        models = {
            "default regression": LogisticRegression(max_iter=1000),
            "tuned regression": make_pipeline(StandardScaler(), LogisticRegression(alpha=strength)),
        }
        probabilities_by_method = {
            name: cross_val_predict(model, feature_array, labels, cv=5, method="predict_proba")
            for name, model in models.items()
        }
        probabilities_by_method["bdsweep's probe"] = predict_out_of_fold(
            features, labels, groups, get_task(class_count)
        )
        duplicate_ids = dataset.manifest.get_duplicate_ids()
        class_probabilities = estimate_class_probabilities(
            features, labels, groups, duplicate_ids, class_count
        )
        # `data check` lists no label that the probe agrees with, so those are not found.
        bdsweep_scores = np.where(
            class_probabilities.argmax(axis=1) != labels, class_probabilities[rows, labels], np.inf
        )
        quality = {"bdsweep": bdsweep_scores}
        for name, probabilities in probabilities_by_method.items():
            quality[f"cleanlab, {name}"] = get_label_quality_scores(labels, probabilities)
        is_flipped = labels != dataset.labels
        for name, scores in quality.items():
            top_rows = np.argsort(scores, kind="stable")[: int(REVIEW_FACTOR * is_flipped.sum())]
            recalls[name].append(
                (is_flipped & np.isfinite(scores))[top_rows].sum() / is_flipped.sum()
            )
    return recalls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--groups", action="store_true", help="flip an image with its duplicates")
    options = parser.parse_args()
    for source in options.sources:
        print(f"{Path(source).name}: mean % found, its standard error, and the worst draw")
        for name, recalls in measure_recall(source, options.draws, options.groups).items():
            mean, error = (
                100 * np.mean(recalls),
                100 * np.std(recalls, ddof=1) / len(recalls) ** 0.5,
            )
            print(f"  {name:30}{mean:6.1f}{error:6.1f}{100 * min(recalls):6.1f}", flush=True)


if __name__ == "__main__":
    main()
