"""`bdsweep data check`."""

import hashlib
import os
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import datasets_bd
from analysis.formatting.tabular import format_html_table
from analysis.formatting.text import format_count, format_list
from analysis.label_review import (
    LabelIssue,
    ReviewSheet,
    SaveTarget,
    format_review_csv,
    render_review_page,
)
from analysis.label_review.legacy_page import LegacyReview, read_legacy_review
from analysis.store.directory import Directory
from datasets_bd import Dataset, ProgressCallback
from datasets_bd.errors import format_truncated_list
from datasets_bd.inspection.retrieval import render_previews
from datasets_bd.label_review.apply import list_review_images
from datasets_bd.label_review.decisions import spell_empty_label
from datasets_bd.options import ReadOptions
from datasets_bd.store.label_text import split_label
from sweeps.errors import SweepError
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.run.output_files import check_replaceable, write_output_file
from trainables.specs.model import CUSTOM, ModelDefinition, resolve_model, split_spec

if TYPE_CHECKING:
    from sweeps.label_issues import LabelAnalysis

DEFAULT_BACKBONE = "convnext_tiny.fb_in22k"
MAX_PAGE_IMAGES = 1000
"""Each image adds about 15 kB to the page. The CSV file lists all issues."""


@dataclass(frozen=True, repr=False)
class LabelCheckResult:
    dataset: str
    image_count: int
    doubts: list[LabelIssue]
    """The rows of the CSV file, highest score first."""
    csv: Path
    page: Path
    notes: list[str]

    def __str__(self) -> str:
        reasons = Counter(issue.reason for issue in self.doubts).most_common()
        counts = format_list([f"{count:,} {reason}" for reason, count in reasons])
        text = (
            f"{self.dataset}: {len(self.doubts):,} of {format_count(self.image_count, 'image')} "
            "flagged"
        )
        return f"{text} ({counts})" if counts else text

    def __repr__(self) -> str:
        return f"<Label check of {self.dataset}: {len(self.doubts):,} flagged, see {self.page}>"

    def _repr_html_(self) -> str:
        rows = [(d.path, d.label, d.suggested, d.reason) for d in self.doubts[:20]]
        table = format_html_table(("Path", "Label", "Suggested (model-labelled)", "Reason"), rows)
        return f"<p>{escape(f'{self}. Decide in {self.page}.')}</p>{table}"


def check_labels(
    dataset: str | os.PathLike[str],
    out: str | os.PathLike[str] = "review.csv",
    *,
    model: str | None = None,
    image_size: int = 224,
    force: bool = False,
    view: View | None = None,
    **reading: Any,
) -> LabelCheckResult:
    """List a dataset's suspect images in `out`, and write a review page in the same directory.

    `model` names another pretrained backbone. `reading` takes the read options of
    `datasets_bd.open_dataset`.
    """
    source, csv_path = os.fspath(dataset), Path(out).expanduser()
    if csv_path.suffix.lower() != ".csv":
        raise SweepError(f"{csv_path} does not end in .csv. Give --out a name such as review.csv.")
    if not 32 <= image_size <= 2048:
        raise SweepError(f"The image size {image_size} is out of range. Give one from 32 to 2048.")
    page_path = csv_path.with_suffix(".html")
    for path in (csv_path, page_path):
        check_replaceable(path, force)
    datasets_bd.check_dataset(source)
    with open_progress_view(view) as view:
        backbone = _resolve_backbone(model or DEFAULT_BACKBONE)
        size = backbone.round_image_size(image_size)
        opened_dataset = datasets_bd.open_dataset(
            source, image_size=size, progress=view.progress, **reading
        )
        if any(
            csv_path.resolve().is_relative_to(p.resolve())
            for p in opened_dataset.record.origin.paths
        ):
            raise SweepError(
                f"{csv_path} would be inside the dataset's source. Choose another --out."
            )
        from sweeps.label_issues import find_label_issues  # which imports torch

        label_analysis = find_label_issues(opened_dataset, backbone, size, view.progress)
        sheet = ReviewSheet(
            opened_dataset.name,
            opened_dataset.classes,
            backbone.name,
            list(label_analysis.issues.values()),
            spell_empty_label(opened_dataset.classes)
            if opened_dataset.task_kind == "multilabel"
            else None,
        )
        arguments = [source, *ReadOptions(**reading).to_cli_arguments()]
        target = SaveTarget(
            _compute_dataset_id(opened_dataset),
            csv_path.stem,
            f"bdsweep data correct {shlex.join(arguments)}",
        )
        files = {
            csv_path: format_review_csv(sheet),
            page_path: _render_page(
                sheet, target, page_path, opened_dataset, label_analysis, size, view.progress
            ),
        }
    for path, content in files.items():
        check_replaceable(path, force)  # it may have been edited in the meantime
        with write_output_file(Directory.from_address(path.parent), path.name) as temporary_path:
            temporary_path.write_bytes(content)
    return LabelCheckResult(
        opened_dataset.name,
        label_analysis.image_count,
        [*sheet.issues],
        csv_path,
        page_path,
        [*_generate_notes(label_analysis)],
    )


def _resolve_backbone(spec: str) -> ModelDefinition:
    name = split_spec(spec)[0]
    if name in CUSTOM:
        raise SweepError(
            f"{name} is not pretrained. Give --model a backbone such as {DEFAULT_BACKBONE}."
        )
    return resolve_model(f"{name}:probe")


def _compute_dataset_id(dataset: Dataset) -> str:
    """Hash the dataset's name and sources, which an edit of its images does not change."""
    identity = repr((dataset.name, *dataset.record.origin.sources))
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _read_replaced_review(page_path: Path, dataset: Dataset) -> LegacyReview | None:
    if not page_path.exists():
        return None
    undecided_ids = {image.id for image in list_review_images(dataset) if not image.confirmed}
    return read_legacy_review(page_path.read_bytes(), undecided_ids)


def _render_page(
    sheet: ReviewSheet,
    target: SaveTarget,
    page_path: Path,
    dataset: Dataset,
    label_analysis: "LabelAnalysis",
    size: int,
    progress: ProgressCallback,
) -> bytes:
    progress("Writing the page", 0, None)
    class_names = {
        name
        for issue in sheet.issues[:MAX_PAGE_IMAGES]
        for label in (issue.label, issue.suggested)
        for name in split_label(label, dataset.task_kind)
    }
    typical_previews = {
        k: render_previews(dataset, rows, size)
        for k, rows in label_analysis.typical_rows.items()
        if k in class_names
    }
    rows = np.array([*label_analysis.issues][:MAX_PAGE_IMAGES], np.int64)
    return render_review_page(
        sheet,
        target,
        render_previews(dataset, rows, size),
        typical_previews,
        _read_replaced_review(page_path, dataset),
    )


def _generate_notes(label_analysis: "LabelAnalysis") -> Iterator[str]:
    if label_analysis.skipped_classes:
        yield (
            "Too few distinct images to check: "
            f"{format_truncated_list(label_analysis.skipped_classes)}."
        )
    if label_analysis.confirmed_count:
        yield (
            "Omitted, as you confirmed them: "
            f"{format_count(label_analysis.confirmed_count, 'image')}."
        )
