import os

import numpy as np
import pytest
import torch

from trainables.errors import ModelError
from trainables.features.store import LIMIT_VARIABLE, FeatureStore


@pytest.fixture(autouse=True)
def empty_home(monkeypatch, tmp_path):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))


def write_numbers(store, numbers, width=4):
    values = torch.tensor(numbers).float()[:, None].repeat(1, width)
    return store.write_rows([number.to_bytes(2) for number in numbers], values, len(numbers))


@pytest.mark.parametrize("seed", range(5))
def test_read_rows_returns_what_any_process_wrote(seed):
    rng, reader, written = np.random.default_rng(seed), FeatureStore("network"), set()
    for _ in range(6):
        numbers, requested = rng.choice(300, (2, 40), replace=False).tolist()
        write_numbers(FeatureStore("network"), numbers)
        write_numbers(FeatureStore("another network"), requested)
        written |= set(numbers)
        rows = reader.read_rows([number.to_bytes(2) for number in requested])
        values = {int.from_bytes(key): row.values[0].item() for key, row in rows.items()}
        assert values == {number: number for number in written & set(requested)}
        assert sum(row.seconds for row in rows.values()) == pytest.approx(len(values))


def test_write_rows_evicts_the_least_recently_used_shard(monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, str(10_000 / 2**30))  # two shards of 4 kB
    store = FeatureStore("a")
    first, second = (write_numbers(store, [number], 1000) for number in (1, 2))
    for path in store.directory.iterdir():
        os.utime(path, (0, 0))
    store.read_rows([*first])
    third = write_numbers(FeatureStore("b"), [3], 1000)
    assert store.read_rows([*first, *second]).keys() == first.keys()
    assert FeatureStore("b").find_missing(third) == []
    assert [row.values.sum() for row in second.values()] == [2000]  # evicted, but still mapped


@pytest.mark.parametrize("limit", ["ten", "-1", "nan"])
def test_feature_store_refuses_a_bad_limit(monkeypatch, limit):
    monkeypatch.setenv(LIMIT_VARIABLE, limit)
    with pytest.raises(ModelError, match=LIMIT_VARIABLE):
        FeatureStore("a")
