"""The effect of a dataset's last change, such as corrected labels, on each model's score."""

from collections.abc import Iterator

from analysis.report.blocks import MODEL_COLUMN, Block, Column, ReportTable, Value
from analysis.report.exhibits import ReportContext
from analysis.results.comparisons import Comparison
from analysis.selection.version_comparison import align_version_predictions

POSITION = 15


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    if not comparison.is_current:
        return
    # The newest version comes first. A version with another kind of split holds out other images.
    for earlier in context.run.earlier_comparisons:
        if _get_split_kind(earlier) == _get_split_kind(comparison) and (
            rows := [*_build_rows(context, earlier, comparison)]
        ):
            caption = (
                f"{comparison.title}: {comparison.metric_name} on the {comparison.split_name} "
                f'images that it shares with {earlier.title}. "Before" is the model that was '
                "trained then. Gains are paired and use the current labels. Labels that a model "
                "suggested favour similar models, so trust the gain on the unchanged labels."
            )
            yield ReportTable.from_rows(
                "before-after", "Before and after the data changed", caption, rows
            )
            return


def _get_split_kind(comparison: Comparison) -> tuple[object, ...]:
    return comparison.dataset, comparison.split, comparison.has_folds, comparison.is_leaky


def _build_rows(
    context: ReportContext, earlier: Comparison, current: Comparison
) -> Iterator[dict[Column, Value]]:
    metric, old_candidates = (
        current.goal.score_metric,
        {old.name: old for old in earlier.candidates},
    )
    for new in current.candidates:
        if new.name in old_candidates and (
            aligned := align_version_predictions(earlier, old_candidates[new.name], current, new)
        ):
            unchanged = (~aligned.is_relabelled).nonzero()[0]
            row: dict[Column, Value] = {
                MODEL_COLUMN: context.get_style(new),
                Column("Photos", "count"): len(aligned.after.truth),
                Column("Relabelled", "count"): int(aligned.is_relabelled.sum()),
                Column(
                    "Before, old labels", "percent"
                ): aligned.before_with_old_labels.compute_score(metric).estimate,
                Column("Before", "percent"): aligned.before.compute_score(metric).estimate,
                Column("After", "percent"): aligned.after.compute_score(metric).estimate,
                _make_gain_column("Gain"): aligned.after.compute_difference(
                    aligned.before, current.split, metric
                ),
            }
            if len(unchanged):
                gain = aligned.after.select_images(unchanged).compute_difference(
                    aligned.before.select_images(unchanged), current.split, metric
                )
                row[_make_gain_column("Gain on unchanged labels")] = gain
            yield row


def _make_gain_column(title: str) -> Column:
    return Column(title, "points", interval=True)
