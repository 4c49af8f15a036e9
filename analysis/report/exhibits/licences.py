"""The licences of the pretrained weights."""

from collections.abc import Iterator

from analysis.report.blocks import Block, Column, ReportTable, Value
from analysis.report.exhibits import ReportContext

POSITION = 80


def build_appendix_blocks(context: ReportContext) -> Iterator[Block]:
    results = context.run.tables["results"].select(["model", "licence"]).to_pylist()
    licences = {row["model"]: row["licence"] for row in results if row["licence"]}
    rows: list[dict[Column, Value]] = [
        {Column("Weights"): model, Column("Licence"): licence}
        for model, licence in sorted(licences.items())
    ]
    caption = (
        "As their publishers state them. A trained model carries these terms, so read them before "
        "you ship it. The data that the weights were trained on may have terms of its own."
    )
    yield ReportTable.from_rows("licences", "Licences of the pretrained weights", caption, rows)
