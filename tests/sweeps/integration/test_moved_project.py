"""A project whose directory is renamed after its labels were corrected."""

import pytest

import sweeps
from tests.sweeps.helpers import RecordingView
from tests.sweeps.synthetic_data import build_sweep, write_dataset, write_image
from trainables.specs.events import Started

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]


def test_grid_resumes_a_moved_project_with_its_corrections(tmp_path, monkeypatch):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    source = write_dataset(tmp_path / "project/photos")
    write_image(source, "red/mislabelled.png", 1, 77)
    review = tmp_path / "review.csv"
    review.write_text("path,decision\nred/mislabelled.png,green\nred/red-0.png,drop\n")
    sweeps.correct_labels(source, review, view=sweeps.View())
    first = sweeps.grid(build_sweep(source), source.parent / "run", view=sweeps.View())

    moved, view = source.parent.rename(tmp_path / "moved"), RecordingView()
    second = sweeps.grid(build_sweep(moved / "photos"), moved / "run", view=view)
    assert not view.get_events(Started)
    assert second.winners == first.winners
