"""Run a frozen backbone on the images whose features the store lacks."""

import hashlib
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import batched

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor, nn

from datasets_bd import ProgressCallback
from trainables import models
from trainables.artifacts.blobs import compute_fingerprint
from trainables.artifacts.image_array import ImageArray
from trainables.data.augmentation import augment_batch, to_float_images
from trainables.data.batch_sources import StreamedSource
from trainables.devices.device import Device
from trainables.features.store import FeatureStore, StoredRow
from trainables.generators import map_progress, run_to_completion
from trainables.models.blocks import BlockGraph
from trainables.models.pooling import MultiDepthPooling
from trainables.specs.cell import TRAINING_VERSION, IndexArray, SideOutputs
from trainables.specs.model import ModelDefinition
from trainables.specs.recipe import Recipe

_SHARD_SECONDS = 30
"""The most work that an interruption loses."""
_SHARD_BYTES = 2**27
"""Activations are written and memory-mapped when they reach this size."""


class FeatureExtractor:
    """Builds the network only on the first miss in the store, so that a second seed is fast.

    Each pass stores the features of `model`, those of its plain backbone, and `side_outputs`.
    """

    def __init__(
        self,
        model: ModelDefinition,
        class_count: int,
        image_size: int,
        device: Device,
        side_outputs: SideOutputs | None = None,
    ) -> None:
        side_outputs = side_outputs or SideOutputs()
        pools_depths = side_outputs.pools_depths or model.traits.pools_depths
        self._model = replace(model, regime="multiprobe") if pools_depths else model
        self._class_count, self._image_size = class_count, image_size
        self.device, self._depth = device, side_outputs.depth
        # Kernels, and so the last bits of the features, vary with the chunk size.
        self._chunk_size = device.get_inference_batch_size(image_size)
        # A user's function receives the class count, and may build any backbone from it.
        network = [model.name, model.options, image_size, class_count if model.code else None]
        numerics = [vars(device), device.name, torch.__version__, self._chunk_size]

        def open_store(*output: object) -> FeatureStore:
            return FeatureStore(compute_fingerprint(TRAINING_VERSION, network, numerics, *output))

        self._plain_store = open_store()
        self._pooled_store = open_store("pooled")
        self._activation_store = open_store("activations", self._depth)
        self.store = self._pooled_store if model.traits.pools_depths else self._plain_store
        self.seconds = 0.0
        """The time that the features returned so far took to compute, in whichever process."""

    def run_backbone(self, images: Tensor) -> Tensor:
        return torch.cat([self._run_pass(x)[self.store] for x in images.split(self._chunk_size)])

    def extract_features(
        self, images: ImageArray, rows: IndexArray, mirrored: Sequence[bool] | None = None
    ) -> Generator[float, None, Tensor]:
        """Return the features of `rows` on the CPU, and yield the fraction computed meanwhile."""
        return torch.stack((yield from self._extract_rows(self.store, images, rows, mirrored)))

    def extract_activations(
        self, images: ImageArray, rows: IndexArray, mirrored: Sequence[bool]
    ) -> Generator[float, None, list[Tensor]]:
        """Return each row's memory-mapped input to the block at `side_outputs.depth`."""
        return self._extract_rows(self._activation_store, images, rows, mirrored)

    def load_features(
        self, images: ImageArray, rows: IndexArray, description: str, progress: ProgressCallback
    ) -> Tensor:
        """Run `extract_features` to its end, and return the features in float32."""

        def report_progress(fraction: float) -> None:
            progress(description, round(fraction * len(rows)), len(rows))

        extraction = self.extract_features(images, rows)
        return run_to_completion(map_progress(extraction, report_progress)).float()

    def extract_augmented_features(self, recipe: Recipe, pixels: Tensor, draws: Tensor) -> Tensor:
        """The features of an augmented CPU batch, which all trials with one seed share.

        A key covers the whole batch, since an image's last bits depend on the batch's length.
        """
        batch_hash = hashlib.sha256(repr(recipe.input_settings).encode())
        for values in (pixels, draws):
            batch_hash.update(values.numpy().data)
        keys = [batch_hash.digest()[:16] + index.to_bytes(2) for index in range(len(pixels))]
        stored = self.store.read_rows(keys)
        if len(stored) < len(keys):
            start_time = time.monotonic()
            features = self.run_backbone(augment_batch(recipe, pixels, draws))
            self.store.write_rows(keys, features, time.monotonic() - start_time)
            return features
        return torch.stack(self._select_rows(keys, stored))

    def _extract_rows(
        self,
        store: FeatureStore,
        images: ImageArray,
        rows: IndexArray,
        mirrored: Sequence[bool] | None,
    ) -> Generator[float, None, list[Tensor]]:
        views = list(zip(rows.tolist(), mirrored or [False] * len(rows), strict=True))
        keys = [images.digests[row].tobytes() + bytes([is_mirrored]) for row, is_mirrored in views]
        stored = store.read_rows(keys)
        if missing := [key for key in keys if key not in stored]:
            lock_name = f"{hashlib.sha256(images.digests.data).hexdigest()[:16]}.lock"
            lock_path = self._plain_store.directory / lock_name
            lock = FileLock(lock_path, timeout=1, thread_local=False)
            while not lock.is_locked:
                try:
                    lock.acquire()
                except Timeout:  # another cell is computing features of the same images
                    yield 0
            try:
                stored |= store.read_rows(missing)
                view_by_key = dict(zip(keys, views, strict=True))
                missing_views = {key: view_by_key[key] for key in missing if key not in stored}
                stored |= yield from self._compute_rows(store, images, missing_views)
            finally:
                lock.release()
        return self._select_rows(keys, stored)

    def _select_rows(self, keys: Sequence[bytes], stored: dict[bytes, StoredRow]) -> list[Tensor]:
        self.seconds += sum(row.seconds for row in stored.values())
        return [stored[key].values for key in keys]

    def _compute_rows(
        self, store: FeatureStore, images: ImageArray, views: dict[bytes, tuple[int, bool]]
    ) -> Generator[float, None, dict[bytes, StoredRow]]:
        """Store every output of the pass, and return those that belong to `store`."""
        stored: dict[bytes, StoredRow] = {}
        keys: list[bytes] = []
        chunks, byte_count, start_time = [], 0, time.monotonic()
        computed = self._compute_chunks(images, list(views.values()))
        for chunk_keys, chunk in zip(batched(views, self._chunk_size), computed, strict=False):
            keys += chunk_keys
            chunks.append(chunk)
            byte_count += sum(values.nbytes for values in chunk.values())
            done_count = len(stored) + len(keys)
            is_shard_full = (
                byte_count > _SHARD_BYTES or time.monotonic() - start_time > _SHARD_SECONDS
            )
            if done_count == len(views) or is_shard_full:
                shards = {s: torch.cat([c[s] for c in chunks])[: len(keys)].cpu() for s in chunk}
                seconds = time.monotonic() - start_time
                for side_store in shards.keys() - {store}:
                    if side_store.find_missing(keys):
                        side_store.write_rows(keys, shards[side_store], seconds)
                stored |= store.write_rows(keys, shards[store], seconds)
                keys, chunks, byte_count, start_time = [], [], 0, time.monotonic()
            yield done_count / len(views)
        return stored

    def _compute_chunks(
        self, images: ImageArray, views: Sequence[tuple[int, bool]]
    ) -> Iterator[dict[FeatureStore, Tensor]]:
        # The last chunk is padded, so that no image's features depend on which others were missing.
        size, kind = self._chunk_size, self.device.kind
        rows, is_mirrored = np.resize(views, (-(-len(views) // size) * size, 2)).T
        batches = StreamedSource(images.map_pixels(), rows, kind).iter_batches(
            np.arange(len(rows)), size
        )
        masks = torch.from_numpy(is_mirrored == 1).to(kind).view(-1, 1, 1, 1).split(size)
        for batch, mask in zip(batches, masks, strict=False):
            yield self._run_pass(to_float_images(torch.where(mask, batch.flip(2), batch)))

    @torch.no_grad()
    def _run_pass(self, images: Tensor) -> dict[FeatureStore, Tensor]:
        body, outputs = self._network.body, {}

        def record_input(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            outputs[self._activation_store] = inputs[0].clone()  # the block may work in place

        with ExitStack() as stack, self.device.autocast():
            if self._depth:
                stack.enter_context(self._first_block.register_forward_pre_hook(record_input))
            features = self._network.compute_features(images)
        if isinstance(body, MultiDepthPooling):
            outputs[self._pooled_store] = features
            features = features[:, : -body.added_feature_count]
        return outputs | {self._plain_store: features}

    @cached_property
    def _first_block(self) -> nn.Module:
        body = self._network.body
        backbone = body.backbone if isinstance(body, MultiDepthPooling) else body
        network = models.Network(backbone, self._network.head)
        return BlockGraph(network).get_block(self._depth)

    @cached_property
    def _network(self) -> models.Network:
        # Training must draw the same random numbers whether or not the network is built.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            network = models.build_inference_network(
                self._model, self._class_count, self._image_size
            )
        return network.prepare_for_inference(self.device)
