"""Both layouts of timm's `config.json`, from a mock of the hub's cache."""

import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.numpy import load
from safetensors.torch import save_file

from trainables import models
from trainables.artifacts import hub
from trainables.artifacts.blobs import compute_fingerprint
from trainables.errors import ModelError
from trainables.inference.trained_model import TrainedModel
from trainables.models.network import IMAGENET_MEAN, IMAGENET_STD
from trainables.specs.cell import PREDICTIONS_FILE
from trainables.specs.licences import get_licence
from trainables.specs.model import resolve_model
from trainables.training.trainers import run_job

SPEC = "hf-hub:owner/name:probe"
BASE_CONFIG = {"architecture": "test_vit", "num_classes": 1000}
GEOMETRY = {"input_size": [3, 160, 160], "fixed_input_size": True, "classifier": "head"}
NORMALISATION = {"mean": [0.5, 0.25, 0.125], "std": [0.5, 0.5, 0.25]}
IMAGENET = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}


@pytest.fixture
def publish_config(tmp_path, monkeypatch):
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / hub.WEIGHTS_FILE)
    monkeypatch.setattr(hub, "find_cached_file", lambda _, file: tmp_path / file)
    return lambda config: (tmp_path / "config.json").write_text(json.dumps(config))


def test_flat_config_builds_the_same_network_as_a_nested_one(publish_config):
    pretrained_cfg = GEOMETRY | NORMALISATION | {"license": "cc-by-nc-4.0"}
    images, features = torch.rand(2, 3, 32, 32), []
    for layout in (pretrained_cfg, {"pretrained_cfg": pretrained_cfg}):
        publish_config(BASE_CONFIG | layout)
        network = models.build_network(model := resolve_model(SPEC), 2, 32).eval()
        assert network.mean.flatten().tolist() == NORMALISATION["mean"]
        assert network.std.flatten().tolist() == NORMALISATION["std"]
        assert get_licence(model) == "cc-by-nc-4.0, which forbids commercial use"
        features.append(network.compute_features(images))
    assert torch.equal(*features)


def test_read_config_drops_weights_sources_from_a_flat_config(publish_config):
    publish_config(BASE_CONFIG | {"file": "other.pth", "url": "other.pth", "labels": ["a_p7"]})
    model = resolve_model(SPEC)
    assert "other.pth" not in model.config
    assert model.round_image_size(32) == 32


@pytest.mark.parametrize(
    ("layout", "stored_by_0_2", "is_reused"),
    [
        (GEOMETRY | NORMALISATION, {}, False),
        (IMAGENET | {"std": [1, 1, 1]}, {}, False),
        (GEOMETRY | IMAGENET, {}, True),
        ({"pretrained_cfg": NORMALISATION}, {"pretrained_cfg": NORMALISATION}, True),
    ],
)
def test_hash_config_matches_a_stored_cell_only_if_its_normalisation_was_correct(
    publish_config, layout, stored_by_0_2, is_reused
):
    publish_config(BASE_CONFIG | layout)
    stored_hash = compute_fingerprint(json.dumps(BASE_CONFIG | stored_by_0_2))[:12]
    assert (resolve_model(SPEC).options["config"] == stored_hash) == is_reused


def test_trained_model_keeps_the_normalisation_of_its_training(publish_config, make_job):
    publish_config(BASE_CONFIG | GEOMETRY | NORMALISATION)
    job = make_job(SPEC, image_size=160)
    model_of_0_2 = replace(job.cell.model, config=json.dumps(BASE_CONFIG))
    job = replace(job, cell=replace(job.cell, model=model_of_0_2))
    list(run_job(job))

    trained, stored = (
        TrainedModel.load_from(job.directory),
        load(job.directory.read(PREDICTIONS_FILE)),
    )
    assert trained.network.mean.flatten().tolist() == pytest.approx(IMAGENET_MEAN)
    pixels = np.load(job.data.pixels.path)[stored["test.rows"]]
    np.testing.assert_allclose(trained.create_predictor()(pixels)[0], stored["test"], atol=1e-4)


@pytest.mark.parametrize(
    ("config", "message"),
    [({}, "no architecture"), (3, "no architecture"), (BASE_CONFIG | {"mean": 0.5}, "is invalid")],
)
def test_read_config_rejects_an_invalid_config(publish_config, config, message):
    publish_config(config)
    with pytest.raises(ModelError, match=message):
        resolve_model(SPEC)
