from collections import namedtuple
from importlib.metadata import version

import pytest

import sweeps
from tests.sweeps.helpers import run_cli

pytestmark = pytest.mark.slow


def test_doctor_prints_diagnostics_for_a_bug_report(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    process = run_cli("doctor")
    assert process.returncode == ("To fix" in process.stdout), process.stderr
    for expected in (
        f"torch {version('torch')}",
        "on cpu",
        f"vgg16 not downloaded, in {tmp_path}",
    ):
        assert expected in process.stdout
    assert not (tmp_path / "home").exists()


def test_doctor_reports_a_full_disk(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(5))
    assert any("set BDSWEEP_HOME" in problem for problem in sweeps.doctor().problems)
