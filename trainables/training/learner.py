"""The trainable module of a cell and its inputs: a network on pixels, or its end on features."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from trainables import models
from trainables.data.augmentation import FLIP, augment_batch, to_float_images
from trainables.data.batch_sources import BatchSource, MappedSource, ResidentSource, StreamedSource
from trainables.devices.device import Device
from trainables.features.extractor import FeatureExtractor
from trainables.specs.cell import IndexArray, Job, SideOutputs
from trainables.training.partial import SuffixModule


@dataclass(frozen=True)
class Learner:
    module: nn.Module
    device: Device
    """Has the precision in which `module` runs."""
    sources: dict[str, BatchSource]
    """By split."""
    to_training_input: Callable[[Tensor, Tensor], Tensor]
    """Converts a batch of the training source and its augmentation draws."""
    to_input: Callable[[Tensor], Tensor]
    """Converts a batch of a held-out source."""
    extractor: FeatureExtractor | None = None


def build_learner(
    job: Job, rows: dict[str, IndexArray], device: Device
) -> Generator[float, None, Learner]:
    """Yields the progress of extracting features, if any part of the network is frozen."""
    cell = job.cell
    if cell.model.traits.is_frozen:
        return (yield from _build_head_learner(job, rows, device))
    network = device.prepare_network(
        models.build_network(cell.model, len(cell.classes), cell.recipe.image_size)
    )
    module: nn.Module = network
    if cell.model.traits.is_partial:
        module = SuffixModule(network, cell.recipe.depth)
        if job.caches_activations:
            return (yield from _build_suffix_learner(job, rows, device, module))
    sources = {split: _open_pixel_source(job, rows[split], device) for split in rows}
    return Learner(module, device, sources, partial(augment_batch, cell.recipe), to_float_images)


def _build_suffix_learner(
    job: Job, rows: dict[str, IndexArray], device: Device, module: SuffixModule
) -> Generator[float, None, Learner]:
    """Train on the stored input of the first trained block, which is read from disk."""
    train_views = (False, True) if job.cell.recipe.flip else (False,)
    views = {split: train_views if split == "train" else (False,) for split in rows}
    all_rows, mirrored = _list_views(rows, views)
    extractor = create_extractor(job, device)
    tensors = iter(
        (yield from extractor.extract_activations(job.data.read_images(), all_rows, mirrored))
    )
    sources: dict[str, BatchSource] = {
        split: MappedSource(
            list(islice(tensors, len(flags) * len(rows[split]))), len(flags), device.kind
        )
        for split, flags in views.items()
    }
    restore_layout = module.switch_to_activations(job.cell.recipe.image_size)
    return Learner(
        module,
        device,
        sources,
        lambda batch, draws: restore_layout(_select_view(batch, draws)),
        lambda batch: restore_layout(batch[:, 0]),
        extractor,
    )


def create_extractor(job: Job, device: Device) -> FeatureExtractor:
    cell = job.cell
    side_outputs = (
        SideOutputs(depth=cell.recipe.depth) if job.caches_activations else cell.side_outputs
    )
    return FeatureExtractor(
        cell.model, len(cell.classes), cell.recipe.image_size, device, side_outputs
    )


def _list_views(
    rows: dict[str, IndexArray], views: Mapping[str, Sequence[bool]]
) -> tuple[IndexArray, list[bool]]:
    """Repeat each row for each view of its split. Return the rows, and which are mirrored."""
    all_rows = np.concatenate([rows[split].repeat(len(views[split])) for split in rows])
    return all_rows, [flag for split in rows for _ in rows[split] for flag in views[split]]


def _select_view(batch: Tensor, draws: Tensor) -> Tensor:
    """`batch` is [images, views, ...], with the mirrored view last."""
    is_mirrored = (draws[:, FLIP] > 0).view(-1, *[1] * (batch.dim() - 2))
    return torch.where(is_mirrored, batch[:, -1], batch[:, 0])


def _build_head_learner(
    job: Job, rows: dict[str, IndexArray], device: Device
) -> Generator[float, None, Learner]:
    cell, recipe = job.cell, job.cell.recipe
    extractor = create_extractor(job, device)
    # Each training image is extracted twice: unchanged, and then mirrored if the recipe flips.
    # Under other augmentation, one is extracted only for the width of the features.
    extracted_rows = rows if recipe.flips_only else rows | {"train": rows["train"][:1]}
    train_views = (False, recipe.flip and recipe.flips_only)
    views = {split: train_views if split == "train" else (False,) for split in rows}
    all_rows, mirrored = _list_views(extracted_rows, views)
    features = yield from extractor.extract_features(job.data.read_images(), all_rows, mirrored)
    view_counts = [len(extracted_rows[split]) * len(views[split]) for split in rows]
    by_split = dict(zip(rows, features.to(device.kind).split(view_counts), strict=True))
    by_split["train"] = by_split["train"].unflatten(0, (-1, 2))
    sources: dict[str, BatchSource] = {
        split: ResidentSource(values) for split, values in by_split.items()
    }

    def select_features(batch: Tensor, draws: Tensor) -> Tensor:
        return _select_view(batch, draws).float()

    def extract_augmented(batch: Tensor, draws: Tensor) -> Tensor:
        if job.shares_augmented_features and device.kind == "cpu":
            return extractor.extract_augmented_features(recipe, batch, draws).float()
        return extractor.run_backbone(augment_batch(recipe, batch, draws)).float()

    if not recipe.flips_only:
        sources["train"] = _open_pixel_source(job, rows["train"], device)
    head = nn.Linear(features.shape[1], len(cell.classes)).to(device.kind)
    float32_device = replace(device, precision="float32")  # one layer gains nothing from less
    to_training_input = select_features if recipe.flips_only else extract_augmented
    return Learner(head, float32_device, sources, to_training_input, Tensor.float, extractor)


def _open_pixel_source(job: Job, rows: IndexArray, device: Device) -> BatchSource:
    source = StreamedSource(np.load(job.data.pixels.path, mmap_mode="r"), rows, device.kind)
    return source.load_to_device() if job.resident else source
