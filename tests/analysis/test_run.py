import subprocess
import sys

import pytest
from sklearn import metrics

from analysis import RunError, compare, load
from analysis.ranking.rule import Goal, rank_cells
from tests.analysis.synthetic import TRANSFER_ACCURACIES, SyntheticRun


def get_test_labels(run, cells):
    """Return the true and predicted class names of the cells' test images, from the raw rows."""
    labels = {(row["partition"], row["sample"]): row["label"] for row in run.rows["samples"]}
    partitions = {row["cell"]: row["partition"] for row in run.rows["results"]}
    rows = [r for r in run.rows["predictions"] if r["cell"] in cells and r["split"] == "test"]
    return [labels[partitions[r["cell"]], r["sample"]] for r in rows], [
        r["predicted"] for r in rows
    ]


def test_scores_pool_the_folds_and_average_the_seeds(run, tmp_path):
    cells = run.add_cells(run.add_dataset(images=299, folds=3), "custom", 0.7, seeds=2)
    run.rows["predictions"].reverse()
    (row,) = load(run.write(tmp_path)).scores().to_dict("records")
    seeds = [get_test_labels(run, cells[seed::2]) for seed in (0, 1)]
    first, second = (metrics.accuracy_score(*seed) for seed in seeds)
    assert row["accuracy"] == pytest.approx((first + second) / 2)
    assert row["seed_spread"] == pytest.approx(abs(first - second) / 2**0.5)
    f1 = [metrics.f1_score(*seed, average="weighted") for seed in seeds]
    assert row["weighted_f1"] == pytest.approx(sum(f1) / 2)


def test_scores_are_in_the_order_of_rank_cells(run, tmp_path):
    partitions = run.add_dataset()
    for spec in TRANSFER_ACCURACIES:
        run.add_cells(partitions, spec, 0.8, seeds=2)
    actual = load(run.write(tmp_path)).scores()["cells"].tolist()
    ranked = rank_cells(run.rows["results"], Goal())
    assert actual == [[row["cell"] for row in rows] for rows in ranked]


def test_load_reorders_probabilities_from_each_cells_class_order(run, tmp_path):
    run.add_cells(run.add_dataset(), "custom", 0.7)
    run.rows["results"][0]["classes"] = run.rows["results"][0]["classes"][::-1]
    for row in run.rows["predictions"]:
        row["probabilities"] = row["probabilities"][::-1]
    predictions = load(run.write(tmp_path)).recommendation().winner.cells[0].predictions["test"]
    assert (predictions.probabilities.argmax(axis=1) == predictions.predicted).all()


@pytest.mark.parametrize(
    ("metric", "score"),
    [
        ("accuracy", metrics.accuracy_score),
        ("balanced_accuracy", metrics.balanced_accuracy_score),
        ("macro_f1", lambda *labels: metrics.f1_score(*labels, average="macro")),
    ],
)
def test_compare_matches_scikit_learn(run, tmp_path, metric, score):
    partitions = run.add_dataset(images=400, folds=3)
    a, b = run.add_cells(partitions, "custom", 0.9), run.add_cells(partitions, "custom-lite", 0.6)
    actual = compare(run.write(tmp_path), a, b, metric)
    assert actual.estimate == pytest.approx(
        score(*get_test_labels(run, a)) - score(*get_test_labels(run, b))
    )
    assert 0 < actual.low < actual.estimate < actual.high
    assert (actual.split, actual.p_value < 0.001) == ("test", True)


def test_compare_uses_validation_without_a_test_split(run, tmp_path):
    partitions = run.add_dataset(test=False)
    a, b = run.add_cells(partitions, "custom", 0.9), run.add_cells(partitions, "custom-lite", 0.6)
    assert compare(run.write(tmp_path), a, b).split == "val"


def test_compare_refuses_what_cannot_be_paired(run, tmp_path):
    a = run.add_cells(run.add_dataset(), "custom", 0.9)
    b = run.add_cells(run.add_dataset(split_by="file"), "custom", 0.9)
    loaded = load(run.write(tmp_path))
    for arguments, message in [
        ((a, b), "same images"),
        ((a + b, a), "one model"),
        ((a, []), "one model"),
        ((a, ["nonsense"]), "no finished cell"),
        ((a, a, "auc"), "Unknown metric"),
    ]:
        with pytest.raises(RunError, match=message):
            loaded.compare(*arguments)


def test_load_separates_schemes_and_labels_leaky_splits(run, tmp_path):
    for options in ({}, {"split_by": "file"}, {"folds": 3}, {"test": False}):
        run.add_cells(run.add_dataset(**options), "custom", 0.8)
    loaded = load(run.write(tmp_path))
    titles = loaded.scores()["dataset"].tolist()
    assert len(set(titles)) == 4
    (leaky,) = [title for title in titles if "leaky" in title]
    assert loaded.recommendation(leaky).comparison.is_leaky
    assert loaded.recommendation("leaves").comparison.split == "val"
    assert loaded.scores()["recommended"].tolist() == [True, False, False, False]


def test_run_flags_unfinished_folds_and_pairs_only_shared_folds(run, tmp_path):
    partitions = run.add_dataset(folds=3)
    complete_cells = run.add_cells(partitions, "custom", 0.9)
    partial_cells = run.add_cells(partitions[:1], "custom-lite", 0.5)
    run.add_cell(partitions[1], "custom-lite", 0, status="failed")
    run.add_cell(partitions[2], "custom-lite", 0, status="missing")
    loaded = load(run.write(tmp_path))
    assert loaded.scores()["flags"].tolist() == [[], ["1 failed", "1 missing", "only 1 of 3 folds"]]
    assert loaded.compare(complete_cells, partial_cells) == loaded.compare(
        complete_cells[:1], partial_cells
    )


def test_load_ignores_rows_of_cells_missing_from_results(run, tmp_path):
    partitions = run.add_dataset()
    run.add_cells(partitions, "custom", 0.7)
    run.add_cells(partitions, "custom-lite", 0.9)
    run.rows["results"].pop()
    (comparison,) = load(run.write(tmp_path)).comparisons
    assert [candidate.name for candidate in comparison.candidates] == ["custom"]
    assert [row["status"] for row in comparison.unfinished] == ["missing"]


@pytest.mark.parametrize("table", ["predictions", "samples", "partitions"])
def test_scores_raises_if_a_table_lacks_rows(run, tmp_path, table):
    run.add_cells(run.add_dataset(images=16), "custom", 0.7)
    run.rows[table].pop()
    with pytest.raises(RunError, match="Copy the whole run"):
        load(run.write(tmp_path)).scores()


def test_load_deduplicates_and_relabels_cells_of_several_runs(tmp_path):
    first, second = SyntheticRun(), SyntheticRun()
    partitions = first.add_dataset()
    first.add_cells(partitions, "custom", 0.8)
    first.add_cells(partitions, "resnet18:frozen", 0, status="failed")
    second.add_dataset()
    for spec, epochs, accuracy in (
        ("custom", 10, 0.8),
        ("resnet18:frozen", 10, 1),
        ("custom", 5, 0.4),
    ):
        second.add_cells(partitions, spec, accuracy, settings={"epochs": epochs})
    scores = load(
        first.write(tmp_path / "a"), second.write(tmp_path / "b"), tmp_path / "a"
    ).scores()
    names = ["resnet18:frozen (epochs=10)", "custom (epochs=10)", "custom (epochs=5)"]
    assert scores["candidate"].tolist() == names
    assert scores[["seeds", "flags"]].to_numpy().tolist() == [[1, []]] * 3


def test_load_merges_searches_only_if_their_trials_match(tmp_path):
    for name, trials in (("a", 4), ("copy", 4), ("b", 8)):
        run = SyntheticRun()
        run.add_study(run.add_dataset(), trials)
        run.write(tmp_path / name)
    studies = load(*(tmp_path / name for name in ("a", "copy", "b"))).searches
    assert [len(study.trials) for study in studies] == [4, 8]
    assert all(study.gain.low > 0 for study in studies)


def test_load_rejects_a_directory_that_is_not_a_run(tmp_path):
    with pytest.raises(RunError, match="is not a run"):
        load(tmp_path)


def test_tables_and_ranking_import_no_heavy_library():
    script = "import sys, analysis.store.tables, analysis.ranking.rule; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"matplotlib", "pandas", "scipy", "sklearn"} & set(modules)
