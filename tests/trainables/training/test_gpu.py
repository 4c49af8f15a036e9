"""Tests for a real or simulated GPU. They download nothing."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.random_weights import write_random_weights
from tests.multilabel_drawing import draw_label_matrix
from tests.trainables.helpers import build_training, get_train_losses, train_job
from trainables.devices.device import Device
from trainables.generators import run_to_completion
from trainables.linear_probe.solver import solve_probe
from trainables.tasks import get_task
from trainables.training.graphed_step import GraphedStep
from trainables.training.step import TrainingStep

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def reset_gpu_memory_fraction():
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture
def gpu_job(make_job, tmp_path_factory):
    def create(spec, **settings):
        weights = write_random_weights(spec, tmp_path_factory.getbasetemp())
        return make_job(spec, gpu=1, weights_file=weights, **settings)

    return create


@pytest.fixture
def float16(monkeypatch):
    monkeypatch.setattr(Device, "from_settings", lambda *_: Device("cuda", "float16"))


def flatten_weights(training):
    values = training.learner.module.state_dict().values()
    return torch.cat([value.cpu().flatten() for value in values if value.is_floating_point()])


def record_steps(job):
    """The loss of each step, and how far training moved each weight and running statistic."""
    training, step_losses = build_training(job), []
    torch.backends.cudnn.benchmark = False  # so that both runs get the same kernels
    start = flatten_weights(training)
    while not training.is_finished:
        batches = math.ceil(len(training.labels["train"]) / job.cell.recipe.batch_size)
        totals = [training._step.totals[0].item() for _ in training.run_epoch()][:batches]
        step_losses += torch.tensor([0, *totals]).diff().tolist()
    assert training.progress.cuda_graph == job.cuda_graph
    return torch.tensor(step_losses), flatten_weights(training) - start


def assert_graph_matches(gpu_job, spec, resident, optimizer, **settings):
    # Six different batches and a short one, twice, at a rate that changes at every step.
    settings |= {"train": 52, "schedule": "cosine", "jitter": 0.2, "optimizer": optimizer}
    settings["learning_rate"] = 1e-4 if spec == "resnet18" else 1e-3
    (eager_losses, eager_updates), (graph_losses, graph_updates) = (
        record_steps(gpu_job(spec, job={"cuda_graph": enabled, "resident": resident}, **settings))
        for enabled in (False, True)
    )
    assert len(eager_losses) == 14
    torch.testing.assert_close(graph_losses, eager_losses, rtol=5e-3, atol=0)
    assert (graph_updates - eager_updates).norm() < 0.02 * eager_updates.norm()


def test_graphed_multilabel_step_matches_the_eager_step(gpu_job):
    settings = {"task_kind": "multilabel", "class_weights": True, "label_smoothing": 0.1}
    assert_graph_matches(gpu_job, "custom-lite", True, "adam", **settings)


def test_multilabel_probe_on_the_gpu_matches_the_cpu():
    labels, is_train = draw_label_matrix(90), np.arange(90) < 60
    features = torch.tensor(labels.repeat(4, 1) + np.random.default_rng(0).normal(size=(90, 12)))
    options = labels, get_task(3, "multilabel"), is_train, np.where(is_train, -1, 0), None
    on_cpu, on_gpu = (
        run_to_completion(solve_probe(features.float().to(device), *options))
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(on_gpu.weight, on_cpu.weight, rtol=0, atol=1e-2)


def test_training_in_float32_on_the_gpu_matches_the_cpu(make_job):
    on_cpu, on_gpu = (train_job(make_job("custom-lite", gpu=gpu, rotation=10)) for gpu in (0, 1))
    assert get_train_losses(on_gpu) == pytest.approx(get_train_losses(on_cpu), rel=0.02)


@pytest.mark.parametrize(
    ("spec", "resident", "optimizer"),
    [
        ("custom-lite", False, "adam"),
        ("custom-lite", True, "sgd"),
        ("resnet18", True, "sgd"),
        ("resnet18:frozen", False, "adamw"),
    ],
)
def test_graphed_step_matches_the_eager_step(gpu_job, spec, resident, optimizer):
    assert_graph_matches(gpu_job, spec, resident, optimizer)


@pytest.mark.parametrize("stale", ["rate", "batch", "draws"])
def test_assert_graph_matches_detects_a_stale_input(gpu_job, monkeypatch, stale):
    call, seen = GraphedStep.__call__, {}

    def step_with_stale_input(self, rate, batch, draws, labels):
        arguments = {"rate": rate, "batch": batch, "draws": draws}
        if self._graph and len(batch) == 8:
            arguments[stale] = seen.setdefault(stale, arguments[stale])
        call(self, *arguments.values(), labels)

    monkeypatch.setattr(GraphedStep, "__call__", step_with_stale_input)
    with pytest.raises(AssertionError):
        assert_graph_matches(
            gpu_job, "resnet18:frozen" if stale == "rate" else "custom-lite", True, "adam"
        )


@pytest.mark.parametrize("spec", ["custom", "resnet18", "resnet18:frozen"])
def test_graphed_step_passes_verification_in_mixed_precision(gpu_job, spec):
    job = gpu_job(spec, train=40, epochs=1, precision="auto", job={"cuda_graph": True})
    assert train_job(job).progress.cuda_graph


@pytest.mark.parametrize("stale_index", [0, 1, 2], ids=["batch", "draws", "labels"])
def test_graphed_step_rejects_a_wrong_graph_without_side_effects(gpu_job, monkeypatch, stale_index):
    replay = GraphedStep._replay_graph

    def replay_with_stale_input(self, graph, inputs):
        stale = self._static_inputs[stale_index]
        replay(self, graph, [*inputs[:stale_index], stale, *inputs[stale_index + 1 :]])

    monkeypatch.setattr(GraphedStep, "_replay_graph", replay_with_stale_input)
    settings = {"width": 0.25, "train": 52, "optimizer": "sgd", "learning_rate": 1e-4}
    eager, rejected = (
        train_job(gpu_job("custom", job={"cuda_graph": enabled}, **settings))
        for enabled in (False, True)
    )
    assert not rejected.progress.cuda_graph
    assert get_train_losses(rejected) == pytest.approx(get_train_losses(eager), rel=2e-3)


def test_solve_probe_on_the_gpu_matches_the_cpu():
    generator, labels = torch.Generator().manual_seed(0), np.arange(120) % 4
    features = torch.randn(120, 16, generator=generator) + torch.eye(4, 16)[labels]
    arguments = (
        labels,
        get_task(4),
        np.arange(120) < 90,
        np.arange(120) % 5,
        torch.tensor([1.0, 2, 1, 3]),
    )
    on_cpu, on_gpu = (
        run_to_completion(solve_probe(features.to(kind), *arguments)) for kind in ("cpu", "cuda")
    )
    assert on_gpu.strength == on_cpu.strength
    torch.testing.assert_close(on_gpu.weight, on_cpu.weight, atol=2e-3, rtol=0)
    torch.testing.assert_close(on_gpu.held_out, on_cpu.held_out, atol=1e-2, rtol=0)


def test_graphed_step_reuses_one_side_stream_across_cells(gpu_job, monkeypatch):
    created, create = [], torch.cuda.Stream
    # With arguments, it only wraps a stream that exists.
    monkeypatch.setattr(
        torch.cuda, "Stream", lambda **old: created.append(not old) or create(**old)
    )
    for seed in (0, 1):
        train_job(gpu_job("custom-lite", seed=seed, train=24, epochs=1, job={"cuda_graph": True}))
    assert sum(created) <= 1


@pytest.mark.usefixtures("float16")
@pytest.mark.parametrize("graphed", [False, True])
def test_training_in_float16_with_loss_scaling_reduces_the_loss(gpu_job, graphed):
    history = get_train_losses(
        train_job(gpu_job("custom-lite", train=64, epochs=8, job={"cuda_graph": graphed}))
    )
    assert history[-1] < history[0] / 2


@pytest.mark.usefixtures("float16")
def test_calibrate_loss_scale_prevents_skipped_steps(gpu_job):
    training = train_job(gpu_job("resnet18", train=24, epochs=1))
    assert {state["step"].item() for state in training._step.optimizer.state.values()} == {3}
    counts = [n for name, n in training.learner.module.named_buffers() if "tracked" in name]
    assert {count.item() for count in counts} == {3}


def test_training_step_never_synchronises(gpu_job, monkeypatch):
    training = build_training(gpu_job("resnet18", precision="auto", rotation=10, jitter=0.2))
    list(training.run_epoch())
    step = TrainingStep.__call__

    def step_without_sync(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(TrainingStep, "__call__", step_without_sync)
    list(training.run_epoch())
    assert training.is_finished


@pytest.mark.parametrize(("resident", "waits"), [(False, 4), (True, 6)])
@pytest.mark.parametrize("images", [16, 64])
def test_run_epoch_synchronises_a_fixed_number_of_times(gpu_job, images, resident, waits):
    """Two reads, of the totals and the validation logits. The others send the epoch's plan."""
    sync_counts = pytest.importorskip("fakecuda", reason="only the simulation counts them").S.syncs
    job = gpu_job("custom-lite", train=images, precision="auto", job={"resident": resident})
    training = build_training(job)
    list(training.run_epoch())
    sync_counts.clear()
    list(training.run_epoch())
    assert sync_counts.total() == waits


def test_checkpoint_resumes_on_the_gpu(gpu_job):
    job = gpu_job("custom", width=0.25, epochs=3, job={"checkpoint_seconds": 0})
    uninterrupted = train_job(job)
    resumed = train_job(job)
    assert resumed.progress.resumed_at == [(2, 2)]
    assert get_train_losses(resumed) == pytest.approx(get_train_losses(uninterrupted), rel=0.01)


def test_start_training_limits_memory_to_the_fraction_of_free_memory(gpu_job):
    job = gpu_job("custom-lite")
    build_training(replace(job, allocation=replace(job.allocation, gpu=0.5, free_fraction=0.5)))
    excessive_bytes = int(0.3 * torch.cuda.get_device_properties(0).total_memory)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(excessive_bytes, dtype=torch.uint8, device="cuda")


def test_graphed_partial_matches_the_eager_one(gpu_job):
    def train_partial(cuda_graph):
        options = {"cuda_graph": cuda_graph, "caches_activations": True}
        settings = {"head": "zero", "optimizer": "sgd", "learning_rate": 1e-4}
        job = gpu_job("resnet18:partial", train=52, job=options, **settings)
        training = train_job(job)
        assert training.progress.cuda_graph == cuda_graph
        return get_train_losses(training)

    assert train_partial(True) == pytest.approx(train_partial(False), rel=5e-3)
