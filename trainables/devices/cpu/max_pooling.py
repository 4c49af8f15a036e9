"""Max pooling that does not keep its input for the backward pass.

torch's keeps it only for its shape. Those inputs are a third of VGG-16's stored activations.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F


def use_lean_pooling(network: nn.Module) -> None:
    """Replace the layers whose stride equals their window. Results are bit-identical."""
    for layer in network.modules():
        if (
            type(layer) is nn.MaxPool2d
            and (layer.stride, layer.padding, layer.dilation) == (layer.kernel_size, 0, 1)
            and not (layer.ceil_mode or layer.return_indices)
        ):
            layer.__class__ = LeanMaxPool2d


class LeanMaxPool2d(nn.MaxPool2d):
    def forward(self, input: Tensor) -> Tensor:
        pool = _MaxPoolFunction.apply if input.requires_grad else F.max_pool2d
        output: Tensor = pool(input, self.kernel_size)
        return output


class _MaxPoolFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, window: int) -> Tensor:
        output, indices = F.max_pool2d(images, window, return_indices=True)
        context.save_for_backward(indices.int())
        context.window, context.size = window, images.shape[-2:]
        return output

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_output: Tensor) -> tuple[Tensor, None]:
        (indices,) = context.saved_tensors
        d_output = torch.empty_like(indices, dtype=d_output.dtype).copy_(d_output)
        return F.max_unpool2d(
            d_output, indices.long(), context.window, output_size=context.size
        ), None
