"""Extend a network's learner for distillation: a projection head, and unlabelled images."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainables.data.batch_sources import StreamedSource
from trainables.models import Network
from trainables.specs.cell import IndexArray, Job
from trainables.tasks.distillation import DistillationObjective
from trainables.training.checkpoint import Tensors
from trainables.training.learner import Learner


class StudentModule(nn.Module):
    """In training mode, appends a projection of the network's features to its logits.

    Checkpoints include the projection. The cell's final weights are those of `network` alone.
    """

    def __init__(self, network: Network, projection: nn.Linear | None) -> None:
        super().__init__()
        self.network, self.projection = network, projection

    @property
    def head(self) -> nn.Module:
        return self.network.head

    def forward(self, images: Tensor) -> Tensor:
        features = self.network.compute_features(images)
        logits: Tensor = self.head(features)
        if self.training and self.projection:
            return torch.cat([logits, self.projection(features)], dim=1)
        return logits


@dataclass(frozen=True)
class _JoinedSource(StreamedSource):
    """Row indices from `len(pixels)` onwards continue in `extra_pixels`."""

    extra_pixels: NDArray[np.uint8]

    def _read_rows(self, rows: IndexArray) -> Tensor:
        is_extra = rows >= len(self.pixels)
        batch = super()._read_rows(np.where(is_extra, 0, rows))
        batch.numpy()[is_extra] = self.extra_pixels[rows[is_extra] - len(self.pixels)]
        return batch


def build_student(
    job: Job, learner: Learner, objective: DistillationObjective, teacher_outputs: Tensors
) -> tuple[Learner, Tensor]:
    """Return the student's learner, and a row of targets for each image of its training source."""
    network, (rows, labels) = learner.module, job.data.read_splits()["train"]
    assert isinstance(network, Network)
    features, projection = teacher_outputs["features"], None
    if isinstance(network.head, nn.Linear) and features.shape[1]:
        projection = nn.Linear(network.head.in_features, features.shape[1]).to(learner.device.kind)
    sources = dict(learner.sources)
    if unlabelled := job.cell.unlabelled:
        pixels = job.data.read_images().map_pixels()
        all_rows = np.concatenate([rows, len(pixels) + unlabelled.read_rows()])
        source = _JoinedSource(
            pixels, all_rows, learner.device.kind, unlabelled.map_student_pixels()
        )
        sources["train"] = source.load_to_device() if job.resident else source
    targets = objective.build_student_targets(
        labels, teacher_outputs["logits"], features if projection else features[:, :0]
    )
    return replace(learner, module=StudentModule(network, projection), sources=sources), targets
