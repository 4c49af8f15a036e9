"""The common structure of all models: input normalisation, a body and a head."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from trainables.devices.device import Device

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Network(nn.Module):
    """RGB images in [0, 1], as [batch, 3, size, size], to logits. `frozen` trains only `head`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        body: nn.Module,
        head: nn.Module,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        self.body, self.head = body, head
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1), persistent=False)

    def prepare_for_inference(self, device: Device) -> Self:
        """Move to `device` in eval mode, and cast once what autocast would cast on each call."""
        for layer in self.body.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                layer.to(device.dtype)
        return device.prepare_network(self.eval().requires_grad_(False))

    def compute_features(self, images: Tensor) -> Tensor:
        features: Tensor = self.body((images - self.mean) / self.std)
        return features

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.compute_features(images))
        return logits
