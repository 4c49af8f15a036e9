"""Preparing 12-megapixel JPEGs, against Pillow's full decode and resize, in CPU time per image.

    python -m benchmarks.prepare PHOTOS CACHE [--images N] [--rounds N]

The inputs are the images of PHOTOS/fruit.zip, enlarged to 4000×3000 with sensor-like noise. They
are written to CACHE once; `--rounds 0` only writes them. The rounds are interleaved.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image

import datasets_bd
import datasets_bd.preparation.pipeline  # imported now, so that no round pays for it
from datasets_bd.images.decoding import load_image
from datasets_bd.sources.reader import open_reader


def write_inputs(source_directory: Path, directory: Path, count: int) -> list[Path]:
    noise = np.random.default_rng(0).integers(0, 12, (3000, 4000, 1), np.uint8).repeat(3, axis=2)
    paths = [directory / f"class{i % 2}" / f"{i}.jpg" for i in range(count)]
    with open_reader() as reader:
        files = islice(reader.list_files(source_directory / "fruit.zip"), 0, None, 5)
        for path, file in zip(paths, files, strict=False):
            if not path.exists():
                large = cv2.resize(np.asarray(load_image(file.read_bytes())), (4000, 3000))
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(cv2.add(large, noise)).save(path, quality=92)
    return [path for path in paths if path.exists()]


def decode_with_pillow(paths: list[Path]) -> None:
    for path in paths:
        with Image.open(path) as image:
            np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR))


def decode_with_bdsweep(paths: list[Path]) -> None:
    for path in paths:
        datasets_bd.decode(path.read_bytes(), 224)


def prepare_dataset(paths: list[Path]) -> None:
    with TemporaryDirectory() as home:
        os.environ["BDSWEEP_HOME"] = home
        datasets_bd.add("photos", [paths[0].parent.parent])


METHODS: dict[str, Callable[[list[Path]], None]] = {
    "Pillow, full decode and resize": decode_with_pillow,
    "bdsweep, decode and resize": decode_with_bdsweep,
    "bdsweep, all of `data add`, grouping included": prepare_dataset,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--images", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    paths = write_inputs(options.photos, options.cache / f"12mp-{options.images}", options.images)
    megabytes = statistics.mean(path.stat().st_size for path in paths) / 1e6
    print(f"{len(paths)} JPEGs of {megabytes:.1f} MB")
    if not options.rounds:
        return

    costs: dict[str, list[float]] = {name: [] for name in METHODS}
    for _ in range(options.rounds):
        for name, method in METHODS.items():
            start = time.process_time()
            method(paths)
            costs[name].append(1000 * (time.process_time() - start) / len(paths))
    baseline = next(iter(costs.values()))
    for name, rounds in costs.items():
        ratio = statistics.median(base / cost for base, cost in zip(baseline, rounds, strict=True))
        print(f"{name}: {statistics.median(rounds):.1f} ms an image, {ratio:.2f}×")


if __name__ == "__main__":
    main()
