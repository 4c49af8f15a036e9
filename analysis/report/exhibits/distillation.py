"""Each distilled student, beside its teacher and the same network trained alone."""

from collections.abc import Iterator

from analysis.ranking.timings import TIMED_SEPARATELY
from analysis.report.blocks import MODEL_COLUMN, NOTE_COLUMN, Block, Column, ReportTable, Value
from analysis.report.columns import make_score_column
from analysis.report.exhibits import ReportContext
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison

POSITION = 22

_STUDENT_KEYS = ("teacher", "teacher_settings", "unlabelled")
_DIFFERENCE_COLUMN = Column("Student minus this", "points", interval=True)


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    students = [candidate for candidate in comparison.candidates if candidate.row.get("teacher")]
    rows = [
        _build_row(context, comparison, role, candidate, student)
        for student in students
        for role, candidate in (
            ("Student", student),
            ("Teacher", _find_teacher(comparison, student)),
            ("Trained alone", _find_network_trained_alone(comparison, student)),
        )
        if candidate
    ]
    if rows:
        caption = (
            f"{comparison.title}: each student, followed by its teacher and by the same network "
            f"and recipe without a teacher. Differences are paired on the {comparison.split_name} "
            "images, and are not corrected for multiple comparisons. Latency is for one image."
        )
        yield ReportTable.from_rows("distillation", "Distillation", caption, rows)


def _find_teacher(comparison: Comparison, student: Candidate) -> Candidate | None:
    """Return the teacher with only the cells that taught, which may be one of several seeds."""
    teacher_ids = {cell.row["teacher"] for cell in student.cells}
    return next(iter(comparison.filter_candidates(teacher_ids)), None)


def _find_network_trained_alone(comparison: Comparison, student: Candidate) -> Candidate | None:
    settings = {key: value for key, value in student.settings.items() if key not in _STUDENT_KEYS}
    matches = (c for c in comparison.candidates if (c.spec, c.settings) == (student.spec, settings))
    return next(matches, None)


def _build_row(
    context: ReportContext,
    comparison: Comparison,
    role: str,
    candidate: Candidate,
    student: Candidate,
) -> dict[Column, Value]:
    timing = next((row for c, row in comparison.timings.items() if c.name == candidate.name), {})
    is_timed_separately = not timing and candidate.row["latency_ms"] is not None
    return {
        Column("Role"): role,
        MODEL_COLUMN: context.get_style(candidate),
        make_score_column(comparison): candidate.score,
        _DIFFERENCE_COLUMN: (
            None
            if candidate is student
            else student.compute_difference(candidate, comparison.split)
        ),
        Column("Parameters", "count"): candidate.row["parameters"],
        Column("Weights file", "mega"): candidate.row["weights_bytes"],
        Column("Latency (ms)", "number"): timing.get("latency_ms"),
        NOTE_COLUMN: TIMED_SEPARATELY if is_timed_separately else None,
    }
