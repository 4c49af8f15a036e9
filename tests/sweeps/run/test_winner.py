"""Every command names the same winner, ranked by the user's goal."""

import json
import random
from pathlib import Path
from statistics import fmean

import pytest
from sklearn import metrics

import analysis
import sweeps
from analysis.ranking.names import format_candidate_name
from analysis.store.directory import Directory
from sweeps.run.winner import select_cell
from tests.sweeps.helpers import RecordingView, read_table_rows
from tests.sweeps.synthetic_data import NETWORKS_FILE, build_sweep, write_dataset
from trainables.specs.events import Started

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]

REFERENCE_METRICS = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "macro_f1": lambda *args: metrics.f1_score(*args, average="macro"),
}


@pytest.fixture(scope="module")
def imbalanced_source(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("winner") / "skewed", (60, 14))


def compute_reference_scores(run, metric):
    labels = {row["sample"]: row["label"] for row in read_table_rows(run, "samples")}
    predicted, scores = read_table_rows(run, "predictions"), {}
    for result in read_table_rows(run, "results"):
        val_rows = [
            row for row in predicted if (row["cell"], row["split"]) == (result["cell"], "val")
        ]
        score = REFERENCE_METRICS[metric](
            [labels[r["sample"]] for r in val_rows], [r["predicted"] for r in val_rows]
        )
        scores.setdefault(format_candidate_name(result), []).append(score)
    return {name: fmean(seeds) for name, seeds in scores.items()}


@pytest.mark.parametrize("seed", range(4))
def test_winner_is_the_same_in_every_command_as_goals_seeds_and_models_change(
    imbalanced_source, tmp_path, seed
):
    rng = random.Random(seed)
    for _ in range(3):
        metric, rates = rng.choice(list(REFERENCE_METRICS)), rng.sample([1e-4, 0.01, 0.1, 1.0], 2)
        sweep = build_sweep(imbalanced_source, rates, metric, seeds=rng.randint(1, 3), keep="best")
        (winner,) = sweeps.grid(sweep, tmp_path, view=sweeps.View()).winners.values()
        scores = compute_reference_scores(tmp_path, metric)
        assert scores[format_candidate_name(winner)] == pytest.approx(max(scores.values()))
        assert select_cell(Directory.from_address(tmp_path))["cell"] == winner["cell"]
        assert analysis.load(tmp_path).recommendation().winner.row["cell"] == winner["cell"]
        assert list(sweeps.status(tmp_path).winners.values()) == [format_candidate_name(winner)]
        assert [path.parent.name for path in tmp_path.glob("cells/*/weights*")] == [winner["cell"]]


def test_keep_best_waits_for_a_failed_seed(imbalanced_source, tmp_path, monkeypatch):
    sweep = build_sweep(imbalanced_source, seeds=2, keep="best", models=[f"{NETWORKS_FILE}:tiny"])
    failing_entry = sweep.models[0].model_copy(
        update={"spec": f"{NETWORKS_FILE}:build_seed_1_failure"}
    )
    sweep = sweep.model_copy(update={"models": [*sweep.models, failing_entry]})
    assert len(sweeps.grid(sweep, tmp_path, view=sweeps.View()).failed) == 1
    assert len(list(tmp_path.glob("cells/*/weights*"))) == 2
    monkeypatch.setenv("FAULT_FIXED", "1")
    view = RecordingView()
    assert not sweeps.grid(sweep, tmp_path, view=view).failed
    assert (len(view.get_events(Started)), len(list(tmp_path.glob("cells/*/weights*")))) == (
        1,
        1,
    )


def test_winner_is_never_a_baseline_over_the_size_limit(synthetic_source, tmp_path):
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source],
        models=[{"spec": "custom-lite", "width": 0.25}],
        keep="best",
        recipe={"image_size": 32, "epochs": 8, "batch_size": 8},
        search={"trials": 2, "max_parameters": 3000}
        | {"space": {"width": (0.04, 0.25), "learning_rate": (1e-9, 1e-9)}},
    )
    result = sweeps.tune(sweep, tmp_path, view=sweeps.View())
    assert max(result.outcome.results, key=lambda row: row["val_accuracy"])["parameters"] > 3000
    assert sum(p.numel() for p in sweeps.load_model(tmp_path).parameters()) <= 3000
    assert analysis.load(tmp_path).recommendation().winner.row["parameters"] <= 3000
    assert "(over the limit)" in str(result.outcome.to_table())
    assert "± is the standard deviation over seeds" in result.outcome.table_caption

    edited = Path(result.sweep_file)
    edited.write_text("# mine")
    assert sweeps.tune(sweep, tmp_path, view=sweeps.View()).sweep_file.endswith("winner-2.toml")
    assert edited.read_text() == "# mine"


def test_run_is_complete_after_a_failed_model_is_dropped(imbalanced_source, tmp_path, monkeypatch):
    monkeypatch.setenv("MARKER_DIRECTORY", str(tmp_path))
    both = build_sweep(
        imbalanced_source, models=[f"{NETWORKS_FILE}:tiny", f"{NETWORKS_FILE}:broken"]
    )
    assert sweeps.grid(both, tmp_path / "run", view=sweeps.View()).failed
    sweeps.grid(
        build_sweep(imbalanced_source, models=[f"{NETWORKS_FILE}:tiny"]),
        tmp_path / "run",
        view=sweeps.View(),
    )
    assert [cell.state for cell in sweeps.status(tmp_path / "run").cells] == ["done"]
    assert not analysis.load(tmp_path / "run").comparisons[0].unfinished


def test_grid_retries_a_failed_timing(imbalanced_source, tmp_path, monkeypatch):
    sweep, view = build_sweep(imbalanced_source, seeds=2), RecordingView()
    with monkeypatch.context() as patch:
        patch.setattr("sweeps.execution.executor.time_inference", lambda *_: json.loads(""))
        first = sweeps.grid(sweep, tmp_path, view=view)
    assert ([row["latency_ms"] for row in first.results], len(view.notes)) == ([None] * 2, 1)
    second = sweeps.grid(sweep, tmp_path, view=view)
    assert [row["latency_ms"] for row in second.results] == [1, 1]
