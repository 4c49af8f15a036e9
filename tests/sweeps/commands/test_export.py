import json

import numpy as np
import onnxruntime
import pytest

import datasets_bd
import sweeps
from tests.sweeps.helpers import read_table_rows, run_cli
from trainables.export import quantization

pytestmark = [pytest.mark.usefixtures("without_ray"), pytest.mark.slow]


@pytest.mark.parametrize("model", ["resnet18:probe", "test_vit:scratch"])
def test_export_quantize_writes_a_smaller_file_with_the_reported_accuracy(
    synthetic_source, tmp_path, model
):
    recipe = {"image_size": 32, "epochs": 2, "precision": "float32"}
    sweep, silent_view = (
        sweeps.load_sweep(datasets=[synthetic_source], models=[model], recipe=recipe),
        sweeps.View(),
    )
    outcome, file = sweeps.grid(sweep, tmp_path / "run", view=silent_view), tmp_path / "int8.onnx"
    quantized = sweeps.export(outcome.run, file, quantize=True, view=silent_view).quantized
    assert quantized.int8.bytes == file.stat().st_size < 0.7 * quantized.original.bytes
    assert quantized.original.accuracy == outcome.results[0]["val_accuracy"]
    assert quantized.agreement > 0.8

    session = onnxruntime.InferenceSession(file)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    val = [row for row in read_table_rows(outcome.run, "samples") if row["split"] == "val"]
    pixels = np.stack(
        [datasets_bd.decode((synthetic_source / row["path"]).read_bytes(), 32) for row in val]
    )
    probabilities = session.run(None, {"images": pixels.transpose(0, 3, 1, 2) / np.float32(255)})[0]
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    is_correct = [
        classes[p.argmax()] == row["label"] for p, row in zip(probabilities, val, strict=True)
    ]
    assert quantized.int8.accuracy == np.mean(is_correct)


@pytest.fixture
def trained_run(synthetic_source, tmp_path):
    recipe = {"image_size": 32, "epochs": 1, "precision": "float32"}
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=["test_vit:scratch"], recipe=recipe
    )
    return sweeps.grid(sweep, tmp_path / "run", view=sweeps.View()).run


def test_calibration_reads_only_training_images(trained_run, tmp_path, monkeypatch):
    samples_by_step = {}

    def record_feeds(
        members, dataset, samples, step, progress, feeds=quantization.iter_onnx_inputs
    ):
        samples_by_step[step] = set(samples)
        return feeds(members, dataset, samples, step, progress)

    monkeypatch.setattr(quantization, "iter_onnx_inputs", record_feeds)
    sweeps.export(trained_run, tmp_path / "int8.onnx", quantize=True, view=sweeps.View())
    train = {
        row["sample"] for row in read_table_rows(trained_run, "samples") if row["split"] == "train"
    }
    assert samples_by_step["Calibrating"] == train


def test_export_prints_only_its_own_progress(trained_run, tmp_path):
    process = run_cli("export", trained_run, "--out", tmp_path / "int8.onnx", "--quantize")
    assert process.returncode == 0, process.stderr
    steps = (
        "Fitting the",
        "Converting to ONNX",
        "Quantizing",
        "Calibrating",
        "Scoring the",
        "Timing",
    )
    assert [line for line in process.stderr.splitlines() if not line.startswith(steps)] == []
    assert process.stdout.startswith(f"{tmp_path / 'int8.onnx'}: ")
