"""A `Classifier` of one or more trained networks, which averages their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from datasets_bd import Dataset, ProgressCallback
from trainables.inference.classifier import Classifier, PixelBatches, RawScores, concatenate_scores
from trainables.inference.novelty import NoveltyDetector
from trainables.inference.trained_model import NetworkOutputs, Predictor, TrainedModel
from trainables.metrics import average_probabilities
from trainables.specs.calibration import Calibration
from trainables.specs.cell import IndexArray
from trainables.tasks import average_tasks


@dataclass(frozen=True, eq=False)
class TorchClassifier(Classifier):
    members: Sequence[TrainedModel]
    detectors: Sequence[NoveltyDetector]
    """One for each member, or none."""

    @classmethod
    def from_members(
        cls,
        name: str,
        members: Sequence[TrainedModel],
        detectors: Sequence[NoveltyDetector] = (),
        calibration: Calibration | None = None,
    ) -> "TorchClassifier":
        decodings = list(dict.fromkeys(member.decoding_options for member in members))
        task = average_tasks([member.task for member in members])
        return cls(name, members[0].classes, task, decodings, calibration, members, detectors)

    @property
    def input_indices(self) -> list[int]:
        """For each member, the index of its decoding in `decodings`."""
        return [self.decodings.index(member.decoding_options) for member in self.members]

    @cached_property
    def _predictors(self) -> list[Predictor]:
        return [member.create_predictor() for member in self.members]

    def _score_batch(self, pixels: PixelBatches) -> RawScores:
        return _average_scores(
            [
                self._score_outputs(index, self._predictors[index](pixels[input_index]))
                for index, input_index in enumerate(self.input_indices)
            ]
        )

    def _score_dataset(
        self,
        dataset: Dataset,
        rows: IndexArray,
        description: str,
        progress: ProgressCallback,
        bit_depth: int | None,
    ) -> RawScores:
        """Members run one at a time, so that frozen ones can use the feature store."""
        member_scores = []
        for index, member in enumerate(self.members):
            step = description + f", network {index + 1}" * (len(self.members) > 1)
            batches = member.iter_dataset_outputs(dataset, rows, step, progress, bit_depth)
            member_scores.append(concatenate_scores(self._score_outputs(index, b) for b in batches))
        return _average_scores(member_scores)

    def _score_outputs(self, member_index: int, outputs: NetworkOutputs) -> RawScores:
        novelty = self.detectors[member_index](outputs.features).numpy() if self.detectors else None
        return RawScores(outputs.probabilities.numpy(), novelty)


def _average_scores(member_scores: Sequence[RawScores]) -> RawScores:
    probabilities, novelty = zip(*member_scores, strict=True)
    return RawScores(
        average_probabilities(probabilities), None if novelty[0] is None else np.mean(novelty, 0)
    )
