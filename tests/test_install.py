import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()


@pytest.fixture
def run_make(tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    return lambda *arguments: subprocess.run(
        ["make", "UV=", *arguments], cwd=tmp_path, capture_output=True, text=True
    )


def test_requires_python_accepts_only_the_pinned_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    accepted = SpecifierSet(project["requires-python"]).filter(f"3.{n}" for n in range(9, 30))
    assert list(accepted) == [VERSION]


@pytest.mark.parametrize("interpreter", ["no-such-python", "echo Python 3.99.0"])
def test_make_names_the_python_to_install(run_make, tmp_path, interpreter):
    refused = run_make("demo", f"PYTHON={interpreter}")
    assert refused.returncode != 0
    assert refused.stderr.startswith(f"Install Python {VERSION}, or uv")
    assert not (tmp_path / ".venv").exists()


def test_make_replaces_an_environment_of_another_python(run_make, tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("bin/pip", "installed"):
        (tmp_path / ".venv" / name).touch()
    assert f"python{VERSION} -m venv --clear .venv" in run_make("--dry-run", "demo").stdout
