"""ResNet-18 and VGG-16."""

from contextlib import nullcontext
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file
from torch import Tensor, nn

from trainables.models.network import Network
from trainables.specs.model import ModelDefinition

_LAST_LAYERS = ("fc.", "head.fc.", "classifier.6.")
_TIMM_NAMES = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3"}


def build_network(model: ModelDefinition, class_count: int, image_size: int) -> Network:
    # Randomly initialising VGG's 134M parameters only to replace them would take a second.
    with torch.device("meta") if model.weights else nullcontext():
        body = torchvision.models.get_model(model.name, num_classes=class_count)
    # Max pooling commutes with ReLU, which then has a quarter of the values to process.
    if model.name == "resnet18":
        head, body.fc = body.fc, nn.Identity()
        body.relu, body.maxpool = body.maxpool, body.relu
    else:
        head, body.classifier[6] = body.classifier[6], nn.Identity()
        layers = body.features
        for i in [i for i, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)]:
            layers[i - 1], layers[i] = layers[i], layers[i - 1]
    if model.weights:
        body.load_state_dict(_read_backbone_state(model.weights.path), assign=True)
        head = nn.Linear(head.in_features, class_count)
    return Network(body, head)


def _read_backbone_state(path: Path) -> dict[str, Tensor]:
    """Read all but the last layer, from torchvision's layout or timm's (all-conv for VGG)."""
    state = {}
    for key, value in load_file(path).items():
        layer, _, kind = key.rpartition(".")
        if layer in _TIMM_NAMES:
            key, value = f"{_TIMM_NAMES[layer]}.{kind}", value.flatten(min(1, value.dim() - 1))
        if not key.startswith(_LAST_LAYERS):
            state[key] = value.float() if value.is_floating_point() else value
    return state
