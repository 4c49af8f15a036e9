"""Commands keep a run's inference timings in one measurement."""

import shutil

import pytest

import sweeps
from analysis.ranking.rule import Goal
from analysis.ranking.timings import get_measurement_id
from analysis.store.directory import Directory
from sweeps.policies.grid import GridPolicy
from sweeps.session.session import make_run_plan, open_session, prepare_datasets
from tests.sweeps.helpers import STORED_DIRECTORY, RecordingView, read_table_rows
from trainables.inference.latency import Timing
from trainables.specs.cell import RESULT_FILE
from trainables.specs.events import Started


class FakeTimer:
    """Reports a latency of `load` × 100 × width, and records the widths of each measurement."""

    def __init__(self):
        self.load, self.measurements = 1, []

    def __call__(self, cells, gpu):
        self.measurements.append(sorted(cell.model.width for cell in cells))
        measurement_id = f"{len(self.measurements):08}"
        return [Timing(self.load * 100 * c.model.width, 1, "CPU", measurement_id) for c in cells]


@pytest.fixture
def timer(without_ray, monkeypatch):
    monkeypatch.setattr("sweeps.execution.executor.time_inference", timer := FakeTimer())
    return timer


def create_sweep(source, *widths):
    recipe = {"image_size": 32, "epochs": 1, "width": list(widths)}
    return sweeps.load_sweep(datasets=[source], models=["custom-lite"], recipe=recipe)


def test_timer_measures_earlier_models_again_in_a_second_command(timer, synthetic_source, tmp_path):
    sweeps.grid(create_sweep(synthetic_source, 0.05), tmp_path, view=sweeps.View())
    timer.load = 2
    for _ in range(2):
        sweeps.grid(create_sweep(synthetic_source, 0.1), tmp_path, view=sweeps.View())
    assert timer.measurements == [[0.05], [0.05, 0.1]]
    results = read_table_rows(tmp_path, "results")
    assert [row["latency_ms"] for row in results] == [10, 20]
    assert set(map(get_measurement_id, results)) == {"00000002"}


def test_forecast_times_all_cells_once_and_together(timer, synthetic_source, tmp_path, monkeypatch):
    monkeypatch.setattr("sweeps.session.session.MIN_FORECAST_COST", 0)
    sweeps.grid(
        create_sweep(synthetic_source, 0.05, 0.1), tmp_path, view=(listener := RecordingView())
    )
    assert listener.notes[0].startswith("Expect about")
    assert timer.measurements == [[0.05, 0.1]]


def test_timer_keeps_a_model_within_the_limit_under_later_load(timer, synthetic_source, tmp_path):
    run, compute, view = Directory.from_address(tmp_path), sweeps.Compute(), sweeps.View()
    sweep = create_sweep(synthetic_source, 0.05, 0.1)
    plan = make_run_plan(run, sweep, prepare_datasets(sweep, compute, view.progress))
    with open_session(run, plan, compute, view, Goal(max_latency_ms=11)) as session:
        assert [session.timer.time_alone(cell)["latency_ms"] for cell in plan.cells] == [5, 10]
        session.train_cells(GridPolicy(plan.cells))
        timer.load = 2
        results = session.finalize_run().results
    assert [row["latency_ms"] for row in results] == [10, 10]
    assert list(map(get_measurement_id, results)) == ["00000003", "00000002"]


def test_timer_measures_a_format_1_run_again_without_training(timer, tmp_path, monkeypatch):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    shutil.unpack_archive(STORED_DIRECTORY / "drawn-split-format-1.zip", tmp_path)
    sweep = sweeps.load_sweep(
        datasets=[tmp_path / "synthetic-drawn"],
        models=[{"spec": "custom-lite", "width": 0.05}],
        recipe={"image_size": 32, "epochs": 2, "precision": "float32"},
    )
    assert list(map(get_measurement_id, read_table_rows(tmp_path / "run", "results"))) == [None]
    sweeps.grid(sweep, tmp_path / "run", view=(listener := RecordingView()))
    assert not listener.get_events(Started)
    assert list(map(get_measurement_id, read_table_rows(tmp_path / "run", "results"))) == [
        "00000001"
    ]


@pytest.mark.slow
def test_timer_includes_a_student_whose_teacher_record_is_damaged(
    timer, synthetic_source, tmp_path
):
    view = sweeps.View()
    (teacher,) = sweeps.grid(create_sweep(synthetic_source, 0.1), tmp_path, view=view).results
    recipe = {"epochs": 1, "width": 0.05}
    sweeps.distill(tmp_path, "custom-lite", recipe=recipe, alone=False, view=view)
    (tmp_path / "cells" / teacher["cell"] / RESULT_FILE).write_text("{")
    sweeps.grid(create_sweep(synthetic_source, 0.2), tmp_path, view=view)
    assert timer.measurements[-1] == [0.05, 0.2]
