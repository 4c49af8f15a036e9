"""Decode the images of a prepared dataset as a trained model requires. Imports no torch."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datasets_bd import Dataset, ProgressCallback, decode
from datasets_bd.images.bit_depth import AmbiguousDepthError, WhiteLevel
from datasets_bd.inspection.retrieval import read_originals
from datasets_bd.options import FITS, Fit
from datasets_bd.system.progress import track_progress
from trainables.errors import ModelError
from trainables.specs.cell import IndexArray

INFERENCE_BATCH_SIZE = 16


class DecodingOptions(NamedTuple):
    """The decoding that a network requires. The fields are keywords of `datasets_bd.decode`."""

    image_size: int
    white: int | None
    fit: Fit

    def describe_input(self) -> str:
        return (
            f"RGB in [0, 1], upright, transparency laid on white, {FITS[self.fit]} to "
            f"{self.image_size}x{self.image_size} (bilinear, antialiased)"
        )

    def iter_batches(
        self,
        dataset: Dataset,
        rows: IndexArray,
        description: str,
        progress: ProgressCallback | None,
        white_level: WhiteLevel | None = None,
    ) -> Iterator[NDArray[np.uint8]]:
        """Yield `rows` of `dataset` in batches. `white_level` overrides `white`."""
        images: Iterator[NDArray[np.uint8]]
        is_source_missing = bool(dataset.record.origin.missing_paths)
        is_stored = dataset.white == self.white and (white_level is None or is_source_missing)
        if dataset.white is None or is_stored:
            stored = np.load(dataset.pixels(self.image_size, progress, fit=self.fit), mmap_mode="r")
            images = (stored[row] for row in rows)
        elif is_source_missing:
            raise ModelError(
                f"The 16-bit images of {dataset.name} must be decoded again on the model's scale, "
                "and its source is missing. Restore the source."
            )
        else:
            images = self._decode_originals(dataset, rows, white_level or self.white)
        images = track_progress(images, description, len(rows), progress)
        while batch := list(islice(images, INFERENCE_BATCH_SIZE)):
            yield np.stack(batch)

    def _decode_originals(
        self, dataset: Dataset, rows: IndexArray, white: WhiteLevel | None
    ) -> Iterator[NDArray[np.uint8]]:
        def try_decode(data: bytes) -> NDArray[np.uint8] | AmbiguousDepthError:
            try:
                return decode(data, self.image_size, white=white, fit=self.fit)
            except AmbiguousDepthError as error:
                return error

        with closing(read_originals(dataset, rows, try_decode, None)) as results:  # type: ignore[type-var]
            for row, result in results:
                if isinstance(result, AmbiguousDepthError):
                    path = dataset.manifest.table["path"][row]
                    raise AmbiguousDepthError(f"{path} in {dataset.name}: {result}.") from result
                yield result
