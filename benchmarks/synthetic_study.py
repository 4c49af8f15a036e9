"""The 5×5 grid's sweep file, with random weights and synthetic images in the datasets' numbers."""

from collections.abc import Iterable
from pathlib import Path

import tomli_w

from benchmarks.photo_sets import generate_dataset
from benchmarks.random_weights import build_model_entry
from benchmarks.sizes import SIZES
from sweeps import load_sweep

STUDY_MODELS = [entry.spec for entry in load_sweep().models]


def generate_datasets(work_directory: Path, names: Iterable[str], scale: float) -> list[Path]:
    def generate_named_dataset(name: str) -> Path:
        count, class_count = SIZES[name]
        image_count = max(3 * class_count, round(count * scale))
        return generate_dataset(work_directory / f"synthetic-{name}", image_count, class_count)

    return list(map(generate_named_dataset, names))


def write_sweep(work_directory: Path, datasets: list[Path], specs: list[str]) -> Path:
    sweep = {
        "datasets": [*map(str, datasets)],
        "models": [build_model_entry(spec, work_directory) for spec in specs],
        "keep": "best",
    }
    path = work_directory / "sweep.toml"
    path.write_text(tomli_w.dumps(sweep))
    return path
