"""Select the held-out images that the report shows as examples, with their predictions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from analysis.results.cells import HeldOutImages, SplitPredictions
from analysis.results.comparisons import Comparison
from analysis.statistics.labels import IntArray, is_multilabel, match_labels
from analysis.statistics.metrics import FloatArray
from trainables.metrics import average_probabilities
from trainables.tasks import LABEL_SEPARATOR

MAX_EXAMPLES = 12


@dataclass(frozen=True)
class ExampleImage:
    """One held-out image with a single label, and a prediction for it."""

    images: HeldOutImages
    index: int
    probabilities: FloatArray
    predicted: IntArray

    @property
    def truth(self) -> IntArray:
        return np.asarray(self.images.truth[self.index])

    @property
    def is_misclassified(self) -> bool:
        return not np.array_equal(self.truth, self.predicted)

    @property
    def predicted_class(self) -> int:
        """The class that the caption lists first, and that an activation map explains."""
        return int(self.predicted)

    @property
    def error_size(self) -> tuple[float, float]:
        """A sort key that is largest for the most confident error."""
        return float(self.probabilities.max()), -float(self.probabilities[self.truth])

    @property
    def image_path(self) -> str:
        return self.images.paths[self.index]

    @property
    def sample_key(self) -> tuple[str, int]:
        """The image's partition id and sample index."""
        return self.images.partition, int(self.images.samples[self.index])

    def format_caption_lines(self, classes: Sequence[str], top_k: int) -> list[str]:
        top_classes = np.argsort(-self.probabilities, kind="stable")[:top_k]
        lines = [f"{self.probabilities[index]:.0%} {classes[index]}" for index in top_classes]
        return [f"label: {classes[int(self.truth)]}", *lines]

    def describe_error(self, classes: Sequence[str]) -> dict[str, str]:
        """Return the text fields of its row in a table of errors, by column title."""
        return {"Label": classes[int(self.truth)], "Taken for": classes[self.predicted_class]}


@dataclass(frozen=True)
class MultilabelExampleImage(ExampleImage):
    """An error is a missed label (a false negative) or an extra one (a false positive)."""

    @property
    def predicted_class(self) -> int:
        """The label with the largest error, or the most probable label if there is no error."""
        return self._rank_labels()[0]

    @property
    def error_size(self) -> tuple[float, float]:
        errors = self._compute_errors()
        return float(errors.max()), float(errors.sum())

    def format_caption_lines(self, classes: Sequence[str], top_k: int) -> list[str]:
        prefixes = {(1, 0): "missed ", (0, 1): "extra ", (1, 1): "", (0, 0): "not "}
        first, *others = self._rank_labels()[:top_k]
        lines = [
            f"{prefixes[self.truth[index], self.predicted[index]]}{classes[index]} "
            f"{self.probabilities[index]:.0%}"
            for index in (first, *(i for i in others if self.truth[i] or self.predicted[i]))
        ]
        names = ", ".join(compress(classes, self.truth))
        return [f"labels: {names}" if names else "no label", *lines]

    def describe_error(self, classes: Sequence[str]) -> dict[str, str]:
        masks = {
            "Label": self.truth,
            "Missed": self.truth > self.predicted,
            "Extra": self.truth < self.predicted,
        }
        fields = {key: LABEL_SEPARATOR.join(compress(classes, mask)) for key, mask in masks.items()}
        return fields | {"Largest error": classes[self.predicted_class]}

    def _compute_errors(self) -> FloatArray:
        """Return each wrong label's distance between probability and truth, and 0 for the rest."""
        distances = abs(self.probabilities - self.truth)
        return np.asarray(np.where(self.truth != self.predicted, distances, 0))

    def _rank_labels(self) -> list[int]:
        """Order the labels: errors by their size, then correct predictions, then the rest."""
        order = np.lexsort((-self.probabilities, -self.predicted, -self._compute_errors()))
        return [int(index) for index in order]


@dataclass(frozen=True)
class ExampleSelection:
    """The example images that the report shows for a comparison's leader."""

    cells: dict[str, str]  # by partition: the leader's best cell, whose predictions these are
    samples: list[ExampleImage]
    errors: list[ExampleImage]  # all of them, the most confident first
    image_count: int

    @property
    def failures(self) -> list[ExampleImage]:
        return self.errors[:MAX_EXAMPLES]


def select_examples(comparison: Comparison) -> ExampleSelection:
    best_cells = {cell.row["partition"]: cell for cell in reversed(comparison.leader.cells)}
    fold_predictions = (
        best_cells[partition].predictions[comparison.split] for partition in sorted(best_cells)
    )
    examples = [
        example
        for fold in fold_predictions
        for example in _build_examples(fold, range(len(fold.predicted)))
    ]
    sampled_indices = np.random.default_rng(0).permutation(len(examples))[:MAX_EXAMPLES]
    return ExampleSelection(
        cells={partition: cell.row["cell"] for partition, cell in best_cells.items()},
        samples=[examples[index] for index in sampled_indices],
        errors=_sort_by_error_size(example for example in examples if example.is_misclassified),
        image_count=len(examples),
    )


def find_unanimous_errors(comparison: Comparison) -> list[ExampleImage]:
    """Return the images on which every cell is wrong, with the cells' mean probabilities.

    On a multi-label image, all cells must be wrong about the same label.
    """
    folds: dict[str, list[SplitPredictions]] = {}
    for cell in (cell for candidate in comparison.candidates for cell in candidate.cells):
        folds.setdefault(cell.row["partition"], []).append(cell.predictions[comparison.split])
    examples = []
    for predictions in (predictions for predictions in folds.values() if len(predictions) > 1):
        images, truth = predictions[0].images, predictions[0].images.truth
        is_wrong = np.all([p.predicted != truth for p in predictions], axis=0)
        means = average_probabilities([p.probabilities for p in predictions])
        if comparison.is_multilabel:
            predicted = truth ^ is_wrong
        else:
            # If the cells predict different wrong classes, the label can have the highest mean.
            means[np.arange(len(truth)), truth] = 0
            predicted = np.where(is_wrong, means.argmax(axis=1), truth)
        error_indices = np.flatnonzero(~match_labels(truth, predicted)).tolist()
        examples += _build_examples(SplitPredictions(images, predicted, means), error_indices)
    return _sort_by_error_size(examples)


def _build_examples(fold: SplitPredictions, indices: Iterable[int]) -> list[ExampleImage]:
    example_type = MultilabelExampleImage if is_multilabel(fold.images.truth) else ExampleImage
    return [
        example_type(fold.images, index, fold.probabilities[index], fold.predicted[index])
        for index in indices
    ]


def _sort_by_error_size(examples: Iterable[ExampleImage]) -> list[ExampleImage]:
    return sorted(examples, key=lambda example: example.error_size, reverse=True)
