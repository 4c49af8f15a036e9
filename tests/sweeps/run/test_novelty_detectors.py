import csv
import io
import shutil

import numpy as np
import pytest

import sweeps
from analysis.store.directory import Directory
from sweeps.run import novelty_detectors
from tests.drawing import draw_image_directory
from tests.sweeps.helpers import RecordingView
from tests.sweeps.synthetic_data import NETWORKS_FILE, build_sweep, write_image

pytestmark = pytest.mark.usefixtures("without_ray")

BLACK_FRAME = np.zeros((40, 60, 3), np.uint8)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    return draw_image_directory(tmp_path / "tints")


def train(source, name="run", **overrides):
    sweeps.grid(build_sweep(source, **overrides), run := source.parent / name, view=sweeps.View())
    return run


def predict_novelty(run, images=BLACK_FRAME, **options):
    return [row.novelty for row in sweeps.predict(run, images, **options)]


def test_first_use_fits_the_detector_and_the_run_then_needs_no_dataset(source, monkeypatch):
    run = train(source)
    assert not list(run.rglob("novelty.safetensors"))
    sweeps.predict(run, [source / "test", BLACK_FRAME]).write_csv(file := io.StringIO())
    *known, black = csv.DictReader(file.getvalue().splitlines())
    assert list(black)[-3:] == ["error", "novelty", "unknown"]
    assert black["unknown"] == "true"
    assert [row["unknown"] for row in known].count("false") >= 15
    monkeypatch.delattr(novelty_detectors, "find_closest_dataset")
    moved_run = run.rename(run.with_name("moved"))
    assert predict_novelty(moved_run) == [pytest.approx(float(black["novelty"]), rel=1e-4)]


@pytest.mark.parametrize("model", [None, pytest.param("resnet18:probe", marks=pytest.mark.slow)])
def test_test_images_do_not_affect_the_detector(source, model):
    overrides = {"models": [model]} if model else {}
    expected = predict_novelty(train(source, **overrides))
    for index, path in enumerate(sorted((source / "test").rglob("*.png"))):
        write_image(path.parent, path.name, 0, index)
    assert predict_novelty(train(source, "other", **overrides)) == pytest.approx(expected, rel=1e-4)


def test_absent_dataset_leaves_the_columns_empty_and_gives_the_remedy(source):
    run, view = train(source), RecordingView()
    shutil.rmtree(source.parent / "home" / "datasets")
    (row,) = sweeps.predict(run, BLACK_FRAME, view=view)
    assert (row.predicted is None, row.novelty, row.unknown) == (False, None, None)
    assert "bdsweep data add" in view.notes[0]
    assert not sweeps.export(run, source.parent / "model", view=view).has_novelty
    assert predict_novelty(source.parent / "model", model=f"{NETWORKS_FILE}:tiny") == [None]


def test_edited_dataset_gives_the_same_detector(source):
    run = train(source)
    shutil.copytree(run, unused_copy := run.with_name("copy"))
    expected = predict_novelty(run)
    write_image(source, "train/green/0-new.png", 1, 99)
    train(source, "other")
    assert predict_novelty(unused_copy) == pytest.approx(expected)


def test_read_only_run_caches_its_detector_in_the_home_directory(source, monkeypatch):
    run = train(source)

    def reject_write(name):  # file modes do not restrict root, as which CI may run
        raise PermissionError(name)

    with Directory.from_address(run).guard_writes(reject_write):
        expected = predict_novelty(run)
        monkeypatch.delattr(novelty_detectors, "fit_detector")
        assert predict_novelty(run) == expected != [None]
    assert not list(run.rglob("novelty.safetensors"))


def test_damaged_or_foreign_detector_is_fitted_again(source):
    run, other_run = train(source), train(source, "other", rates=(0.01,))
    expected, _ = predict_novelty(run), predict_novelty(other_run)
    (path,), (other_path,) = (r.rglob("novelty.safetensors") for r in (run, other_run))
    original = path.read_bytes()
    for content in (b"", original[:-5] + b"\1\2\3\4\5", other_path.read_bytes()):
        path.write_bytes(content)
        assert (predict_novelty(run), path.read_bytes()) == (expected, original)


def test_sample_by_class_is_bounded_and_keeps_rare_classes():
    labels = np.array([0] * 10_000 + [1] * 2 + [2] * 30)
    sample = novelty_detectors._sample_by_class(np.arange(len(labels)), labels, 100)
    assert len(sample) <= 106
    assert np.bincount(labels[sample])[1:].tolist() == [2, 4]
