"""Build a student's cell from its teacher's."""

from typing import Any

from sweeps.errors import SweepError
from sweeps.planning.plan import build_recipe
from trainables.specs.cell import Cell
from trainables.specs.model import ModelDefinition

MAX_DEFAULT_IMAGE_SIZE = 224
COSINE_ADAMW_SETTINGS: dict[str, Any] = {
    "batch_size": 16,
    "optimizer": "adamw",
    "weight_decay": 0.05,
    "schedule": "cosine",
    "select": "last",
}
"""What the recipes of students and of `best` have in common."""
STUDENT_SETTINGS = COSINE_ADAMW_SETTINGS | {
    "epochs": 20,
    "learning_rate": 1.5e-3,
    "warmup_epochs": 0.5,
    "crop_scale": 0.6,
}
_INHERITED_SETTINGS = {"fit", "class_weights", "metric", "flip", "precision"}


def build_student_cell(teacher: Cell, model: ModelDefinition, **settings: Any) -> Cell:
    """Return the cell that distils the finished `teacher` into `model`, with the teacher's seed.

    `settings` are recipe values, such as `epochs`, which override `STUDENT_SETTINGS`. A policy
    requests the cell like any other, and the session first trains any missing teacher weights.
    """
    check_student_model(model)
    inherited = teacher.recipe.model_dump(include=_INHERITED_SETTINGS)
    inherited["image_size"] = min(teacher.recipe.image_size, MAX_DEFAULT_IMAGE_SIZE)
    recipe = build_recipe(model, inherited | STUDENT_SETTINGS | settings)
    return Cell(
        model,
        recipe,
        teacher.seed,
        teacher.partition,
        teacher.classes,
        teacher=teacher,
        task_kind=teacher.task_kind,
    )


def check_student_model(model: ModelDefinition) -> None:
    if model.traits.is_frozen or model.traits.is_partial:
        raise SweepError(
            f"A student trains its whole network, and {model.spec} does not. "
            f"Use {model.name}:finetune."
        )
