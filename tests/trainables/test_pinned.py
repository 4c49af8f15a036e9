"""What training version 1 computes.

A cell's id leaves out the defaults and the code. If a test here fails, runs would reuse cells that
today's code would not give: raise `TRAINING_VERSION`, and then pin the new values.
"""

from dataclasses import replace

import numpy as np
import pytest
import timm
from safetensors.numpy import load, save_file

from tests.trainables.helpers import get_train_losses, train_job
from trainables.specs.cell import PREDICTIONS_FILE, TRAINING_VERSION, CellData
from trainables.specs.model import CUSTOM, split_spec
from trainables.specs.recipe import Recipe
from trainables.specs.regimes import REGIMES
from trainables.training.trainers import run_job

DEFAULTS = {
    "epochs": 10, "image_size": 224, "batch_size": 32, "train_fraction": 1.0,
    "optimizer": "adam", "learning_rate": 0.001, "weight_decay": 0.0, "momentum": 0.9,
    "schedule": "constant", "warmup_epochs": 0.0, "label_smoothing": 0.0, "class_weights": False,
    "metric": "accuracy", "select": "best", "patience": 0,
    "flip": True, "rotation": 0.0, "jitter": 0.0, "crop_scale": 1.0, "augment_strength": 1.0,
    "precision": "auto", "fit": "stretch", "head": "random", "depth": 3, "train_on_val": False,
}  # fmt: skip


def test_recipe_and_model_defaults_are_pinned():
    assert (TRAINING_VERSION, Recipe().model_dump()) == (1, DEFAULTS)
    assert CUSTOM == {"custom": 0.5, "custom-lite": 0.0}
    overrides = {regime: traits.defaults for regime, traits in REGIMES.items() if traits.defaults}
    assert overrides == {regime: {"learning_rate": 1e-4} for regime in ("partial", "finetune")}


@pytest.mark.parametrize(
    ("spec", "cell", "steps"),
    [
        ("custom", "d32b4ba5d0ee3e58", [2.1284, 1.7219, 3.7146]),
        ("custom-lite", "e9ec4d1842c6728f", [1.1528, 1.0434, 1.0546]),
        ("resnet18", "424d97a99a2249a1", [1.4893, 1.3492, 1.0918]),
        ("resnet18:frozen", "9d270be1fcc163ac", [1.1175, 1.0462, 1.064]),
    ],
)
def test_cell_id_and_first_losses_are_pinned(make_job, spec, cell, steps):
    augmentation = {"rotation": 10, "jitter": 0.2, "crop_scale": 0.8}
    job = make_job(spec, train=16, batch_size=16, epochs=3, learning_rate=1e-4, **augmentation)
    assert job.cell.id == cell
    assert get_train_losses(train_job(job)) == pytest.approx(steps, abs=0.003)


def write_seeded_weights(name, path):
    """Weights from NumPy's frozen generator, which are identical on every CPU and timm version."""
    rng, state = np.random.RandomState(0), {}
    for key, tensor in sorted(timm.create_model(name).state_dict().items()):
        values = rng.uniform(-1, 1, tensor.shape)
        if tensor.dim() > 1:
            values = values * np.sqrt(3 / tensor[0].numel())
        else:
            values = values / 10 + key.endswith(("weight", "gamma", "running_var"))
        state[key] = np.asarray(values, tensor.numpy().dtype)
    save_file(state, path)
    return path


def add_label_noise(job):
    """On separable labels a probe takes the weakest penalty, and its losses are all near zero."""
    rows = {split: rows for split, (rows, _) in job.data.read_splits().items()}
    indices = np.arange(sum(map(len, rows.values())))
    labels = (indices + (indices % 7 == 0)) % 3
    return replace(job, data=CellData.from_images(job.data.read_images(), labels, rows))


@pytest.mark.parametrize(
    ("spec", "settings", "cell_id", "expected"),
    [
        pytest.param(
            "resnet18:probe",
            {},
            "f4fce1adf2391bec",
            [0.6438, 1.0539, 0.3568, 0.4159, 0.2273],
            id="probe",
        ),
        pytest.param(
            "test_convnext:probe",
            {"train_on_val": True, "class_weights": True},
            "647912b52d91430a",
            [0.7965, 1.0148, 0.4683, 0.2038, 0.3279],
            id="weighted-probe",
        ),
        pytest.param(
            "test_convnext:finetune",
            {"head": "solved", "learning_rate": 1e-4},
            "05081935c8fc9e4d",
            [0.9354, 0.8339, 0.9644, 0.5035, 0.1725, 0.324],
            id="solved-head",
        ),
        pytest.param(
            "test_vit:frozen",
            {"learning_rate": 0.01},
            "e2064c512af350bb",
            [1.1332, 0.9677, 0.6446, 0.3268, 0.0286],
            id="timm-frozen",
        ),
        pytest.param(
            "test_convnext:finetune",
            {},
            "cf4106fe7b46c4a5",
            [1.1287, 0.7561, 0.3581, 0.1468, 0.4951],
            id="timm-finetune",
        ),
        pytest.param(
            "test_vit:scratch",
            {},
            "83eecdd2b9d217c1",
            [1.135, 0.8015, 0.436, 0.5369, 0.0271],
            id="timm-scratch",
        ),
        pytest.param(
            "vgg16:scratch",
            {"optimizer": "sgd", "momentum": 0, "learning_rate": 0.1, "epochs": 1},
            "08a770bd335fb332",
            [1.094, 0.3101, 0.3542, 0.3357],
            id="vgg",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_cell_id_and_outputs_with_seeded_weights(
    make_job, tmp_path, spec, settings, cell_id, expected
):
    """`expected` has each epoch's loss, `cv_log_loss` if any, and a test image's probabilities."""
    name, regime = split_spec(spec)
    weights_file = None
    if regime != "scratch":
        weights_file = write_seeded_weights(name, tmp_path / "weights.safetensors")
    image_count = 6 if name == "vgg16" else 120
    job = make_job(spec, train=image_count, weights_file=weights_file, **settings)
    job = add_label_noise(replace(job, metadata=replace(job.metadata, keep="none")))
    *_, finished = run_job(job)

    result = finished.result
    outputs = [scores.train_loss for scores in result.history]
    outputs += [] if result.cv_log_loss is None else [result.cv_log_loss]
    outputs += load(job.directory.read(PREDICTIONS_FILE))["test"][0].tolist()
    assert job.cell.id == cell_id
    assert outputs == pytest.approx(expected, abs=0.002)
