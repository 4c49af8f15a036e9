"""`best` on real backbones."""

import json
import shutil
import time
from pathlib import Path

import pytest

import analysis
import sweeps
from datasets_bd.system.parallel import count_usable_cores
from tests.drawing import draw_image_directory
from tests.sweeps.helpers import RecordingView, read_table_rows, run_cli
from trainables.specs.events import Finished, Started
from trainables.specs.model import resolve_model

MOBILENET = "mobilenetv3_large_100.ra_in1k"


@pytest.fixture
def run_best(monkeypatch, without_ray):
    monkeypatch.setattr("sweeps.planning.load._MIN_SECONDS", float("inf"))  # ignore other load
    monkeypatch.setattr("sweeps.policies.best.policy.LARGER_SIZES", (48,))
    monkeypatch.setattr("sweeps.policies.best.policy._FINETUNE_EPOCHS", (1,))

    def call_best(source, run, minutes=30, models=(MOBILENET,), view=None, **limits):
        sweep = sweeps.load_sweep(
            "best", datasets=[source], models=models, recipe={"image_size": 32}
        )
        return sweeps.best(sweep, minutes, out=run, view=view or sweeps.View(), **limits)

    return call_best


@pytest.mark.slow
def test_best_winner_is_independent_of_test_labels(run_best, synthetic_source, tmp_path):
    scrambled = draw_image_directory(tmp_path / "scrambled", test_shift=1)
    original, relabelled = (
        run_best(source, tmp_path / f"run-{source.name}")
        for source in (synthetic_source, scrambled)
    )
    compared_columns = ("model", "regime", "settings", "cv_log_loss")
    train_on_val = {
        row["regime"]: json.loads(row["settings"]).get("train_on_val") for row in original.results
    }
    assert train_on_val == {"probe": True, "multiprobe": True, "partial": None, "finetune": None}
    assert not any("epochs" in row["variant"] for row in original.results)
    for a, b in zip(
        (*original.results, *original.winners.values()),
        (*relabelled.results, *relabelled.winners.values()),
        strict=True,
    ):
        assert [a[key] for key in compared_columns] == [b[key] for key in compared_columns]
    labels = (
        {
            row["digest"]: row["label"]
            for row in read_table_rows(outcome.run, "samples")
            if row["split"] == "test"
        }
        for outcome in (original, relabelled)
    )
    assert not next(labels).items() & next(labels).items()
    (winner,) = original.winners.values()
    assert winner["cv_log_loss"] == min(row["cv_log_loss"] for row in original.results)
    assert analysis.load(original.run).recommendation().winner.row["cell"] == winner["cell"]


@pytest.mark.slow
def test_best_leaves_a_model_when_interrupted_and_resumes_once(
    run_best, synthetic_source, tmp_path
):
    class Interrupting(RecordingView):
        def on_event(self, event):
            if isinstance(event, Started) and self.get_events(Finished):
                raise KeyboardInterrupt
            super().on_event(event)

    with pytest.raises(KeyboardInterrupt):
        run_best(synthetic_source, tmp_path, view=(first := Interrupting()))
    assert [note.split()[0] for note in first.notes] == ["Leading:", "The"]
    assert sweeps.load_model(tmp_path).image_size == 32
    resumed, repeated = RecordingView(), RecordingView()
    results = run_best(synthetic_source, tmp_path, view=resumed).results
    assert len(resumed.get_events(Started)) == len(results) - 1 >= 4
    assert resumed.notes[-1].startswith("Stopping")
    assert run_best(synthetic_source, tmp_path, view=repeated).results == results
    assert not repeated.get_events(Started)


@pytest.mark.slow
def test_best_rejects_too_few_minutes_and_skips_an_unavailable_backbone(
    run_best, synthetic_source, tmp_path, monkeypatch
):
    resolve_model(MOBILENET)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    listener = RecordingView()
    with pytest.raises(sweeps.SweepError, match=r"cheapest model needs about [\d.]+ minutes"):
        run_best(synthetic_source, tmp_path, 0.001, ["resnet152.a2_in1k", MOBILENET], listener)
    assert listener.notes[0].startswith("Skipping resnet152.a2_in1k")
    with pytest.raises(ValueError, match="Did you mean"):
        run_best(synthetic_source, tmp_path, models=["mobilenet3_large_100"])


@pytest.mark.slow
def test_best_counts_minutes_from_the_started_argument(synthetic_source, tmp_path):
    sweep = sweeps.load_sweep("best", datasets=[synthetic_source], models=[MOBILENET])
    with pytest.raises(sweeps.SweepError, match=r"needs about 6\d\.\d minutes"):
        sweeps.best(sweep, 5, out=tmp_path, view=RecordingView(), started=time.monotonic() - 3600)


@pytest.mark.slow
def test_best_reports_the_smallest_feasible_limits(run_best, synthetic_source, tmp_path):
    with pytest.raises(sweeps.SweepError, match=r"has 4,205,875 parameters.* takes [\d.]+ ms"):
        run_best(synthetic_source, tmp_path, max_parameters=4_205_874, max_latency_ms=1000)


@pytest.mark.ray
def test_best_command_gives_an_accurate_model_on_real_images(real_images, tmp_path):
    (tmp_path / "s.toml").write_text(f"models = ['{MOBILENET}']\n[recipe]\nimage_size = 128")
    arguments = [
        "best",
        "--dataset",
        real_images / "fruit.zip",
        "--sweep",
        "s.toml",
        "--minutes",
        1.5,
    ]
    process = run_cli(*arguments, "--max-parameters", 5_000_000, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    run = shutil.move(tmp_path / "runs/best-fruit", tmp_path / "moved")
    assert analysis.load(run).recommendation().winner.accuracy.estimate > 0.75
    assert read_table_rows(run, "goals")[0]["metric"] == "cv_log_loss"
    assert "apache-2.0" in (run / "report/index.html").read_text()


@pytest.mark.slow
def test_export_omits_validation_accuracy_after_train_on_val(run_best, synthetic_source, tmp_path):
    run = run_best(synthetic_source, tmp_path / "run").run
    probe = next(row["cell"] for row in read_table_rows(run, "results") if row["regime"] == "probe")
    files = sweeps.export(run, tmp_path / "model.onnx", model=probe, quantize=True).quantized
    assert (files.original.accuracy, files.int8.accuracy) == (None, None)
    assert "also learnt from the validation" in Path(analysis.write_report([run])).read_text()


@pytest.mark.slow
@pytest.mark.skipif(count_usable_cores() < 2, reason="needs two cores")
def test_best_uses_only_available_cores(run_best, synthetic_source, tmp_path, monkeypatch):
    monkeypatch.setattr("sweeps.commands.best.count_available_cores", lambda *_: 1)
    assert {row["threads"] for row in run_best(synthetic_source, tmp_path).results} == {1}


@pytest.mark.slow
def test_best_distils_a_larger_teacher_independently_of_test_labels(
    run_best, synthetic_source, tmp_path, monkeypatch
):
    monkeypatch.setattr("sweeps.policies.best.policy.LARGER_SIZES", ())
    monkeypatch.setattr("sweeps.policies.best.policy._STUDENT_EPOCHS", (1,))
    options = {"models": [MOBILENET, "resnet18"], "max_parameters": 5_000_000}
    scrambled = draw_image_directory(tmp_path / "scrambled", test_shift=1)
    original, relabelled = (
        run_best(source, tmp_path / f"run-{source.name}", **options)
        for source in (synthetic_source, scrambled)
    )
    scores, relabelled_scores = (
        [(row["regime"], row["variant"], row["cv_log_loss"]) for row in outcome.results]
        for outcome in (original, relabelled)
    )
    assert scores == relabelled_scores
    assert sum("teacher=resnet18:probe" in variant for _, variant, _ in scores) == 1
    assert [row["model"] for row in original.winners.values()] == [MOBILENET]
    run_best(synthetic_source, original.run, 60, view=(view := RecordingView()), **options)
    assert not view.get_events(Started)


@pytest.mark.slow
@pytest.mark.parametrize("regime", ["multiprobe", "partial"])
def test_regime_of_best_exports_and_refits(without_ray, synthetic_source, tmp_path, regime):
    recipe = {"image_size": 64, "epochs": 1, "precision": "float32"}
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=[f"{MOBILENET}:{regime}"], recipe=recipe
    )
    run = sweeps.grid(sweep, out=tmp_path / "run", view=sweeps.View()).run
    files = sorted(synthetic_source.glob("test/*/*"))[::3]
    expected = [
        output.probabilities for output in sweeps.predict(run, files, explain=tmp_path / "maps")
    ]
    for name in ("directory", "model.onnx"):
        sweeps.export(run, tmp_path / name)
        for output, probabilities in zip(
            sweeps.predict(tmp_path / name, files), expected, strict=True
        ):
            assert output.probabilities == pytest.approx(probabilities, abs=1e-3)
    sweeps.refit(run, view=sweeps.View())
    assert len(list(sweeps.predict(run, files, model="refit"))) == len(files)
