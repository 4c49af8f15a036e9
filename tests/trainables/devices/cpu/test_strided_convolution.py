import copy

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from trainables.devices.device import Device


@pytest.mark.parametrize("channels", [2, 5, 7, 8, 12, 16])
def test_strided_convolution_gradients_match_float64(channels):
    torch.manual_seed(channels)
    layer = nn.Conv2d(channels, 2 * channels, 1, stride=2).to(memory_format=torch.channels_last)
    reference, images = copy.deepcopy(layer).double(), torch.randn(32, 16, 15, channels)
    Device.from_settings(False, "float32").prepare_network(layer)
    for module in (layer, reference):
        module(images.permute(0, 3, 1, 2).to(module.weight.dtype)).square().mean().backward()
    torch.testing.assert_close(
        layer.weight.grad, reference.weight.grad.float(), rtol=1e-4, atol=1e-6
    )


class StrideRecorder(TorchFunctionMode):
    strides = ()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function is torch.conv2d:
            self.strides += (arguments[3] if arguments[3:] else (1, 1),)
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize(("channels", "stride"), [(2, (1, 1)), (15, (1, 1)), (16, (2, 2))])
def test_prepare_network_avoids_the_faulty_kernel(channels, stride):
    """The fault depends on the CPU and the heap, so wrong gradients cannot be relied on."""
    layer = Device.from_settings(False, "float32").prepare_network(nn.Conv2d(channels, 4, 1, 2))
    with StrideRecorder() as recorder:
        assert layer(torch.zeros(1, channels, 8, 8)).shape == (1, 4, 4, 4)
    assert recorder.strides == (stride,)
