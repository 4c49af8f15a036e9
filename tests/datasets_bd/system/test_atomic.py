import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from datasets_bd.system import atomic
from tests.datasets_bd.files import start_python


@pytest.fixture
def busy_path(tmp_path, monkeypatch):
    """An existing file whose first three replacements raise PermissionError."""
    errors, replace = [PermissionError()] * 3, Path.replace

    def replace_when_closed(source, target):
        if errors:
            raise errors.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_when_closed)
    (path := tmp_path / "file").write_text("old")
    return path


def test_write_atomically_retries_the_rename_on_windows(busy_path, monkeypatch):
    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="win32"))
    with atomic.write_atomically(busy_path) as temporary_path:
        temporary_path.write_text("new")
    assert busy_path.read_text() == "new"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows retries")
def test_write_atomically_keeps_the_file_if_the_rename_fails(busy_path):
    with pytest.raises(PermissionError), atomic.write_atomically(busy_path) as temporary_path:
        temporary_path.write_text("new")
    assert busy_path.read_text() == "old"
    assert not temporary_path.exists()


def test_atomic_does_not_import_tenacity():
    code = "import sys, datasets_bd.system.atomic; print('tenacity' in sys.modules)"
    assert start_python(code).communicate()[0] == "False\n"
