"""One command at a time in a run, on any storage, with no lock left behind by a crash.

The holder rewrites its lease file on every heartbeat. Another process treats it as live if it can
see the holder's process, or else if the file changes. That needs no synchronised clocks.
"""

import json
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from analysis.store.directory import Directory
from datasets_bd.system.atomic import PARTIAL_SUFFIX
from sweeps.errors import SweepError

LeaseRecord = dict[str, Any]

_LEASE_NAME_PATTERN = re.compile(r"[0-9a-f]{32}\.json")
_PARTIAL_PATH_PATTERN = re.compile(r"(.*/)?\.[0-9a-f]{32}" + re.escape(PARTIAL_SUFFIX))
_HEARTBEAT_SECONDS = 2
_POLL_SECONDS = 0.25
_PROBE_SECONDS = 6
"""How long to watch for a heartbeat before reporting that it has stopped."""
_REVALIDATION_SECONDS = 15
"""For this long after a heartbeat, the holder writes without checking for a takeover."""
_MIN_WAIT_SECONDS = 20
"""A takeover watches the lease for at least this long. It must exceed `_REVALIDATION_SECONDS`."""
_EXPIRY_SECONDS = 45
"""A lease expires after this long without a heartbeat."""


@contextmanager
def acquire_lease(
    run: Directory, running: Mapping[str, str], notify: Callable[[str], None] = lambda _: None
) -> Iterator[None]:
    """Acquire the run's lease, and publish the keys of `running` in it.

    A live holder raises `SweepError`. If its heartbeat has stopped, this waits for the lease to
    expire, and passes a message to `notify`. A holder that stalls can thus lose its lease. From
    then on, each of its writes to the run raises.
    """
    released = threading.Event()

    def send_heartbeats() -> None:
        while not released.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):  # the cells report a full disk better than this thread can
                lease.renew_lease()

    try:
        # A waiting process has no lease file, so it does not displace a holder that recovers.
        expired = _wait_for_expiry(run, notify)
        lease = _Lease(run, running)
        lease.write_heartbeat()
    except OSError as error:
        raise SweepError(
            f"{run} cannot be written: {error}. Check its path, permissions and free space."
        ) from error
    thread = threading.Thread(target=send_heartbeats, daemon=True)
    thread.start()
    try:
        has_predecessor = (run / "drivers").list_files() != [lease.name]
        # Each contender writes before it reads, so of any two at least one sees the other.
        for name, record in _read_leases(run):
            if name == lease.name:
                continue
            if record and record != expired.get(name) and not _has_exited(record):
                raise _make_in_use_error(run, record)
            (run / "drivers").delete(name)
        if has_predecessor:
            _delete_partial_files(run)
        with run.guard_writes(lease.check_write_allowed):
            yield
    finally:
        released.set()
        thread.join()
        (run / "drivers").delete(lease.name)


class _Lease:
    def __init__(self, run: Directory, running: Mapping[str, str]) -> None:
        self._run, self._running, process = run, running, psutil.Process()
        self.name = f"{uuid.uuid4().hex}.json"
        self._holder = {"host": socket.gethostname(), "processes": _get_pid_namespace_id()}
        self._holder |= {"pid": process.pid, "born": process.create_time()}
        self._lock, self._is_lost = threading.Lock(), False
        # Use the wall clock, because the monotonic clock stops while the machine is suspended.
        self._last_confirmed_time = time.time()

    def write_heartbeat(self) -> None:
        heartbeat = {"beat": time.time(), "running": list(self._running)}
        (self._run / "drivers").write(self.name, json.dumps(self._holder | heartbeat).encode())

    def renew_lease(self) -> None:
        """A process that takes over writes its own lease, and then deletes the expired one."""
        with self._lock:
            start_time = time.time()
            self._is_lost = self._is_lost or not (self._run / "drivers").exists(self.name)
            if self._is_lost:
                return
            self.write_heartbeat()
            if self._needs_revalidation():
                self._is_lost = bool(_read_claims(self._run).keys() - {self.name})
            self._last_confirmed_time = start_time

    def check_write_allowed(self, name: str) -> None:
        if name.startswith("drivers/"):
            return
        if self._needs_revalidation():
            self.renew_lease()
        if self._is_lost:
            raise SweepError(
                f"The lease on {self._run} expired while this command was stalled, and another "
                "process acquired it. This command has stopped writing. Run it again once that "
                "process has finished."
            )

    def _needs_revalidation(self) -> bool:
        return not 0 <= time.time() - self._last_confirmed_time < _REVALIDATION_SECONDS


def _delete_partial_files(run: Directory) -> None:
    """Delete what a killed holder was writing. A report can be written without the lease."""
    for name in run.list_files():
        if _PARTIAL_PATH_PATTERN.fullmatch(name) and not name.startswith("report/"):
            run.delete(name)


def find_active_lease(run: Directory) -> LeaseRecord | None:
    """The lease of the command that is working in the run. This can block for `_PROBE_SECONDS`."""
    return _wait_for_heartbeat(run, _read_claims(run), _PROBE_SECONDS)


def list_damaged_leases(run: Directory) -> list[str]:
    return [f"{run}/drivers/{name}" for name, lease in _read_leases(run) if lease is None]


def _wait_for_expiry(run: Directory, notify: Callable[[str], None]) -> dict[str, LeaseRecord]:
    """Return the run's leases by file name once they have expired. Raise if one is live."""
    claims = _read_claims(run)
    if not claims:
        return {}
    latest = max(claims.values(), key=lambda record: record["beat"])
    # The timestamp is from another clock, so it only selects a timeout within the safe range.
    age = max(0, time.time() - latest["beat"])
    remaining = max(_MIN_WAIT_SECONDS, _EXPIRY_SECONDS - age) - _PROBE_SECONDS
    live = _wait_for_heartbeat(run, claims, _PROBE_SECONDS)
    if not live and _read_claims(run):
        notify(
            f"The heartbeat of process {latest['pid']} on {latest['host']} has stopped. "
            f"Waiting {remaining:.0f} s for its lease on {run} to expire."
        )
        live = _wait_for_heartbeat(run, claims, remaining)
    if live:
        raise _make_in_use_error(run, live)
    return claims


def _wait_for_heartbeat(
    run: Directory, initial: Mapping[str, LeaseRecord], timeout: float
) -> LeaseRecord | None:
    """Return a lease whose process is running on this machine, or that differs from `initial`.

    Return None after `timeout` seconds, or as soon as the run has no lease.
    """
    deadline = time.monotonic() + timeout
    while claims := _read_claims(run):
        for name, record in claims.items():
            if record != initial.get(name) or _is_running(record):
                return record
        if time.monotonic() >= deadline:
            break
        time.sleep(_POLL_SECONDS)
    return None


def _make_in_use_error(run: Directory, record: LeaseRecord) -> SweepError:
    return SweepError(
        f"{run} is in use by process {record['pid']} on {record['host']}. "
        "Wait for that process to finish, or stop it."
    )


def _read_claims(run: Directory) -> dict[str, LeaseRecord]:
    """The leases that may be live, by file name."""
    return {
        name: record for name, record in _read_leases(run) if record and not _has_exited(record)
    }


def _read_leases(run: Directory) -> Iterator[tuple[str, LeaseRecord | None]]:
    """Yield each lease's file name and content, or None if damaged. Heartbeats write atomically."""
    for name in filter(_LEASE_NAME_PATTERN.fullmatch, (run / "drivers").list_files()):
        with suppress(FileNotFoundError):
            data = (run / "drivers").read(name)
            try:
                yield name, json.loads(data)
            except ValueError:
                yield name, None


def _is_running(record: LeaseRecord) -> bool:
    """Whether the holder's process is visible from here, even if it is suspended.

    False does not prove an exit: the start time differs after pid reuse, but also after the system
    clock is set.
    """
    with suppress(psutil.Error):
        return _is_local(record) and psutil.Process(record["pid"]).create_time() == record["born"]
    return False


def _has_exited(record: LeaseRecord) -> bool:
    """Whether the holder's process is known to have exited."""
    try:
        return _is_local(record) and psutil.Process(record["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _is_local(record: LeaseRecord) -> bool:
    return (record["host"], record.get("processes")) == (
        socket.gethostname(),
        _get_pid_namespace_id(),
    )


def _get_pid_namespace_id() -> str:
    """Return an id that distinguishes containers and hosts with the same hostname."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot_id} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:  # not Linux
        return ""
