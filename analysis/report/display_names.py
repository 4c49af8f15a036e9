"""The names that a sweep file's `[names]` gives to models and datasets, for a paper's tables."""

import json
from collections.abc import Mapping
from dataclasses import replace

from analysis.ranking.names import format_candidate_name
from analysis.report.blocks import DATASET_COLUMN, MODEL_COLUMN, Column, ReportTable, Value
from analysis.report.drawing.styles import PlotStyle
from analysis.run_results import RunResults


def build_display_names(run: RunResults) -> dict[str, str]:
    """Map names in the report to display names.

    Parts of a name that the `[names]` key omits, such as the regime, are kept in parentheses.
    """
    configured: dict[str, str] = {}
    for text in reversed(run.tables["goals"]["names"].to_pylist()):
        configured |= json.loads(text or "{}")
    names = {}
    for comparison in (*run.comparisons, *run.earlier_comparisons):
        if (dataset := comparison.dataset) in configured:
            names[comparison.title] = configured[dataset] + comparison.title.removeprefix(dataset)
        for row in (
            *comparison.unfinished,
            *(candidate.row for candidate in comparison.candidates),
        ):
            name, spec = row["name"], format_candidate_name({**row, "variant": ""})
            variant = name.removeprefix(spec)[2:-1]
            omitted_parts = {name: [], spec: [variant]}
            omitted_parts.setdefault(row["model"], [row["regime"], variant])
            if key := next((key for key in omitted_parts if key in configured), None):
                suffix = ", ".join(filter(None, omitted_parts[key]))
                names[name] = f"{configured[key]} ({suffix})" if suffix else configured[key]
    return names


def apply_display_names(table: ReportTable, names: Mapping[str, str]) -> ReportTable:
    """Rename the models and datasets in `table`, but not a class with a dataset's name."""

    def rename_value(column: Column, value: Value) -> Value:
        if isinstance(value, PlotStyle) or (
            column in (MODEL_COLUMN, DATASET_COLUMN) and isinstance(value, str)
        ):
            return names.get(str(value), value)
        return value

    return replace(table, rows=[[*map(rename_value, table.columns, row)] for row in table.rows])
