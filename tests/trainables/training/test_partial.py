from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.trainables.helpers import assert_same_predictions, get_train_losses, train_job
from trainables import models
from trainables.errors import ModelError
from trainables.features.extractor import FeatureExtractor
from trainables.inference.trained_model import TrainedModel
from trainables.models.blocks import BlockGraph, check_depth
from trainables.specs.cell import PREDICTIONS_FILE, WEIGHTS_FILE, SideOutputs
from trainables.specs.events import Epoch
from trainables.specs.model import resolve_model
from trainables.training.trainers import run_job

pytestmark = pytest.mark.slow

MOBILENET = "mobilenetv3_large_100.ra_in1k"
CACHED = {"caches_activations": True}


@pytest.fixture(autouse=True)
def empty_home(monkeypatch, tmp_path):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))


@pytest.mark.parametrize(
    "name", ["resnet18", "convnext_atto", "vit_tiny_patch16_224", "test_efficientnet"]
)
def test_suffix_computes_the_logits_of_the_whole_network(name):
    network = models.build_network(resolve_model(f"{name}:scratch"), 3, 32).eval()
    graph, images, inputs = BlockGraph(network), torch.rand(2, 3, 32, 32), []
    assert {1, 2, 3} <= set(graph.depths)
    for depth in graph.depths:
        with graph.get_block(depth).register_forward_pre_hook(lambda _, x: inputs.append(x[0])):
            expected = network(images)
        network.zero_grad()
        logits = graph.build_suffix(depth)(inputs[-1].detach())
        assert torch.equal(logits, expected)
        logits.sum().backward()
        reached = {p for p in network.parameters() if p.grad is not None}
        assert reached == graph.list_suffix_parameters(depth)


def test_check_depth_names_the_valid_depths():
    with pytest.raises(ModelError, match=r"depth = 9\. Its depths are 1, 2\."):
        check_depth("net", 9, [1, 2])
    with pytest.raises(ModelError, match="Use net:finetune"):
        check_depth("net", 3, [])


@pytest.mark.parametrize("name", ["resnet18", MOBILENET])
@pytest.mark.parametrize("flip", [False, True])
def test_partial_trains_alike_on_stored_and_recomputed_activations(make_job, name, flip):
    settings = {"image_size": 64, "flip": flip, "optimizer": "sgd", "learning_rate": 1e-4}
    cached = train_job(make_job(f"{name}:partial", job=CACHED, **settings))
    recomputed = train_job(make_job(f"{name}:partial", **settings))
    assert get_train_losses(cached) == pytest.approx(get_train_losses(recomputed), rel=1e-3)
    torch.testing.assert_close(
        cached.held_out_logits, recomputed.held_out_logits, atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("job_options", [CACHED, {}])
def test_partial_changes_only_its_last_blocks(make_job, job_options):
    job = make_job("resnet18:partial", depth=2, job=job_options)
    list(run_job(job))
    initial = models.build_network(job.cell.model, 3, 32).body.state_dict()
    trained = TrainedModel.load_from(job.directory).network.body.state_dict()
    changed = {name for name in initial if not torch.equal(initial[name], trained[name])}
    assert changed == {name for name in initial if name.startswith("layer4.")}


@pytest.mark.parametrize(
    ("regime", "job_options"), [("partial", CACHED), ("multiprobe", {})], ids=["partial", "pooled"]
)
def test_trained_model_reproduces_the_stored_predictions(make_job, regime, job_options):
    job = make_job(f"{MOBILENET}:{regime}", image_size=64, job=job_options)
    list(run_job(job))
    with job.directory.reading(PREDICTIONS_FILE) as path:
        stored = load_file(path)
    pixels = np.array(job.data.read_images().map_pixels()[stored["test.rows"]])
    predicted = TrainedModel.load_from(job.directory).create_predictor()(pixels).probabilities
    torch.testing.assert_close(predicted, stored["test"], atol=1e-4, rtol=0)


def test_side_outputs_replace_the_passes_of_later_cells(make_job, monkeypatch, tmp_path):
    def train_all(side_outputs):
        probe = make_job(f"{MOBILENET}:probe")
        jobs = [
            replace(probe, cell=replace(probe.cell, side_outputs=side_outputs)),
            make_job(f"{MOBILENET}:multiprobe"),
            make_job(f"{MOBILENET}:partial", flip=False, head="solved", job=CACHED),
        ]
        assert jobs[0].cell.id == probe.cell.id
        return map(train_job, jobs)

    expected = list(train_all(SideOutputs()))
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "second home"))
    trainings = train_all(SideOutputs(pools_depths=True, depth=3))
    probe = next(trainings)
    monkeypatch.delattr(FeatureExtractor, "_run_pass")
    for actual, reference in zip([probe, *trainings], expected, strict=True):
        assert_same_predictions(actual, reference)


def test_partial_trains_while_its_activations_are_evicted(make_job, monkeypatch):
    expected = train_job(make_job("resnet18:partial", job=CACHED))
    monkeypatch.setenv("BDSWEEP_FEATURE_STORE_GB", "0")
    monkeypatch.setenv("BDSWEEP_HOME", str(make_job("custom").directory))
    assert_same_predictions(expected, train_job(make_job("resnet18:partial", job=CACHED)))


def test_zero_head_starts_at_zero_and_takes_larger_steps(make_job):
    settings = {"epochs": 1, "batch_size": 20, "learning_rate": 1e-3, "head": "zero"}
    job = make_job("resnet18:partial", job=CACHED, **settings)
    *_, finished = run_job(job)
    assert finished.result.history[0].train_loss == pytest.approx(np.log(3))
    # Adam's first step changes each weight by its learning rate.
    head = TrainedModel.load_from(job.directory).network.head
    assert head.weight.abs().max().item() == pytest.approx(7e-3, rel=1e-3)


def test_partial_resumes_from_a_checkpoint_with_the_same_result(make_job):
    options = CACHED | {"checkpoint_seconds": 0}
    expected, resumed = (make_job("resnet18:partial", head="zero", job=options) for _ in range(2))
    list(run_job(expected))
    next(event for event in run_job(resumed) if isinstance(event, Epoch))
    *_, finished = run_job(resumed)
    assert finished.result.resumed_at == [(0, 2)]
    assert resumed.directory.read(WEIGHTS_FILE) == expected.directory.read(WEIGHTS_FILE)
