"""Write split directories, so that bdsweep and the baselines train on exactly the same images."""

import os
import random
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

import datasets_bd
from benchmarks.processes import create_temporary_directory
from datasets_bd.system.parallel import parallel_map
from tests.drawing import draw_pixels

SPLIT_FRACTIONS = {"train": 0.7, "val": 0.15, "test": 0.15}


def sample_dataset(
    source: Path, target: Path, count: int | None = None, phone: bool = False
) -> Path:
    """Sample class directories, zipped or not, into train/, val/ and test/.

    Without `count`, the source's own split is kept. `phone` enlarges each image to 12 megapixels.
    Training images that bdsweep would exclude as duplicates are deleted.
    """
    with create_temporary_directory() as work_directory:
        _unpack_source(source, work_directory)
        classes: dict[str, list[Path]] = {}
        for path in sorted(work_directory.rglob("*.jpg")):
            classes.setdefault(path.parent.name, []).append(path)
        total = sum(map(len, classes.values()))
        for name, paths in classes.items():
            sampled = random.Random(0).sample(paths, round(len(paths) * (count or total) / total))
            held_out_count = max(1, round(len(sampled) * SPLIT_FRACTIONS["val"]))
            for i, path in enumerate(sampled):
                source_split = path.parent.parent.name.replace("valid", "val")
                sampled_split = (
                    "val" if i < held_out_count else "test" if i < 2 * held_out_count else "train"
                )
                split = (
                    source_split if source_split in SPLIT_FRACTIONS and not count else sampled_split
                )
                _copy_image(path, target / split / name / f"{i}.jpg", phone)
        with patch.dict(os.environ, BDSWEEP_HOME=str(work_directory / "home")):
            (partition,) = datasets_bd.open_dataset(str(target)).partitions(datasets_bd.Split())
            used = {
                Path(path).parts[-3:] for path in partition.build_sample_table()["path"].to_pylist()
            }
    for path in list(target.rglob("*.jpg")):
        if path.parts[-3:] not in used:
            path.unlink()
    return target


def generate_dataset(directory: Path, count: int, class_count: int) -> Path:
    """Synthetic images of 224 px, in the same layout."""

    def write_image(i: int) -> None:
        cycle_index = i // class_count % 20
        split = (
            "val" if cycle_index in (1, 8, 15) else "test" if cycle_index in (2, 9, 16) else "train"
        )
        path = directory / split / str(i % class_count) / f"{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        (pixels,) = draw_pixels(np.array([i % class_count % 3]), 224, (i, *directory.name.encode()))
        Image.fromarray(pixels).save(path)

    list(parallel_map(write_image, range(count)))
    return directory


def _unpack_source(source: Path, work_directory: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, work_directory / "source", copy_function=shutil.copyfile)
    else:
        shutil.unpack_archive(source, work_directory / "source")
    for i, inner in enumerate(sorted(work_directory.rglob("*.zip"))):
        shutil.unpack_archive(inner, work_directory / str(i))


def _copy_image(path: Path, target: Path, phone: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if phone:
        Image.open(path).convert("RGB").resize((4000, 3000)).save(target, quality=92)
    else:
        shutil.copyfile(path, target)
