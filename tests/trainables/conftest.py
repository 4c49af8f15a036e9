import io
import itertools
from dataclasses import replace

import numpy as np
import pytest

from analysis.store.directory import Directory
from tests.drawing import CLASSES, draw_pixels
from tests.multilabel_drawing import draw_label_matrix, draw_labelled_pixels
from trainables.artifacts import weights
from trainables.artifacts.blobs import Blob
from trainables.artifacts.image_array import ImageArray
from trainables.specs.cell import Cell, CellData, Job, ResourceAllocation
from trainables.specs.model import resolve_model
from trainables.specs.recipe import Recipe


@pytest.fixture
def make_job(tmp_path):
    directory_indices = itertools.count()

    def create_job(
        spec,
        *,
        train=20,
        held_out=9,
        task_kind="multiclass",
        seed=0,
        gpu=0,
        width=None,
        weights_file=None,
        job=None,
        **recipe,
    ):
        recipe = Recipe(
            **{"epochs": 2, "image_size": 32, "batch_size": 8, "precision": "float32"} | recipe
        )
        model = resolve_model(spec, width=width, weights_file=weights_file)
        if model.weights:
            model = replace(model, weights=weights.fetch_weights(model.name, model.weights))
        image_count = train + 2 * held_out
        if task_kind == "multilabel":
            labels, draw_images = draw_label_matrix(image_count), draw_labelled_pixels
        else:
            labels, draw_images = np.arange(image_count) % 3, draw_pixels
        pixels = io.BytesIO()
        np.save(pixels, draw_images(labels, recipe.image_size))
        rows = np.split(np.arange(len(labels)), [train, train + held_out])
        splits = dict(zip(("train", "val", "test"), rows, strict=True))
        return Job(
            Cell(model, recipe, seed, "partition", CLASSES, task_kind=task_kind),
            CellData.from_images(
                ImageArray.from_file(Blob.from_bytes(pixels.getvalue(), ".npy").path),
                labels,
                splits,
            ),
            ResourceAllocation(gpu=gpu, cpu=1, memory_bytes=0),
            Directory.from_address(tmp_path / str(next(directory_indices))),
            **job or {},
        )

    return create_job
