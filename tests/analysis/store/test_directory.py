import pyarrow as pa
import pytest

from analysis.errors import RunError
from analysis.ranking.names import label_variants
from analysis.store import tables
from analysis.store.directory import Directory


def test_directory_keeps_only_the_old_file_after_a_failed_write(tmp_path):
    directory = Directory.from_address(tmp_path)
    directory.write("a/file", b"old")

    def write_half():
        with directory.writing("a/file") as path:
            path.write_bytes(b"ne")
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write_half()
    assert (directory.list_files(), directory.read("a/file")) == (["a/file"], b"old")


def test_read_table_rejects_a_newer_format(tmp_path, monkeypatch):
    directory = Directory.from_address(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(tables, "FORMAT_VERSION", tables.FORMAT_VERSION + 1)
        tables.write_table(directory, "epochs", pa.Table.from_pylist([], tables.SCHEMAS["epochs"]))
    with pytest.raises(RunError, match="newer bdsweep"):
        tables.read_table(directory, "epochs")


def test_label_variants_omits_constant_settings_and_per_model_defaults():
    def make_row(model, settings, dataset="d"):
        return {"dataset": dataset, "model": model, "regime": "scratch", "settings": settings}

    cells = [
        make_row("a", '{"epochs": 5, "learning_rate": 0.1}'),
        make_row("b", '{"epochs": 9, "learning_rate": 0.2}'),
        make_row("b", '{"epochs": 9, "learning_rate": 0.3}'),
        make_row("b", '{"epochs": 1, "learning_rate": 0.4}', dataset="other"),
    ]
    assert label_variants(cells) == [
        "epochs=5",
        "epochs=9, learning_rate=0.2",
        "epochs=9, learning_rate=0.3",
        "",
    ]
