"""`bdsweep data correct`."""

import os
from pathlib import Path
from typing import Any

import datasets_bd
from datasets_bd.label_review.apply import CorrectionSummary, apply_decisions
from datasets_bd.label_review.decisions import read_review
from sweeps.errors import SweepError
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View


def correct_labels(
    dataset: str | os.PathLike[str],
    review: str | os.PathLike[str] | None = None,
    *,
    undo: bool = False,
    view: View | None = None,
    **reading: Any,
) -> CorrectionSummary:
    """Store a review's decisions, which apply to its images in every dataset. No source changes.

    `undo` reverts the decisions on the review's images, or all decisions if `review` is None.
    `reading` takes the read options of `datasets_bd.open_dataset`.
    """
    if review is None and not undo:
        raise SweepError(
            "Give the CSV file of `bdsweep data check` with your decisions, or --undo."
        )
    rows = None if review is None else read_review(Path(review).expanduser())
    with open_progress_view(view) as view:
        opened_dataset = datasets_bd.open_dataset(
            os.fspath(dataset), progress=view.progress, min_class_count=1, **reading
        )
        return apply_decisions(opened_dataset, rows, undo, view.progress)
