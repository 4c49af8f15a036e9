import json
import os
import re
import shutil
import subprocess
import sys
from collections import namedtuple

import pytest

import sweeps
from analysis.errors import RunError
from tests.sweeps.helpers import read_probabilities, read_table_rows, run_cli


@pytest.fixture
def run_copy(first_grid, tmp_path):
    return shutil.copytree(first_grid.run, tmp_path / "moved")


def build_first_grid_sweep(source, networks_file, **changes):
    models = ["custom-lite", "resnet18:frozen", f"{networks_file}:tiny"]
    options = {"datasets": [source], "models": models, "recipe": {"image_size": 32, "epochs": 3}}
    return sweeps.load_sweep(**options | changes)


def test_grid_contacts_only_loopback(first_grid):
    log = (first_grid.directory / "guard.log").read_text()
    assert "default_worker.py" in log
    assert "refused" not in log


def test_network_guard_blocks_and_logs_an_outside_address(first_grid, tmp_path):
    # The event alone is raised, so nothing is sent even if the guard were broken.
    code = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))"
    env = os.environ | first_grid.guard_env | {"GUARD_LOG": str(tmp_path / "log")}
    assert subprocess.run([sys.executable, "-c", code], env=env, capture_output=True).returncode
    assert "refused socket.connect" in (tmp_path / "log").read_text()


def test_grid_writes_consistent_tables(first_grid):
    samples = {row["sample"]: row for row in read_table_rows(first_grid.run, "samples")}
    done = [row for row in read_table_rows(first_grid.run, "results") if row["status"] == "done"]
    assert (len(done), len(samples), len(read_table_rows(first_grid.run, "epochs"))) == (3, 90, 9)
    for result in done:
        cell_rows = [
            row
            for row in read_table_rows(first_grid.run, "predictions")
            if row["cell"] == result["cell"]
        ]
        assert all(row["split"] == samples[row["sample"]]["split"] for row in cell_rows)
        for split in ("val", "test"):
            is_correct = [
                r["predicted"] == samples[r["sample"]]["label"]
                for r in cell_rows
                if r["split"] == split
            ]
            assert result[f"{split}_accuracy"] == pytest.approx(sum(is_correct) / 18)
        assert result["latency_ms"] > 0
        assert "torch" in json.loads(result["versions"])


def test_grid_reports_a_failed_cell_and_does_not_retry_it(first_grid):
    (failed,) = [
        row for row in read_table_rows(first_grid.run, "results") if row["status"] == "failed"
    ]
    assert failed["error"] == "RuntimeError: a fault that would recur"
    assert failed["val_accuracy"] is None
    assert (first_grid.directory / "attempts").read_text() == "x"
    assert failed["error"] in first_grid.process.stdout
    assert re.search(r"failed .*broken.*would recur", run_cli("status", first_grid.run).stdout)


def test_grid_prints_no_library_output(first_grid):
    assert not re.search(r"Traceback|\x1b|WARNING|INFO|\.cc:|ray\.", first_grid.process.stderr)
    winner = sweeps.status(first_grid.run).winners["tints"]
    assert f"Winner on tints: {winner}" in first_grid.process.stdout
    assert f"Report: {first_grid.run}/report/index.html" in first_grid.process.stdout


def test_grid_stores_only_the_head_of_a_frozen_cell(first_grid):
    (frozen,) = [
        row for row in read_table_rows(first_grid.run, "results") if row["regime"] == "frozen"
    ]
    assert (first_grid.run / "cells" / frozen["cell"] / "weights.safetensors").stat().st_size < 8000


def test_grid_imports_neither_torch_nor_ray_for_a_finished_run(first_grid, run_copy):
    process = run_cli(
        *first_grid.cli_args, "--out", run_copy, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert process.returncode == 0
    assert re.search(r"\| +pyarrow$", process.stderr, re.M)
    assert not re.search(r"\| +(torch|ray)$", process.stderr, re.M)


def test_grid_rebuilds_lost_and_damaged_tables_from_the_cells(
    first_grid, run_copy, synthetic_source, networks_file
):
    (run_copy / "predictions.arrow").write_bytes(b"half a fi")
    (run_copy / "results.arrow").unlink()
    (run_copy / "plan.arrow").unlink()
    shutil.rmtree(run_copy / "backup")
    outcome = sweeps.grid(
        build_first_grid_sweep(synthetic_source, networks_file), run_copy, view=sweeps.View()
    )
    assert len(outcome.results) == 3
    assert read_probabilities(run_copy) == read_probabilities(first_grid.run)


def test_grid_with_more_seeds_trains_only_new_cells_and_keeps_earlier_weights(
    run_copy, synthetic_source, networks_file
):
    before = {path: path.stat().st_mtime_ns for path in run_copy.glob("cells/*/*.safetensors")}
    sweep = build_first_grid_sweep(synthetic_source, networks_file, seeds=3, keep="best")
    plan = sweeps.dry_run(sweep, run_copy, view=sweeps.View())
    assert sum(allocation is not None for _, allocation in plan.cells) == 6
    outcome = sweeps.grid(sweep, run_copy, view=sweeps.View())
    assert [row["status"] for row in outcome.results] == ["done"] * 9
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert len(set(run_copy.glob("cells/*/weights.safetensors")) - set(before)) <= 1
    assert sweeps.load_model(run_copy).image_size == 32


def test_grid_rejects_insufficient_disk_before_training(
    monkeypatch, synthetic_source, networks_file, tmp_path
):
    sweep = build_first_grid_sweep(synthetic_source, networks_file)
    sweeps.dry_run(sweep, view=sweeps.View())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**6))
    with pytest.raises(sweeps.SweepError, match=r"needs [1-9].* MB.* 1.0 MB free.*--keep best"):
        sweeps.grid(sweep, tmp_path, view=sweeps.View())


def test_grid_rejects_credentials_in_a_uri_without_printing_them(synthetic_source, networks_file):
    with pytest.raises(RunError) as error_info:
        sweeps.grid(
            build_first_grid_sweep(synthetic_source, networks_file), "s3://key:hunter2@bucket/run"
        )
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["grid"], "bdsweep data fetch footpath"),
        (["grid", "--dataset", "pady"], "paddy"),
        (["grid", "--sweep", "scrach"], "Did you mean 'scratch'"),
        (["grid", "--model", "vgg16:frozn"], "Did you mean 'frozen'"),
        (["grid", "--gpus", "99"], "more GPUs than"),
        (["grid", "--keep", "most"], "'all', 'best' or 'none'"),
        (["tune", "custom"], "--dataset"),
        (["status", "nowhere"], "is not a run"),
        (["predict", "nowhere", "."], "no finished cell"),
    ],
)
def test_cli_exits_with_status_2_and_a_short_message_on_bad_input(arguments, message, tmp_path):
    process = run_cli(
        *arguments, cwd=tmp_path, env=os.environ | {"BDSWEEP_HOME": str(tmp_path / "home")}
    )
    assert process.returncode == 2
    assert message in process.stderr
    assert len(process.stderr.splitlines()) <= 2
    assert not (tmp_path / "runs").exists()
