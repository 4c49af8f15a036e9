import numpy as np
import pytest

from analysis import load
from analysis.selection.ensemble import select_ensemble
from analysis.selection.recommendation import build_recommendation
from tests.analysis.synthetic import SyntheticRun


def make_predictions(partition, split, error_indices):
    """Return predictions for `split` that are wrong at `error_indices`."""
    truth = partition.truth[partition.get_indices(split)]
    return np.where(np.isin(np.arange(len(truth)), error_indices), (truth + 1) % 3, truth)


def add_cell_with_errors(run, partition, spec, val, test, **columns):
    errors = {
        "val": make_predictions(partition, "val", val),
        "test": make_predictions(partition, "test", test),
    }
    run.add_cell(partition, spec, errors, **columns)


@pytest.mark.parametrize("test_errors", [(0, 0, 0, 0), (150, 90, 40, 0)])
def test_recommendation_uses_only_validation(run, tmp_path, test_errors):
    (partition,) = run.add_dataset(images=1500)
    models = [("big", 20, 900, 5), ("small", 22, 10, 9), ("quick", 21, 50, 2), ("tiny", 90, 1, 1)]
    for (name, val, parameters, latency), test in zip(models, test_errors, strict=True):
        add_cell_with_errors(
            run, partition, name, range(val), range(test), parameters=parameters, latency_ms=latency
        )
    recommendation = load(run.write(tmp_path)).recommendation()
    selected = [
        recommendation.winner,
        *recommendation.tied,
        recommendation.smallest,
        recommendation.fastest,
    ]
    assert [item.row["model"] for item in selected] == ["big", "quick", "small", "small", "quick"]


def test_recommendation_does_not_compare_latencies_across_devices(run, tmp_path):
    partitions = run.add_dataset()
    run.add_cells(partitions, "a", 1, latency_ms=1, timing_device="GPU", train_seconds=9)
    run.add_cells(partitions, "b", 1, latency_ms=9, train_seconds=1)
    recommendation = load(run.write(tmp_path)).recommendation()
    assert (len(recommendation.tied), recommendation.fastest) == (1, None)


def test_recommendation_names_an_untied_winner_as_fastest_without_timings(run, tmp_path):
    run.add_cells(run.add_dataset(), "a", 1, latency_ms=None, timing_device=None)
    assert load(run.write(tmp_path)).recommendation().fastest.row["model"] == "a"


def test_recommendation_reports_equal_models_as_tied(run, tmp_path):
    for dataset in range(60):
        partitions = run.add_dataset(str(dataset), images=500)
        for model in "abcdef":
            run.add_cells(partitions, model, 0.8)
    recommendation = load(run.write(tmp_path)).recommendations.values()
    assert np.mean([1 + len(item.tied) for item in recommendation]) / 6 >= 0.95
    assert (
        np.mean([any(pair.is_significant for pair in item.pairs) for item in recommendation]) <= 0.1
    )


def test_nested_score_selects_on_each_folds_validation(run, tmp_path):
    for fold, partition in enumerate(run.add_dataset(folds=3)):
        add_cell_with_errors(run, partition, "a", range(10 if fold else 30), range(0))
        add_cell_with_errors(run, partition, "b", range(20), range(99))
    recommendation = load(run.write(tmp_path)).recommendation()
    assert recommendation.winner.accuracy.estimate == 1
    assert recommendation.nested_score.estimate == pytest.approx(1 - 99 / 300)
    members = select_ensemble(recommendation.comparison).members
    assert sorted(cells[0].row["model"] for cells in members) == ["a", "a", "b"]


def build_ensemble(path, test_errors):
    run = SyntheticRun()
    (partition,) = run.add_dataset(images=1500)
    for index, (name, test) in enumerate(zip("abc", test_errors, strict=True)):
        add_cell_with_errors(run, partition, name, range(60 * index, 60 * index + 50 + index), test)
    return select_ensemble(load(run.write(path)).comparisons[0])


def test_select_ensemble_selects_on_validation_and_tests_against_the_best_model(tmp_path):
    improved = build_ensemble(tmp_path / "a", [range(50), range(60, 110), range(120, 170)])
    degraded = build_ensemble(tmp_path / "b", [range(0), range(200), range(200)])
    for ensemble in (improved, degraded):
        assert sorted(cell.row["model"] for cell in ensemble.members[0]) == ["a", "b", "c"]
    assert improved.single_score.estimate == pytest.approx(250 / 300)
    assert improved.gain.low > 0 > degraded.gain.high


def test_select_ensemble_returns_none_without_a_test_split(run, tmp_path):
    partitions = run.add_dataset(test=False)
    for model in "ab":
        run.add_cells(partitions, model, 0.7)
    (comparison,) = load(run.write(tmp_path)).comparisons
    assert select_ensemble(comparison) is None
    assert build_recommendation(comparison).pairs[0].difference.split == "val"
