"""Batches of one split, delivered to the training device."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainables.specs.cell import IndexArray

_PREFETCH_BATCHES = 2


@dataclass(frozen=True)
class ResidentSource:
    """Values that stay on the device."""

    values: Tensor

    def __len__(self) -> int:
        return len(self.values)

    def iter_batches(self, order: IndexArray, batch_size: int) -> Iterator[Tensor]:
        for indices in torch.from_numpy(order).to(self.values.device).split(batch_size):
            yield self.values[indices]


@dataclass(frozen=True)
class StreamedSource:
    """Rows of a memory-mapped array, prefetched in a thread, into pinned memory for a GPU."""

    pixels: NDArray[np.uint8]
    rows: IndexArray
    device: str

    def __len__(self) -> int:
        return len(self.rows)

    def iter_batches(self, order: IndexArray, batch_size: int) -> Iterator[Tensor]:
        prefetched: deque[Future[Tensor]] = deque()
        with ThreadPoolExecutor(1) as reader:
            for start in range(0, len(order), batch_size):
                prefetched.append(
                    reader.submit(self._read_rows, self.rows[order[start : start + batch_size]])
                )
                if len(prefetched) > _PREFETCH_BATCHES:
                    yield self._copy_to_device(prefetched.popleft().result())
            for batch in prefetched:
                yield self._copy_to_device(batch.result())

    def load_to_device(self) -> ResidentSource:
        shape = (len(self), *self.pixels.shape[1:])
        values = torch.empty(shape, dtype=torch.uint8, device=self.device)
        batches = self.iter_batches(np.arange(len(self)), 256)
        for destination, batch in zip(values.split(256), batches, strict=True):
            destination.copy_(batch)
        return ResidentSource(values)

    def _copy_to_device(self, batch: Tensor) -> Tensor:
        # Only pinned memory is guaranteed to outlive an asynchronous copy.
        return batch.to(self.device, non_blocking=self.device == "cuda")

    def _read_rows(self, rows: IndexArray) -> Tensor:
        shape = (len(rows), *self.pixels.shape[1:])
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device == "cuda")
        np.take(self.pixels, rows, axis=0, out=batch.numpy(), mode="clip")  # "raise" copies twice
        return batch


@dataclass(frozen=True)
class MappedSource:
    """Memory-mapped tensors of one shape. Each image has `view_count` consecutive ones."""

    tensors: Sequence[Tensor]
    view_count: int
    device: str

    def __len__(self) -> int:
        return len(self.tensors) // self.view_count

    def iter_batches(self, order: IndexArray, batch_size: int) -> Iterator[Tensor]:
        """A batch is [images, views, ...]."""
        views = range(self.view_count)
        for indices in batched(order.tolist(), batch_size):
            batch = torch.stack(
                [self.tensors[self.view_count * i + j] for i in indices for j in views]
            )
            yield batch.unflatten(0, (-1, self.view_count)).to(self.device)


BatchSource = ResidentSource | StreamedSource | MappedSource
