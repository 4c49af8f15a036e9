import json
import time

import pytest

import sweeps
from analysis.store.directory import Directory
from sweeps import SweepError
from sweeps.run import lease
from tests.sweeps.helpers import RecordingView
from trainables.specs.events import Queued


def test_acquire_lease_rejects_a_second_command_until_release(tmp_path):
    run = Directory.from_address(tmp_path)
    with lease.acquire_lease(run, {}):
        with pytest.raises(SweepError, match="in use by process"), lease.acquire_lease(run, {}):
            pass
        assert lease.find_active_lease(run)
    assert lease.find_active_lease(run) is None


def test_acquire_lease_deletes_the_partial_files_of_a_killed_holder(tmp_path):
    run, partial_name = Directory.from_address(tmp_path), f".{32 * 'a'}.partial"
    retained_names = ["notes.partial", f"report/{partial_name}"]
    for name in (partial_name, f"drivers/{partial_name}", *retained_names):
        run.write(name, b"")
    with lease.acquire_lease(run, {}):
        pass
    assert run.list_files() == retained_names


@pytest.fixture
def simulate_stall(monkeypatch):
    """Return a function that advances the clock by a minute without a heartbeat."""
    monkeypatch.setattr(lease, "_HEARTBEAT_SECONDS", 3600)
    clock = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: clock() + 60)


@pytest.mark.parametrize("clock_offset", [0, -3600])
@pytest.mark.parametrize("takeover", ["completed", "in progress"])
def test_lease_blocks_writes_after_a_takeover(tmp_path, simulate_stall, takeover, clock_offset):
    run, leases = Directory.from_address(tmp_path), tmp_path / "drivers"
    with lease.acquire_lease(run, {}):
        run.write("cells/a/file", b"kept")
        simulate_stall()
        if takeover == "completed":
            next(leases.iterdir()).unlink()
        else:
            other_lease = {"host": "elsewhere", "pid": 1, "beat": time.time() + clock_offset}
            (leases / f"{32 * 'a'}.json").write_text(json.dumps(other_lease))
        cell = run / "cells/a"
        for change in (
            lambda: cell.write("file", b""),
            lambda: cell.delete("file"),
            cell.delete_recursively,
        ):
            with pytest.raises(SweepError, match=r"lease on .* expired"):
                change()
    assert (cell.list_files(), cell.read("file")) == (["file"], b"kept")


def test_lease_survives_a_stall_without_a_takeover(tmp_path, simulate_stall):
    run = Directory.from_address(tmp_path)
    with lease.acquire_lease(run, {}):
        simulate_stall()
        run.write("file", b"new")
    assert run.read("file") == b"new"


@pytest.mark.ray
def test_lease_takeover_stops_the_workers(
    synthetic_source, networks_file, tmp_path, simulate_stall, monkeypatch
):
    class LeaseRevokingView(RecordingView):
        def on_event(self, event):
            super().on_event(event)
            if isinstance(event, Queued):
                simulate_stall()
                next((tmp_path / "drivers").iterdir()).unlink()

    monkeypatch.setattr(
        "sweeps.session.policy_job_source.PolicyJobSource.on_poll", lambda _: None
    )  # it writes tables
    recipe = {"image_size": 32, "epochs": 1}
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=[f"{networks_file}:tiny"], recipe=recipe
    )
    with pytest.raises(SweepError, match=r"lease on .* expired"):
        sweeps.grid(sweep, tmp_path, view=LeaseRevokingView())
    assert not (tmp_path / "cells").exists()
