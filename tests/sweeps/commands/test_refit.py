"""`refit` trains on every image, and changes nothing that the run has ranked."""

import pytest
from safetensors.numpy import load_file

import sweeps
from analysis.store.directory import Directory
from analysis.store.schemas import SCHEMAS
from tests.sweeps.helpers import RecordingView, read_table_rows
from tests.sweeps.synthetic_data import NETWORKS_FILE, build_sweep, write_dataset
from trainables.specs.cell import PREDICTIONS_FILE
from trainables.specs.events import Epoch
from trainables.specs.result import Result

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]


def read_ranked_tables(run):
    return {name: read_table_rows(run, name) for name in SCHEMAS.keys() - {"refits"}}


@pytest.mark.parametrize("model", ["resnet18:probe", f"{NETWORKS_FILE}:tiny"], ids=["probe", "net"])
def test_refit_has_no_validation_split_and_leaves_the_tables_unchanged(
    model, tmp_path, monkeypatch
):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MARKER_DIRECTORY", str(tmp_path))
    monkeypatch.setattr("sweeps.commands.refit.write_report", lambda _: "no report")
    source, run = write_dataset(tmp_path / "images"), tmp_path / "run"
    models = [model, f"{NETWORKS_FILE}:broken"]
    recipe = {"image_size": 32, "metric": "macro_f1"}
    sweeps.grid(build_sweep(source, models=models, recipe=recipe), run, view=sweeps.View())
    before = read_ranked_tables(run)
    assert sorted(row["status"] for row in before["results"]) == ["done", "failed"]
    assert [row["metric"] for row in before["goals"]] == ["macro_f1"]

    refit = sweeps.refit(run, view=(view := RecordingView()))
    assert (refit.error, refit.image_count) == (None, 40)
    result = Result.read_from(Directory.from_address(run / "cells" / refit.cell))
    assert (result.train_images, result.val_accuracy, result.test_accuracy) == (40, None, None)
    assert {event.scores.val_loss for event in view.get_events(Epoch)} == {None}
    assert not load_file(run / "cells" / refit.cell / PREDICTIONS_FILE)
    assert read_ranked_tables(run) == before
    assert [row["cell"] for row in read_table_rows(run, "refits")] == [refit.cell]
    assert sweeps.refit(run, view=(view := RecordingView())) == refit
    assert not view.events
