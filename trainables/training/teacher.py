"""Run a student's teacher once on the unaugmented training images."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from trainables.artifacts.image_array import ImageArray
from trainables.data.augmentation import to_float_images
from trainables.data.batch_sources import StreamedSource
from trainables.devices.device import Device
from trainables.features.extractor import FeatureExtractor
from trainables.generators import map_progress
from trainables.inference.trained_model import TrainedModel
from trainables.specs.cell import PREDICTIONS_FILE, TEACHER_OUTPUTS_FILE, IndexArray, Job
from trainables.specs.result import CvScores, Result
from trainables.training.checkpoint import Tensors, save_tensors
from trainables.training.cv_estimate import estimate_cv_scores


def load_teacher_outputs(job: Job) -> Generator[float, None, Tensors]:
    """Return the `logits` and `features` of the training images, and then of the unlabelled ones.

    They stay in the student's directory until it finishes, so that it resumes with the same ones.
    """
    with suppress(FileNotFoundError, SafetensorError):
        return load(job.directory.read(TEACHER_OUTPUTS_FILE))
    outputs = yield from _compute_teacher_outputs(job)
    with suppress(OSError, SafetensorError):  # they can be computed again
        save_tensors(job.directory, TEACHER_OUTPUTS_FILE, outputs)
    return outputs


def estimate_student_cv_scores(job: Job, val_logits: Tensor) -> CvScores | None:
    """The reference is the teacher. None if that has no `cv_scores`."""
    assert job.teacher
    directory = job.teacher.scores_directory
    if (teacher_scores := Result.read_from(directory).cv_scores) is None:
        return None
    task, labels = job.cell.task, job.data.read_splits()["val"][1]
    teacher_logits = task.invert_activation(load(directory.read(PREDICTIONS_FILE))["val"])
    return estimate_cv_scores(task, labels, val_logits, teacher_logits, teacher_scores)


def _compute_teacher_outputs(job: Job) -> Generator[float, None, Tensors]:
    assert job.teacher
    teacher = TrainedModel.load_from(job.teacher.weights_directory)
    device = Device.from_settings(job.allocation.gpu > 0, teacher.precision)
    sources = [(job.teacher.data.read_images(), job.teacher.data.read_splits()["train"][0])]
    if unlabelled := job.cell.unlabelled:
        sources.append((unlabelled.read_teacher_images(), unlabelled.read_rows()))
    row_counts, blocks = [len(rows) for _, rows in sources], []
    for index, (images, rows) in enumerate(sources):
        extraction = _extract_features(teacher, device, images, rows)
        block = yield from map_progress(extraction, partial(_scale_progress, row_counts, index))
        blocks.append(block.float())
    features, head = torch.cat(blocks), teacher.network.head.cpu()
    with torch.no_grad():
        logits = head(features)
    # The body of a user's network returns its logits, so its features are not available.
    return {
        "logits": logits,
        "features": features[:, :0] if type(head) is nn.Identity else features,
    }


def _extract_features(
    teacher: TrainedModel, device: Device, images: ImageArray, rows: IndexArray
) -> Generator[float, None, Tensor]:
    if teacher.model.traits.is_frozen:
        extractor = FeatureExtractor(
            teacher.model, len(teacher.classes), teacher.image_size, device
        )
        return (yield from extractor.extract_features(images, rows))
    network, chunks = teacher.network.prepare_for_inference(device), []
    batch_size = device.get_inference_batch_size(teacher.image_size)
    source = StreamedSource(images.map_pixels(), rows, device.kind)
    for batch in source.iter_batches(np.arange(len(rows)), batch_size):
        with torch.no_grad(), device.autocast():
            chunks.append(network.compute_features(to_float_images(batch)).cpu())
        yield min(1, len(chunks) * batch_size / len(rows))
    return torch.cat(chunks)


def _scale_progress(row_counts: Sequence[int], index: int, fraction: float) -> float:
    """Convert the completed fraction of source `index` to that of all sources."""
    return (sum(row_counts[:index]) + fraction * row_counts[index]) / sum(row_counts)
