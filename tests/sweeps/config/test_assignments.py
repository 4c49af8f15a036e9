import json

import pytest
from typer.testing import CliRunner

import sweeps
from sweeps.cli import app
from sweeps.config.assignments import apply_assignments
from tests.sweeps.helpers import read_table_rows
from tests.sweeps.synthetic_data import NETWORKS_FILE


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("learning-rate=1e-3", {"learning_rate": 0.001}),
        ("jitter=.2", {"jitter": 0.2}),
        ("flip=True,false", {"flip": [True, False]}),
        ("optimizer=[sgd, 'adam']", {"optimizer": ["sgd", "adam"]}),
    ],
)
def test_apply_assignments_parses_unquoted_values(text, expected):
    assert apply_assignments({"epochs": None}, [text]) == expected


@pytest.mark.usefixtures("without_ray")
def test_set_option_makes_a_list_an_axis_of_the_grid(synthetic_source, tmp_path):
    arguments = ["grid", "--dataset", synthetic_source, "--out", tmp_path]
    arguments += ["--model", f"{NETWORKS_FILE}:tiny"]
    arguments += ["--set", "image_size=32", "--set", "epochs=1", "--set", "rotation=0,15"]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    settings = [json.loads(row["settings"]) for row in read_table_rows(tmp_path, "results")]
    assert [(cell["epochs"], cell["rotation"]) for cell in settings] == [(1, 0), (1, 15)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("grid --set rotaton=5", "Did you mean 'rotation'"),
        ("grid --set rotation", "is not KEY=VALUE"),
        ("grid --set rotation=5,", "is not KEY=VALUE"),
        ("grid --set rotation=much", "rotation is 'much'"),
        ("grid --epochs 2 --set epochs=3", "epochs is given twice"),
        ("tune custom --dataset x --set rotation=0,5", "tune takes one value of rotation"),
    ],
)
def test_set_option_rejects_invalid_settings(words, message):
    with pytest.raises(sweeps.SweepError, match=message):
        CliRunner().invoke(app, words.split(), catch_exceptions=False)
