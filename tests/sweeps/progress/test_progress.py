import sys

import pytest

from sweeps.progress.display import open_progress_view
from sweeps.progress.state import SweepProgress
from trainables.specs import events
from trainables.specs.cell import Cell
from trainables.specs.model import resolve_model
from trainables.specs.recipe import Recipe
from trainables.specs.result import EpochScores


def test_live_view_redraws_a_library_progress_bar_in_place_and_keeps_warnings(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with open_progress_view(None) as view:
        for percent in range(100):
            print(f"\rweights: {percent}%", end="", file=sys.stderr, flush=True)
        assert str(view.render_progress()) == "weights: 99%"
        print("a warning", file=sys.stderr)
    written = capsys.readouterr().err
    assert "a warning\n" in written
    assert written.count("\n") < 10


def make_queued_event(name, cost, **recipe):
    return events.Queued(
        name, Cell(resolve_model("custom"), Recipe(**recipe), 0, "", ()), name, cost
    )


def make_epoch_event(number, score, selected=None):
    scores = EpochScores(number, 0, 0, 0, 0, score)
    return events.Epoch("a", scores, selected or scores, 0, last=False)


def test_estimate_remaining_seconds_excludes_start_up(monkeypatch):
    now, sweep = 1, SweepProgress()
    monkeypatch.setattr("sweeps.progress.state.time.monotonic", lambda: now)
    for event in (
        make_queued_event("a", 100),
        make_queued_event("b", 50),
        events.Started("a", "here"),
    ):
        sweep.on_event(event)
    now = 60
    sweep.on_event(events.Advanced("a", "epoch", 0.5))
    assert sweep.estimate_remaining_seconds() is None
    now = 70
    sweep.on_event(make_epoch_event(1, 0.5))
    assert sweep.estimate_remaining_seconds() == pytest.approx((90 + 50) / 5 * 10)


def test_format_columns_shows_the_selected_epoch_in_the_recipes_metric():
    sweep, best = SweepProgress(), make_epoch_event(1, 0.8)
    for event in (make_queued_event("a", 1, metric="macro_f1"), best):
        sweep.on_event(event)
    columns = sweep.on_event(make_epoch_event(2, 0.3, best.scores)).format_columns()
    assert columns[2:] == ["epoch 2/10", "val macro F1 80.0% (epoch 1)"]
