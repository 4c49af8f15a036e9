"""The majority-class baseline, and the warnings about a winner."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import get_scorer

from analysis import load
from analysis.report.answer import build_answers
from analysis.report.exhibits import ReportContext, scores
from analysis.statistics.baseline import MajorityBaseline
from tests.analysis.report_helpers import build_blocks, get_column, read_answer_text, read_section

SCORERS = {"accuracy": "accuracy", "macro_f1": "f1_macro", "balanced_accuracy": "balanced_accuracy"}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("metric", SCORERS)
def test_baseline_matches_scikit_learn(metric, seed):
    rng, classes = np.random.default_rng(seed), ["a", "b", "c"]
    train, test = ([*classes, *rng.choice(classes, 30, p=rng.dirichlet([2] * 3))] for _ in range(2))
    baseline = MajorityBaseline.from_labels(classes, {("p", "train"): train, ("p", "test"): test})
    dummy = DummyClassifier(strategy="most_frequent").fit(train, train)
    expected = get_scorer(SCORERS[metric])(dummy, test, test)
    assert baseline.compute_score(metric, "test") == pytest.approx(expected)
    assert baseline.compute_score(metric, "val") is None


@pytest.mark.parametrize("seed_count", [1, 3, 7])
def test_baseline_appears_in_every_view_of_a_constant_model(run, tmp_path, seed_count):
    constant = {split: np.zeros(60, int) for split in ("val", "test")}
    run.add_cells(run.add_dataset(), "custom", constant, seed_count)
    warning = "does not beat the majority-class baseline (33.3%)"
    assert f"The winner {warning}." in read_answer_text(run, tmp_path)
    loaded = load(tmp_path)
    advice = loaded.recommendation()
    for view in (loaded, advice, advice.comparison, advice.winner):
        assert warning in view._repr_html_()
    assert "baseline 33.3%" in repr(advice)
    assert loaded.scores()["majority_score"].tolist() == [pytest.approx(1 / 3)]
    (answer,) = build_answers(ReportContext(loaded))
    assert get_column(answer.table, "Model")[-1] == "majority-class baseline"
    assert get_column(answer.table, "Validation accuracy")[-1] == pytest.approx(1 / 3)
    overview = build_blocks(scores, run, tmp_path)["scores"]
    assert get_column(overview, "Majority-class baseline") == [pytest.approx(1 / 3)]


def add_evaluation(run, cell_id, correct_count, truth):
    predicted = np.where(np.arange(len(truth)) < correct_count, truth, (truth + 1) % 3)
    row = {"dataset": "leaves", "source": "field", "version": "v", "cell": cell_id, "model": "m"}
    row |= {"members": [cell_id], "images": len(truth), "copies": 0, "unknown": 0}
    row |= {"shared_ids": 0, "overlap_key": "current"}
    row |= {"classes": run.rows["partitions"][0]["classes"], "truth": truth, "predicted": predicted}
    run.rows["evaluations"].append(row | dict.fromkeys(["samples", "groups"], range(len(truth))))


@pytest.mark.parametrize(
    ("winner_correct", "rival_correct", "expected"),
    [
        (98, 97, set()),
        (70, None, {"far below the 100.0% on the run's test split"}),
        (49, None, {"far below the 100.0% on the run's test split", "baseline there (49.0%)"}),
        (70, 90, {"far below the 100.0% on the run's test split", "worse than b:frozen (90.0%)"}),
        (None, 20, {"baseline there (49.0%)", "The winner was not evaluated"}),
    ],
)
def test_build_answers_mentions_a_contradicting_evaluation(
    run, tmp_path, winner_correct, rival_correct, expected
):
    (partition,) = run.add_dataset()
    truth = np.repeat([0, 1, 2], [49, 26, 25])
    for spec, accuracy, correct_count in (("a", 1.0, winner_correct), ("b", 0.7, rival_correct)):
        cell_id = run.add_cell(partition, f"{spec}:frozen", accuracy)
        if correct_count is not None:
            add_evaluation(run, cell_id, correct_count, truth)
    text = read_answer_text(run, tmp_path)
    assert {phrase for phrase in expected if phrase in text} == expected
    assert ("On field" in text) == bool(expected)
    assert ("baseline there" in text) == ("baseline there (49.0%)" in expected)
    assert ("significantly worse" in text) == (rival_correct == 90)


def test_build_sections_names_an_outdated_evaluation_and_omits_its_scores(run, tmp_path):
    (partition,) = run.add_dataset()
    add_evaluation(run, run.add_cell(partition, "custom", 1.0), 0, np.arange(30) % 3)
    run.rows["evaluations"][0]["overlap_key"] = None
    assert "On field" not in read_answer_text(run, tmp_path)
    _, text = read_section(load(tmp_path), "leaves (synthetic)")
    assert "The scores on field are not shown." in text
