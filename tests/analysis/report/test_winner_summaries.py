"""`bdsweep status` and repeated commands reuse the summaries that the report computed."""

import subprocess
import sys

import pytest

from analysis import load, write_report
from analysis.report import write
from analysis.store.directory import Directory
from analysis.winner_warnings import summarize_winners


@pytest.fixture
def reported_run(run, tmp_path, monkeypatch):
    monkeypatch.setattr(write, "_render_report", lambda _: {"index.html": b""})
    run.add_cells(run.add_dataset(), "custom", 0.7)
    write_report([run.write(tmp_path)])
    return Directory.from_address(tmp_path)


def test_read_winner_summaries_imports_no_heavy_library_if_the_report_is_current(reported_run):
    script = (
        "import sys; from analysis.report.write import Directory, read_winner_summaries;"
        "print(read_winner_summaries(Directory(sys.argv[1])));"
        "assert not {'matplotlib', 'pandas', 'scipy'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, str(reported_run)], text=True)
    assert "It has test accuracy" in output
    assert output == f"{summarize_winners(load(reported_run.address))}\n"


def test_read_winner_summaries_ignores_a_stale_report(reported_run, run, tmp_path):
    run.add_cells(run.add_dataset("other"), "custom", 1)
    run.write(tmp_path)
    assert "100.0%" in write.read_winner_summaries(reported_run)["other"][0]


def test_read_winner_summaries_ignores_a_report_of_merged_runs(reported_run, run, tmp_path):
    expected = write.read_winner_summaries(reported_run)
    run.add_cells(run.add_dataset("other"), "custom", 1)
    write_report([tmp_path, run.write(tmp_path / "second")])
    assert write.read_winner_summaries(reported_run) == expected


def test_read_winner_summaries_works_if_the_report_path_is_a_file(run, tmp_path):
    run.add_cells(run.add_dataset(), "custom", 1)
    (run.write(tmp_path) / "report").write_text("notes")
    assert "100.0%" in write.read_winner_summaries(Directory.from_address(tmp_path))["leaves"][0]
