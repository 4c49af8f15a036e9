from itertools import permutations

import pytest

from analysis.ranking.rule import Goal, get_current_cells, rank_cells


def make_row(model, accuracy, seed=0, parameters=10, variant="", test=0.5, **columns):
    return {
        "cell": f"{model}{variant}{seed}",
        "model": model,
        "regime": "scratch",
        "variant": variant,
        "seed": seed,
        "val_accuracy": accuracy,
        "test_accuracy": test,
        "parameters": parameters,
        "fold": None,
    } | columns


def rank_cell_ids(rows, **goal):
    return [[cell["cell"] for cell in cells] for cells in rank_cells(rows, Goal(**goal))]


def test_rank_cells_uses_the_validation_mean_not_the_best_seed_or_test():
    rows = [
        make_row("a", 0.5, test=1),
        make_row("a", 0.9, 1, test=1),
        make_row("b", 0.8),
        make_row("b", 0.7, 1),
    ]
    assert rank_cell_ids(rows) == [["b0", "b1"], ["a1", "a0"]]


def test_rank_cells_breaks_ties_by_parameters_despite_rounding():
    large = [make_row("a", 0.1, 0, 99), make_row("a", 0.2, 1, 99)]
    assert rank_cell_ids([*large, make_row("b", 0.15)])[0] == ["b0"]


def test_rank_cells_does_not_average_variants():
    assert rank_cell_ids([make_row("a", 0.5, variant="x"), make_row("a", 0.6, variant="y")]) == [
        ["ay0"],
        ["ax0"],
    ]


def test_rank_cells_ignores_the_row_order():
    rows = [make_row(model, 0.5, seed) for model in "ab" for seed in (0, 1)]
    assert all(rank_cell_ids(order) == [["a0", "a1"], ["b0", "b1"]] for order in permutations(rows))


@pytest.mark.parametrize("metric", ["macro_f1", "balanced_accuracy"])
def test_rank_cells_uses_the_goal_metric(metric):
    rows = [
        make_row("a", 0.9, **{f"val_{metric}": 0.4}),
        make_row("b", 0.8, **{f"val_{metric}": 0.7}),
    ]
    assert rank_cell_ids(rows, metric=metric) == [["b0"], ["a0"]]


def test_rank_cells_prefers_lower_loss_and_cross_validated_cells():
    losses = {"a": (0.2, None), "b": (0.1, None), "c": (0.3, 0.9), "d": (0.4, 0.8)}
    rows = [
        make_row(name, 0.5, val_log_loss=val, cv_log_loss=cv) for name, (val, cv) in losses.items()
    ]
    assert rank_cell_ids(rows, metric="log_loss") == [["b0"], ["a0"], ["c0"], ["d0"]]
    assert rank_cell_ids(rows, metric="cv_log_loss") == [["d0"], ["c0"], ["b0"], ["a0"]]


def test_rank_cells_puts_candidates_outside_the_limits_last():
    rows = [
        make_row("large", 0.9, parameters=11, latency_ms=1),
        make_row("untimed", 0.8, latency_ms=None),
        make_row("slow", 0.7, latency_ms=3),
        make_row("fits", 0.1, latency_ms=2),
    ]
    limits = {"max_parameters": 10, "max_latency_ms": 2}
    assert rank_cell_ids(rows, **limits) == [["fits0"], ["large0"], ["untimed0"], ["slow0"]]
    assert [Goal(**limits).is_within_limits(cell) for cell in rows] == [False, False, False, True]


def test_rank_cells_weights_folds_equally_and_prefers_more_folds():
    complete = [make_row("whole", 0.9, 0, fold=0), make_row("whole", 0.6, 1, fold=1)]
    uneven = [
        make_row("uneven", 0.5, 9, fold=1),
        *(make_row("uneven", 0.9, s, fold=0) for s in range(5)),
    ]
    ranked = rank_cells([make_row("partial", 0.95, fold=0), *uneven, *complete], Goal())
    assert [cells[0]["model"] for cells in ranked] == ["whole", "uneven", "partial"]


def test_get_current_cells_filters_by_status_dataset_and_scheme():
    keys = [("d", "p0", "now"), ("d", "p1", "now"), ("d", "p2", "old"), ("e", "p0", "now")]
    partitions = [{"dataset": d, "partition": p, "scheme": s} for d, p, s in keys]
    results = [
        partition | {"status": status} for status in ("done", "failed") for partition in partitions
    ]
    assert get_current_cells(results, partitions, {"dataset": "d", "scheme": "now"}) == results[:2]


def test_cv_average_precision_ranks_highest_first_and_falls_back_to_validation():
    scores = {"a": (0.8, None), "b": (0.9, None), "c": (0.99, 0.6), "d": (0.5, 0.7)}
    rows = [
        make_row(name, 0.5, val_average_precision=val, cv_average_precision=cv)
        for name, (val, cv) in scores.items()
    ]
    assert rank_cell_ids(rows, metric="cv_average_precision") == [["d0"], ["c0"], ["b0"], ["a0"]]
    goal = Goal("cv_average_precision")
    assert (goal.score_metric, goal.is_loss) == ("average_precision", False)
