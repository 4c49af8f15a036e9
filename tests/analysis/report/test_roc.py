import numpy as np
import pytest
from sklearn import metrics as reference

from analysis import load
from analysis.report.answer import build_answers
from analysis.report.exhibits import ReportContext, per_class, roc
from analysis.report.sections import build_sections
from tests.analysis.report_helpers import build_blocks, get_column
from tests.analysis.synthetic import SyntheticRun


@pytest.mark.parametrize("class_count", [2, 4])
def test_curves_and_scores_match_scikit_learn(tmp_path, class_count):
    run = SyntheticRun()
    run.add_cells(run.add_dataset(classes=class_count, folds=3), "custom", 0.8)
    table = build_blocks(roc, run, tmp_path)["auroc"]
    loaded = load(tmp_path)
    comparison, frame = loaded.comparisons[0], loaded.predictions().query("split == 'test'")
    truth = np.stack([frame.label == name for name in comparison.classes], 1)
    scores = frame[[f"p({name})" for name in comparison.classes]]
    aurocs = reference.roc_auc_score(truth, scores, average=None)
    precisions = reference.average_precision_score(truth, scores, average=None)
    for title, expected in (("AUROC", aurocs), ("Average precision", precisions)):
        actual = [value.estimate for value in get_column(table, title)]
        assert actual == pytest.approx([expected.mean(), *expected])
    curves = roc.compute_class_curves(comparison.leader, 1)
    assert reference.auc(*curves.roc) == pytest.approx(aurocs[1])
    recall, precision = curves.precision_recall
    assert -np.diff(recall) @ precision[:-1] == pytest.approx(precisions[1])
    assert len(loaded.figure("roc").axes) == 2


def test_class_table_counts_groups(tmp_path):
    run = SyntheticRun()
    run.add_cells(run.add_dataset(classes=2, images=60, group_size=6), "custom", 1.0)
    table = build_blocks(per_class, run, tmp_path)["classes"]
    assert get_column(table, "Images") == [6, 6]
    assert get_column(table, "Groups") == get_column(table, "Groups predicted") == [1, 1]
    assert [(value.estimate, value.low) for value in get_column(table, "Precision")] == [(1, 0)] * 2


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision"])
def test_every_section_supports_a_probability_metric(tmp_path, metric):
    run = SyntheticRun()
    partitions = run.add_dataset(images=150)
    for spec in ("custom-lite", "resnet18:probe", "resnet18:frozen"):
        run.add_cells(partitions, spec, 0.8, seeds=1 if spec.endswith("probe") else 3)
    run.add_study(partitions, objective=metric)
    run.set_goal(metric=metric)
    context = ReportContext(load(run.write(tmp_path)))
    assert all(list(section.blocks) for section in list(build_sections(context))[:3])
    assert list(build_answers(context))
    candidates = context.run.comparisons[0].candidates
    scores = [candidate.get_validation_score(f"val_{metric}") for candidate in candidates]
    assert scores == sorted(scores, reverse=True)
