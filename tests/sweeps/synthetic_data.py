"""Create and edit small synthetic datasets with one directory per class."""

import numpy as np
from PIL import Image

import sweeps
from tests.drawing import draw_pixels
from tests.sweeps.helpers import read_table_rows

NETWORKS_FILE = __file__.replace("synthetic_data.py", "networks.py")


def write_image(directory, name, label, seed):
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(draw_pixels(np.array([label]), 16, seed)[0]).save(directory / name)


def write_dataset(directory, counts=(20, 20)):
    for label, (name, count) in enumerate(zip(("red", "green"), counts, strict=True)):
        for i in range(count):
            write_image(directory, f"{name}/{name}-{i}.png", label, 1000 * label + i)
    return directory


def swap_classes(directory, first, second):
    (directory / first).rename(directory / "spare")
    (directory / second).rename(directory / first)
    (directory / "spare").rename(directory / second)


def build_sweep(source, rates=(0.05,), metric="accuracy", **overrides):
    models = [{"spec": f"{NETWORKS_FILE}:tiny", "learning_rate": rate} for rate in rates]
    recipe = {"image_size": 32, "epochs": 2, "batch_size": 16, "metric": metric}
    return sweeps.load_sweep(
        **{"datasets": [source], "models": models, "recipe": recipe} | overrides
    )


def read_split_assignments(run, source):
    """For each current fold, return each image's split, keyed by its file's bytes."""
    goal = read_table_rows(run, "goals")[-1]
    current = [row for row in read_table_rows(run, "partitions") if row["scheme"] == goal["scheme"]]
    samples = read_table_rows(run, "samples")
    return [
        {
            (source / row["path"]).read_bytes(): row["split"]
            for row in samples
            if row["partition"] == partition["partition"]
        }
        for partition in sorted(current, key=lambda row: row["fold"] or 0)
    ]
