"""The record that a finished cell writes to its directory."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from trainables.artifacts.blobs import Blob, FileStore, get_cache_path
from trainables.errors import DamagedFileError
from trainables.specs.cell import RESULT_FILE
from trainables.specs.model import ModelDefinition
from trainables.specs.recipe import Recipe
from trainables.specs.regimes import Regime
from trainables.specs.unlabelled import UnlabelledImages
from trainables.tasks import Task, TaskKind, get_task


@dataclass(frozen=True)
class EpochScores:
    epoch: int
    """Counted from 1."""
    train_loss: float
    train_accuracy: float
    val_loss: float | None
    val_accuracy: float | None
    score: float | None
    """The recipe's metric on validation. A refit has no validation split, and so none of these."""

    def get_validation_scores(self) -> tuple[float, float]:
        """Return `score` and `val_accuracy`, for a cell that has a validation split."""
        assert self.score is not None
        assert self.val_accuracy is not None
        return self.score, self.val_accuracy


@dataclass(frozen=True)
class CvScores:
    """Cross-validated over training and validation, or on validation alone if that is large."""

    log_loss: float
    average_precision: float | None
    """Only for a task whose models are ranked by it."""

    @property
    def ranking_loss(self) -> float:
        """Orders models as the ranking of `best` does. Lower is better, and 0 is perfect."""
        return self.log_loss if self.average_precision is None else 1 - self.average_precision


class Result(BaseModel):
    """Fields that `results.arrow` has too are explained in `analysis/store/tables.py`."""

    model_config = ConfigDict(frozen=True)

    training_version: int
    model: str
    regime: Regime
    width: float | None
    dropout: float | None
    weights: str | None
    """The name of the pretrained weights' blob."""
    weights_file: str = ""
    """The path of the pretrained weights on the machine that planned the cell."""
    code: str | None
    """The name of the blob that holds a user's own network."""
    config: str | None = None
    licence: str | None = None
    recipe: Recipe
    classes: tuple[str, ...]
    task_kind: TaskKind = "multiclass"
    thresholds: tuple[float, ...] | None = None
    white: int | None = None
    """The white level of the dataset's 16-bit images, if it had any."""
    parameters: int
    trainable_parameters: int
    weights_bytes: int
    weights_checksum: int | None = None
    keep: str
    val_accuracy: float | None
    test_accuracy: float | None = None
    cv_log_loss: float | None = None
    cv_average_precision: float | None = None
    epoch: int
    history: tuple[EpochScores, ...]
    resumed_at: list[tuple[int, int]]
    """The epochs and batches that were already done at each restart."""
    train_images: int
    train_seconds: float
    feature_seconds: float | None = None
    device: str
    precision: str
    threads: int
    cuda_graph: bool = False
    """Whether its last epoch replayed the step from a CUDA graph."""
    versions: str
    teacher: str | None = None
    teacher_seed: int = 0
    unlabelled: UnlabelledImages | None = None

    @classmethod
    def read_from(cls, directory: FileStore) -> "Result":
        try:
            return cls.model_validate_json(directory.read(RESULT_FILE))
        except (FileNotFoundError, ValueError) as error:
            raise DamagedFileError(f"{directory}/{RESULT_FILE}") from error

    @property
    def task(self) -> Task:
        return get_task(len(self.classes), self.task_kind, self.thresholds)

    @property
    def cv_scores(self) -> CvScores | None:
        if self.cv_log_loss is None:
            return None
        return CvScores(self.cv_log_loss, self.cv_average_precision)

    @property
    def model_definition(self) -> ModelDefinition:
        """The model that was trained. Its weights and code may not be on this machine."""
        weights = Blob(self.weights, Path(self.weights_file)) if self.weights else None
        code = Blob(self.code, get_cache_path(self.code)) if self.code else None
        return ModelDefinition(
            self.model, self.regime, self.width, self.dropout, weights, code, self.config
        )
