from dataclasses import replace

import huggingface_hub.errors
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from trainables import models
from trainables.artifacts import hub, weights
from trainables.errors import ModelError
from trainables.models.footprint import measure_footprint
from trainables.specs.licences import get_licence
from trainables.specs.model import resolve_model

pytestmark = pytest.mark.slow


def fetch_model(spec):
    model = resolve_model(spec)
    return replace(model, weights=weights.fetch_weights(model.name, model.weights))


@pytest.mark.parametrize(
    ("spec", "total", "trainable"),
    [
        ("custom", 3_403_682, 3_403_682),
        ("custom-lite", 849_954, 849_954),
        ("resnet18", 11_177_538, 11_177_538),
        ("resnet18:frozen", 11_177_538, 1_026),
        ("vgg16:scratch", 134_268_738, 134_268_738),
        ("vgg16:frozen", 134_268_738, 8_194),
    ],
)
def test_measure_footprint_counts_parameters(spec, total, trainable):
    size = measure_footprint(resolve_model(spec), 2, 224)
    assert (size.parameters, size.trainable_parameters) == (total, trainable)


@pytest.mark.parametrize(("name", "size"), [("resnet18", 64), ("vgg16", 224)])
@torch.no_grad()
def test_build_network_matches_timm_features(name, size):
    model, images = fetch_model(name), torch.rand(1, 3, size, size)
    network = models.build_network(model, 2, size).eval()
    overlay = {"file": str(model.weights.path)}
    reference = timm.create_model(
        f"{name}.tv_in1k", pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay
    ).eval()
    expected = reference((images - network.mean) / network.std)
    torch.testing.assert_close(network.compute_features(images), expected, atol=1e-4, rtol=1e-4)


def test_build_network_scales_all_six_dropout_rates():
    network = models.build_network(resolve_model("custom", dropout=0.25), 2, 32)
    rates = [layer.p for layer in network.modules() if hasattr(layer, "p")]
    assert rates == pytest.approx([0.05, 0.1, 0.1, 0.15, 0.25, 0.15])


def test_build_network_loads_a_local_file_and_rejects_an_incomplete_one(tmp_path):
    state = torchvision.models.resnet18(num_classes=7).state_dict()
    save_file(state, tmp_path / "own.safetensors")
    network = models.build_network(
        resolve_model("resnet18", weights_file=tmp_path / "own.safetensors"), 2, 32
    )
    assert torch.equal(network.body.conv1.weight, state["conv1.weight"])

    del state["conv1.weight"]
    save_file(state, tmp_path / "incomplete.safetensors")
    for spec in ("resnet18", "resnet18.a1_in1k"):
        with pytest.raises(ModelError, match=r"conv1\.weight"):
            measure_footprint(
                resolve_model(spec, weights_file=tmp_path / "incomplete.safetensors"), 2, 32
            )


def test_fetch_weights_raises_if_the_download_fails(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="could not be downloaded"):
        fetch_model("resnet18")


@pytest.mark.parametrize(
    "name", ["resnet18", "convnext_tiny.fb_in22k", "vit_small_patch14_dinov2.lvd142m"]
)
def test_build_inference_network_gives_the_same_features(name):
    model, images = fetch_model(f"{name}:probe"), torch.rand(2, 3, 56, 56)
    expected, actual = (
        build(model, 5, 56).eval().compute_features(images)
        for build in (models.build_network, models.build_inference_network)
    )
    assert torch.equal(actual, expected)


def test_build_network_uses_timm_normalisation_at_any_image_size():
    network = models.build_network(resolve_model("vit_tiny_patch16_224:scratch"), 5, 32)
    assert network.mean.flatten().tolist() == [0.5] * 3
    assert network(torch.rand(2, 3, 32, 32)).shape == (2, 5)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("resnet81", "Did you mean 'resnet18'"),
        ("vgg16:frozn", "Did you mean 'frozen'"),
        ("custom:frozen", "no pretrained weights"),
        ("efficientnet_b0:frozn", "not a regime"),
        ("absent.py:build", "no file absent.py"),
    ],
)
def test_resolve_model_rejects_invalid_specs(spec, message):
    with pytest.raises(ModelError, match=message):
        resolve_model(spec)


@pytest.mark.parametrize(
    ("spec", "requested", "usable"),
    [
        ("vit_small_patch14_dinov2", 64, 70),
        ("vit_small_patch14_dinov2", 32, 42),
        ("vit_small_patch14_dinov2", 224, 224),
        ("xcit_nano_12_p16_224", 100, 96),
        ("resnet18", 65, 65),
    ],
)
def test_round_image_size_returns_a_multiple_of_the_patch_size(spec, requested, usable):
    assert resolve_model(f"{spec}:scratch").round_image_size(requested) == usable


def test_resolve_model_treats_hf_hub_and_timm_names_alike():
    by_hub, by_name = (
        resolve_model("hf-hub:timm/resnet18.a1_in1k:probe"),
        resolve_model("resnet18.a1_in1k:probe"),
    )
    images = torch.rand(2, 3, 32, 32)
    features = [
        models.build_network(model, 2, 32).eval().compute_features(images)
        for model in (by_hub, by_name)
    ]
    assert torch.equal(*features)
    assert (by_hub.regime, get_licence(by_name)) == ("probe", "apache-2.0")
    assert resolve_model("hf-hub:timm/resnet18.a1_in1k").regime == "finetune"

    restricted = by_hub.config.replace(
        '"pretrained_cfg": {', '"pretrained_cfg": {"license": "cc-by-nc-4.0", '
    )
    assert "forbids commercial use" in get_licence(replace(by_hub, config=restricted))


@pytest.mark.parametrize(
    ("error", "message"),
    [("GatedRepoError", "Accept its terms"), ("RemoteEntryNotFoundError", "no pickled weights")],
)
def test_download_file_rejects_gated_and_pickled_weights(monkeypatch, error, message):
    def refuse(*_):
        kind = getattr(huggingface_hub.errors, error)
        raise kind.__new__(kind)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(ModelError, match=message):
        hub.download_file("someone/something")


def test_resolve_model_rejects_weights_that_are_not_on_the_hub():
    with pytest.raises(ModelError, match="no weights for gcvit_xxtiny on the Hugging Face hub"):
        resolve_model("gcvit_xxtiny:probe")
