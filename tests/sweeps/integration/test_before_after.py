"""A grid, a label correction and the same grid again, on synthetic images."""

import numpy as np
import pytest

import analysis
import sweeps
from analysis.report.answer import build_answers
from analysis.report.display_names import build_display_names
from analysis.report.exhibits import ReportContext
from tests.analysis.report_helpers import get_column, read_section
from tests.sweeps.helpers import RecordingView, read_table_rows
from tests.sweeps.synthetic_data import build_sweep, read_split_assignments, write_dataset

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]


@pytest.mark.parametrize("folds", [None, 2])
def test_grid_after_corrections_keeps_its_split_and_compares_the_same_images(tmp_path, folds):
    source, run = write_dataset(tmp_path / f"fixed-{folds}", (40, 40)), tmp_path / "run"
    sweep = build_sweep(source, split={"folds": folds})
    sweeps.grid(sweep, run, view=sweeps.View())
    before, old = read_split_assignments(run, source), analysis.load(run).predictions()
    test_paths = sorted(set(old.path[old.split == "test"]))
    flipped = {path: "red" if path.startswith("green") else "green" for path in test_paths[:3]}
    lines = [f"{path},{label}" for path, label in (flipped | {test_paths[-1]: "drop"}).items()]
    (tmp_path / "review.csv").write_text("\n".join(["path,decision", *lines]))
    sweeps.correct_labels(source, tmp_path / "review.csv", view=sweeps.View())
    sweeps.grid(sweep, run, view=sweeps.View())

    for previous, current in zip(before, read_split_assignments(run, source), strict=True):
        del previous[(source / test_paths[-1]).read_bytes()]
        assert previous == current
    loaded = analysis.load(run)
    (answer,) = build_answers(ReportContext(loaded))
    assert any(text.startswith("Corrected test labels: 3.") for text in answer.warnings)
    table = read_section(loaded, answer.title)[0]["before-after"]
    old, new = (f[f.split == "test"].set_index("path") for f in (old, loaded.predictions()))
    old = old.loc[new.index]
    gains = (new.predicted == new.label).astype(int) - (old.predicted == new.label)
    expected = {
        "Photos": len(test_paths) - 1,
        "Relabelled": 3,
        "Before, old labels": (old.predicted == old.label).mean(),
        "Before": (old.predicted == new.label).mean(),
        "After": (new.predicted == new.label).mean(),
    }
    assert {title: get_column(table, title)[0] for title in expected} == pytest.approx(expected)
    gain = get_column(table, "Gain on unchanged labels")[0].estimate
    assert np.isclose(gain, gains.drop([*flipped]).mean())

    sweeps.correct_labels(source, undo=True, view=sweeps.View())
    cells = len(read_table_rows(run, "results"))
    sweeps.grid(sweep, run, view=sweeps.View())
    assert read_split_assignments(run, source)[0].items() > before[0].items()
    assert len(read_table_rows(run, "results")) == cells


def test_grid_applies_display_names_without_retraining(tmp_path):
    source, run, view = write_dataset(tmp_path / "named"), tmp_path / "run", RecordingView()
    text = 'datasets = ["named"]\nmodels = ["custom-lite"]\n[recipe]\nimage_size = 32\nepochs = 1\n'
    for names in ("", '[names]\ncustom-lite = "Ours"\nnamed = "Tints"\nresnt = "x"', ""):
        (tmp_path / "paper.toml").write_text(text + names)
        sweeps.grid(sweeps.load_sweep(tmp_path / "paper.toml"), run, view=view)
    assert build_display_names(analysis.load(run)) == {"custom-lite": "Ours", source.name: "Tints"}
    assert len(read_table_rows(run, "results")) == 1
    assert [note for note in view.notes if "[names]" in note] == [
        "[names] has 'resnt', which this command does not use."
    ]
