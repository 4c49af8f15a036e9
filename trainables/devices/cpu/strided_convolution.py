"""A workaround for a bug in oneDNN, which computes torch's convolutions on a CPU.

For a strided 1×1 convolution in channels-last, with fewer input channels than a vector register
holds, its backward pass writes past a buffer. That gives wrong gradients, a crash or a hang. See
github.com/uxlfoundation/oneDNN/issues/6035.
"""

from torch import Tensor, nn
from torch.nn import functional as F

_MAX_REGISTER_FLOATS = 16


def replace_strided_convolutions(network: nn.Module) -> None:
    """Replace the affected layers. Their parameters and names are unchanged."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.padding) == ((1, 1), (0, 0))
            and layer.stride != (1, 1)
            and layer.in_channels // layer.groups < _MAX_REGISTER_FLOATS
        ):
            layer.__class__ = SubsamplingConv2d


class SubsamplingConv2d(nn.Conv2d):
    """Subsample the input by the stride, and then convolve with stride 1."""

    def forward(self, input: Tensor) -> Tensor:
        row_stride, column_stride = self.stride
        return F.conv2d(
            input[..., ::row_stride, ::column_stride], self.weight, self.bias, groups=self.groups
        )
