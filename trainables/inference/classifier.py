"""The interface of a model that labels images, whatever it was loaded from. Imports no torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datasets_bd import Dataset, ProgressCallback
from datasets_bd.images.bit_depth import get_white_level
from trainables.inference.decoding import DecodingOptions
from trainables.specs.calibration import Calibration
from trainables.specs.cell import IndexArray
from trainables.tasks import Task

NOVELTY_THRESHOLD = 1.0

type PixelBatches = Sequence[NDArray[np.uint8]]
"""One batch of images, as [images, size, size, 3], under each of `Classifier.decodings`."""


class RawScores(NamedTuple):
    probabilities: NDArray[np.float32]
    """Before calibration."""
    novelty: NDArray[np.float32] | None


@dataclass(frozen=True, eq=False)
class Predictions:
    """Each array has one row for each image."""

    probabilities: NDArray[np.float32]
    """After the calibration's temperature."""
    decisions: NDArray[np.int64]
    """In the array form of the task's labels, after the calibration's decision rule."""
    novelty: NDArray[np.float32] | None
    """None if the model has no novelty detector."""

    @property
    def unknown(self) -> NDArray[np.bool_] | None:
        """Whether the image is unlike every class. A novelty of NaN counts as unknown."""
        return None if self.novelty is None else ~(self.novelty <= NOVELTY_THRESHOLD)


@dataclass(frozen=True, eq=False)
class Classifier(ABC):
    name: str
    classes: tuple[str, ...]
    task: Task
    """Its decision rule applies unless there is a `calibration`."""
    decodings: Sequence[DecodingOptions]
    """Only an ensemble whose members differ in their input has several."""
    calibration: Calibration | None

    def predict_batch(self, pixels: PixelBatches) -> Predictions:
        return self._apply_calibration(self._score_batch(pixels))

    def predict_dataset(
        self,
        dataset: Dataset,
        rows: IndexArray,
        description: str,
        progress: ProgressCallback,
        bit_depth: int | None = None,
    ) -> Predictions:
        """`rows` must not be empty. `bit_depth` is that of 16-bit images, if known."""
        scores = self._score_dataset(dataset, rows, description, progress, bit_depth)
        return self._apply_calibration(scores)

    @abstractmethod
    def _score_batch(self, pixels: PixelBatches) -> RawScores: ...

    def _score_dataset(
        self,
        dataset: Dataset,
        rows: IndexArray,
        description: str,
        progress: ProgressCallback,
        bit_depth: int | None,
    ) -> RawScores:
        white_level = get_white_level(self.decodings[0].white, bit_depth, dataset.white)
        streams = (
            decoding.iter_batches(dataset, rows, description, progress, white_level)
            for decoding in self.decodings
        )
        return concatenate_scores(map(self._score_batch, zip(*streams, strict=True)))

    def _apply_calibration(self, scores: RawScores) -> Predictions:
        probabilities, novelty = scores
        if self.calibration is None:
            decisions = self.task.predict_labels(probabilities)
        else:
            probabilities = self.calibration.scale_probabilities(probabilities)
            decisions = self.calibration.predict_labels(probabilities)
        return Predictions(probabilities, decisions, novelty)


def concatenate_scores(batches: Iterable[RawScores]) -> RawScores:
    probabilities, novelty = zip(*batches, strict=True)
    return RawScores(
        np.concatenate(probabilities), None if novelty[0] is None else np.concatenate(novelty)
    )
