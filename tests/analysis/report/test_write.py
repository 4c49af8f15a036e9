import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from analysis import RunError, write_report
from analysis.report.manifest import MANIFEST_FILE
from tests.analysis.synthetic import SyntheticRun

pytestmark = pytest.mark.slow


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


def run_script(script, cwd):
    """Run `script`, which has no ``__main__`` guard, and return the words that it prints."""
    (cwd / "script.py").write_text(script)
    return subprocess.check_output([sys.executable, "script.py"], cwd=cwd, text=True).split()


def test_write_report_names_every_figure_and_table_in_each_format(report_directory):
    files = {path.relative_to(report_directory).as_posix() for path in report_directory.glob("*/*")}
    page = (report_directory / "index.html").read_text(encoding="utf-8")
    assert set(re.findall(r'data-file="((?:figures|tables)/[^"]+)"', page)) == files
    for topic in (
        "six-panels",
        "curves",
        "confusion",
        "class-f1",
        "samples",
        "failures",
        "calibration",
        "pareto",
        "fractions",
        "search",
        "settings",
    ):
        assert any(name.endswith(f"{topic}.pdf") for name in files), topic
    assert (report_directory / "figures/overview-accuracy.png").read_bytes().startswith(b"\x89PNG")


def test_write_report_skips_a_moved_and_unchanged_report(report_directory, tmp_path):
    shutil.copytree(report_directory.parent, tmp_path / "moved")
    before = get_modification_times(tmp_path / "moved")
    script = "import sys, analysis; analysis.write_report(['moved']); print(*sys.modules)"
    assert not {"matplotlib", "pandas", "scipy", "sklearn"} & set(run_script(script, tmp_path))
    assert get_modification_times(tmp_path / "moved") == before


def test_write_report_neither_reruns_the_script_nor_imports_torch_or_ray(run, tmp_path):
    run.add_cells(run.add_dataset(images=30), "custom", 0.7)
    run.write(tmp_path / "run")
    script = (
        "import sys, analysis; print('once'); analysis.write_report(['run']); print(*sys.modules)"
    )
    printed = run_script(script, tmp_path)
    assert printed.count("once") == 1
    assert not {"torch", "ray"} & set(printed)
    assert (tmp_path / "run/report/figures/overview-six-panels.pdf").exists()


@pytest.mark.parametrize("status", ["failed", "missing"])
def test_write_report_handles_a_run_without_a_finished_cell(run, tmp_path, status):
    run.add_cells(run.add_dataset(), "custom", 0, status=status)
    page = Path(write_report([run.write(tmp_path)])).read_text(encoding="utf-8")
    assert f"1 cell {status}" in page
    assert "No cell has finished." in page


def test_write_report_handles_a_run_with_only_a_plan(run, tmp_path):
    run.add_cells(run.add_dataset(), "custom", 0, status="missing")
    for path in run.write(tmp_path).iterdir():
        if path.name != "plan.arrow":
            path.unlink()
    assert "1 cell missing" in Path(write_report([tmp_path])).read_text(encoding="utf-8")


def test_write_report_removes_only_its_own_stale_files(report_directory, tmp_path):
    out = Path(shutil.copytree(report_directory, tmp_path / "out"))
    user_files = [out / "notes.txt", out / "figures/mine.png", tmp_path / "outside.txt"]
    for path in user_files:
        path.write_text("mine")
    manifest = json.loads((out / MANIFEST_FILE).read_text())
    manifest["files"].append("../outside.txt")
    (out / MANIFEST_FILE).write_text(json.dumps(manifest))
    write_report([SyntheticRun().write(tmp_path / "empty")], out)
    assert set(get_modification_times(out)) == {
        *user_files[:2],
        out / "index.html",
        out / MANIFEST_FILE,
    }
    assert user_files[2].exists()


DAMAGE = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:60]),
    "garbage": lambda path: path.write_bytes(b"\xff[]"),
}
TABLE = "tables/overview-datasets.csv"


@pytest.mark.parametrize(
    ("damage", "names"),
    [
        *((damage, [name]) for damage in DAMAGE for name in (MANIFEST_FILE, "index.html", TABLE)),
        *((damage, [MANIFEST_FILE, TABLE]) for damage in DAMAGE),
        *((damage, [MANIFEST_FILE, "index.html", TABLE]) for damage in list(DAMAGE)[:3]),
    ],
)
def test_write_report_repairs_damaged_files(run, tmp_path, damage, names):
    run.add_cells(run.add_dataset(images=30), "custom", 0, status="missing")
    out = Path(write_report([run.write(tmp_path)])).parent
    (out / "tables/mine.csv").write_text("mine")
    before = {path: path.read_bytes() for path in get_modification_times(out)}
    for name in names:
        DAMAGE[damage](out / name)
    write_report([tmp_path])
    assert {path: path.read_bytes() for path in get_modification_times(out)} == before


@pytest.mark.parametrize("attribute", [b"data-file=", b"href="], ids=["current", "0.2.0"])
def test_write_report_replaces_a_stale_report_without_a_manifest(
    report_directory, tmp_path, attribute
):
    out = Path(shutil.copytree(report_directory, tmp_path / "out"))
    page = out / "index.html"
    page.write_bytes(page.read_bytes().replace(b"data-file=", attribute))
    (out / MANIFEST_FILE).unlink()
    write_report([SyntheticRun().write(tmp_path / "empty")], out)
    assert set(get_modification_times(out)) == {out / "index.html", out / MANIFEST_FILE}


def test_write_report_keeps_a_user_file_if_the_manifest_is_damaged(run, tmp_path):
    out = Path(write_report([run.write(tmp_path)])).parent
    (out / MANIFEST_FILE).write_text("{")
    (out / "tables").mkdir()
    (out / TABLE).write_text("mine")
    run.add_cells(run.add_dataset(images=30), "custom", 0, status="missing")
    with pytest.raises(RunError, match="not from a bdsweep report"):
        write_report([run.write(tmp_path)])
    assert (out / TABLE).read_text() == "mine"


@pytest.mark.parametrize(
    ("out", "message"), [("site", "not from a bdsweep report"), ("site/index.html", "Cannot make")]
)
def test_write_report_does_not_overwrite_an_unrelated_page(run, tmp_path, out, message):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("mine")
    with pytest.raises(RunError, match=message):
        write_report([run.write(tmp_path / "run")], tmp_path / out)
    assert (tmp_path / "site/index.html").read_text() == "mine"


def test_write_report_writes_nothing_in_a_directory_that_is_not_a_run(tmp_path):
    with pytest.raises(RunError, match="is not a run"):
        write_report([tmp_path])
    assert not list(tmp_path.iterdir())
