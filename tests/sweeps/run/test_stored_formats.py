"""Runs and datasets that earlier versions stored still open. Their images are synthetic."""

import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import analysis
import datasets_bd
import sweeps
from analysis.evaluations import build_evaluations
from analysis.results.calibrations import get_test_predictions
from analysis.store.directory import Directory
from analysis.store.tables import FORMAT_VERSION
from sweeps.run.migration import load_run_tables
from sweeps.run.splits import get_run_partitions
from tests.sweeps.helpers import (
    STORED_DIRECTORY,
    RecordingView,
    read_probabilities,
    read_table_rows,
)
from tests.sweeps.synthetic_data import read_split_assignments, swap_classes
from trainables.specs.events import Started


@pytest.mark.parametrize("stored", sorted(STORED_DIRECTORY.glob("format-?.zip")))
def test_stored_run_and_its_dataset_open_intact(stored, tmp_path, monkeypatch):
    shutil.unpack_archive(stored, tmp_path)
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    run, dataset = tmp_path / "run", datasets_bd.open_dataset("synthetic-tints")
    tables = load_run_tables(Directory.from_address(run), [dataset], datasets_bd.Split())
    (split,) = get_run_partitions(tables, dataset, datasets_bd.Split())
    (result,) = read_table_rows(run, "results")
    assert split.partition.id == result["partition"]
    assert [cell.state for cell in sweeps.status(run).cells] == ["done"]
    assert analysis.load(run).recommendation("synthetic-tints").winner.name == "custom-lite"

    predicted = read_table_rows(run, "predictions")
    pixels = np.load(dataset.pixels(32))[[row["sample"] for row in predicted]]
    logits = sweeps.load_model(run)(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    expected = [row["probabilities"] for row in predicted]
    np.testing.assert_allclose(logits.softmax(1).detach(), expected, atol=1e-4)


def test_stored_samples_cover_every_format():
    names = {path.stem for path in STORED_DIRECTORY.glob("format-?.zip")}
    assert names == {f"format-{version + 1}" for version in range(FORMAT_VERSION)}


@pytest.mark.parametrize("version", [2, 3, 4])
def test_stored_run_keeps_its_evaluation_and_its_refit(version, tmp_path, monkeypatch):
    shutil.unpack_archive(STORED_DIRECTORY / f"format-{version}.zip", tmp_path)
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    run = tmp_path / "run"
    assert [(row["source"], row["images"]) for row in read_table_rows(run, "evaluations")] == [
        ("synthetic-others", 18)
    ]
    refit, winner = (sweeps.load_model(run, model=name) for name in ("refit", None))
    assert not torch.equal(refit.head.weight, winner.head.weight)


def test_stored_multilabel_run_keeps_its_decisions_and_scores(tmp_path, monkeypatch):
    shutil.unpack_archive(STORED_DIRECTORY / "format-4.zip", tmp_path)
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    run, dataset = tmp_path / "multilabel-run", datasets_bd.open_dataset("synthetic-tags")
    tables = load_run_tables(Directory.from_address(run), [dataset], datasets_bd.Split())
    (split,) = get_run_partitions(tables, dataset, datasets_bd.Split())
    (result,) = read_table_rows(run, "results")
    assert (split.partition.id, dataset.task_kind) == (result["partition"], result["task"])
    assert sweeps.load_model(run, model="refit").thresholds == tuple(result["thresholds"])

    stored = read_table_rows(run, "predictions")
    pixels = np.load(dataset.pixels(32))[[row["sample"] for row in stored]]
    predicted = [row.predicted for row in sweeps.predict(run, pixels, calibration=False)]
    assert predicted == [row["predicted"] for row in stored]
    assert any(";" in text for text in predicted)

    loaded = analysis.load(run)
    (evaluation,) = build_evaluations(loaded)
    assert evaluation.models[0].score.estimate == pytest.approx(0.6714, abs=1e-4)
    assert loaded.recommendation().winner.score.estimate == pytest.approx(0.6667, abs=1e-4)
    (calibration,) = read_table_rows(run, "calibrations")
    assert get_test_predictions(calibration).truth.shape == (len(split.partition.test), 3)


@pytest.mark.parametrize(("version", "run_name"), [(1, "run"), (2, "multilabel-run")])
def test_stored_export_predicts_as_its_run_does(version, run_name, tmp_path, monkeypatch):
    for name in ("format-4.zip", "exports.zip"):
        shutil.unpack_archive(STORED_DIRECTORY / name, tmp_path)
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    pixels = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
    exported, expected = (
        list(sweeps.predict(tmp_path / name, pixels)) for name in (f"format-{version}", run_name)
    )
    assert [row.predicted for row in exported] == [row.predicted for row in expected]
    np.testing.assert_allclose(
        [row.probabilities for row in exported], [row.probabilities for row in expected], atol=1e-4
    )


@pytest.fixture
def format_1_sweep(tmp_path, without_ray, monkeypatch):
    """A grid, a search and their images, from 0.1.0, which split them by shuffling."""
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    shutil.unpack_archive(STORED_DIRECTORY / "drawn-split-format-1.zip", tmp_path)
    return sweeps.load_sweep(
        datasets=[tmp_path / "synthetic-drawn"],
        models=[{"spec": "custom-lite", "width": 0.05}],
        recipe={"image_size": 32, "epochs": 2, "precision": "float32"},
        search={"trials": 2, "space": {"width": (0.04, 0.06)}},
    )


@pytest.mark.parametrize("lost", [None, "results", "plan", "predictions"])
def test_format_1_run_resumes_without_training(format_1_sweep, tmp_path, lost):
    run, view = tmp_path / "run", RecordingView()
    before = read_probabilities(run), [row["split"] for row in read_table_rows(run, "samples")]
    labels = [output.predicted for output in sweeps.predict(run, format_1_sweep.datasets)]
    if lost:
        (run / f"{lost}.arrow").write_bytes(b"")
    sweeps.grid(format_1_sweep, run, view=view)
    assert not view.get_events(Started)
    assert (
        read_probabilities(run),
        [row["split"] for row in read_table_rows(run, "samples")],
    ) == before
    assert [output.predicted for output in sweeps.predict(run, format_1_sweep.datasets)] == labels
    assert all(row["digest"] for row in read_table_rows(run, "samples"))
    assert analysis.load(run).recommendation().winner.name == "custom-lite"


@pytest.mark.parametrize("lost", ["partitions", "samples"])
def test_format_1_run_with_a_lost_split_is_rejected(format_1_sweep, tmp_path, lost):
    (tmp_path / f"run/{lost}.arrow").write_bytes(b"")
    with pytest.raises(sweeps.SweepError, match=f"{lost}.arrow is damaged or missing"):
        sweeps.grid(format_1_sweep, tmp_path / "run", view=sweeps.View())


def test_format_1_search_resumes_without_training(format_1_sweep, tmp_path):
    before, view = read_table_rows(tmp_path / "search", "trials"), RecordingView()
    sweeps.tune(format_1_sweep, tmp_path / "search", view=view)
    assert (view.get_events(Started), read_table_rows(tmp_path / "search", "trials")) == (
        [],
        before,
    )


def test_format_1_run_keeps_its_splits_if_its_images_changed_before_the_upgrade(
    format_1_sweep, tmp_path
):
    run, source = tmp_path / "run", tmp_path / "synthetic-drawn"
    before = {
        (source / row["path"]).read_bytes(): row["split"] for row in read_table_rows(run, "samples")
    }
    swap_classes(source, "red", "green")  # both directories use the same file names
    (source / "red/3.png").unlink()
    for number, path in enumerate(list(source.rglob("*.png"))):
        if before[path.read_bytes()] == "test":
            path.rename(path.with_name(f"renamed-{number}.png"))
    sweeps.grid(format_1_sweep, run, view=sweeps.View())
    (after,) = read_split_assignments(run, source)
    assert (len(after), after.items() <= before.items()) == (39, True)


def reencode_images(source):
    """Change every file's digest, and swap the class directories, which share their file names."""
    for path in source.rglob("*.png"):
        Image.open(path).copy().save(path, compress_level=0)
    swap_classes(source, "red", "green")


def read_splits_by_pixels(run, source):
    (splits,) = read_split_assignments(run, source)
    return {Image.open(io.BytesIO(data)).tobytes(): name for data, name in splits.items()}


def test_format_1_run_rejects_images_reencoded_before_the_upgrade(format_1_sweep, tmp_path):
    run, before = tmp_path / "run", (tmp_path / "run/samples.arrow").read_bytes()
    reencode_images(tmp_path / "synthetic-drawn")
    with pytest.raises(sweeps.SweepError, match="once on the earlier files"):
        sweeps.grid(format_1_sweep, run, view=sweeps.View())
    assert (run / "samples.arrow").read_bytes() == before


def test_format_1_digests_are_inferred_only_once(format_1_sweep, tmp_path):
    """Inferring them again, from re-encoded files, would match unrelated images by name."""
    run, source = tmp_path / "run", tmp_path / "synthetic-drawn"
    (source / "red/3.png").unlink()
    sweeps.grid(format_1_sweep, run, view=sweeps.View())
    samples, before = read_table_rows(run, "samples"), read_splits_by_pixels(run, source)
    assert len({row["digest"] for row in samples}) == 40
    reencode_images(source)
    sweeps.grid(format_1_sweep, run, view=sweeps.View())
    assert read_table_rows(run, "samples")[: len(samples)] == samples
    assert read_splits_by_pixels(run, source) == before
