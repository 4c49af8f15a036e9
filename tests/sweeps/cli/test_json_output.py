"""`--json`: the mechanism, and each command's object against the manual."""

import json
import math
import re
import shlex
import signal
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import analysis
import datasets_bd
import sweeps
from sweeps.cli import app
from sweeps.cli.json_output import JsonCommand, set_json_result
from tests.datasets_bd.builtin.test_mendeley import server  # noqa: F401
from tests.sweeps.helpers import read_table_rows, run_cli
from tests.sweeps.synthetic_data import NETWORKS_FILE, build_sweep, write_dataset, write_image
from tests.sweeps.test_advice import COMMANDS

DOCS = Path(__file__).parents[3] / "docs"
TINY = f"{NETWORKS_FILE}:tiny"
TRAINING = "--dataset images --image-size 32 --epochs 2 --threads 1"
ARGUMENTS = {
    "demo": "",
    "best": "--dataset images --model resnet18 --sweep best.toml --threads 1",
    "grid": f"{TRAINING} --model {TINY} --out run",
    "grid --dry-run": f"{TRAINING} --model {TINY} --seeds 2 --out run",
    "tune": f"{TINY} {TRAINING} --trials 3 --set learning_rate=1e-9",
    "status": "run",
    "report": "run",
    "calibrate": "run --class green --min-recall 0.5",
    "evaluate": "run external",
    "distill": f"run --student {TINY} --epochs 1 --threads 1",
    "refit": "run --threads 1",
    "predict": "run external",
    "export": "run --out model.onnx",
    "doctor": "",
    "data add": "colours images",
    "data fetch": "footpath",
    "data list": "",
    "data show": "images",
    "data check": "external --model resnet18 --image-size 32",
    "data correct": "images --undo",
    "data remove": "stored",
}


def parse_response(text):
    def reject_constant(name):
        pytest.fail(f"{name} is not JSON")

    assert text.count("\n") == 1, text
    response = json.loads(text, parse_constant=reject_constant)
    assert list(response) == ["command", "exit_status", "result", "error"]
    return response


def invoke_command(command_line, cli=app):
    result = CliRunner().invoke(cli, [*shlex.split(command_line), "--json"])
    response = parse_response(result.stdout)
    assert response["exit_status"] == result.exit_code or response["error"]
    return response


def read_documented_keys():
    """By command, a tree of the keys in the tables under the headings that name it."""
    trees = defaultdict(dict)
    for page in DOCS.glob("*.md"):
        for heading, body in re.findall(
            r"^#+ ([^\n]*)(.*?)(?=^#|\Z)", page.read_text(), re.M | re.S
        ):
            paths = re.findall("`(.*?)`", " ".join(re.findall(r"^\|(.*?)\|", body, re.M)))
            for command in re.findall(r"`([^`]*) --json`", heading):
                for path in paths:
                    node = trees[command]
                    for key in path.replace("[]", "").split("."):
                        node = node.setdefault(key, {})
    return dict(trees)


def assert_keys_match(value, documented, path="result"):
    if isinstance(value, list):
        for item in value:
            assert_keys_match(item, documented, f"{path}[]")
    elif documented and value is not None:
        assert value.keys() == documented.keys(), path
        for key, item in value.items():
            assert_keys_match(item, documented[key], f"{path}.{key}")


@pytest.fixture
def project(tmp_path, monkeypatch, without_ray):
    """A working directory with two sources, a stored dataset and a finished run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    datasets_bd.add("stored", [write_dataset(tmp_path / "other", (5, 5))])
    for index in range(24):  # the first image is mislabelled
        name = f"{('red', 'green')[index % 2]}/{index}.png"
        write_image(tmp_path / "external", name, index % 2 if index else 1, 5000 + index)
    sweeps.grid(
        build_sweep(write_dataset(tmp_path / "images", (40, 40))), "run", view=sweeps.View()
    )
    return tmp_path


@pytest.mark.parametrize("name", COMMANDS)
def test_command_has_json_option_and_reports_usage_errors(name):
    assert name in ARGUMENTS, "add an example invocation to ARGUMENTS"
    assert invoke_command(f"{name} --xyzzy") == {
        "command": name,
        "exit_status": 2,
        "result": None,
        "error": {"type": "usage", "message": "No such option: --xyzzy"},
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ARGUMENTS)
def test_result_has_the_documented_keys(name, project, monkeypatch, server):  # noqa: F811
    (project / "best.toml").write_text("[recipe]\nimage_size = 32\n")
    monkeypatch.setattr("sweeps.policies.best.policy.LARGER_SIZES", ())
    monkeypatch.setattr("sweeps.policies.best.policy._FINETUNE_EPOCHS", (1,))
    monkeypatch.setattr(datasets_bd, "draw_demo", lambda *_, **__: [])
    monkeypatch.setattr("sweeps.commands.demo.load_sweep", lambda **_: build_sweep("images"))
    fetch_from_mock = partial(datasets_bd.fetch_dataset, image_size=8, api=server.url)
    monkeypatch.setattr(datasets_bd, "fetch_dataset", fetch_from_mock)

    response = invoke_command(f"{name} {ARGUMENTS[name]}")

    assert response["error"] is None
    assert response["command"] == name.removesuffix(" --dry-run")
    assert response["result"], "the command does not call set_json_result"
    assert_keys_match(response["result"], read_documented_keys()[name])


def test_manual_documents_no_other_command():
    assert read_documented_keys().keys() == ARGUMENTS.keys()


@pytest.mark.parametrize("value", [{"a": [{}]}, {"a": [{"b": 1, "c": 2}]}, {"a": None, "b": 1}])
def test_key_comparison_rejects_missing_and_undocumented_keys(value):
    with pytest.raises(AssertionError):
        assert_keys_match(value, {"a": {"b": {}}})


def test_grid_with_a_failed_cell_has_a_result_that_matches_the_run(project, monkeypatch):
    monkeypatch.setenv("MARKER_DIRECTORY", str(project))
    models = f"--model {TINY} --model {NETWORKS_FILE}:broken"
    response = invoke_command(f"grid {TRAINING} {models} --seeds 2 --out second")
    assert (response["exit_status"], response["error"]) == (1, None)
    cells, (ranking,) = response["result"]["cells"], response["result"]["rankings"]
    assert {(c["cell"], c["status"], c["test_accuracy"]) for c in cells} == {
        (row["cell"], row["status"], row["test_accuracy"])
        for row in read_table_rows("second", "results")
    }
    assert {cell["settings"]["epochs"] for cell in cells} == {2}
    accuracies = [cell["test_accuracy"] for cell in cells if cell["status"] == "done"]
    assert ranking["models"][0]["score"]["estimate"] == pytest.approx(np.mean(accuracies))
    assert ranking["winner"] == analysis.load("second").recommendation().winner.name


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(), values, max_size=3),
    max_leaves=6,
)


def print_as_result(value):
    cli = typer.Typer()
    cli.command(cls=JsonCommand)(lambda: set_json_result({"value": value}))
    return invoke_command("", cli)["result"]["value"]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(JSON_VALUES)
def test_result_round_trips_with_null_for_non_finite_numbers(value):
    assert print_as_result(value) == json.loads(json.dumps(value), parse_constant=lambda _: None)


def test_result_converts_numpy_values_and_paths():
    values = (np.float32("nan"), np.int64(3), np.array([[0.5, math.inf]]), np.True_, Path("a"))
    assert print_as_result(values) == [None, 3, [[0.5, None]], True, "a"]


SCRIPT = """
import atexit, os, subprocess, sys, time
from sweeps import cli
from sweeps.cli.json_output import JsonCommand, set_json_result

@cli.app.command(cls=JsonCommand)
def sample(outcome: str):
    print("from Python")
    os.write(1, b"from a native library")
    subprocess.run(["echo", "from a child"])
    atexit.register(print, "from an exit handler")
    if outcome == "system":
        open("/no/such/file")
    if outcome == "internal":
        raise KeyError("unexpected")
    if outcome.isdigit():
        os.kill(os.getpid(), int(outcome))
        time.sleep(60)
    set_json_result({"name": "নীল"})

cli.main()
"""


@pytest.mark.parametrize(
    ("outcome", "exit_status", "error_type"),
    [
        ("success", 0, None),
        ("system", 1, "system"),
        ("internal", 1, "internal"),
        (str(signal.SIGTERM.value), 130, "interrupted"),
    ],
)
def test_stdout_has_one_object_however_the_process_ends(outcome, exit_status, error_type):
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, "sample", outcome, "--json"], capture_output=True, text=True
    )
    response = parse_response(process.stdout)
    assert process.returncode == response["exit_status"] == exit_status
    assert (response["error"] or {}).get("type") == error_type
    assert response["result"] == (None if error_type else {"name": "নীল"})
    for source in ("Python", "a native library", "a child", "an exit handler"):
        assert f"from {source}" in process.stderr


def test_invalid_input_has_the_same_message_and_exit_status_as_without_json(tmp_path):
    plain, scripted = (run_cli("status", tmp_path, *options) for options in ([], ["--json"]))
    error = parse_response(scripted.stdout)["error"]
    assert plain.returncode == scripted.returncode == 2
    assert error["type"] == "input"
    assert plain.stderr == scripted.stderr == f"Error: {error['message']}\n"
