"""Any model of timm, with its own normalisation."""

import json
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg
from torch import nn

from trainables.artifacts.hub_config import get_pretrained_cfg
from trainables.errors import ModelError
from trainables.models.network import IMAGENET_MEAN, IMAGENET_STD, Network
from trainables.specs.model import ModelDefinition

_ALLOWED_CONFIG_KEYS = (
    "input_size",
    "fixed_input_size",
    "mean",
    "std",
    "num_classes",
    "first_conv",
    "classifier",
)
_FILE_LOADING_ARGUMENTS = {"checkpoint_path", "pretrained_cfg_overlay", "cache_dir"}
"""Arguments of `timm.create_model` with which an untrusted config could load a file."""


def build_network(model: ModelDefinition, class_count: int, image_size: int) -> Network:
    options: dict[str, Any] = {}
    name, config = model.name, None if model.config else timm.get_pretrained_cfg(model.name)
    if model.config:
        published = json.loads(model.config)
        config_values = get_pretrained_cfg(model.config) | {
            "num_classes": published.get("num_classes", 0)
        }
        # Only these keys, since others name a URL or a file to load.
        config = PretrainedCfg(
            **{key: config_values[key] for key in _ALLOWED_CONFIG_KEYS if key in config_values}
        )
        name, options = published["architecture"], published.get("model_args", {})
        if not timm.is_model(name) or options.keys() & _FILE_LOADING_ARGUMENTS:
            raise ModelError(
                f"{model.name} is not an architecture that this timm can build safely."
            )
        options["pretrained_cfg"] = config
    if config and config.fixed_input_size and config.input_size[-1] != image_size:
        options["img_size"] = image_size
    if model.weights:
        options["pretrained_cfg_overlay"] = {"file": str(model.weights.path), "custom_load": False}
    # The head is removed after loading, since with another `num_classes` timm ignores missing keys.
    body: Any = timm.create_model(name, pretrained=model.weights is not None, **options)
    body.reset_classifier(0)
    with torch.no_grad():
        feature_count = body.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
    mean, std = (config.mean, config.std) if config else (IMAGENET_MEAN, IMAGENET_STD)
    return Network(body.train(), nn.Linear(feature_count, class_count), mean, std)
