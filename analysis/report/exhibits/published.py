"""The two studies' published scores next to the run's, for the five built-in datasets only."""

from collections.abc import Iterator

from analysis.report.blocks import MODEL_COLUMN, Block, Column, ReportTable, Value
from analysis.report.exhibits import ReportContext
from analysis.report.papers import DATASETS_WITH_DUPLICATES, PAPERS, Paper
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison

POSITION = 90

_TEST_COLUMN = Column("Our test", "percent", interval=True)


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    if not comparison.partition_row["builtin"] or comparison.partition_row["synthetic"]:
        return
    for paper in PAPERS:
        published = paper.scores.get(comparison.dataset, {})
        candidates = [
            c for c in comparison.candidates if c.spec in published and _select_paper(c) is paper
        ]
        rows: list[dict[Column, Value]] = [
            {
                MODEL_COLUMN: context.get_style(c),
                Column("Published validation", "percent"): published[c.spec].validation,
                Column("Our validation", "percent"): c.get_validation_score("val_accuracy"),
                Column("Published test", "percent"): published[c.spec].test,
                _TEST_COLUMN: c.accuracy if c.split == "test" else None,
                Column("Published F1", "score"): published[c.spec].f1,
                Column("Our weighted F1", "score"): c.mean_metrics["weighted_f1"],
                Column("Our recipe differs in"): ", ".join(
                    _list_protocol_differences(paper, comparison, c)
                ),
            }
            for c in candidates
        ]
        caption = f"{comparison.title}, against {paper.citation}. {paper.caveat}"
        if comparison.dataset in DATASETS_WITH_DUPLICATES:
            caption += (
                " The published scores on this dataset appear to include duplicates derived from "
                "training images among the held-out images, which raises them. "
            )
            caption += (
                "This split leaks too."
                if comparison.is_leaky
                else "This split keeps them together."
            )
        yield ReportTable.from_rows(
            f"published-{paper.sweep}", f"Beside the {paper.sweep} study", caption, rows
        )


def _select_paper(candidate: Candidate) -> Paper:
    """Return the study to compare with. For a model in both, use the protocol that it followed."""
    matching_papers = [paper for paper in PAPERS if candidate.spec in paper.scores["road"]]
    return max(
        matching_papers,
        key=lambda p: (p.sweep == candidate.row["sweep"], p.split == candidate.split),
    )


def _list_protocol_differences(
    paper: Paper, comparison: Comparison, candidate: Candidate
) -> Iterator[str]:
    recipe = paper.recipe | ({"dropout": paper.dropout} if candidate.is_custom else {})
    if candidate.row["regime"] == "finetune":
        del recipe["learning_rate"]  # the study does not give it
    for key, published in recipe.items():
        if (actual := candidate.settings.get(key)) is not None and actual != published:
            yield f"{key} {actual} (published: {published})"
    if comparison.has_folds:
        yield "cross-validation"
    elif comparison.split != paper.split:
        yield "a test split" if comparison.split == "test" else "no test split"
