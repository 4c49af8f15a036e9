import numpy as np
import pytest
import torch

from tests.trainables.helpers import assert_same_predictions, get_train_losses, train_job
from trainables import models
from trainables.devices.device import Device
from trainables.features.extractor import FeatureExtractor
from trainables.generators import run_to_completion
from trainables.specs.events import Advanced
from trainables.specs.recipe import Recipe
from trainables.training.trainers import run_job

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))


@pytest.fixture
def built_networks(monkeypatch):
    networks, build = [], models.build_network
    monkeypatch.setattr(
        models, "build_network", lambda *a: networks.append(build(*a)) or networks[-1]
    )
    return networks


def test_feature_extractor_gives_the_same_result_cached_and_uncached(make_job, monkeypatch):
    cached = train_job(make_job("resnet18:frozen"))
    monkeypatch.setattr(Recipe, "flips_only", False)
    uncached = train_job(make_job("resnet18:frozen"))
    assert get_train_losses(cached) == pytest.approx(get_train_losses(uncached), rel=1e-4)
    torch.testing.assert_close(cached.held_out_logits, uncached.held_out_logits, atol=1e-4, rtol=0)


def test_feature_extractor_builds_no_backbone_on_a_cache_hit(make_job, built_networks):
    cold = train_job(make_job("resnet18:frozen"))
    assert get_train_losses(train_job(make_job("resnet18:frozen", seed=1))) != get_train_losses(
        cold
    )
    assert_same_predictions(cold, train_job(make_job("resnet18:frozen")))
    assert len(built_networks) == 1


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_extract_features_is_independent_of_the_cache_contents(
    make_job, monkeypatch, tmp_path, precision
):
    job, device = make_job("resnet18:frozen"), Device.from_settings(False, precision)
    images, indices = job.data.read_images(), np.arange(76)[::-1]

    def extract_features(indices):
        extractor = FeatureExtractor(job.cell.model, 3, 32, device)
        mirrored = (indices % 2 == 1).tolist()
        return run_to_completion(extractor.extract_features(images, indices // 2, mirrored))

    torch.set_num_threads(1)
    expected = extract_features(indices)
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "other"))
    torch.set_num_threads(2)
    extract_features(indices[5:8])
    assert torch.equal(extract_features(indices), expected)


@pytest.mark.parametrize("spec", ["resnet18:frozen", "resnet18.a1_in1k:frozen"])
def test_frozen_regime_leaves_weights_and_statistics_unchanged(make_job, built_networks, spec):
    job = make_job(spec, rotation=10)
    train_job(job)
    fresh = models.build_network(job.cell.model, 3, 32)
    assert any("running_mean" in key for key in fresh.body.state_dict())
    torch.testing.assert_close(
        built_networks[0].body.state_dict(), fresh.body.state_dict(), rtol=0, atol=0
    )


def test_extract_augmented_features_is_shared_by_cells_with_one_seed(
    make_job, built_networks, tmp_path
):
    def train_with_shared_features(**overrides):
        return train_job(
            make_job(
                "resnet18:frozen", job={"shares_augmented_features": True}, **augmented | overrides
            )
        )

    augmented = {"rotation": 10, "jitter": 0.2}
    train_with_shared_features(learning_rate=0.1)
    second = train_with_shared_features()
    assert len(built_networks) == 1
    assert_same_predictions(second, train_job(make_job("resnet18:frozen", **augmented)))
    for path in (tmp_path / "home").glob("features/*/*.safetensors"):
        path.write_bytes(path.read_bytes()[:100])
    assert_same_predictions(train_with_shared_features(), second)
    for overrides_to_compare in ({"seed": 1}, {"rotation": 20}):
        assert_same_predictions(
            train_with_shared_features(**overrides_to_compare),
            train_job(make_job("resnet18:frozen", **augmented | overrides_to_compare)),
        )


def test_extract_features_reports_progress_and_the_original_time(make_job, monkeypatch):
    monkeypatch.setattr("trainables.training.trainers.PROGRESS_INTERVAL_SECONDS", 0)
    cold, warm = (list(run_job(make_job("resnet18:frozen", seed=s))) for s in (0, 1))
    fractions = [
        [e.fraction for e in events if isinstance(e, Advanced) and e.stage == "features"]
        for events in (cold, warm)
    ]
    assert fractions == [[32 / 58, 1], []]
    first, second = cold[-1].result, warm[-1].result
    assert 0 < first.feature_seconds == pytest.approx(second.feature_seconds)
    assert second.train_seconds > second.feature_seconds


@pytest.mark.parametrize("keep", [0, 0.5])
def test_feature_extractor_recomputes_a_damaged_shard(make_job, tmp_path, keep):
    expected = train_job(make_job("resnet18:frozen"))
    for path in (tmp_path / "home").glob("[fb]*/**/*.safetensors"):  # features and blobs
        path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    assert_same_predictions(train_job(make_job("resnet18:frozen")), expected)


def test_feature_extractor_serves_every_batch_size_and_regime(make_job, built_networks):
    list(run_job(make_job("resnet18:frozen", batch_size=8)))
    list(run_job(make_job("resnet18:frozen", batch_size=16)))
    list(run_job(make_job("resnet18:probe", epochs=1)))
    assert len(built_networks) == 1


def test_feature_extractor_works_with_a_store_limit_of_zero(make_job, monkeypatch, tmp_path):
    stored = train_job(make_job("resnet18:frozen"))
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "full"))
    monkeypatch.setenv("BDSWEEP_FEATURE_STORE_GB", "0")
    assert_same_predictions(train_job(make_job("resnet18:frozen")), stored)
    assert not list(tmp_path.glob("full/features/*/*.safetensors"))
