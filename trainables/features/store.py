"""A size-limited store of features and activations, shared by all processes of a machine.

``BDSWEEP_HOME/features/NAMESPACE/`` holds immutable safetensors shards, each with `keys` and
their `values`. A shard's modification time is that of its last use.
"""

import math
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from datasets_bd import get_home_directory
from datasets_bd.system.atomic import write_atomically
from trainables.errors import ModelError

LIMIT_VARIABLE = "BDSWEEP_FEATURE_STORE_GB"
_DEFAULT_LIMIT_GB = 10
_EVICTION_INTERVAL = 0.01
"""The fraction of the limit that a process may write between two scans of the store."""


class StoredRow(NamedTuple):
    values: Tensor
    """A view of a memory-mapped shard. It stays valid if the shard is evicted."""
    seconds: float
    """The time that computing it took, in whichever process did."""


class FeatureStore:
    """The features of one namespace: a network's weights, its precision and its device."""

    def __init__(self, namespace: str) -> None:
        self.directory = get_home_directory() / "features" / namespace
        self._limit_bytes = _read_limit_bytes()
        self._unscanned_bytes = math.inf
        self._indexed_shards: set[str] = set()
        self._index: dict[bytes, tuple[str, int]] = {}

    def find_missing(self, keys: Iterable[bytes]) -> list[bytes]:
        """Return the distinct keys that no shard holds, in their order."""
        if missing := [key for key in dict.fromkeys(keys) if key not in self._index]:
            self._refresh_index()
        return [key for key in missing if key not in self._index]

    def read_rows(self, keys: Sequence[bytes]) -> dict[bytes, StoredRow]:
        """Return the stored rows of `keys`. Any shard may be evicted, so some may be absent."""
        keys_by_shard = defaultdict(list)
        for key in set(keys).difference(self.find_missing(keys)):
            keys_by_shard[self._index[key][0]].append(key)
        rows: dict[bytes, StoredRow] = {}
        for name, shard_keys in keys_by_shard.items():
            try:
                values, seconds = _map_shard(self.directory / name)
            except (SafetensorError, FileNotFoundError):
                self._delete_shard(name)
                continue
            with suppress(OSError):  # another process evicted it, or the store is read-only
                os.utime(self.directory / name)
            rows |= {key: StoredRow(values[self._index[key][1]], seconds) for key in shard_keys}
        return rows

    def write_rows(
        self, keys: Sequence[bytes], values: Tensor, seconds: float
    ) -> dict[bytes, StoredRow]:
        """Store one row for each key, and evict shards if the store is full.

        The keys have equal lengths, and `seconds` is the time that all rows took.
        """
        key_array = torch.tensor(np.frombuffer(b"".join(keys), np.uint8)).view(len(keys), -1)
        path = self.directory / f"{uuid.uuid4().hex}.safetensors"
        with write_atomically(path) as temporary_path:
            tensors = {"keys": key_array, "values": values.contiguous()}
            save_file(tensors, temporary_path, {"seconds": str(seconds)})
        with suppress(FileNotFoundError):  # another process evicted it
            values, _ = _map_shard(path)
        self._unscanned_bytes += key_array.nbytes + values.nbytes
        if self._unscanned_bytes > _EVICTION_INTERVAL * self._limit_bytes:
            self._unscanned_bytes = 0
            _evict_least_recently_used(self.directory.parent, self._limit_bytes)
        rows = (StoredRow(row, seconds / len(keys)) for row in values)
        return dict(zip(keys, rows, strict=True))

    def _refresh_index(self) -> None:
        names = {path.name for path in self.directory.glob("*.safetensors")}
        for name in names - self._indexed_shards:
            try:
                with safe_open(self.directory / name, "np") as shard:
                    keys = shard.get_tensor("keys")
            except (SafetensorError, FileNotFoundError):
                (self.directory / name).unlink(missing_ok=True)
            else:
                self._index |= {key.tobytes(): (name, row) for row, key in enumerate(keys)}
        self._indexed_shards = names

    def _delete_shard(self, name: str) -> None:
        (self.directory / name).unlink(missing_ok=True)
        self._index = {key: entry for key, entry in self._index.items() if entry[0] != name}


def can_store_activations(byte_count: int) -> bool:
    """One cell's activations may fill half of the store, so that they evict no recent features."""
    return 2 * byte_count <= _read_limit_bytes()


def _map_shard(path: Path) -> tuple[Tensor, float]:
    """Return the shard's values, and the seconds that each row took."""
    with safe_open(path, "pt") as shard:
        values = shard.get_tensor("values")
        return values, float(shard.metadata()["seconds"]) / len(values)


def _read_limit_bytes() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 2**30
    raise ModelError(f"{LIMIT_VARIABLE} is {text!r}. Set it to a number of gigabytes, such as 10.")


def _evict_least_recently_used(root: Path, limit_bytes: float) -> None:
    shards = []
    for path in root.rglob("*.safetensors"):
        with suppress(FileNotFoundError):
            status = path.stat()
            shards.append((status.st_mtime_ns, status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(shards, reverse=True):
        total_bytes += size
        if total_bytes > limit_bytes:
            with suppress(OSError):  # on Windows, another process has it open
                path.unlink()
