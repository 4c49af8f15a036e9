"""Commands show the majority-class baseline, and the report's warnings about the winner."""

import pytest
from typer.testing import CliRunner

import analysis
import sweeps
from analysis.winner_warnings import list_winner_warnings
from sweeps.cli import app
from tests.sweeps.synthetic_data import write_dataset

pytestmark = pytest.mark.usefixtures("without_ray")

CONSTANT_NETWORK = """
import torch

class Constant(torch.nn.Linear):
    def forward(self, images):
        logits = torch.tensor([0.0, 1.0]).expand(len(images), 2)
        return logits + 0 * self.bias

def build(num_classes):
    return Constant(1, num_classes)
"""


@pytest.mark.parametrize(
    "command", [["grid", "--model"], ["grid", "--folds", "3", "--model"], ["tune", "--trials", "1"]]
)
def test_constant_winner_is_reported_as_no_better_than_baseline(tmp_path, command):
    source, run = write_dataset(tmp_path / "skewed", (60, 20)), tmp_path / "run"
    (tmp_path / "net.py").write_text(CONSTANT_NETWORK)
    arguments = [*command, f"{tmp_path}/net.py:build", "--dataset", str(source), "--out", str(run)]
    trained = CliRunner().invoke(app, [*arguments, "--image-size", "32", "--epochs", "1"])
    assert trained.exit_code == 0, trained.output
    assert "Majority-class baseline: skewed" in trained.stderr
    (row,) = [line for line in trained.stdout.splitlines() if line.startswith("majority-class")]
    assert row.split()[-2:] == ["/", "75.0"]

    loaded = analysis.load(run)
    warnings = list_winner_warnings(loaded, loaded.comparisons[0])
    assert "The winner does not beat the majority-class baseline (75.0%)." in warnings
    status_output = CliRunner().invoke(app, ["status", str(run)]).stdout
    for output in (trained.stdout, status_output, sweeps.status(run)._repr_html_()):
        assert "(majority-class baseline 75.0%)" in output
        assert all(warning in output for warning in warnings)
