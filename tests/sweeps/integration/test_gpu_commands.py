"""The commands on a real GPU, or at a small size on the simulated one, without downloads."""

import sys

import numpy as np
import pytest

import sweeps
from benchmarks.random_weights import build_model_entry
from tests.sweeps.helpers import RecordingView
from trainables.devices.gpus import find_gpus
from trainables.specs.events import Finished, Retrying

pytestmark = pytest.mark.gpu


def assert_trained_on_gpu(view):
    assert not view.get_events(Retrying)
    devices = {event.result.device for event in view.get_events(Finished)}
    assert devices
    assert devices <= {gpu.name for gpu in find_gpus()}


def test_grid_predict_and_export_run_on_gpu(synthetic_source, tmp_path):
    simulated, run, view = "fakecuda" in sys.modules, tmp_path / "run", RecordingView()
    specs = (
        ["custom-lite", "resnet18:frozen"] if simulated else ["custom", "resnet18", "vgg16:frozen"]
    )
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source],
        models=[build_model_entry(spec, tmp_path) for spec in specs],
        recipe={"epochs": 3, "batch_size": 16, "image_size": 32 if simulated else 224},
    )
    outcome = sweeps.grid(sweep, run, sweeps.Compute(cells_per_gpu=1), view)
    assert not outcome.failed
    assert_trained_on_gpu(view)
    assert all(event.result.cuda_graph for event in view.get_events(Finished))
    assert all(row["latency_ms"] for row in outcome.results)

    on_gpu, on_cpu = (
        [row.probabilities for row in sweeps.predict(run, synthetic_source / "test", gpus=gpus)]
        for gpus in (None, 0)
    )
    assert on_gpu != on_cpu
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.05)
    sweeps.export(run, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size > 10_000


def test_failed_capture_retries_eagerly_in_a_new_worker(
    synthetic_source, networks_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("MARKER_DIRECTORY", str(tmp_path))
    recipe, view = {"epochs": 1, "batch_size": 8, "image_size": 32}, RecordingView()
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=[f"{networks_file}:synchronizing"], recipe=recipe
    )
    sweeps.grid(sweep, tmp_path / "run", sweeps.Compute(cuda_graph=True), view)
    (retry,), (finished,) = view.get_events(Retrying), view.get_events(Finished)
    assert retry.error.startswith("GraphCaptureError")
    assert not finished.result.cuda_graph
    assert len(list(tmp_path.glob("*.pid"))) == 2


def test_tune_runs_every_trial_on_gpu(synthetic_source, tmp_path):
    recipe, view = {"epochs": 2, "image_size": 32}, RecordingView()
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=["custom-lite"], recipe=recipe, search={"trials": 2}
    )
    sweeps.tune(sweep, tmp_path, sweeps.Compute(cells_per_gpu=1), view)
    assert_trained_on_gpu(view)


def test_best_probes_and_fine_tunes_on_gpu(synthetic_source, tmp_path, monkeypatch):
    monkeypatch.setattr("sweeps.policies.best.policy.LARGER_SIZES", ())
    monkeypatch.setattr("sweeps.policies.best.policy._FINETUNE_EPOCHS", (1,))
    models, view = [build_model_entry("resnet18:probe", tmp_path)], RecordingView()
    sweep = sweeps.load_sweep(
        "best", datasets=[synthetic_source], models=models, recipe={"image_size": 32}
    )
    outcome = sweeps.best(sweep, minutes=30, out=tmp_path / "run", view=view)
    assert not outcome.failed
    assert_trained_on_gpu(view)
    assert {row["regime"] for row in outcome.results} == {"probe", "partial", "finetune"}
