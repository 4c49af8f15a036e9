import shutil

import pytest

from analysis.store.directory import Directory
from analysis.store.schemas import SCHEMAS
from analysis.store.tables import read_table
from tests.analysis.synthetic import downgrade_to_format_1
from tests.sweeps.helpers import STORED_DIRECTORY


@pytest.mark.parametrize("version", [1, 2, 3])
def test_runs_before_format_4_are_multiclass(version, tmp_path):
    shutil.unpack_archive(STORED_DIRECTORY / f"format-{version}.zip", tmp_path)
    tables = {name: read_table(Directory.from_address(tmp_path / "run"), name) for name in SCHEMAS}
    assert all(tables[name].schema == schema for name, schema in SCHEMAS.items())
    for name in ("results", "partitions", "evaluations", "calibrations"):
        assert tables[name]["task"].to_pylist() == ["multiclass"] * len(tables[name])
    assert tables["results"]["thresholds"].to_pylist() == [None]


def test_migration_gives_a_failed_cell_no_task(run, tmp_path):
    partitions = run.add_dataset()
    run.add_cells(partitions, "custom", 0.7)
    run.add_cells(partitions, "resnet18:frozen", 0, status="failed", classes=None)
    directory = Directory.from_address(downgrade_to_format_1(run.write(tmp_path)))
    assert read_table(directory, "results")["task"].to_pylist() == ["multiclass", None]
