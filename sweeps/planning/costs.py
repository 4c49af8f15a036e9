"""Estimate the resource demand of a plan's cells. This builds each network, so it imports torch."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sweeps.planning.allocation import ResourceAllocator
from sweeps.planning.demand import ResourceDemand, estimate_resource_demand
from sweeps.planning.plan import Plan
from trainables.features.store import can_store_activations
from trainables.models.blocks import check_depth
from trainables.models.footprint import Footprint, measure_footprint
from trainables.specs.cell import Cell, IndexArray


def measure_cell_footprint(cell: Cell) -> Footprint:
    footprint = measure_footprint(cell.model, len(cell.classes), cell.recipe.image_size)
    if not cell.model.traits.is_partial:
        return footprint
    check_depth(cell.model.name, cell.recipe.depth, footprint.suffixes)
    return replace(footprint, trainable_parameters=footprint.suffixes[cell.recipe.depth].parameters)


def can_cache_activations(cell: Cell, footprint: Footprint, sizes: Mapping[str, int]) -> bool:
    """Whether `cell` is `partial`, and can store its blocks' input. `sizes` is by split."""
    suffix = footprint.suffixes.get(cell.recipe.depth)
    if not (cell.model.traits.is_partial and cell.recipe.flips_only and suffix):
        return False
    view_count = sum(sizes.values()) + sizes["train"] * cell.recipe.flip
    return can_store_activations(view_count * suffix.input_bytes)


class CostModel:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._rows: dict[object, dict[str, IndexArray]] = {}
        self._first_cell_by_features: dict[object, str] = {}
        """The first cell to need each set of frozen features. Later cells read the cache."""
        self._planned_ids = {cell.id for cell in plan.cells}
        self._input_key_counts = Counter(
            _get_input_key(cell) for cell in plan.cells if cell.seed == 0
        )

    def get_split_rows(self, cell: Cell) -> dict[str, IndexArray]:
        """Return the cell's manifest rows by split. A tuning trial gets no test rows."""
        if (key := get_split_rows_key(cell)) not in self._rows:
            partition = self._plan.data[cell.partition].partition
            fraction = cell.recipe.train_fraction
            train = partition.train if fraction == 1 else partition.select_training_subset(fraction)
            val = partition.val[:: math.ceil(1 / fraction) if cell.subsamples_validation else 1]
            test = {"test": partition.test} if cell.uses_test else {}
            self._rows[key] = {"train": train, "val": val, **test}
        return self._rows[key]

    def estimate_demand(self, cell: Cell) -> ResourceDemand:
        sizes = {split: len(rows) for split, rows in self.get_split_rows(cell).items()}
        sizes["train"] += cell.unlabelled_count
        features_key = (self._plan.data[cell.partition].name, cell.model, cell.recipe.image_size)
        fills_cache = self._first_cell_by_features.setdefault(features_key, cell.id) == cell.id
        footprint = measure_cell_footprint(cell)
        caches_activations = can_cache_activations(cell, footprint, sizes)
        return estimate_resource_demand(cell, footprint, sizes, fills_cache, caches_activations)

    def can_share_forward_passes(self, cell: Cell) -> bool:
        """Return whether another cell with the same seed feeds this network the same batches.

        A search's trial cells are not in the plan, but their baseline is.
        """
        return self._input_key_counts[_get_input_key(cell)] > (cell.id in self._planned_ids)

    def estimate_disk_bytes(self, cells: Sequence[Cell], allocator: ResourceAllocator) -> int:
        """Return the bytes needed for the retained weights and temporary checkpoints of `cells`."""
        if not cells:
            return 0
        demands = [self.estimate_demand(cell) for cell in cells]
        largest_cell, demand = max(
            zip(cells, demands, strict=True), key=lambda pair: pair[1].memory_bytes
        )
        slot_count = allocator.count_slots(
            allocator.allocate_resources(largest_cell.model.spec, demand)
        )
        weights_sizes = sorted((demand.weights_bytes for demand in demands), reverse=True)
        dataset_count = len({data.name for data in self._plan.data.values()})
        retained_count = {"all": len(weights_sizes), "best": dataset_count + slot_count, "none": 0}[
            self._plan.sweep.keep
        ]
        checkpoint_sizes = sorted((demand.checkpoint_bytes for demand in demands), reverse=True)
        return (
            sum(weights_sizes[:retained_count])
            + sum(checkpoint_sizes[:slot_count])
            + checkpoint_sizes[0]
        )


def get_split_rows_key(cell: Cell) -> tuple[str, float, bool, bool]:
    """Return a key that is equal for cells that use the same manifest rows."""
    return cell.partition, cell.recipe.train_fraction, cell.uses_test, cell.subsamples_validation


def _get_input_key(cell: Cell) -> object:
    return cell.partition, cell.model, cell.recipe.input_settings
