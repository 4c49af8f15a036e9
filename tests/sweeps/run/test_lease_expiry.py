"""A lease whose process is not visible is judged by its heartbeat, on a simulated clock."""

import json
import subprocess
import sys

import psutil
import pytest

import sweeps
from analysis.store.directory import Directory
from sweeps import SweepError
from sweeps.run import lease
from tests.drawing import draw_image_directory
from tests.sweeps.helpers import RecordingView

LEASE_PATH = f"drivers/{32 * 'a'}.json"
CLOCK_OFFSETS = [0, -86_400, 86_400]


class FakeClock:
    """Replaces the `time` module in `lease`. `sleep` advances it, and then calls `on_sleep`."""

    def __init__(self):
        self.elapsed = 0.0
        self.on_sleep = lambda: None

    def time(self):
        return 1e9 + self.elapsed

    def monotonic(self):
        return self.elapsed

    def sleep(self, seconds):
        self.elapsed += seconds
        self.on_sleep()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(lease, "time", fake_clock := FakeClock())
    return fake_clock


@pytest.fixture
def run(tmp_path):
    return Directory.from_address(tmp_path)


@pytest.fixture
def write_lease(run, clock):
    """Writes a lease of this host. By default it is of process 2 in another pid namespace."""
    with lease.acquire_lease(run, {}):
        own_record = lease.find_active_lease(run)

    def write(clock_offset=0, is_local=False, **overrides):
        record = own_record | {"beat": clock.time() + clock_offset}
        if not is_local:
            record |= {"processes": "another namespace", "pid": 2}
        run.write(LEASE_PATH, json.dumps(record | overrides).encode())

    return write


@pytest.mark.parametrize(("clock_offset", "timeout"), [(0, 45), (-10, 35), (-1e5, 20), (1e5, 45)])
def test_acquire_lease_waits_for_a_stopped_heartbeat(
    run, clock, write_lease, clock_offset, timeout
):
    write_lease(clock_offset)
    messages = []
    with lease.acquire_lease(run, {}, messages.append):
        assert not run.exists(LEASE_PATH)
    assert clock.elapsed == timeout > lease._REVALIDATION_SECONDS
    (message,) = messages
    assert "heartbeat of process 2" in message
    assert f"Waiting {timeout - lease._PROBE_SECONDS} s" in message


@pytest.mark.parametrize("clock_offset", CLOCK_OFFSETS)
@pytest.mark.parametrize("next_heartbeat", [2, 19])
def test_acquire_lease_rejects_a_live_lease(run, clock, write_lease, clock_offset, next_heartbeat):
    def send_heartbeat():
        assert run.list_files() == [LEASE_PATH], "a second lease would displace the holder"
        if clock.elapsed >= next_heartbeat:
            write_lease(clock_offset)

    write_lease(clock_offset)
    clock.on_sleep = send_heartbeat
    with (
        pytest.raises(SweepError, match="in use by process 2") as error,
        lease.acquire_lease(run, {}),
    ):
        pass
    assert (clock.elapsed, run.list_files()) == (next_heartbeat, [LEASE_PATH])
    assert " --" not in str(error.value)


def test_acquire_lease_stops_waiting_when_the_lease_is_released(run, clock, write_lease):
    write_lease()
    clock.on_sleep, messages = lambda: run.delete(LEASE_PATH), []
    with lease.acquire_lease(run, {}, messages.append):
        assert (clock.elapsed, messages) == (lease._POLL_SECONDS, [])


def test_acquire_lease_rejects_a_heartbeat_just_after_the_timeout(run, write_lease, monkeypatch):
    def beat_after_holder(self, beat=lease._Lease.write_heartbeat):
        write_lease()
        beat(self)

    write_lease()
    monkeypatch.setattr(lease._Lease, "write_heartbeat", beat_after_holder)
    with pytest.raises(SweepError, match="in use"), lease.acquire_lease(run, {}):
        pass
    assert run.list_files() == [LEASE_PATH]


def test_acquire_lease_does_not_wait_for_an_exited_local_process(run, clock, write_lease):
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        pass
    write_lease(is_local=True, pid=process.pid)
    with lease.acquire_lease(run, {}):
        assert clock.elapsed == 0


def test_acquire_lease_rejects_a_suspended_local_process(run, clock, write_lease):
    write_lease(is_local=True, clock_offset=-3600)
    with pytest.raises(SweepError, match="in use"), lease.acquire_lease(run, {}):
        pass
    assert clock.elapsed == 0


def test_acquire_lease_acquires_the_lease_of_a_reused_pid(run, write_lease):
    write_lease(is_local=True, born=psutil.Process().create_time() - 1)
    with lease.acquire_lease(run, {}):
        assert not run.exists(LEASE_PATH)


def test_lease_of_a_local_holder_stays_live_after_a_clock_change(run, clock, write_lease):
    clock.on_sleep = lambda: write_lease(is_local=True, born=psutil.Process().create_time() - 3600)
    clock.on_sleep()
    with pytest.raises(SweepError, match="in use"), lease.acquire_lease(run, {}):
        pass


@pytest.mark.parametrize("clock_offset", CLOCK_OFFSETS)
def test_status_reports_a_driver_only_while_its_heartbeat_continues(
    run, clock, write_lease, clock_offset
):
    write_lease(clock_offset)
    assert lease.find_active_lease(run) is None
    clock.on_sleep = lambda: write_lease(clock_offset)
    assert sweeps.status(run.address).driver.startswith("process 2 on ")


def test_acquire_lease_names_no_option_for_an_unwritable_run(tmp_path):
    (tmp_path / "file").touch()
    run = Directory.from_address(tmp_path / "file" / "run")
    with (
        pytest.raises(SweepError, match="cannot be written") as error,
        lease.acquire_lease(run, {}),
    ):
        pass
    assert " --" not in str(error.value)


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
def test_commands_report_waiting_for_the_lease(
    run, write_lease, synthetic_source, networks_file, tmp_path_factory
):
    recipe = {"image_size": 32, "epochs": 1}
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=[f"{networks_file}:tiny"], recipe=recipe
    )
    other_source = draw_image_directory(tmp_path_factory.mktemp("sources") / "other", seed=1)
    for command in (
        lambda view: sweeps.grid(sweep, run.address, view=view),
        lambda view: sweeps.evaluate(run.address, other_source, view=view),
        lambda view: sweeps.refit(run.address, view=view),
    ):
        write_lease()
        command(view := RecordingView())
        assert "The heartbeat of process 2" in view.notes[0]
