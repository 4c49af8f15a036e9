"""The examples of docs/architecture.md work when each is saved as one file."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.sweeps.helpers import read_table_rows, run_cli

ROOT = Path(__file__).parents[1]


@pytest.mark.ray
def test_grid_uses_the_example_model_layout_and_figure(synthetic_source, tmp_path):
    checkout, source, run = (tmp_path / name for name in ("checkout", "sidecars", "run"))
    for package in ("analysis", "datasets_bd", "sweeps", "trainables"):
        shutil.copytree(ROOT / package, checkout / package)
    manual = (ROOT / "docs/architecture.md").read_text()
    examples = dict(re.findall(r"```python\n# (\S+\.py)\n(.*?)```", manual, re.S))
    assert len(examples) == 3
    for path, code in examples.items():
        (checkout / path).write_text(code)
    source.mkdir()
    for image in synthetic_source.rglob("*.png"):
        shutil.copy(image, source)
        (source / image.name).with_suffix(".label").write_text(f"{image.parent.name}\n")

    arguments = ["--dataset", source, "--model", "custom-small", "--image-size", 32, "--epochs", 1]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    process = run_cli("grid", *arguments, "--out", run, cwd=checkout, env=environment)
    assert process.returncode == 0, process.stderr
    assert "Winner on sidecars: custom-small\n" in process.stdout
    (result,) = read_table_rows(run, "results")
    assert set(result["classes"]) == {path.name for path in (synthetic_source / "train").iterdir()}
    assert result["parameters"] == 16 * (3 * 9 + 1) + 3 * (16 + 1)
    assert list((run / "report").rglob("*confidence.png"))
