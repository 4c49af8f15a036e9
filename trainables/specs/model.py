"""Resolve a model spec, ``NAME[:REGIME]``, to the complete definition of a network."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from datasets_bd.errors import format_suggestion
from trainables.artifacts import hub, hub_config, user_code, weights
from trainables.artifacts.blobs import Blob
from trainables.errors import ModelError
from trainables.specs.regimes import REGIMES, Regime, RegimeTraits

_CUSTOM_FILES = sorted(Path(__file__).parents[1].glob("models/custom*.py"))
CUSTOM = {path.stem.replace("_", "-"): 0.0 for path in _CUSTOM_FILES} | {"custom": 0.5}
"""The custom CNNs, with their default dropout. Importing their modules would import torch."""
BUILTIN = (*CUSTOM, *weights.TORCHVISION)


@dataclass(frozen=True)
class ModelDefinition:
    name: str
    """A built-in name, a timm name, ``hf-hub:OWNER/NAME``, or a user's ``file.py:function``."""
    regime: Regime
    width: float | None = None
    dropout: float | None = None
    weights: Blob | None = None
    code: Blob | None = None
    config: str | None = None
    """An `hf-hub:` model's config.json, so that no worker needs the hub."""

    @property
    def traits(self) -> RegimeTraits:
        return REGIMES[self.regime]

    @property
    def patch_size(self) -> int:
        """That of a vision transformer, as its name gives it, or else 1."""
        match = None if self.code else re.search(r"(?:patch|_p)(\d+)", self.config or self.name)
        return int(match[1]) if match else 1

    def round_image_size(self, image_size: int) -> int:
        """Round `image_size` to a multiple of the patch size. A remainder would be ignored."""
        patch_size = self.patch_size
        patch_count = max(math.ceil(32 / patch_size), math.floor(image_size / patch_size + 0.5))
        return patch_size * patch_count

    @property
    def spec(self) -> str:
        return self.name if self.name in CUSTOM else f"{self.name}:{self.regime}"

    @property
    def options(self) -> dict[str, float | str | None]:
        """The values that define the network, besides its name and regime."""
        return {
            "width": self.width,
            "dropout": self.dropout,
            "weights": self.weights.name[:12] if self.weights else None,
            "code": self.code.name[:12] if self.code else None,
        } | ({"config": hub_config.hash_config(self.config)} if self.config else {})


def is_user_code(name: str) -> bool:
    return ":" in name and not name.startswith(hub.PREFIX)


def split_spec(spec: str) -> tuple[str, Regime]:
    """Return the name and regime. The default is `finetune` if pretrained, else `scratch`."""
    name, colon, regime = spec.strip().rpartition(":")
    if regime.lower() not in REGIMES or not colon:
        if name.lower() in BUILTIN:
            raise ModelError(
                f"{spec}: {regime!r} is not a regime. {format_suggestion(regime, REGIMES)}"
            )
        name, regime = spec.strip(), ""
    if ":" not in name:
        name = name.lower()
    regime = regime.lower() or ("scratch" if name in CUSTOM or is_user_code(name) else "finetune")
    if name in CUSTOM and REGIMES[regime].is_pretrained:
        raise ModelError(f"{name} has no pretrained weights, so no {regime}. Write {name!r} alone.")
    return name, cast(Regime, regime)


def resolve_model(
    spec: str,
    *,
    width: float | None = None,
    dropout: float | None = None,
    weights_file: Path | None = None,
) -> ModelDefinition:
    """Return the model that `spec` names. A timm model's weights are downloaded to hash them."""
    name, regime = split_spec(spec)
    if weights_file and not REGIMES[regime].is_pretrained:
        raise ModelError(f"{spec} starts from scratch, so it takes no weights.")
    if name in CUSTOM:
        dropout = CUSTOM[name] if dropout is None else dropout
        return ModelDefinition(name, regime, float(width or 1), float(dropout))
    if width is not None or dropout is not None:
        raise ModelError(f"{spec} takes no width or dropout. Only custom and custom-lite do.")
    local_weights = weights.resolve_file_weights(weights_file) if weights_file else None
    if is_user_code(name):
        name, code = user_code.bundle_source(name)
        return ModelDefinition(name, regime, weights=local_weights, code=code)
    repository = weights.find_repository(name, other_names=BUILTIN)
    is_hub_name = name.startswith(hub.PREFIX)
    config = hub_config.read_config(repository) if repository and is_hub_name else None
    if local_weights or not REGIMES[regime].is_pretrained:
        return ModelDefinition(name, regime, weights=local_weights, config=config)
    if repository is None:
        raise ModelError(
            f"timm has no weights for {name} on the Hugging Face hub. Use {name}:scratch, or name "
            "a safetensors file with `weights` in a sweep file."
        )
    return ModelDefinition(
        name, regime, weights=weights.resolve_hub_weights(name, repository), config=config
    )


def require_code(model: ModelDefinition, spec: str | None) -> None:
    """Raise unless the model's code is in the local cache or at the path in `spec`.

    Code is never loaded from a run directory.
    """
    if model.code is None or model.code.path.is_file():
        return
    if spec and Path(code_name := split_spec(spec)[0]).name == model.name:
        user_code.bundle_source(code_name)
    if not model.code.path.is_file():
        raise ModelError(
            f"{model.name} is user code, which a run does not carry. Give the model as "
            f"PATH/{model.name}, with the same source, unedited."
        )
