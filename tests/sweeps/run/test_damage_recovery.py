"""Damage each kind of file in a run: readers name the file, and the same command repairs it."""

import shutil

import pytest

import analysis
import sweeps
from analysis.store.tables import SCHEMAS
from tests.sweeps.helpers import RecordingView, read_probabilities, read_table_rows
from tests.sweeps.synthetic_data import build_sweep, write_dataset
from trainables.specs.events import Started

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]

CELL_FILES = ["done.json", "weights.safetensors", "predictions.safetensors"]
DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "garbage": lambda path: path.write_bytes(b"\xff\x00 not it" * 99),
    "deleted": lambda path: path.unlink(),
}


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("damage")


@pytest.fixture
def finished_search(template_directory, tmp_path):
    """A copy of a finished search, and a function that reruns it and returns the trained cells."""
    source = template_directory / "photos"

    def run_search(run=tmp_path / "run"):
        view = RecordingView()
        sweeps.tune(build_sweep(source, search={"trials": 2}), run, view=view)
        return [event.cell for event in view.get_events(Started)]

    if not source.exists():
        write_dataset(source)
        run_search(template_directory / "run")
    return shutil.copytree(template_directory / "run", tmp_path / "run"), run_search


def read_all_tables(run):
    varying_columns = dict.fromkeys(["train_seconds", "sharing"])
    return {
        name: sorted(str(row | varying_columns) for row in read_table_rows(run, name))
        for name in SCHEMAS
    }


def assert_errors_name_file(name, run):
    for read in (sweeps.load_model, sweeps.status, lambda run: analysis.load(run).scores()):
        try:
            read(run)
        except ValueError as error:
            assert name in str(error)  # noqa: PT017 (a reader that needs no such file may succeed)


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize(
    "name", [*(f"{table}.arrow" for table in SCHEMAS), "optuna.log", "backup/samples.arrow"]
)
def test_tune_repairs_a_table_or_journal_without_training(finished_search, name, how):
    run, run_search = finished_search
    before, size = read_all_tables(run), (run / name).stat().st_size
    DAMAGE[how](run / name)
    assert_errors_name_file(name, run)
    assert run_search() == []
    assert read_all_tables(run) == before
    assert (run / name).stat().st_size > size / 2


@pytest.mark.parametrize(
    ("name", "how"), [*((name, how) for name in CELL_FILES for how in DAMAGE), ("", "deleted")]
)
def test_tune_retrains_only_the_damaged_cell(finished_search, name, how):
    run, run_search = finished_search
    before, cell = read_probabilities(run), analysis.load(run).recommendation().winner.row["cell"]
    DAMAGE[how](run / "cells" / cell / name) if name else shutil.rmtree(run / "cells" / cell)
    (damaged,) = [
        cell_status for cell_status in sweeps.status(run).cells if cell_status.state == "damaged"
    ]
    assert f"{cell}/{name}" in damaged.detail
    if name != "predictions.safetensors":
        with pytest.raises(ValueError, match=f"{cell}/{name}.* is damaged or missing"):
            sweeps.load_model(run)
    assert run_search() == [cell]
    assert read_probabilities(run) == before
    assert sweeps.load_model(run).image_size == 32


def test_load_model_rejects_partly_zeroed_weights(finished_search):
    run, _ = finished_search
    for path in run.glob("cells/*/weights.safetensors"):
        path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    with pytest.raises(ValueError, match=r"weights\.safetensors is damaged"):
        sweeps.load_model(run)


def test_status_detects_damaged_weights_under_keep_best(synthetic_source, tmp_path):
    sweeps.grid(build_sweep(synthetic_source, keep="best"), tmp_path, view=sweeps.View())
    DAMAGE["truncated"](next(tmp_path.glob("cells/*/weights.safetensors")))
    assert [cell.state for cell in sweeps.status(tmp_path).cells] == ["damaged"]
    sweeps.grid(build_sweep(synthetic_source, keep="best"), tmp_path, view=sweeps.View())
    assert sweeps.load_model(tmp_path).image_size == 32


def test_status_names_a_damaged_lease_and_tune_deletes_it(finished_search):
    run, run_search = finished_search
    (record := run / "drivers" / f"{32 * 'a'}.json").write_text("")
    assert str(record) in sweeps.status(run).notes[0]
    assert (run_search(), record.exists()) == ([], False)


@pytest.mark.parametrize("name", ["results.arrow", "optuna.log"])
def test_tune_rejects_a_directory_with_a_conflicting_user_file(finished_search, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(sweeps.SweepError, match=f"{name} is not from a bdsweep run"):
        finished_search[1](tmp_path)
    assert (tmp_path / name).read_text() == "mine"
