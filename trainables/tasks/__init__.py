"""What a network is asked to predict. Importing this package does not import torch."""

from collections.abc import Sequence
from statistics import fmean

from datasets_bd.options import LABEL_SEPARATOR, TaskKind
from trainables.tasks.base import Task, TrainingObjective
from trainables.tasks.multiclass import MulticlassTask
from trainables.tasks.multilabel import MultilabelTask

__all__ = ["LABEL_SEPARATOR", "Task", "TaskKind", "TrainingObjective", "average_tasks", "get_task"]


def get_task(
    class_count: int, kind: TaskKind = "multiclass", thresholds: Sequence[float] | None = None
) -> Task:
    """`thresholds` has one value for each label of a multi-label task. The default is 0.5."""
    if kind == "multilabel":
        return MultilabelTask(class_count, None if thresholds is None else tuple(thresholds))
    return MulticlassTask(class_count)


def average_tasks(member_tasks: Sequence[Task]) -> Task:
    """An ensemble's thresholds are the mean of its members', as its probabilities are."""
    first = member_tasks[0]
    columns = zip(*(task.thresholds or () for task in member_tasks), strict=True)
    return get_task(first.class_count, first.kind, [*map(fmean, columns)] or None)
