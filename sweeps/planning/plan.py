"""Expand a sweep into its cells. This module does not import torch."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import datasets_bd
from datasets_bd import ProgressCallback, Split
from sweeps.config.sweep import MAX_CELLS, ArchitectureOptions, DatasetEntry, ModelEntry, Sweep
from sweeps.errors import SweepError
from trainables.metrics import Metric
from trainables.specs.cell import Cell
from trainables.specs.model import CUSTOM, ModelDefinition, resolve_model, split_spec
from trainables.specs.recipe import Recipe
from trainables.tasks import get_task

if TYPE_CHECKING:
    from datasets_bd import Dataset, Partition


@dataclass(frozen=True)
class DatasetPartition:
    """One partition of one dataset."""

    name: str
    """The dataset's name in the run."""
    dataset: "Dataset"
    partition: "Partition"


Partitioner = Callable[["Dataset", Split], list[DatasetPartition]]


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    cells: list[Cell]
    """Every combination of dataset, fold, model, settings and seed."""
    data: dict[str, DatasetPartition]
    """Keyed by partition id, as in `Cell.partition`."""

    def get_metric(self, partition: str) -> str:
        """Return the metric that ranks the partition's cells: the first cell's, if they differ."""
        return next(cell.recipe.metric for cell in self.cells if cell.partition == partition)

    def build_row(self, cell: Cell) -> dict[str, Any]:
        """Build the cell's `plan` row, except `variant`, which depends on other cells."""
        data = self.data[cell.partition]
        return {
            "cell": cell.id,
            "dataset": data.name,
            "partition": cell.partition,
            "fold": data.partition.fold,
            "model": cell.model.name,
            "regime": cell.model.regime,
            "seed": cell.seed,
            "sweep": self.sweep.name,
            "settings": json.dumps(cell.settings),
        }


def create_partitions(dataset: "Dataset", split: Split) -> list[DatasetPartition]:
    return [
        DatasetPartition(dataset.name, dataset, partition)
        for partition in dataset.partitions(split)
    ]


def open_datasets(sweep: Sweep, progress: ProgressCallback | None = None) -> list["Dataset"]:
    """Open the sweep's datasets. That can take minutes, so the sweep is validated first."""
    for source in sweep.datasets:
        datasets_bd.check_dataset(source)
    sweep.check_dataset_tables()
    sizes = [
        _expand_variants(sweep, sweep.get_dataset_entry(source))[0][1].image_size
        for source in sweep.datasets
    ]
    datasets = []
    source_by_content: dict[str, str] = {}
    for source, size in zip(sweep.datasets, sizes, strict=True):
        dataset = datasets_bd.open_dataset(
            source, image_size=size, progress=progress, **sweep.get_read_options(source)
        )
        if (first_source := source_by_content.setdefault(dataset.content_hash, source)) != source:
            raise SweepError(
                f"{first_source} and {source} hold the same images and labels. Name only one."
            )
        datasets.append(dataset)
    return datasets


def make_plan(
    sweep: Sweep, datasets: Sequence["Dataset"], partitioner: Partitioner = create_partitions
) -> Plan:
    cells: dict[str, Cell] = {}
    data: dict[str, DatasetPartition] = {}
    for source, dataset in zip(sweep.datasets, datasets, strict=True):
        splits = {entry.partition.id: entry for entry in partitioner(dataset, sweep.split)}
        if (name := next(iter(splits.values())).name) in {entry.name for entry in data.values()}:
            raise SweepError(
                f"The run knows {source} and another of these datasets as versions of {name}. "
                "Name only one, or choose another --out."
            )
        task = get_task(len(dataset.classes), dataset.task_kind)
        models = _expand_variants(sweep, sweep.get_dataset_entry(source), task.default_metric)
        for partition, (model, recipe), seed in product(splits, models, range(sweep.seeds)):
            cell = Cell(model, recipe, seed, partition, dataset.classes, task_kind=task.kind)
            cells.setdefault(cell.id, cell)
        data |= splits
    return Plan(sweep, list(cells.values()), data)


def _expand_variants(
    sweep: Sweep, dataset: DatasetEntry, default_metric: Metric = "accuracy"
) -> list[tuple[ModelDefinition, Recipe]]:
    axes = []
    for entry in sweep.models:
        shared_axes = sweep.recipe.axes | dataset.axes
        if split_spec(entry.spec)[0] not in CUSTOM:
            shared_axes = {
                key: shared_axes[key]
                for key in shared_axes
                if key not in ArchitectureOptions.model_fields
            }
        axes.append(shared_axes | entry.axes)
    cell_count = sum(math.prod(map(len, model_axes.values())) for model_axes in axes)
    cell_count *= len(sweep.datasets) * sweep.seeds * (sweep.split.folds or 1)
    if cell_count > MAX_CELLS:
        raise SweepError(f"This sweep has {cell_count:,} cells, and the limit is {MAX_CELLS:,}.")
    return [
        _build_variant(entry, {"metric": default_metric} | settings)
        for entry, model_axes in zip(sweep.models, axes, strict=True)
        for settings in _iter_combinations(model_axes)
    ]


def _iter_combinations(axes: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _build_variant(entry: ModelEntry, settings: dict[str, Any]) -> tuple[ModelDefinition, Recipe]:
    width, dropout = settings.pop("width", None), settings.pop("dropout", None)
    model = resolve_model(entry.spec, width=width, dropout=dropout, weights_file=entry.weights)
    return model, build_recipe(model, settings)


def build_recipe(model: ModelDefinition, settings: Mapping[str, Any]) -> Recipe:
    """Build a recipe from the `settings` that apply to the model's regime, at a supported size."""
    recipe = Recipe(**model.traits.filter_settings({**model.traits.defaults, **settings}))
    if recipe.head == "solved" and model.code:
        raise SweepError(f'{model.spec} is your own network, so it cannot have head = "solved".')
    return recipe.model_copy(update={"image_size": model.round_image_size(recipe.image_size)})
