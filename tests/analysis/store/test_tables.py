import subprocess
import sys

import pytest

from analysis.errors import DamagedTableError
from analysis.store.directory import Directory
from analysis.store.schemas import SCHEMAS, TABLE_KEYS
from analysis.store.tables import read_table
from tests.analysis.synthetic import downgrade_to_format_1

SCORES = ["val_accuracy", "val_macro_f1", "val_balanced_accuracy", "val_log_loss"]


def test_read_table_migrates_format_1_without_modifying_files(run, tmp_path):
    run.add_cells(run.add_dataset(folds=3), "custom", 0.7, seeds=2)
    directory = Directory.from_address(run.write(tmp_path))
    expected = read_table(directory, "results").select(SCORES)
    downgrade_to_format_1(tmp_path)
    before = {name: directory.read(name) for name in directory.list_files()}
    tables = {name: read_table(directory, name) for name in SCHEMAS}
    assert all(tables[name].schema == schema for name, schema in SCHEMAS.items())
    assert tables["results"].select(SCORES) == expected
    assert tables["samples"]["digest"].null_count == 900
    assert {name: directory.read(name) for name in directory.list_files()} == before


def test_infer_goals_selects_the_newest_grouped_scheme_with_a_cell(run, tmp_path):
    run.add_cells(run.add_dataset(images=90), "custom", 0.7)
    current = run.add_dataset(images=120)
    run.add_cells(current, "custom", 0.7, settings={"metric": "macro_f1"})
    run.add_cells(run.add_dataset(images=120, split_by="file"), "custom", 0.7)
    run.add_cells(run.add_dataset(images=150), "custom", 0, status="failed")
    run.add_study(run.add_dataset("searched"), objective="balanced_accuracy")
    goals = read_table(
        Directory.from_address(downgrade_to_format_1(run.write(tmp_path))), "goals"
    ).to_pylist()
    assert goals[0]["scheme"] == current[0].partition_row["scheme"]
    assert [goal["metric"] for goal in goals] == ["macro_f1", "balanced_accuracy"]


@pytest.mark.parametrize("name", SCHEMAS)
def test_read_table_names_a_damaged_table(run, tmp_path, name):
    run.add_cells(run.add_dataset(), "custom", 0.7)
    path = run.write(tmp_path) / f"{name}.arrow"
    original = path.read_bytes()
    other_table = (tmp_path / ("samples.arrow" if name == "goals" else "goals.arrow")).read_bytes()
    overwritten = original[:8] + b"\xff" * (len(original) - 18) + original[-10:]
    for content in (b"", original[: len(original) // 2], b"garbage" * 99, overwritten, other_table):
        path.write_bytes(content)
        with pytest.raises(DamagedTableError, match=f"{name}.arrow is damaged"):
            read_table(Directory.from_address(tmp_path), name)


def test_read_table_rejects_missing_goals_only_if_partitions_exist(run, tmp_path):
    assert len(read_table(Directory.from_address(tmp_path) / "backup", "goals")) == 0
    run.add_dataset()
    (run.write(tmp_path) / "goals.arrow").unlink()
    with pytest.raises(DamagedTableError, match=r"goals\.arrow is missing"):
        read_table(Directory.from_address(tmp_path), "goals")


def test_ranking_formatting_and_tables_import_no_heavy_library():
    code = (
        "import sys, analysis.ranking.rule, analysis.ranking.names, analysis.formatting.tabular;"
        "assert 'pyarrow' not in sys.modules; import analysis.store.tables;"
        "assert not {'pandas', 'scipy', 'sklearn', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_table_keys_are_columns_of_every_table():
    assert TABLE_KEYS.keys() == SCHEMAS.keys()
    assert all(set(TABLE_KEYS[name]) <= set(schema.names) for name, schema in SCHEMAS.items())


@pytest.mark.parametrize("name", ["predictions", "samples"])
def test_read_table_rejects_format_1_results_whose_scores_cannot_be_derived(run, tmp_path, name):
    run.add_cells(run.add_dataset(), "custom", 0.7)
    (downgrade_to_format_1(run.write(tmp_path)) / f"{name}.arrow").unlink()
    with pytest.raises(DamagedTableError, match="Copy the whole run"):
        read_table(Directory.from_address(tmp_path), "results")
