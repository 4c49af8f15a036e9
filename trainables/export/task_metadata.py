"""The format version of an exported model, and the metadata that describes its task."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel

from trainables.tasks import Task, TaskKind, get_task

ExportVersion = Literal[1, 2]
"""2 adds multi-label models. Others are written as 1, so that earlier releases can read them."""


class _TaskMetadata(BaseModel):
    format: ExportVersion = 1
    task: TaskKind = "multiclass"
    thresholds: tuple[float, ...] | None = None
    """For the uncalibrated probabilities."""


def get_export_version(task: Task) -> ExportVersion:
    return 1 if task.kind == "multiclass" else 2


def describe_task(task: Task) -> dict[str, Any]:
    """Return the entries that an ONNX or ExecuTorch file of format 1 lacks."""
    metadata = _TaskMetadata(
        format=get_export_version(task), task=task.kind, thresholds=task.thresholds
    )
    return metadata.model_dump(exclude_defaults=True)


def format_onnx_entries(task: Task) -> dict[str, str]:
    """ONNX metadata is text, so values other than strings are stored as JSON."""
    entries = describe_task(task).items()
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in entries}


def parse_onnx_entries(texts: Mapping[str, str], class_count: int) -> Task:
    """Return the task of an ONNX file. Raises `ValueError` for a newer format or invalid values."""
    parsed = {key: json.loads(texts[key]) for key in ("format", "thresholds") if key in texts}
    metadata = _TaskMetadata.model_validate({**texts, **parsed})
    if metadata.thresholds is not None and len(metadata.thresholds) != class_count:
        raise ValueError("thresholds does not have one value for each class")
    return get_task(class_count, metadata.task, metadata.thresholds)
