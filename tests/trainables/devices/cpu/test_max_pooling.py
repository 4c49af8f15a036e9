import numpy as np
import pytest
import torch
from torch import nn

from trainables.devices.cpu.max_pooling import LeanMaxPool2d, use_lean_pooling


@pytest.mark.parametrize("seed", range(12))
def test_lean_pooling_matches_torch_exactly_and_saves_no_input(seed):
    rng, _ = np.random.default_rng(seed), torch.manual_seed(seed)
    window, shape = int(rng.integers(2, 4)), rng.integers(3, 12, 4).tolist()
    layout = torch.channels_last if seed % 3 else torch.contiguous_format
    images = torch.randn(shape).round().to(torch.bfloat16 if seed % 2 else torch.float32)  # ties
    images = images.contiguous(memory_format=layout).requires_grad_()
    use_lean_pooling(layer := nn.MaxPool2d(window))
    actual, expected = layer(images), nn.MaxPool2d(window)(images)
    assert [saved.shape for saved in actual.grad_fn.saved_tensors] == [actual.shape]
    d_output = torch.randn(actual.shape).to(actual.dtype)
    assert torch.equal(actual, expected)
    assert torch.equal(*(torch.autograd.grad(y, images, d_output)[0] for y in (actual, expected)))


@pytest.mark.parametrize("other", [{"stride": 1}, {"padding": 1}, {"ceil_mode": True}])
def test_use_lean_pooling_skips_unsupported_layers(other):
    use_lean_pooling(layer := nn.MaxPool2d(2, **other))
    assert not isinstance(layer, LeanMaxPool2d)
