"""Helpers that run the bdsweep CLI and read a run's tables."""

import re
import subprocess
import sys
import time
from pathlib import Path

import sweeps
from analysis.store.directory import Directory
from analysis.store.tables import read_table
from sweeps.planning.plan import make_plan, open_datasets

STORED_DIRECTORY = Path(__file__).with_name("stored")


def build_command(*arguments):
    return [sys.executable, "-m", "sweeps", *map(str, arguments)]


def run_cli(*arguments, **options):
    """Every command is also checked for warnings and exit messages of libraries."""
    finished = subprocess.run(
        build_command(*arguments), capture_output=True, text=True, timeout=400, **options
    )
    assert not re.search(r"\wWarning: |^nanobind: ", finished.stderr, re.M), finished.stderr
    return finished


def read_table_rows(run, table):
    return read_table(Directory.from_address(run), table).to_pylist()


def read_probabilities(run):
    return {
        (row["cell"], row["sample"]): row["probabilities"]
        for row in read_table_rows(run, "predictions")
    }


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.02)
    return result


def build_plan(*sweep, **overrides):
    loaded_sweep = sweeps.load_sweep(*sweep, **overrides)
    return make_plan(loaded_sweep, open_datasets(loaded_sweep))


class RecordingView(sweeps.View):
    def __init__(self):
        self.events, self.notes = [], []

    def note(self, text):
        self.notes.append(text)

    def on_event(self, event):
        self.events.append(event)

    def get_events(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]
