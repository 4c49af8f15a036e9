"""Fit a cell's novelty detector on first use, and store it beside the cell's weights."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from analysis.store.directory import Directory
from analysis.store.tables import read_table
from datasets_bd import DataError, Dataset, ProgressCallback, get_home_directory
from datasets_bd.options import UNUSED
from sweeps.errors import SweepError
from sweeps.run.cells import get_cell_directory
from sweeps.run.dataset_lookup import find_closest_dataset, get_partition_row
from sweeps.run.model_selection import ModelSelection
from sweeps.run.tables import Row
from trainables.errors import ModelError
from trainables.inference.novelty import NoveltyDetector, fit_detector
from trainables.inference.trained_model import TrainedModel
from trainables.linear_probe.solver import assign_folds
from trainables.models.checksum import compute_checksum
from trainables.specs.cell import IndexArray

DETECTOR_FILE = "novelty.safetensors"
MAX_FROZEN_IMAGES = {"train": 2000, "val": 500}
MAX_TRAINED_IMAGES = {"train": 400, "val": 200}
"""Lower, since no store has the features of a trained backbone."""
_MIN_IMAGES_PER_CLASS = 4
_MIN_AVAILABLE_FRACTION = 0.9


def load_detectors(
    selection: ModelSelection,
    members: Sequence[TrainedModel],
    note: Callable[[str], None],
    progress: ProgressCallback,
) -> list[NoveltyDetector]:
    """Return a detector for each member. If one cannot be fitted, note why and return none."""
    try:
        return [
            _load_or_fit(selection.run, row, member, progress)
            for row, member in zip(selection.members, members, strict=True)
        ]
    except (DataError, ModelError, SweepError) as error:
        note(f"{selection.name} has no novelty detector, so it flags no image as unknown. {error}")
        return []


def _load_or_fit(
    run: Directory, row: Row, member: TrainedModel, progress: ProgressCallback
) -> NoveltyDetector:
    """A run that cannot be written has its detectors in BDSWEEP_HOME."""
    # A cell that is trained again keeps its id, but may get other weights.
    trained_module = member.network.head if member.model.traits.is_frozen else member.network
    checksum = torch.tensor(compute_checksum(trained_module.state_dict()))
    cache_directory = Directory.from_address(get_home_directory()) / "novelty" / row["cell"]
    directories = get_cell_directory(run, row["cell"]), cache_directory
    for directory in directories:
        with suppress(OSError, SafetensorError, KeyError):
            state = load(directory.read(DETECTOR_FILE))
            if state.pop("checksum") == compute_checksum(state) ^ checksum:
                return NoveltyDetector(state)
    detector = _fit_cell_detector(run, row, member, progress)
    state = detector.state_dict()
    for directory in directories:
        with suppress(OSError):
            data = save(state | {"checksum": compute_checksum(state) ^ checksum})
            directory.write(DETECTOR_FILE, data)
            break
    return detector


def _fit_cell_detector(
    run: Directory, row: Row, member: TrainedModel, progress: ProgressCallback
) -> NoveltyDetector:
    """Uses training and validation images, and never test images.

    A frozen backbone has seen neither, so the threshold is cross-validated over both. A trained one
    places its training images closer to their class than new ones, so validation alone sets it.
    """
    dataset, samples = _find_samples(run, row)
    is_frozen = member.model.traits.is_frozen
    limits = MAX_FROZEN_IMAGES if is_frozen else MAX_TRAINED_IMAGES
    labels = member.task.get_primary_classes(
        member.task.encode_labels(samples["label"], member.classes)
    ).astype(np.int64)
    indices = np.concatenate(
        [
            _sample_by_class(np.flatnonzero(samples["split"] == split), labels, limit)
            for split, limit in limits.items()
        ]
    )
    labels, is_val = labels[indices], samples["split"][indices] == "val"
    folds = np.where(is_val, 0, UNUSED)
    if is_frozen:
        # Renumbered, since the ids of these groups depend on the test images' groups.
        folds = assign_folds(labels, np.unique(samples["group"][indices], return_inverse=True)[1])
    if len(np.unique(folds)) < 2:
        raise SweepError("Fitting one needs held-out images, and the run has none besides test.")
    batches = member.iter_dataset_outputs(
        dataset, samples["sample"][indices], "Fitting the novelty detector", progress
    )
    features = torch.cat([outputs.features for outputs in batches])
    return fit_detector(features, labels, ~is_val | is_frozen, folds)


def _find_samples(run: Directory, row: Row) -> tuple[Dataset, dict[str, np.ndarray]]:
    """Return the dataset, and the columns of the cell's non-test `samples` that it has.

    In another version of the dataset, images are found by digest.
    """
    partition = get_partition_row(run, row)
    table = read_table(run, "samples").filter(
        (pc.field("partition") == row["partition"])
        & (pc.field("dataset") == row["dataset"])
        & pc.field("split").isin(["train", "val"])
    )
    samples = {name: table[name].to_numpy() for name in ("sample", "label", "group", "split")}
    if (dataset := find_closest_dataset(partition)) is not None:
        if dataset.content_hash != partition["version"]:
            digests = dataset.manifest.table["digest"].cast(table["digest"].type)
            samples["sample"] = pc.index_in(table["digest"], digests).fill_null(-1).to_numpy()
        is_available = samples["sample"] >= 0
        if is_available.sum() >= _MIN_AVAILABLE_FRACTION * len(table):
            return dataset, {name: values[is_available] for name, values in samples.items()}
    raise SweepError(
        f"Fitting one needs the images of {row['dataset']}, which this machine does not have. Run "
        "`bdsweep predict` or `bdsweep export` once on the machine that trained it, or add the "
        "images with `bdsweep data add`."
    )


def _sample_by_class(indices: IndexArray, labels: IndexArray, limit: int) -> IndexArray:
    """Sample `limit` of `indices` uniformly, and add to each class until it has its minimum."""
    shuffled = np.random.default_rng(0).permutation(indices)
    shuffled_labels = labels[shuffled]
    class_samples = [
        shuffled[shuffled_labels == label][:_MIN_IMAGES_PER_CLASS]
        for label in np.unique(shuffled_labels)
    ]
    return np.unique(np.concatenate([shuffled[:limit], *class_samples]))
