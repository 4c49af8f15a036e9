"""Estimate a cell's compute, memory and disk demand from its network and its data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainables.specs.cell import Cell

if TYPE_CHECKING:
    from trainables.models.footprint import Footprint

GB = 2**30
_WORKER_BYTES = int(0.9 * GB)
_WORKSPACE_BYTES = GB // 2
_PASSES_PER_STEP = 3.5
"""A training step on an image takes as long as this many forward passes."""


@dataclass(frozen=True)
class ResourceDemand:
    cost: float
    """Roughly seconds of one CPU core. Only the ratios between cells are used."""
    memory_bytes: int
    """Memory on the training device, excluding the images."""
    image_bytes: int
    """The size of the decoded images, if they are kept in GPU memory."""
    weights_bytes: int
    checkpoint_bytes: int
    forward_passes: float = 0
    """The network's total work, in forward passes of one image."""
    overhead: float = 0
    """The part of `cost` that `forward_passes` does not account for."""
    caches_activations: bool = False

    def get_host_memory(self, on_gpu: bool) -> int:
        return _WORKER_BYTES + (2 * GB + self.checkpoint_bytes if on_gpu else self.memory_bytes)

    @property
    def gpu_memory(self) -> int:
        return self.memory_bytes + _WORKSPACE_BYTES


def count_training_passes(epochs: int, train_count: int, val_count: int, test_count: int) -> float:
    """The work of training a whole network, in forward passes of one image."""
    return epochs * (_PASSES_PER_STEP * train_count + val_count) + test_count


def estimate_resource_demand(
    cell: Cell,
    footprint: "Footprint",
    sizes: Mapping[str, int],
    fills_cache: bool,
    caches_activations: bool = False,
) -> ResourceDemand:
    """`sizes` is by split. `fills_cache` is whether no other cell will have stored its features."""
    train_count, val, test = (sizes.get(split, 0) for split in ("train", "val", "test"))
    held_out_count = val + test
    recipe, trainable_count = cell.recipe, footprint.trainable_parameters
    forward_cost = 5e-12 * footprint.multiply_count + 1e-9 * footprint.activation_count
    overhead = 0.1 + recipe.epochs * train_count * 3e-9 * trainable_count / recipe.batch_size
    value_bytes = 4 if recipe.precision == "float32" else 3  # `auto` is 2 or 4, by the device
    activation_bytes = (
        min(recipe.batch_size, train_count) * footprint.activation_count * value_bytes
    )
    is_frozen = cell.model.traits.is_frozen
    if cell.model.traits.is_partial:
        fraction = footprint.suffixes[recipe.depth].work_fraction
        passes = fraction * count_training_passes(recipe.epochs, train_count, val, test)
        if caches_activations:
            passes += (held_out_count + (1 + recipe.flip) * train_count) * fills_cache
        else:
            passes += (1 - fraction) * (recipe.epochs * (train_count + val) + test)
        memory = 10 * footprint.parameters + 20 * trainable_count
        memory += int((0.5 + 1.6 * fraction) * activation_bytes)
    elif not is_frozen:
        passes = count_training_passes(recipe.epochs, train_count, val, test)
        # A weight, its gradient, two moments, the best epoch's copy, and two half-precision casts.
        memory = 24 * trainable_count + int(1.6 * activation_bytes)
    else:
        cached_passes = (
            held_out_count
            + (2 if cell.model.traits.has_epochs else 1) * train_count * recipe.flips_only
        )
        passes = cached_passes * fills_cache + (
            0 if recipe.flips_only else recipe.epochs * train_count
        )
        memory = 6 * footprint.parameters + activation_bytes // 2
    return ResourceDemand(
        cost=passes * forward_cost + overhead,
        memory_bytes=memory,
        image_bytes=(train_count + held_out_count) * 3 * recipe.image_size**2,
        weights_bytes=4 * trainable_count if is_frozen else footprint.weights_bytes,
        checkpoint_bytes=16 * trainable_count,
        forward_passes=passes,
        overhead=overhead,
        caches_activations=caches_activations,
    )
