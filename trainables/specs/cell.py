"""A cell, its input data and resources, and the names of its output files."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.artifacts.blobs import Blob, FileStore, compute_fingerprint
from trainables.artifacts.image_array import ImageArray
from trainables.specs.model import ModelDefinition
from trainables.specs.recipe import KeepPolicy, Recipe
from trainables.specs.regimes import Regime
from trainables.specs.unlabelled import UnlabelledImages
from trainables.tasks import Task, TaskKind, get_task

TRAINING_VERSION = 1
"""Incremented by any change to what a cell computes, so that old results are not reused."""

CHECKPOINT_FILE = "checkpoint.safetensors"
TEACHER_OUTPUTS_FILE = "teacher.safetensors"
WEIGHTS_FILE = "weights.safetensors"
PREDICTIONS_FILE = "predictions.safetensors"
RESULT_FILE = "done.json"
"""Written last: a cell without it is unfinished, whatever else its directory holds."""

MIN_VALIDATION_IMAGES = 500
"""With fewer validation images than this, a probe is scored by cross-validation."""

CUDA_CONTEXT_BYTES = 700 * 2**20
"""GPU memory that a process holds outside torch's allocator."""

IndexArray = NDArray[np.int64]


@dataclass(frozen=True)
class SideOutputs:
    """What a backbone's pass stores for later cells, besides its features."""

    pools_depths: bool = False
    """Whether it stores the features of `multiprobe`."""
    depth: int = 0
    """If not 0, it stores the activations that `partial` needs at this depth."""


@dataclass(frozen=True)
class Cell:
    """Everything that determines the result of one training run."""

    model: ModelDefinition
    recipe: Recipe
    seed: int
    partition: str
    """A hash of the dataset's content and of its split."""
    classes: tuple[str, ...]
    uses_test: bool = True
    """Whether it is given the test images."""
    subsamples_validation: bool = False
    """Whether `train_fraction` also applies to the validation images. Only for a trial."""
    is_ranked: bool = True
    """Whether it enters the run's tables, and so can win."""
    keeps_outputs: bool = True
    """Whether it writes its predictions and weights."""
    is_prunable: bool = False
    """Whether each epoch is reported before the next starts, so that a policy can stop it there."""
    uses_validation: bool = True
    """Whether it is given the validation images. False only for a `fitted_teacher`."""
    teacher: "Cell | None" = None
    """The finished cell that this one is distilled from."""
    unlabelled: UnlabelledImages | None = None
    """A student's additional training images."""
    side_outputs: SideOutputs = field(default=SideOutputs(), compare=False)
    """For a probe. They change no result."""
    task_kind: TaskKind = "multiclass"
    thresholds: tuple[float, ...] | None = None
    """Those that a refit inherits. Any other multi-label cell fits its own."""

    @property
    def task(self) -> Task:
        return get_task(len(self.classes), self.task_kind, self.thresholds)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the `plan` table stores. Every regime with epochs stores `head`."""
        traits = self.model.traits
        keys = {*traits.recipe_keys, *(["head"] if traits.has_epochs else [])}
        settings = self.recipe.model_dump(include=keys) | self.model.options
        if self.teacher:  # these are the same in every fold, unlike the teacher's id
            settings["teacher"] = self.teacher.model.spec
            settings["teacher_settings"] = compute_fingerprint(self.teacher.settings)[:6]
        if self.unlabelled:
            settings["unlabelled"] = self.unlabelled.source_id[:6]
        return settings

    @property
    def unlabelled_count(self) -> int:
        return self.unlabelled.image_count if self.unlabelled else 0

    @cached_property
    def fitted_teacher(self) -> "Cell | None":
        """The cell whose outputs a student learns.

        A teacher that was fitted on the validation images would leak their labels into the
        student's validation score. It is replaced by an unranked cell that has no held-out images.
        """
        if self.teacher is None or not self.teacher.recipe.train_on_val:
            return self.teacher
        teacher = self.teacher.with_settings(train_on_val=False)
        return replace(teacher, uses_validation=False, uses_test=False, is_ranked=False)

    def as_trial(self, subsamples_validation: bool = False) -> "Cell":
        """Return this cell as a search trial, which gets no test images and stores only scores."""
        return replace(
            self,
            uses_test=False,
            subsamples_validation=subsamples_validation,
            is_ranked=False,
            keeps_outputs=False,
            is_prunable=True,
        )

    def with_regime(self, regime: Regime) -> "Cell":
        model = replace(self.model, regime=regime)
        return replace(self, model=model, side_outputs=SideOutputs()).with_settings()

    def with_settings(self, **settings: Any) -> "Cell":
        """Return a copy with other recipe values, `width` or `dropout`. Unknown keys raise."""
        options = {key: settings.pop(key) for key in ("width", "dropout") if key in settings}
        recipe = Recipe(**self.model.traits.filter_settings(self.recipe.model_dump()) | settings)
        recipe = recipe.model_copy(
            update={"image_size": self.model.round_image_size(recipe.image_size)}
        )
        return replace(self, model=replace(self.model, **options), recipe=recipe)

    @cached_property
    def id(self) -> str:
        """A hash that omits defaults, so that a new recipe key changes no id. A test pins them."""
        optional_parts = {
            "without_validation": not self.uses_validation,
            "teacher": self.teacher and self.teacher.id,
            "unlabelled": self.unlabelled and self.unlabelled.subset_id,
            "task": self.task_kind != "multiclass" and self.task_kind,
            "thresholds": self.thresholds,
        }
        return compute_fingerprint(
            TRAINING_VERSION,
            self.partition,
            not self.uses_test,
            [self.model.name, self.model.regime, self.model.options],
            self.recipe.model_dump(exclude_defaults=True),
            self.seed,
            *([name, value] for name, value in optional_parts.items() if value),
        )


@dataclass(frozen=True)
class CellData:
    pixels: Blob
    """A uint8 array of images, [rows, size, size, 3]."""
    digests: Blob
    """Each row's digest, which keys its features."""
    splits: Blob
    """For each split, a matrix of the image rows, then one or more rows of labels, then groups."""

    @classmethod
    def from_images(
        cls,
        images: ImageArray,
        labels: IndexArray,
        splits: Mapping[str, IndexArray],
        groups: IndexArray | None = None,
    ) -> "CellData":
        """Only the rows of `splits` reach the cell, with their labels and duplicate groups."""
        from safetensors.numpy import save

        groups = np.arange(len(labels)) if groups is None else groups
        arrays = {
            name: np.ascontiguousarray(np.vstack([rows, labels[rows].T, groups[rows]]))
            for name, rows in splits.items()
            if len(rows)
        }
        digests = Blob.from_bytes(save({"digests": images.digests}), ".safetensors")
        pixels = Blob(f"{compute_fingerprint(digests.name)}.npy", images.path)
        return cls(pixels, digests, Blob.from_bytes(save(arrays), ".safetensors"))

    def read_images(self) -> ImageArray:
        from safetensors.numpy import load_file

        return ImageArray(self.pixels.path, load_file(self.digests.path)["digests"])

    def read_splits(self) -> dict[str, tuple[IndexArray, IndexArray]]:
        """Return the rows and the labels of each non-empty split."""
        from safetensors.numpy import load_file

        return {
            name: (columns[0], columns[1] if len(columns) == 3 else columns[1:-1].T.copy())
            for name, columns in load_file(self.splits.path).items()
        }

    def read_groups(self) -> dict[str, IndexArray]:
        from safetensors.numpy import load_file

        return {name: columns[-1] for name, columns in load_file(self.splits.path).items()}


def get_input_blobs(cell: Cell, data: CellData) -> set[Blob]:
    """Return the input files of a cell."""
    blobs = (data.pixels, data.digests, data.splits, cell.model.weights, cell.model.code)
    return {blob for blob in blobs if blob} | set(cell.unlabelled.blobs if cell.unlabelled else ())


@dataclass(frozen=True)
class TeacherInputs:
    data: CellData
    """The student's training images, decoded for the teacher."""
    weights_directory: FileStore
    """The directory of `Cell.fitted_teacher`."""
    scores_directory: FileStore
    """The directory of `Cell.teacher`, which has predictions for the validation images."""


@dataclass(frozen=True, order=True)
class ResourceAllocation:
    """The GPU fraction, CPU cores and memory that are allocated to a cell."""

    gpu: float
    cpu: float
    memory_bytes: int
    """Host memory."""
    gpu_resource: str = ""
    """The Ray resource name of the required GPU type, or "" if any type is sufficient."""
    free_fraction: float = 1
    """The fraction of the GPU's memory that other programs do not use."""

    @property
    def gpu_memory_fraction(self) -> float:
        """The fraction of total GPU memory that the cell may use. A whole GPU has no limit."""
        return self.gpu * self.free_fraction if self.gpu < 1 else 1

    @property
    def resource_request(self) -> dict[str, float]:
        gpu_type = {self.gpu_resource: 0.001} if self.gpu_resource else {}
        return {"CPU": self.cpu, "GPU": self.gpu, "memory": self.memory_bytes, **gpu_type}

    @property
    def threads(self) -> int:
        return max(1, int(self.cpu))


@dataclass(frozen=True)
class CellMetadata:
    """Values known at planning time, which the worker records in the cell's `Result`."""

    parameters: int = 0
    trainable_parameters: int = 0
    weights_bytes: int = 0
    weights_file: str = ""
    licence: str | None = None
    keep: KeepPolicy = "all"
    white: int | None = None


@dataclass(frozen=True)
class Job:
    """A cell with its data and resources: everything that a worker needs to train it."""

    cell: Cell
    data: CellData
    allocation: ResourceAllocation
    directory: FileStore
    inputs: FileStore | None = None
    """The store from which remote machines download the blobs."""
    resident: bool = False
    """Whether the images fit in the allocated GPU memory."""
    shares_augmented_features: bool = False
    """Whether other cells will need its frozen features of augmented images."""
    caches_activations: bool = False
    """For `partial`: whether the frozen blocks run once for each image, or else in each epoch."""
    cuda_graph: bool = False
    checkpoint_seconds: float = 120
    metadata: CellMetadata = CellMetadata()
    cost: float = 1
    """The estimated time in seconds on one CPU core."""
    teacher: TeacherInputs | None = None

    def __repr__(self) -> str:
        return self.cell.id

    def __deepcopy__(self, _: object) -> "Job":
        return self  # it is immutable, and Tune copies a trial's config several times

    @property
    def input_blobs(self) -> set[Blob]:
        """The input files of the cell, and those that running its teacher needs."""
        blobs = get_input_blobs(self.cell, self.data)
        if (teacher := self.cell.teacher) and self.teacher:
            model = teacher.model
            if not model.traits.is_frozen:  # its stored weights are complete
                model = replace(model, weights=None)
            blobs |= get_input_blobs(replace(self.cell, model=model), self.teacher.data)
        return blobs

    def fetch_inputs(self) -> "Job":
        """Return this job with local paths for its blobs, and download them if necessary."""
        if self.inputs is None:
            return self
        local_blobs: dict[Blob | None, Blob] = {
            blob: blob.fetch_from(self.inputs) for blob in self.input_blobs
        }
        model = self.cell.model
        model = replace(
            model, weights=local_blobs.get(model.weights), code=local_blobs.get(model.code)
        )

        def localize_data(data: CellData) -> CellData:
            return CellData(*(local_blobs[b] for b in (data.pixels, data.digests, data.splits)))

        return replace(
            self,
            cell=replace(self.cell, model=model),
            data=localize_data(self.data),
            teacher=self.teacher and replace(self.teacher, data=localize_data(self.teacher.data)),
        )
