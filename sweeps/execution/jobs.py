"""Build a cell's job: its input files and its resource allocation."""

from dataclasses import replace

from analysis.store.directory import Directory
from datasets_bd import ProgressCallback
from sweeps.errors import SweepError
from sweeps.planning.allocation import ResourceAllocator
from sweeps.planning.costs import CostModel, get_split_rows_key, measure_cell_footprint
from sweeps.planning.plan import Plan
from sweeps.run.cells import get_cell_directory
from sweeps.run.weight_retention import has_intact_weights
from trainables.artifacts import weights
from trainables.artifacts.blobs import Blob
from trainables.artifacts.image_array import ImageArray
from trainables.specs.cell import Cell, CellData, CellMetadata, Job, TeacherInputs
from trainables.specs.licences import get_licence


class JobFactory:
    """Prepares each input once, however many cells use it."""

    def __init__(self, run: Directory, plan: Plan, progress: ProgressCallback) -> None:
        self._run, self._plan, self._progress = run, plan, progress
        self.cost_model = CostModel(plan)
        self._data: dict[object, CellData] = {}
        self._weights: dict[Blob, Blob] = {}

    def fetch_weights(self, cell: Cell) -> Cell:
        """Return the cell with a local weights file, downloading it if necessary."""
        if (requested := cell.model.weights) is None:
            return cell
        if requested not in self._weights:
            self._progress(f"Loading the weights of {cell.model.name}", 0, None)
            self._weights[requested] = weights.fetch_weights(cell.model.name, requested)
        return replace(cell, model=replace(cell.model, weights=self._weights[requested]))

    def prepare_inputs(self, cell: Cell) -> tuple[Cell, CellData]:
        """Decode the images and download the weights, unless they are cached."""
        if cell.unlabelled and not all(blob.path.is_file() for blob in cell.unlabelled.blobs):
            raise SweepError(
                f"The unlabelled images of {cell.model.spec} are not on this machine. Repeat the "
                "`bdsweep distill` command that trained it."
            )
        if cell.teacher and cell.teacher.model.traits.is_frozen:
            cell = replace(cell, teacher=self.fetch_weights(cell.teacher))
        return self.fetch_weights(cell), self._prepare_data(cell)

    def create_job(self, cell: Cell, label: str, allocator: ResourceAllocator) -> Job:
        demand, network_footprint, compute = (
            self.cost_model.estimate_demand(cell),
            measure_cell_footprint(cell),
            allocator.compute,
        )
        allocation = allocator.allocate_resources(label, demand)
        return Job(
            *self.prepare_inputs(cell),
            allocation,
            get_cell_directory(self._run, cell.id),
            inputs=self._run / "inputs" if compute.address else None,
            resident=allocator.can_keep_images_on_gpu(allocation, demand),
            shares_augmented_features=self.cost_model.can_share_forward_passes(cell),
            caches_activations=demand.caches_activations,
            cuda_graph=allocator.uses_graph(cell, allocation, demand),
            checkpoint_seconds=compute.checkpoint_seconds,
            cost=demand.cost,
            teacher=self._prepare_teacher_inputs(cell),
            metadata=CellMetadata(
                parameters=network_footprint.parameters,
                trainable_parameters=network_footprint.trainable_parameters,
                weights_bytes=network_footprint.weights_bytes,
                weights_file=str(cell.model.weights.path) if cell.model.weights else "",
                licence=get_licence(cell.model),
                keep=self._plan.sweep.keep if cell.keeps_outputs else "none",
                white=self._plan.data[cell.partition].dataset.white,
            ),
        )

    def _prepare_data(self, cell: Cell) -> CellData:
        dataset, size = self._plan.data[cell.partition].dataset, cell.recipe.image_size
        key = (*get_split_rows_key(cell), cell.uses_validation, size, cell.recipe.fit)
        if key not in self._data:
            images = ImageArray.from_dataset(dataset, size, cell.recipe.fit, self._progress)
            rows = dict(self.cost_model.get_split_rows(cell))
            if not cell.uses_validation:
                del rows["val"]
            groups = dataset.manifest.get_int_column("group")
            self._data[key] = CellData.from_images(images, dataset.labels, rows, groups)
        return self._data[key]

    def _prepare_teacher_inputs(self, student: Cell) -> TeacherInputs | None:
        teacher, fitted_teacher = student.teacher, student.fitted_teacher
        if not (teacher and fitted_teacher):
            return None
        if not has_intact_weights(self._run, fitted_teacher.id):
            raise SweepError(
                f"The teacher {teacher.model.spec} could not be trained again for its weights. "
                "Fix its error and repeat the command."
            )
        recipe = teacher.recipe.model_copy(update={"train_fraction": student.recipe.train_fraction})
        training_images = replace(student, recipe=recipe, uses_validation=False, uses_test=False)
        return TeacherInputs(
            self._prepare_data(training_images),
            get_cell_directory(self._run, fitted_teacher.id),
            get_cell_directory(self._run, teacher.id),
        )
