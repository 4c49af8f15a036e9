"""A user's own network: ``function(num_classes)`` or ``function(num_classes, pretrained)``."""

import inspect

import torch
from safetensors.torch import load_file
from torch import nn

from trainables.artifacts import user_code
from trainables.errors import ModelError
from trainables.models.network import Network
from trainables.specs.model import ModelDefinition


def build_network(model: ModelDefinition, class_count: int, image_size: int) -> Network:
    assert model.code is not None
    function = user_code.load_function(model.name, model.code)
    pretrained = model.traits.is_pretrained and not model.weights
    if "pretrained" in inspect.signature(function).parameters:
        body = function(num_classes=class_count, pretrained=pretrained)
    elif pretrained:
        raise ModelError(
            f"{model.spec} needs pretrained weights. Give the function a `pretrained` argument, "
            "or name a file with `weights` in a sweep file."
        )
    else:
        body = function(num_classes=class_count)
    if not isinstance(body, nn.Module):
        raise ModelError(f"{model.name} returned {type(body).__name__}, not an nn.Module.")
    if model.weights:
        # The file's last layer may be for other classes, so the new one replaces it.
        name, last_layer = _find_last_linear(model, body)
        state = load_file(model.weights.path) | last_layer.state_dict(prefix=f"{name}.")
        body.load_state_dict(state)
    return (
        _split_head(model, body, image_size)
        if model.traits.is_frozen
        else Network(body, nn.Identity())
    )


def _find_last_linear(model: ModelDefinition, body: nn.Module) -> tuple[str, nn.Linear]:
    linear_layers = [(name, m) for name, m in body.named_modules() if isinstance(m, nn.Linear)]
    if not linear_layers:
        raise ModelError(f"{model.spec} needs a network that ends in an nn.Linear layer.")
    return linear_layers[-1]


@torch.no_grad()
def _split_head(model: ModelDefinition, body: nn.Module, image_size: int) -> Network:
    images = torch.rand(2, 3, image_size, image_size)
    expected_logits = body.eval()(images)
    name, head = _find_last_linear(model, body)
    body.set_submodule(name, nn.Identity())
    if not torch.allclose(head(body(images)), expected_logits, atol=1e-5):
        raise ModelError(f"{model.spec} needs a network whose last step is its layer {name!r}.")
    return Network(body, head)
