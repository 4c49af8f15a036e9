import pytest


@pytest.fixture(autouse=True)
def home_directory(tmp_path_factory, monkeypatch):
    """An empty BDSWEEP_HOME for each test."""
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("BDSWEEP_HOME", str(directory))
    return directory
