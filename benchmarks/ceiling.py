"""A training epoch against the bare step on random tensors that never leave the device.

    python -m benchmarks.ceiling [--images 128] [--model SPEC]...

The two alternate, after a warm-up of each. Either both use a CUDA graph or neither does.
The images are synthetic and the weights random.
"""

import argparse
import io
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import torch

from analysis.store.directory import Directory
from benchmarks.processes import create_temporary_directory
from benchmarks.random_weights import write_random_weights
from trainables.artifacts.blobs import Blob
from trainables.artifacts.image_array import ImageArray
from trainables.generators import run_to_completion
from trainables.specs.cell import Cell, CellData, Job, ResourceAllocation
from trainables.specs.model import resolve_model
from trainables.specs.recipe import Recipe
from trainables.training.loop import TrainingLoop, start_training

MODELS = ["custom", "custom-lite", "resnet18", "vgg16"]


def create_job(spec: str, image_count: int, size: int, work_directory: Path, graphed: bool) -> Job:
    model = resolve_model(spec, weights_file=write_random_weights(spec, work_directory))
    directory, gpu = Directory.from_address(work_directory / "cell"), torch.cuda.is_available()
    rows, pixels = np.arange(image_count + 1), io.BytesIO()
    np.save(pixels, np.random.default_rng(0).integers(0, 256, (len(rows), size, size, 3), np.uint8))
    image_array = ImageArray.from_file(Blob.from_bytes(pixels.getvalue(), ".npy").path)
    data = CellData.from_images(image_array, rows % 2, {"train": rows[1:], "val": rows[:1]})
    recipe = Recipe(epochs=100, select="last", learning_rate=1e-5, image_size=size)
    cell = Cell(model, recipe, 0, "", ("a", "b"))
    allocation = ResourceAllocation(
        gpu=float(gpu), cpu=1 if gpu else torch.get_num_threads(), memory_bytes=0
    )
    return Job(
        cell, data, allocation, directory, resident=gpu, cuda_graph=graphed, checkpoint_seconds=1e9
    )


def build_reference_epoch(
    training: TrainingLoop, step_count: int, graphed: bool
) -> Callable[[], None]:
    network, device = training.learner.module, training.device
    optimizer = torch.optim.Adam(network.parameters(), 1e-5, fused=True, capturable=graphed)
    size = training.recipe.image_size
    images = torch.randn(32, size, size, 3, device=device.kind).permute(0, 3, 1, 2)
    labels = torch.randint(2, (32,), device=device.kind)

    def run_step() -> None:
        optimizer.zero_grad()
        with device.autocast(cache=False):
            loss = torch.nn.functional.cross_entropy(network.head(network.body(images)), labels)
        loss.backward()
        optimizer.step()

    step = capture_graph(run_step) if graphed else run_step

    def run_steps() -> None:
        network.train()
        for _ in range(step_count):
            step()
        device.wait_until_idle()

    return run_steps


def capture_graph(step: Callable[[], None]) -> Callable[[], None]:
    graph, side_stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side_stream):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def time_call(function: Callable[[], None]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_models(
    specs: list[str], image_count: int, work_directory: Path, graphed: bool = False, size: int = 224
) -> Iterator[str]:
    for spec in specs:
        with patch.dict(os.environ, BDSWEEP_HOME=str(work_directory)):
            training = run_to_completion(
                start_training(create_job(spec, image_count, size, work_directory, graphed))
            )
            reference_epoch = build_reference_epoch(training, image_count // 32, graphed)
            rounds = [
                (time_call(lambda t=training: list(t.run_epoch())), time_call(reference_epoch))
                for _ in range(4)
            ][1:]
        yield (
            f"{spec:12} {image_count / median(epoch_seconds for epoch_seconds, _ in rounds):8.1f} "
            "images/s, "
            f"{median(bare / epoch for epoch, bare in rounds):.0%} "
            f"of the bare step{' (CUDA graph)' * graphed}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--model", action="append")
    arguments = parser.parse_args()
    with create_temporary_directory() as work_directory:
        for line in measure_models(arguments.model or MODELS, arguments.images, work_directory):
            print(line, flush=True)
