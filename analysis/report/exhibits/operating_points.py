"""The operating points that `calibrate` chose, with their test precision and recall."""

from collections.abc import Iterator

from analysis.report.blocks import MODEL_COLUMN, Block, Column, ReportTable, TextBlock, Value
from analysis.report.columns import build_proportion_fields
from analysis.report.exhibits import ReportContext
from analysis.results.calibrations import compute_operating_points
from analysis.results.comparisons import Comparison

POSITION = 56


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    tables = context.run.tables
    cell_ids = {cell.row["cell"] for c in comparison.candidates for cell in c.cells}
    cell_ids |= {row["cell"] for row in tables["refits"].to_pylist() if row["original"] in cell_ids}
    stored = [r for r in tables["calibrations"].to_pylist() if r["dataset"] == comparison.dataset]
    calibrations = [row for row in stored if cell_ids.issuperset(row["members"])]
    paragraphs = [
        " ".join([f"{row['model']} ({row['cell']}): {row['description']}.", *row["notes"]])
        for row in calibrations
    ]
    if calibrations:
        paragraphs.append("The run's other scores in this report are without calibration.")
    winner = comparison.winner if comparison.is_current and stored else None
    if winner and all(row["cell"] != winner.row["cell"] for row in calibrations):
        paragraphs.append(
            f"The winner, {winner.name}, is not calibrated, and does not inherit the calibration "
            "of other weights. To calibrate it, run bdsweep calibrate."
        )
    if paragraphs:
        yield TextBlock("Operating point", paragraphs)
    rows: list[dict[Column, Value]] = [
        {
            MODEL_COLUMN: row["model"],
            Column("Class"): point.class_name,
            Column("Calibrated"): "yes" if point.is_calibrated else "no",
            **build_proportion_fields(point.precision, point.recall),
        }
        for row in calibrations
        for point in compute_operating_points(row)
    ]
    if rows:
        caption = f"{comparison.title}: on the model's test images, with 95% intervals."
        yield ReportTable.from_rows(
            "operating-points", "At the operating point", caption, rows, collapsed=len(rows) > 20
        )
