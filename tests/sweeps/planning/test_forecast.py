import pytest

import sweeps
from sweeps.planning.forecast import format_forecast
from sweeps.planning.machines import detect_local_machine
from tests.sweeps.helpers import RecordingView
from trainables.inference.latency import Timing


@pytest.mark.parametrize(
    ("devices", "duration"), [(1, "2.5 hours"), (2, "75 minutes"), (8, "67 minutes")]
)
def test_format_forecast_divides_cells_among_devices_but_not_the_longest_cell(devices, duration):
    text = format_forecast({"a": 3000, "b": 4000, "c": 2000}, devices)
    assert text == f"Expect about {duration}. The costliest cell is b, at 67 minutes."


def test_format_forecast_counts_remaining_trials():
    text = format_forecast({"trial 0": 30}, 2, remaining_cell_count=9)
    assert text == "Expect about 2.5 minutes if nothing is pruned, at 30 s a cell."


@pytest.mark.usefixtures("without_ray")
def test_grid_forecasts_only_long_sweeps_and_only_unfinished_cells(
    synthetic_source, tmp_path, monkeypatch
):
    def run_and_get_notes(*epochs):
        recipe = {"image_size": 32, "epochs": list(epochs), "width": 0.1}
        sweep = sweeps.load_sweep(
            datasets=[synthetic_source], models=["custom-lite"], recipe=recipe
        )
        sweeps.grid(sweep, tmp_path, view=(view := RecordingView()))
        return view.notes

    timing = Timing(
        1, 6 / detect_local_machine().cpu_count, "", "0" * 8
    )  # its rate is for one core
    monkeypatch.setattr("sweeps.execution.executor.time_inference", lambda c, _: [timing] * len(c))
    assert run_and_get_notes(3) == []
    monkeypatch.setattr("sweeps.session.session.MIN_FORECAST_COST", 0)
    # An epoch is 54 images forward and backward, which count 3.5 times, and 18 forward.
    # Testing is 18 more. So the two new cells are 225 and 432 passes, at 6 a second.
    (note,) = run_and_get_notes(1, 2, 3)
    costliest = "tints custom-lite (epochs=2) seed 0"
    assert note == f"Expect about 1.8 minutes. The costliest cell is {costliest}, at 72 s."
