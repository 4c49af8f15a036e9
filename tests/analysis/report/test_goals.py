"""The report follows the user's metric and limits."""

import numpy as np
import pytest
from sklearn import metrics

from analysis import RunError, load
from analysis.report.answer import build_answers
from analysis.report.exhibits import ReportContext, pareto, scores
from analysis.selection.ensemble import select_ensemble
from tests.analysis.report_helpers import build_blocks, get_column, read_answer_text, read_section
from tests.analysis.synthetic import TRANSFER_ACCURACIES, downgrade_to_format_1


def add_imbalanced_dataset(run, **settings):
    """Add a dataset in which 10% of the images are of a rare class.

    The model "common" has 90% accuracy. "balanced" has 80%, and full recall of the rare class.
    """
    (partition,) = run.add_dataset(classes=["a", "b"], images=1000)
    partition.truth[:] = np.arange(1000) // 10 % 10 == 0
    for row in run.rows["samples"]:
        row["label"] = "ab"[partition.truth[row["sample"]]]
    truth = partition.truth[partition.get_indices("val")]
    balanced = truth | (np.arange(200) // 2 % 10 >= 8)
    for model, predicted in (("common", 0 * truth), ("balanced", balanced)):
        run.add_cell(
            partition, f"{model}:frozen", {"val": predicted, "test": predicted}, **settings
        )
    return truth, balanced


@pytest.mark.parametrize(
    ("metric", "name", "reference"),
    [
        ("macro_f1", "macro F1", lambda *labels: metrics.f1_score(*labels, average="macro")),
        ("balanced_accuracy", "balanced accuracy", metrics.balanced_accuracy_score),
    ],
)
def test_report_names_and_uses_the_goal_metric(run, tmp_path, metric, name, reference):
    truth, balanced = add_imbalanced_dataset(run)
    run.set_goal(metric=metric)
    loaded = load(run.write(tmp_path))
    best, baseline = reference(truth, balanced), reference(truth, 0 * truth)
    (answer,) = build_answers(ReportContext(loaded))
    assert answer.winner.name == "balanced:frozen"
    assert f"ranked by validation {name}" in answer.sentences[0]
    assert get_column(answer.table, f"Validation {name}") == pytest.approx(
        [best, baseline, baseline]
    )
    assert get_column(answer.table, f"Test {name}")[0].estimate == pytest.approx(best)
    assert get_column(answer.table, "Winner's lead on test")[1].estimate == pytest.approx(
        best - baseline
    )
    assert loaded.compare("balanced", "common").estimate == pytest.approx(best - baseline)

    section_blocks, _ = read_section(loaded, "leaves (synthetic)")
    assert get_column(section_blocks["accuracy"], f"Test {name}")[-1] == pytest.approx(baseline)
    assert get_column(section_blocks["ensemble"], "Best single on test")[
        0
    ].estimate == pytest.approx(best)
    assert all(name in section_blocks[block].caption for block in ("pairs", "ensemble"))
    section_blocks, text = read_section(loaded, "Data and methods")
    assert f"ranked by mean validation {name}" in text
    assert get_column(section_blocks["cells"], f"Test {name}") == pytest.approx([best, baseline])
    axes = loaded.figure("pareto").axes[0]
    assert axes.get_ylabel() == f"Validation {name} (%)"
    assert axes.dataLim.intervaly == pytest.approx([baseline, best])


def test_load_ranks_a_format_1_run_by_its_recipe_metric(run, tmp_path):
    add_imbalanced_dataset(run, settings={"metric": "macro_f1"})
    assert (
        load(downgrade_to_format_1(run.write(tmp_path))).recommendation().winner.name
        == "balanced:frozen"
    )


def test_scores_table_uses_each_datasets_metric(run, tmp_path):
    add_imbalanced_dataset(run)
    run.set_goal(metric="balanced_accuracy")
    run.add_cells(run.add_dataset("other"), "custom", 1)
    table = build_blocks(scores, run, tmp_path)["scores"]
    assert get_column(table, "Metric") == ["balanced accuracy", "balanced accuracy", "accuracy"]
    assert get_column(table, "Validation score") == pytest.approx([8 / 9, 0.5, 1])


@pytest.mark.parametrize(
    ("metric", "title"),
    [("log_loss", "Validation log loss"), ("cv_log_loss", "Cross-validated log loss")],
)
def test_build_answers_ranks_by_loss_but_tests_accuracy(run, tmp_path, metric, title):
    partitions = run.add_dataset(images=1500)
    run.add_cells(partitions, "sure:frozen", 1, val_log_loss=0.4, cv_log_loss=0.4)
    run.add_cells(partitions, "calm:frozen", 0.7, val_log_loss=0.3, cv_log_loss=0.3)
    run.set_goal(metric=metric)
    (answer,) = build_answers(ReportContext(load(run.write(tmp_path))))
    assert get_column(answer.table, title) == [0.3, 0.4, None]
    assert get_column(answer.table, "Validation accuracy")[1] == 1
    assert get_column(answer.table, "Note") == [
        "winner",
        "ahead on validation, ahead on test",
        None,
    ]
    assert "ahead of every other" not in read_answer_text(run, tmp_path)


def add_cells_with_limits(run, **limits):
    partitions = run.add_dataset()
    for name, parameters, latency in (
        ("large", 900, 1),
        ("slow", 1, 9),
        ("a", 50, 3),
        ("b", 60, 2),
    ):
        run.add_cells(partitions, f"{name}:frozen", 1, parameters=parameters, latency_ms=latency)
    run.add_cells(partitions, "untimed:frozen", 1, parameters=2, latency_ms=None)
    run.set_goal(**limits)


def test_recommendation_flags_and_excludes_models_over_a_limit(run, tmp_path):
    add_cells_with_limits(run, max_parameters=100, max_latency_ms=5)
    loaded = load(run.write(tmp_path))
    recommendation = loaded.recommendation()
    selected = [
        recommendation.winner,
        *recommendation.tied,
        recommendation.smallest,
        recommendation.fastest,
    ]
    assert [candidate.row["model"] for candidate in selected] == ["a", "b", "a", "b"]
    assert get_column(build_blocks(scores, run, tmp_path)["accuracy"], "Note")[2:5] == [
        "is over the latency limit",
        "has no measured latency",
        "is over the size limit",
    ]
    assert "at most 100 parameters and 5 ms of latency" in read_answer_text(run, tmp_path)
    sizes, _ = build_blocks(pareto, run, tmp_path)["pareto"].draw.args[0]
    assert [point.style.name for point in sizes.pareto_front] == ["a:frozen"]


def test_recommendation_has_no_winner_if_no_model_is_within_the_limits(run, tmp_path):
    add_cells_with_limits(run, max_latency_ms=0.5)
    loaded = load(run.write(tmp_path))
    recommendation = loaded.recommendation()
    assert (
        recommendation.winner,
        recommendation.tied,
        recommendation.smallest,
        recommendation.fastest,
    ) == (None, [], None, None)
    assert build_answers(ReportContext(loaded))[0].winner is None
    assert "There is no winner" in read_answer_text(run, tmp_path)
    assert not loaded.scores()["recommended"].any()
    assert loaded.figure("pareto").axes
    with pytest.raises(RunError, match="no model within its limits"):
        loaded.predictions()


@pytest.mark.parametrize(("limit", "members"), [(30, 3), (29, 2), (10, 1)])
def test_select_ensemble_applies_limits_to_the_total(run, tmp_path, limit, members):
    partitions = run.add_dataset(images=1500)
    for spec in list(TRANSFER_ACCURACIES)[:3]:
        run.add_cells(partitions, spec, 0.75, parameters=10)
    run.add_cells(partitions, "large:frozen", 1, parameters=99)
    run.set_goal(max_parameters=limit)
    (cells,) = select_ensemble(load(run.write(tmp_path)).comparisons[0]).members
    assert [cell.row["parameters"] for cell in cells] == [10] * members


def test_nested_score_excludes_models_over_a_limit(run, tmp_path):
    partitions = run.add_dataset(folds=3)
    run.add_cells(partitions, "large:frozen", 1, parameters=99)
    for spec in ("a:frozen", "b:frozen"):
        run.add_cells(partitions, spec, {"val": 0.8, "test": 0}, parameters=1)
    run.set_goal(max_parameters=10)
    assert load(run.write(tmp_path)).recommendation().nested_score.estimate == 0
