"""The factory for all networks. A model family is a module with a `build_network` function."""

from contextlib import nullcontext
from importlib import import_module

import torch
from torch import nn

from trainables.artifacts.weights import TORCHVISION
from trainables.errors import ModelError
from trainables.models.initialization import ZeroInitialization
from trainables.models.network import Network
from trainables.models.pooling import MultiDepthPooling
from trainables.specs.model import CUSTOM, ModelDefinition

__all__ = ["Network", "build_inference_network", "build_network"]


def build_network(model: ModelDefinition, class_count: int, image_size: int) -> Network:
    """Build the initial network, with `model.weights` if any, and a new last layer."""
    if model.name in CUSTOM:
        family = model.name.replace("-", "_")
    elif model.name in TORCHVISION:
        family = "from_torchvision"
    else:
        family = "from_user" if model.code else "from_timm"
    # Imported on demand: torchvision and timm each cost a worker about a second.
    family_module = import_module(f"{__name__}.{family}")
    network: Network = family_module.build_network(model, class_count, image_size)
    if model.traits.pools_depths:
        _add_pooling(network, model.name)
    if model.traits.is_frozen:
        network.body.requires_grad_(False)
    if all(parameter.dim() <= 4 for parameter in network.parameters()):
        network.to(memory_format=torch.channels_last)
    return network


def build_inference_network(model: ModelDefinition, class_count: int, image_size: int) -> Network:
    """A faster `build_network`, after which a pretrained network's last layer may be all zeros."""
    loads_whole_backbone = model.weights and not model.code
    with ZeroInitialization() if loads_whole_backbone else nullcontext():
        return build_network(model, class_count, image_size)


def _add_pooling(network: Network, name: str) -> None:
    body = MultiDepthPooling(network.body)
    if not (body.added_feature_count and isinstance(network.head, nn.Linear)):
        raise ModelError(
            f"multiprobe needs a timm model that lists its feature maps, and {name} is not one. "
            f"Use {name}:probe."
        )
    feature_count = network.head.in_features + body.added_feature_count
    network.body, network.head = body, nn.Linear(feature_count, network.head.out_features)
