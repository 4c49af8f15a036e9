import json
import os
import random
import resource
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from safetensors import safe_open

import sweeps
from tests.sweeps.helpers import (
    build_command,
    read_probabilities,
    read_table_rows,
    run_cli,
    wait_until,
)

pytestmark = pytest.mark.ray

KILL_COUNT = int(os.environ.get("BDSWEEP_KILLS", 2))


def build_grid_arguments(source, run, epochs):
    sweep = run.with_suffix(".toml")
    sweep.write_text(
        f"models = [{{spec = 'custom', width = 0.25}}]\nseeds = {2 + KILL_COUNT // 4}\n"
        f"[recipe]\nimage_size = 32\nbatch_size = 8\nrotation = 10\nepochs = {epochs}"
    )
    return ["grid", "--sweep", sweep, "--dataset", source, "--gpus", 0, "--out", run]


def start_driver(arguments):
    arguments = build_command(*arguments, "--checkpoint-seconds", 0.01)
    return psutil.Popen(
        arguments,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # Tests that a shell runs in the background ignore Ctrl-C, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for_checkpoint(run):
    """Wait for a new checkpoint from after a cell's first step. The first one holds no training."""

    def has_new_progress(path):
        with suppress(FileNotFoundError), safe_open(path, "np") as file:
            progress = json.loads(file.metadata()["progress"])
            return path.stat().st_mtime > start_time and (progress["history"] or progress["batch"])

    def has_new_checkpoint():
        with suppress(FileNotFoundError):
            return any(map(has_new_progress, run.glob("cells/*/checkpoint.safetensors")))

    start_time = time.time()
    wait_until(has_new_checkpoint)


def find_workers(driver):
    worker_processes = []
    for process in driver.children(recursive=True):
        with suppress(psutil.Error):
            if "CellTrainable" in " ".join(process.cmdline()):
                worker_processes.append(process)
    return worker_processes


def filter_alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if is_alive(process)]


def test_grid_survives_kills_with_identical_predictions(synthetic_source, tmp_path):
    epochs, rng = 20 + 4 * KILL_COUNT, random.Random(0)
    assert (
        run_cli(
            *build_grid_arguments(synthetic_source, tmp_path / "uninterrupted", epochs)
        ).returncode
        == 0
    )
    run = tmp_path / "interrupted"
    arguments = build_grid_arguments(synthetic_source, run, epochs)
    driver = start_driver(arguments)
    for kill in range(KILL_COUNT):
        kill_target = (
            ["worker", "driver"][kill] if kill < 2 else rng.choice(["worker", "driver", "early"])
        )
        if kill_target == "early":  # perhaps while it is still starting
            time.sleep(rng.uniform(0, 8))
        else:
            wait_for_checkpoint(run)
            time.sleep(rng.uniform(0.05, 0.4))
        assert driver.poll() is None, "the run ended before all its kills"
        if kill_target == "worker":
            rng.choice(wait_until(lambda driver=driver: find_workers(driver))).kill()
            continue
        descendants, training_workers = driver.children(recursive=True), find_workers(driver)
        driver.kill()
        driver.wait()
        wait_until(lambda training_workers=training_workers: not filter_alive(training_workers))
        for agent in descendants:  # Ray's two idle agents would take a minute to exit
            with suppress(psutil.NoSuchProcess):
                agent.kill()
        driver = start_driver(arguments)
    assert driver.wait(600) == 0, driver.stderr.read()

    assert read_probabilities(run) == read_probabilities(tmp_path / "uninterrupted")
    restarts = [
        at for p in run.glob("cells/*/done.json") for at in json.loads(p.read_text())["resumed_at"]
    ]
    assert any(at > [0, 0] for at in restarts), "no cell continued from the middle"
    assert not [*run.rglob("checkpoint*"), *run.rglob("*.partial")]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_grid_stops_all_processes_on_a_signal_and_says_how_to_resume(
    synthetic_source, tmp_path, stop
):
    run = tmp_path / "run"
    arguments = build_grid_arguments(synthetic_source, run, 10_000)
    driver = start_driver(arguments)
    try:
        wait_until(lambda: run.joinpath("plan.arrow").exists())
        wait_until(lambda: any(cell.state == "running" for cell in sweeps.status(run).cells))
        wait_for_checkpoint(run)
        wait_until(lambda: any(len(cell.curve) > 1 for cell in sweeps.status(run).cells))
        assert "% at epoch" in run_cli("status", run).stdout
        second_process = run_cli(*arguments)
        assert (
            second_process.returncode,
            f"in use by process {driver.pid}" in second_process.stderr,
        ) == (2, True)
        descendants = driver.children(recursive=True)
        driver.send_signal(stop)
        _, stderr = driver.communicate(timeout=60)
    finally:
        with suppress(psutil.NoSuchProcess):
            driver.kill()
    assert driver.returncode == 130
    assert stderr.endswith("Run the same command to continue.\n")
    assert "Traceback" not in stderr
    assert not filter_alive(descendants)
    after = sweeps.status(run)
    assert (after.driver, {cell.state for cell in after.cells}) == (None, {"waiting"})


def test_grid_keeps_finished_cells_when_a_worker_write_fails(
    synthetic_source, networks_file, tmp_path
):
    def limit_file_size():  # simulates a disk with space for all but the large weights
        resource.setrlimit(resource.RLIMIT_FSIZE, (150 * 2**20, 150 * 2**20))

    sweep = tmp_path / "s.toml"
    sweep.write_text(f"models = [{{spec = 'custom', width = 5.5}}, '{networks_file}:tiny']")
    arguments = ["grid", "--sweep", sweep, "--dataset", synthetic_source]
    arguments += ["--image-size", 32, "--epochs", 1]
    process = run_cli(*arguments, "--out", tmp_path / "run", preexec_fn=limit_file_size)
    large_row, small_row = read_table_rows(tmp_path / "run", "results")
    assert (process.returncode, large_row["status"], small_row["status"]) == (1, "failed", "done")
    assert "too large" in large_row["error"]
    remaining_files = {path.name for path in (tmp_path / "run/cells" / large_row["cell"]).iterdir()}
    assert remaining_files <= {"predictions.safetensors"}


def test_grid_stops_on_a_driver_storage_error_and_keeps_results(
    synthetic_source, networks_file, tmp_path, monkeypatch
):
    def raise_disk_full(*_, **__):
        raise OSError("No space remaining_files on device")

    recipe = {"image_size": 32, "epochs": 1}
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=[f"{networks_file}:tiny"], recipe=recipe
    )
    with monkeypatch.context() as patch:
        patch.setattr("sweeps.run.recorder.read_predictions", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            sweeps.grid(sweep, tmp_path, view=sweeps.View())
    monkeypatch.delattr("sweeps.execution.executor.Executor.run_jobs")
    assert sweeps.grid(sweep, tmp_path, view=sweeps.View()).results[0]["status"] == "done"
