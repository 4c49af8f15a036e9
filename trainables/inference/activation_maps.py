"""Class activation maps: the image regions that support a network's predicted class.

A map is a layer's output times the gradient of the evidence for a class, with the positive products
summed over channels, as in LayerCAM. Grad-CAM sums the negative ones too, and under a linear head
with a large bias that can leave a map blank.

The layer is the last one that has a spatial output and a non-zero gradient. In a CNN, that is the
last feature map. In a transformer with a class token, it is the input of the last attention.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import isqrt

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import fromarray
from torch import Tensor, nn

from datasets_bd.images.decoding import stretch_to_square
from trainables.data.augmentation import to_float_images
from trainables.devices.device import Device
from trainables.errors import NoSpatialLayerError
from trainables.models import Network
from trainables.tasks import Task

MIN_MAP_SIZE = 4
"""A coarser map is used only where the network has no finer one."""
_BATCH_SIZE = 8

ActivationMaps = NDArray[np.float32]
_LayerCall = tuple[nn.Module, int]
"""A layer, and its call index in the forward pass: a block may use one ReLU twice."""


class ActivationMapper:
    """Computes maps for a network in eval mode on `device`, whose parameters need no gradients."""

    def __init__(
        self, network: Network, task: Task, device: Device, image_size: int, name: str
    ) -> None:
        self._network, self._task, self._device = network, task, device
        if (call := self._find_last_spatial_call(image_size)) is None:
            raise NoSpatialLayerError(
                f"{name} has no layer with the image's layout, so it has no maps."
            )
        self._call = call

    def __call__(self, pixels: NDArray[np.uint8], classes: NDArray[np.int64]) -> ActivationMaps:
        """Return a low-resolution map in [0, 1] for each image and its class in `classes`."""
        batches = [
            slice(start, start + _BATCH_SIZE) for start in range(0, len(pixels), _BATCH_SIZE)
        ]
        return np.concatenate(
            [self._compute_maps(pixels[batch], classes[batch]) for batch in batches]
        )

    @torch.enable_grad()
    def _compute_maps(
        self, pixels: NDArray[np.uint8], classes: NDArray[np.int64]
    ) -> ActivationMaps:
        leaves = []

        def detach_output(call: _LayerCall, output: Tensor) -> Tensor:
            if call != self._call:
                return output
            leaves.append(output.detach().requires_grad_())
            return leaves[0].clone()  # the next layer may work in place

        with _intercept_outputs([self._call[0]], detach_output):
            logits = self._compute_logits(
                to_float_images(torch.from_numpy(pixels).to(self._device.kind))
            )
        class_indices = torch.from_numpy(classes).to(logits.device)[:, None]
        (gradient,) = torch.autograd.grad(
            self._task.compute_evidence(logits).gather(1, class_indices).sum(), leaves
        )
        maps = self._sum_channels((leaves[0].detach().float() * gradient.float()).relu())
        assert maps is not None
        maps = maps - maps.amin((1, 2), keepdim=True)
        return (maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-30)).cpu().numpy()

    def _compute_logits(self, images: Tensor) -> Tensor:
        with self._device.autocast():
            logits: Tensor = self._network(images)
        return logits.float()

    @torch.enable_grad()
    def _find_last_spatial_call(self, size: int) -> _LayerCall | None:
        candidates: list[tuple[_LayerCall, Tensor, int]] = []

        def record_output(call: _LayerCall, output: Tensor) -> Tensor:
            if not output.requires_grad or (grid := self._sum_channels(output.detach())) is None:
                return output
            candidates.append((call, output, grid.shape[1]))
            return output.clone()

        noise = torch.rand(1, size, size, 3, generator=torch.Generator().manual_seed(0))
        # Adaptive pooling only coarsens a map, or upsamples a single value.
        layers = [m for m in self._network.modules() if not isinstance(m, nn.AdaptiveAvgPool2d)]
        with _intercept_outputs(layers, record_output):
            logits = self._compute_logits(
                noise.permute(0, 3, 1, 2).to(self._device.kind).requires_grad_()
            )
        candidates.reverse()
        for call, output, _ in sorted(
            candidates, key=lambda candidate: -min(candidate[2], MIN_MAP_SIZE)
        ):
            (gradient,) = torch.autograd.grad(
                logits.max(), output, retain_graph=True, materialize_grads=True
            )
            if (grid := self._sum_channels(gradient.abs())) is not None and grid.any():
                return call
        return None

    def _sum_channels(self, values: Tensor) -> Tensor | None:
        """Sum over channels to [batch, size, size]. Return None if `values` is not spatial."""
        if values.dim() == 3:  # tokens, of which the first few may belong to no patch
            token_count = values.shape[1]
            prefix_count = getattr(
                self._network.body, "num_prefix_tokens", token_count - isqrt(token_count) ** 2
            )
            size = isqrt(max(token_count - prefix_count, 0))
            if size > 1 and size**2 == token_count - prefix_count:
                return values[:, prefix_count:].sum(2).view(-1, size, size)
        elif values.dim() == 4 and values.shape[2] == values.shape[3] > 1:
            return values.sum(1)
        elif values.dim() == 4 and values.shape[1] == values.shape[2] > 1:
            return values.sum(3)
        return None


def draw_overlay(
    pixels: NDArray[np.uint8], activation: ActivationMaps, size: int
) -> NDArray[np.uint8]:
    """Blend the greyscale image with its map, coloured from black through red to yellow."""
    heatmap = np.rint(255 * cv2.resize(activation, (size, size))).astype(np.uint8)
    colours = cv2.applyColorMap(heatmap, cv2.COLORMAP_INFERNO)[..., ::-1]
    grey = stretch_to_square(fromarray(pixels).convert("L").convert("RGB"), size)
    return np.asarray(cv2.addWeighted(colours, 0.55, grey, 0.45, 0), np.uint8)


def draw_image_and_overlays(
    pixels: NDArray[np.uint8], activations: ActivationMaps
) -> NDArray[np.uint8]:
    """Return the network's input image, with an overlay of each map to the right."""
    size = max(224, len(pixels))
    overlays = (draw_overlay(pixels, activation, size) for activation in activations)
    return np.hstack([stretch_to_square(fromarray(pixels), size), *overlays])


@contextmanager
def _intercept_outputs(
    layers: list[nn.Module], replace: Callable[[_LayerCall, Tensor], Tensor]
) -> Iterator[None]:
    """Pass each output of these layers that is a tensor through `replace`."""
    calls: Counter[nn.Module] = Counter()

    def replace_output(layer: nn.Module, _: object, output: object) -> object:
        calls[layer] += 1
        return replace((layer, calls[layer] - 1), output) if isinstance(output, Tensor) else output

    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(replace_output))
        yield
