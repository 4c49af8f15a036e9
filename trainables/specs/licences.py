"""The licence of a model's pretrained weights, as declared by their publisher."""

import re

from trainables.artifacts import hub
from trainables.artifacts.hub_config import get_pretrained_cfg
from trainables.artifacts.weights import TORCHVISION, find_repository
from trainables.specs.model import ModelDefinition

_NON_COMMERCIAL = re.compile(r"\bnc\b|noncommercial|apple-amlr|seer-license")


def get_licence(model: ModelDefinition) -> str | None:
    """Return the licence, with a notice if it is non-commercial. None for a user's own weights."""
    if model.weights is None or model.code:
        return None
    if model.name in TORCHVISION:
        return "bsd-3-clause" if model.weights.name.startswith(TORCHVISION[model.name]) else None
    source = find_repository(model.name)
    if not source or hub.find_cached_file(source, hub.WEIGHTS_FILE) != model.weights.path:
        return None
    if model.config:
        name = get_pretrained_cfg(model.config).get("license")
    else:
        import timm

        name = getattr(timm.get_pretrained_cfg(model.name), "license", None)
    name = str(name or "unknown")
    return f"{name}, which forbids commercial use" if _NON_COMMERCIAL.search(name) else name
