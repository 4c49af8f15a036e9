"""A run's model, its directory and its ONNX file give the same results."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from typer.testing import CliRunner

import datasets_bd
import sweeps
from sweeps.cli import app
from sweeps.run.model_loading import find_model, load_classifier
from tests.drawing import draw_image_directory
from tests.sweeps.helpers import read_table_rows, run_cli
from tests.sweeps.networks import tiny
from tests.sweeps.synthetic_data import NETWORKS_FILE, build_sweep
from tests.sweeps.test_docs import read_code_blocks
from trainables.errors import ModelError
from trainables.inference.torch_classifier import TorchClassifier
from trainables.specs.calibration import Calibration, CalibrationTarget

pytestmark = pytest.mark.usefixtures("without_ray")

TINY, SILENT = f"{NETWORKS_FILE}:tiny", sweeps.View()


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return draw_image_directory(tmp_path / "tints")


@pytest.fixture
def calibration(monkeypatch):
    target = CalibrationTarget(class_name="green", min_recall=0.9)
    classes = ("=red", "green", "নীল")
    value = Calibration(classes=classes, temperature=2, threshold=0.3, target=target)
    monkeypatch.setattr("sweeps.run.model_loading.read_calibration", lambda *_: value)
    return value


def train(source, *models):
    sweep = build_sweep(source, **{"models": list(models)} if models else {}, keep="all")
    return sweeps.grid(sweep, "run", view=SILENT).run


def predict_table(model_source, images, **options):
    return sweeps.predict(model_source, images, view=SILENT, **options).to_pandas()


def assert_same_predictions(actual, expected, tolerance=1e-3):
    numbers = expected.select_dtypes(float).columns
    assert actual.drop(columns=numbers).equals(expected.drop(columns=numbers))
    np.testing.assert_allclose(actual[numbers], expected[numbers], tolerance, tolerance)


@pytest.mark.slow
def test_exports_match_the_run_on_real_transparent_and_large_images(real_images, source):
    shutil.unpack_archive(real_images / "rice.zip", "rice")
    model = {"spec": "resnet18:probe", "image_size": 64, "precision": "float32"}
    run = train(Path("rice").absolute(), model)
    files = sorted(Path("rice").rglob("*.jpg"))[::24]
    image = Image.open(files[0])
    image.resize((4000, 3000)).save("large.jpg")
    image.putalpha(Image.radial_gradient("L").resize(image.size))
    image.save("transparent.png")
    files += ["large.jpg", "transparent.png", next(source.rglob("*.png"))]
    expected = predict_table(run, files)
    assert set(expected["unknown"]) == {False, True}
    sweeps.export(run, "model", view=SILENT)
    sweeps.export("model", "model.onnx", resize=True, view=SILENT)
    shutil.rmtree(run)
    assert_same_predictions(predict_table("model.onnx", files), expected)

    empty_caches = {"BDSWEEP_HOME": "empty", "HF_HOME": "empty", "HF_HUB_OFFLINE": "1"}
    Path("model").rename("moved")
    process = run_cli("predict", "moved", *files, "--json", env=os.environ | empty_caches)
    rows = json.loads(process.stdout)["result"]["predictions"]
    for column in ("predicted", "unknown", "confidence"):
        assert [row[column] for row in rows] == pytest.approx(list(expected[column]), abs=1e-4)

    (example,) = (c for c in read_code_blocks("models.md", "python") if "onnxruntime" in c)
    assert len(example.splitlines()) == 10
    for file, row in zip(files, expected.itertuples(), strict=True):
        exec(example.replace("photo.jpg", str(file)), names := {})
        decision = names["classes"][names["decision"][0]]
        assert (decision, names["unknown"][0]) == (row.predicted, row.unknown)


@pytest.mark.slow
def test_calibration_is_applied_in_every_format_unless_turned_off(source, calibration):
    run = train(source)
    raw, expected = (predict_table(run, source, calibration=flag) for flag in (False, True))
    roots = np.sqrt(raw.filter(regex="^p_"))
    np.testing.assert_allclose(expected["p_green"], roots["p_green"] / roots.sum(axis=1), 1e-4)
    assert (expected["predicted"] == "green").equals(expected["p_green"] >= 0.3)
    assert not expected["predicted"].equals(raw["predicted"])
    pixels = np.stack([datasets_bd.decode(Path(path).read_bytes(), 32) for path in raw["path"]])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    dataset = datasets_bd.open_dataset(source)
    arguments = dataset, np.arange(90), "Scoring", SILENT.progress
    on_dataset = load_classifier(find_model(run)).predict_dataset(*arguments)
    for out, spec in (("model", TINY), ("model.onnx", None)):
        assert sweeps.export(run, out, view=SILENT).calibration == calibration
        assert_same_predictions(predict_table(out, source, model=spec), expected)
        assert_same_predictions(predict_table(out, source, model=spec, calibration=False), raw)
        module = sweeps.load_model(out, model=spec)
        assert (module.calibration, module.image_size) == (calibration, 32)
        np.testing.assert_allclose(module(images).softmax(1)[:, 1].detach(), raw["p_green"], 1e-3)
        actual = load_classifier(Path(out), spec=spec).predict_dataset(*arguments)
        np.testing.assert_array_equal(actual.decisions, on_dataset.decisions)
        np.testing.assert_allclose(actual.novelty, on_dataset.novelty, 1e-3)
    session = load_classifier(Path("model.onnx")).session
    probabilities, decisions, _, unknown, _ = session.run(None, {"images": images.numpy()})
    np.testing.assert_allclose(probabilities[:, 1], expected["p_green"], 1e-3)
    assert [calibration.classes[index] for index in decisions] == list(expected["predicted"])
    assert unknown.tolist() == list(expected["unknown"])
    sweeps.export(run, "model", calibration=False, view=SILENT)
    assert_same_predictions(predict_table("model", source, model=TINY), raw)

    check = "import sweeps, sys; list(sweeps.predict('model.onnx', 'tints', gpus=0));"
    subprocess.run([sys.executable, "-c", check + "assert 'torch' not in sys.modules"], check=True)


@pytest.mark.slow
def test_ensemble_with_two_image_sizes_exports_with_one_input(source, monkeypatch):
    run = train(source, *({"spec": TINY, "image_size": size} for size in (32, 40)))
    ensemble = replace(find_model(run), id="ensemble", members=read_table_rows(run, "results"))
    monkeypatch.setattr("sweeps.run.model_loading.select_model", lambda *_: ensemble)
    expected = predict_table(run, source / "test")
    sweeps.export(run, "model", view=SILENT)
    sweeps.export(run, "model.onnx", resize=True, float16=True, view=SILENT)
    assert [value.name for value in onnx.load("model.onnx").graph.input] == ["pixels"]
    assert_same_predictions(predict_table("model", source / "test", model=TINY), expected)
    actual = predict_table("model.onnx", source / "test")
    np.testing.assert_allclose(actual["p_green"], expected["p_green"], atol=0.01)
    with pytest.raises(sweeps.SweepError, match="several sizes"):
        sweeps.load_model("model", model=TINY)
    with pytest.raises(sweeps.SweepError, match="one PyTorch network"):
        sweeps.predict("model.onnx", source, explain="maps")


@pytest.mark.slow
def test_executorch_program_matches_the_run(source, calibration):
    runtime = pytest.importorskip("executorch.runtime").Runtime.get()
    run = train(source, {"spec": "custom-lite", "precision": "float32"})
    sweeps.export(run, "model.pte", view=SILENT)
    program = runtime.load_program(Path("model.pte"))
    metadata = json.loads(program.load_method("get_metadata").execute([])[0])
    forward = program.load_method("forward")
    for row in sweeps.predict(run, source / "test", view=SILENT):
        pixels = torch.from_numpy(datasets_bd.decode(Path(row.path).read_bytes(), 32))
        values = forward.execute([pixels.permute(2, 0, 1)[None].contiguous() / 255])
        outputs = dict(zip(metadata["outputs"], values, strict=True))
        np.testing.assert_allclose(outputs["probabilities"][0], row.probabilities, atol=1e-4)
        assert metadata["classes"][outputs["decision"]] == row.predicted
        assert outputs["novelty"].item() == pytest.approx(row.novelty, rel=1e-2)


def test_directory_of_a_frozen_user_network_needs_its_source_but_not_its_weights(source):
    save_file(tiny(3).state_dict(), "pretrained.safetensors")
    run = train(source, {"spec": f"{TINY}:probe", "weights": "pretrained.safetensors"})
    expected = predict_table(run, source / "test")
    sweeps.export(run, "model", view=SILENT)
    Path("pretrained.safetensors").unlink()
    assert_same_predictions(predict_table("model", source / "test", model=TINY), expected)
    Path("model/networks.py").write_text("raise SystemExit")
    for spec in (None, "model/networks.py:tiny", "resnet18"):
        with pytest.raises(ModelError, match="does not carry"):
            sweeps.load_model("model", model=spec)
    assert not any(
        str(source.parent) in path.read_text() for path in Path("model").glob("*.[jm][sd]*")
    )


def test_model_card_has_the_calibrated_test_score_and_is_never_lost(source, calibration):
    run = train(source)
    result = CliRunner().invoke(app, ["export", str(run), "--out", "model-1.2", "--json"])
    assert json.loads(result.stdout)["result"]["format"] == "directory"
    table, card = predict_table(run, source / "test"), Path("model-1.2/README.md")
    accuracy = np.mean([Path(row.path).parent.name == row.predicted for row in table.itertuples()])
    assert f"--: |\n| {100 * accuracy:.1f} \\[" in card.read_text()
    assert "threshold 0.3" in card.read_text()
    sweeps.export(run, "model-1.2", view=SILENT)
    card.write_text("Credit: the user's own text")
    with pytest.raises(sweeps.SweepError, match="--force"):
        sweeps.export(run, "model-1.2", view=SILENT)
    assert card.read_text() == "Credit: the user's own text"


def test_refit_directory_has_a_detector_and_no_score(source):
    run = train(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("analysis.write_report", lambda *_: "no report")
        sweeps.refit(run, view=SILENT)
    assert sweeps.export(run, "model", model="refit", view=SILENT).has_novelty
    assert "Accuracy" not in Path("model/README.md").read_text()
    assert isinstance(load_classifier(Path("model"), spec=TINY), TorchClassifier)


def test_damaged_directory_is_rejected(source):
    sweeps.export(train(source, {"spec": "custom-lite", "epochs": 1}), "model", view=SILENT)
    weights, manifest = Path("model/model.safetensors"), Path("model/bdsweep-model.json")
    originals = {path: path.read_bytes() for path in (weights, manifest)}
    for path, content, message in [
        (weights, originals[weights][:-9], "damaged or missing"),
        (weights, originals[weights][:-4] + b"\1\2\3\4", "does not match"),
        (manifest, originals[manifest][:-9], "is damaged"),
        (manifest, originals[manifest].replace(b'"format": 1', b'"format": 3'), "newer"),
        (manifest, originals[manifest].replace(b'"width": 1.0', b'"width": 2'), "do not fit"),
        (manifest, originals[manifest].replace(b"custom-lite", b"local-dir:model"), "not an arch"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=message):
            sweeps.load_model("model")
        path.write_bytes(originals[path])


def test_invalid_sources_and_options_are_rejected_before_anything_is_written(source):
    run = train(source)
    Path("text.onnx").write_text("not a model")
    for out, options, message in [
        ("model.pt", {}, "must end in"),
        ("model", {"resize": True}, "--resize needs"),
        ("model", {"float16": True}, "--float16 needs"),
        ("model.pte", {"quantize": True}, "--quantize needs"),
        ("model.onnx", {"quantize": True, "float16": True}, "either"),
        (run, {}, "is a run"),
    ]:
        with pytest.raises(sweeps.SweepError, match=message):
            sweeps.export(run, out, **options)
    assert not list(Path().glob("model*"))
    with pytest.raises(ModelError, match="did not write it"):
        sweeps.predict("text.onnx", source)
    with pytest.raises(sweeps.SweepError, match="no file"):
        sweeps.predict("missing.onnx", source)
    with pytest.raises(sweeps.SweepError, match="takes no --model"):
        sweeps.predict("text.onnx", source, model="resnet18")
