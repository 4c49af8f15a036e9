"""Only a download of weights is excluded from the budget of `best`."""

from itertools import count
from types import SimpleNamespace

import pytest

from sweeps.config.sweep import ModelEntry
from sweeps.session.backbones import download_backbones
from tests.sweeps.helpers import RecordingView

CACHED_NAME, MISSING_NAME = "hf-hub:owner/cached", "hf-hub:owner/missing"
FILE_SIZES = {CACHED_NAME: 200, MISSING_NAME: 100}


@pytest.mark.parametrize(
    ("names", "expected_seconds"), [([CACHED_NAME], 0), ([CACHED_NAME, MISSING_NAME], 1)]
)
def test_download_seconds_exclude_cached_weights(names, expected_seconds, monkeypatch):
    module = "sweeps.session.backbones"
    monkeypatch.setattr(f"{module}.time", SimpleNamespace(monotonic=count().__next__))
    monkeypatch.setattr(f"{module}.hub.find_cached_file", lambda name, _: name == "owner/cached")
    monkeypatch.setattr(f"{module}.hub.get_download_size", lambda _: 100)
    monkeypatch.setattr(f"{module}._fetch_weights_size", lambda entry: FILE_SIZES[entry.spec])
    view = RecordingView()
    entries, seconds = download_backbones([ModelEntry(spec=name) for name in names], True, view)
    assert [entry.spec for entry in entries] == sorted(names, key=FILE_SIZES.get)
    assert (seconds, len(view.notes)) == (expected_seconds, len(names) - 1)
