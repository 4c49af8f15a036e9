"""Extend a backbone's features with the mean and the maximum of its maps at three depths."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

_MAX_STAGE_COUNT = 5
"""timm lists one map for each stride of a CNN, and one for each block of a transformer."""


class MultiDepthPooling(nn.Module):
    """The first columns of its output are exactly those of `backbone`, a timm model."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone, self._channel_counts = backbone, list_pooled_layers(backbone)
        self.num_prefix_tokens: int = getattr(backbone, "num_prefix_tokens", 0)

    @property
    def added_feature_count(self) -> int:
        return 2 * sum(self._channel_counts.values())

    def forward(self, images: Tensor) -> Tensor:
        pooled: list[Tensor] = []

        def pool_output(channel_count: int, _: nn.Module, __: object, output: Tensor) -> None:
            if output.dim() == 3:
                values, axes = output[:, self.num_prefix_tokens :], [1]
            else:
                values, axes = output, [2, 3] if output.shape[1] == channel_count else [1, 2]
            pooled.extend([values.mean(axes), values.amax(axes)])

        with ExitStack() as hooks:
            for name, channel_count in self._channel_counts.items():
                layer = self.backbone.get_submodule(name)
                hook = partial(pool_output, channel_count)
                hooks.enter_context(layer.register_forward_hook(hook))
            features = self.backbone(images)
        return torch.cat([features, *pooled], dim=1)


def list_pooled_layers(backbone: nn.Module) -> dict[str, int]:
    """Return the name and channel count of each layer to pool. Empty unless timm describes them."""
    maps, layers = getattr(backbone, "feature_info", None), dict(backbone.named_modules())
    if not isinstance(maps, list):
        return {}
    if len(maps) > _MAX_STAGE_COUNT:
        maps = [maps[len(maps) * quarters // 4 - 1] for quarters in (2, 3, 4)]
    return {
        info["module"]: info["num_chs"]
        for info in maps[-3:]
        if info["module"] and info["module"] in layers
    }
