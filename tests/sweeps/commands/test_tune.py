import os
from collections import Counter
from contextlib import suppress
from statistics import fmean

import psutil
import pytest

import datasets_bd
import sweeps
from datasets_bd.system.parallel import count_usable_cores
from sweeps.planning import machines
from tests.drawing import draw_image_directory
from tests.sweeps.execution.test_faults import filter_alive, find_workers, start_driver
from tests.sweeps.helpers import (
    RecordingView,
    build_plan,
    read_probabilities,
    read_table_rows,
    run_cli,
    wait_until,
)
from trainables.specs.events import Retrying

pytestmark = pytest.mark.ray


def run_tune(source, run, trials, model="resnet18:frozen", seeds=1, space=None, **recipe):
    sweep = sweeps.load_sweep(
        datasets=[source],
        models=[model],
        seeds=seeds,
        recipe={"image_size": 32, "epochs": 6, "batch_size": 8, "learning_rate": 1e-6} | recipe,
        search={"trials": trials, "space": space or {}},
    )
    # One trial at a time, so that the order in which they end is fixed.
    return sweeps.tune(
        sweep, run, sweeps.Compute(gpus=0, threads=count_usable_cores()), sweeps.View()
    )


@pytest.fixture(scope="module")
def finished_search(synthetic_source, tmp_path_factory):
    run = tmp_path_factory.mktemp("tune")
    return run, run_tune(synthetic_source, run, trials=9)


def test_tune_prunes_trials_or_scores_their_best_epoch(finished_search):
    run, _ = finished_search
    trial_rows, epochs = read_table_rows(run, "trials"), read_table_rows(run, "epochs")
    assert (trial_rows[0]["state"], trial_rows[0]["epochs"], trial_rows[0]["weight_decay"]) == (
        "complete",
        6,
        0,
    )
    assert {trial["state"] for trial in trial_rows} == {"complete", "pruned"}
    for trial in trial_rows:
        curve = [row["val_accuracy"] for row in epochs if row["cell"] == trial["cell"]]
        assert (trial["score"], trial["epochs"]) == (max(curve), len(curve))


def test_tune_tests_only_new_seeds(finished_search):
    run, result = finished_search
    results = {row["cell"]: row for row in read_table_rows(run, "results")}
    (study,) = read_table_rows(run, "studies")
    assert {row["seed"] for row in results.values()} == {1000, 1001, 1002}
    assert {row["cell"] for row in read_table_rows(run, "predictions")} == set(results)
    means = [
        fmean(results[c]["test_accuracy"] for c in study[f"{role}_cells"])
        for role in ("winner", "baseline")
    ]
    assert result.trial > 0
    assert result.difference.estimate == pytest.approx(means[0] - means[1])


def test_tune_trials_are_independent_of_test_labels(finished_search, tmp_path):
    def read_trials(run):
        return [
            row | {"study": 0, "dataset": 0, "cell": 0, "train_seconds": 0}
            for row in read_table_rows(run, "trials")
        ]

    scrambled = run_tune(
        draw_image_directory(tmp_path / "scrambled", test_shift=1), tmp_path / "run", trials=9
    )
    assert read_trials(tmp_path / "run") == read_trials(finished_search[0])
    assert (
        scrambled.outcome.results[0]["test_accuracy"]
        != finished_search[1].outcome.results[0]["test_accuracy"]
    )


def test_tune_winner_file_adds_the_pretrained_models(finished_search):
    _, result = finished_search
    cells = build_plan(result.sweep_file).cells
    assert (cells[0].recipe.learning_rate, cells[0].recipe.epochs) == (
        result.settings["learning_rate"],
        6,
    )
    assert Counter(cell.model.regime for cell in cells) == {
        "frozen": 3,
        "finetune": 1,
    }


def test_tune_fails_diverged_trials_and_extends_with_more_trials(synthetic_source, tmp_path):
    options = {
        "seeds": 2,
        "epochs": 2,
        "optimizer": "sgd",
        "space": {"learning_rate": (1e30, 1e31)},
    }
    options["model"] = {"spec": "custom-lite", "width": 0.25}
    options["space"]["width"] = (0.1, 0.2)
    run_tune(synthetic_source, tmp_path, trials=2, **options)
    before = read_table_rows(tmp_path, "trials")
    result = run_tune(synthetic_source, tmp_path, trials=3, **options)
    after = read_table_rows(tmp_path, "trials")
    assert after[:2] == before
    assert [(t["state"], t["epochs"]) for t in after] == [("complete", 4), *[("failed", None)] * 2]
    assert after[1]["parameters"] < after[0]["parameters"]
    assert "DivergenceError" in after[1]["error"]
    assert (result.trial, result.difference) == (0, None)


def test_tune_command_runs_on_paddy_and_stops_at_its_timeout(tmp_path):
    env = os.environ | {"BDSWEEP_HOME": str(tmp_path / "home")}
    archives = datasets_bd.draw_archives("paddy", tmp_path)
    assert run_cli("data", "add", "paddy", *archives, env=env).returncode == 0
    fast_options = ["--image-size", 32, "--epochs", 1, "--timeout", 1]
    process = run_cli("tune", "custom", "--dataset", "paddy", *fast_options, cwd=tmp_path, env=env)
    assert process.returncode == 0, process.stderr
    assert "No better than the default" in process.stdout
    assert len(read_table_rows(tmp_path / "runs/tune-custom-paddy", "trials")) == 1


def test_tune_runs_trials_concurrently_and_retries_a_storage_fault(
    synthetic_source, networks_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("MARKER_DIRECTORY", str(tmp_path))
    monkeypatch.setattr(machines, "detect_local_machine", lambda: machines.Machine("a", 2, 2**34))
    options = {"recipe": {"image_size": 32, "epochs": 3}, "search": {"trials": 6}}
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=[f"{networks_file}:build_disk_full"], **options
    )
    view = RecordingView()
    sweeps.tune(sweep, tmp_path / "run", sweeps.Compute(threads=1), view)
    trial_rows = read_table_rows(tmp_path / "run", "trials")
    assert [event.error for event in view.get_events(Retrying)] == [
        "OSError: No space left on device"
    ]
    assert (
        len({row["cell"] for row in trial_rows if row["state"] != "failed"}) == len(trial_rows) == 6
    )


def test_tune_resumes_to_the_same_trials_after_a_kill(synthetic_source, tmp_path):
    def build_arguments(run):
        options = ["--sweep", sweep, "--threads", count_usable_cores(), "--out", run]
        return ["tune", "custom-lite", *options]

    def read_trials(run):
        return [row | {"train_seconds": 0} for row in read_table_rows(run, "trials")]

    sweep, run = tmp_path / "s.toml", tmp_path / "killed"
    sweep.write_text(
        f"datasets = ['{synthetic_source}']\n[recipe]\nimage_size = 32\nepochs = 8\nwidth = 0.1\n"
        "[search]\ntrials = 5\n[search.space]\nwidth = [0.1, 0.3]"
    )
    assert run_cli(*build_arguments(tmp_path / "uninterrupted")).returncode == 0
    driver = start_driver(build_arguments(run))
    log = run / "optuna.log"
    wait_until(lambda: log.exists() and log.read_text().count('"settings"') >= 3)
    descendants, training_workers = driver.children(recursive=True), find_workers(driver)
    driver.kill()
    driver.wait()
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: not filter_alive(training_workers))
    assert not read_table_rows(run, "results")
    assert run_cli(*build_arguments(run)).returncode == 0
    assert read_trials(run) == read_trials(tmp_path / "uninterrupted")
    assert read_probabilities(run) == read_probabilities(tmp_path / "uninterrupted")


def test_tune_kills_a_hung_model_after_the_timeout(
    synthetic_source, networks_file, tmp_path, monkeypatch
):
    monkeypatch.setattr("sweeps.execution.watchdog.HEARTBEAT_TIMEOUT_SECONDS", 1)
    options = {"recipe": {"image_size": 32}, "search": {"timeout": 1}}
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=[f"{networks_file}:build_hanging"], **options
    )
    assert sweeps.tune(sweep, tmp_path, view=sweeps.View()).trial is None
    (trial,) = read_table_rows(tmp_path, "trials")
    assert (trial["state"], "no progress" in trial["error"]) == ("failed", True)
