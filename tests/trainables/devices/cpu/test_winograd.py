import copy

import numpy as np
import pytest
import torch
from torch import nn

from tests.trainables.helpers import (
    assert_same_predictions,
    build_training,
    get_train_losses,
    train_job,
)
from trainables.devices.cpu.winograd import WinogradConv2d, use_winograd
from trainables.devices.device import Device


@pytest.fixture
def set_cpu_capability(monkeypatch):
    def set_capability(capability):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)

    return set_capability


@pytest.mark.parametrize("seed", range(12))
def test_winograd_matches_float64_forward_and_backward(seed, monkeypatch):
    monkeypatch.setattr("trainables.devices.cpu.winograd._MIN_TILES", 0)
    monkeypatch.setattr("trainables.devices.cpu.winograd._CHUNK_TILES", 30)
    rng, _ = np.random.default_rng(seed), torch.manual_seed(seed)
    (in_channels, out_channels), (count, height, width) = (
        rng.integers(64, 80, 2),
        rng.integers(1, 18, 3),
    )
    convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=seed % 2)
    reference = copy.deepcopy(convolution).double()
    use_winograd(convolution)
    layout = torch.channels_last if seed % 3 else torch.contiguous_format
    images = torch.randn(count, in_channels, height, width).contiguous(memory_format=layout)
    d_output = torch.randn(count, out_channels, height, width)

    def run_forward_and_backward(layer, dtype):
        output = layer(x := images.to(dtype).requires_grad_())
        return output, *torch.autograd.grad(output, [x, *layer.parameters()], d_output.to(dtype))

    actual, expected = (
        run_forward_and_backward(convolution, torch.float32),
        run_forward_and_backward(reference, torch.float64),
    )
    assert "_Convolution" in actual[0].grad_fn.name()
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).norm() < 1e-5 * expected_tensor.norm()


@pytest.mark.parametrize(
    "other",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"padding_mode": "reflect"}],
)
def test_use_winograd_skips_unsupported_convolutions(other):
    use_winograd(layer := nn.Conv2d(64, 64, 3, **{"padding": 1} | other))
    assert type(layer) is nn.Conv2d


def test_device_enables_winograd_only_for_avx2_and_float32(set_cpu_capability):
    set_cpu_capability("AVX2")
    assert [Device.from_settings(False, p).winograd for p in ("float32", "bfloat16")] == [
        True,
        False,
    ]
    set_cpu_capability("AVX512")
    assert not Device.from_settings(False, "float32").winograd


@pytest.mark.slow
@pytest.mark.parametrize(("first", "then"), [("AVX2", "AVX512"), ("AVX512", "AVX2")])
def test_checkpoint_preserves_the_winograd_setting(make_job, set_cpu_capability, first, then):
    def create_job():
        return make_job("custom", learning_rate=1e-5, job={"checkpoint_seconds": 0})

    set_cpu_capability(first)
    uninterrupted, interrupted = train_job(create_job()), create_job()
    list(build_training(interrupted).run_epoch())
    set_cpu_capability(then)
    resumed, other = train_job(interrupted), train_job(create_job())
    assert_same_predictions(resumed, uninterrupted)
    layers = {type(layer) for layer in resumed.learner.module.modules()}
    assert (WinogradConv2d in layers) == (first == "AVX2")
    assert get_train_losses(other) == pytest.approx(get_train_losses(uninterrupted), abs=0.01)
