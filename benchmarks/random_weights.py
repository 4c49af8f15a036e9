"""Random substitutes for pretrained weights, where only speed or agreement matters."""

from pathlib import Path

import torch
import torchvision
from safetensors.torch import save_file

from trainables.specs.model import split_spec
from trainables.specs.regimes import REGIMES


def write_random_weights(spec: str, directory: Path) -> Path | None:
    """A weights file for ResNet-18 or VGG-16, or None if the spec starts from scratch."""
    name, regime = split_spec(spec)
    if not REGIMES[regime].is_pretrained:
        return None
    if not (path := directory / f"random-{name}.safetensors").exists():
        torch.manual_seed(0)
        save_file(torchvision.models.get_model(name).state_dict(), path)
    return path


def build_model_entry(spec: str, directory: Path) -> dict[str, str]:
    """The spec as an entry of a sweep's `models`, with random weights if it takes any."""
    path = write_random_weights(spec, directory)
    return {"spec": spec} | ({"weights": str(path)} if path else {})
