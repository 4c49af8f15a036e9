"""Behaviour that is specific to macOS and Windows, simulated on Linux."""

from pathlib import Path

import pytest

from datasets_bd.system.atomic import write_atomically
from sweeps.execution.ray_session import get_socket_directory
from sweeps.planning.machines import detect_local_machine
from sweeps.run import lease
from trainables.devices import device
from trainables.devices.cpu import allocator

LONG_TEMP_DIRECTORY = "/var/folders/zz/zyxvpxvq6csfxvn_n0000000000000/T"


@pytest.mark.parametrize(
    ("system", "temp_directory", "expected"),
    [
        ("darwin", LONG_TEMP_DIRECTORY, "/tmp"),
        ("win32", LONG_TEMP_DIRECTORY, LONG_TEMP_DIRECTORY),
        ("linux", "/scratch", "/scratch"),
    ],
)
def test_get_socket_directory_is_short_on_platforms_with_unix_sockets(
    monkeypatch, system, temp_directory, expected
):
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", system)
        patch.setattr("tempfile.tempdir", temp_directory)
        actual = get_socket_directory()
    assert actual == expected


def test_atomic_write_on_windows_waits_for_a_reader_to_close_the_file(monkeypatch, tmp_path):
    errors, rename = [PermissionError()] * 2, Path.replace

    def replace_like_windows(self, target):
        if errors:
            raise errors.pop()
        rename(self, target)

    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        patch.setattr(Path, "replace", replace_like_windows)
        with write_atomically(tmp_path / "file") as partial:
            partial.write_text("new")
    assert (tmp_path / "file").read_text() == "new"


def test_machine_detection_needs_neither_proc_nor_glibc(monkeypatch, tmp_path):
    for module in ("sweeps.planning.machines", "sweeps.run.lease", "trainables.devices.device"):
        monkeypatch.setattr(f"{module}.Path", lambda *_: tmp_path / "absent")
    monkeypatch.setattr("platform.libc_ver", lambda: ("", ""))
    assert (detect_local_machine().cpu_count > 0, lease._get_pid_namespace_id()) == (True, "")
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "darwin")
        actual = allocator._load_glibc.__wrapped__(), device._read_cpu_info.__wrapped__()
    assert actual == (None, {})
