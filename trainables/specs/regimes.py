"""The regimes. Other modules read a regime's traits, and never compare its name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from trainables.specs.recipe import Recipe

Regime = Literal["scratch", "frozen", "probe", "multiprobe", "partial", "finetune"]

_DESCENT_KEYS = tuple(
    key for key in Recipe.model_fields if key not in ("train_on_val", "head", "depth")
)
_PROBE_KEYS = (
    *("image_size", "fit", "train_fraction", "train_on_val"),
    *("class_weights", "metric", "precision"),
)


@dataclass(frozen=True)
class RegimeTraits:
    is_pretrained: bool
    is_frozen: bool
    """Whether only the last layer is fitted and stored."""
    trainer: Literal["gradient_descent", "linear_probe"] = "gradient_descent"
    recipe_keys: tuple[str, ...] = _DESCENT_KEYS
    """The keys that have an effect."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Values that replace the defaults of `Recipe` in a sweep."""
    pools_depths: bool = False
    """Whether the last layer also receives the pooled maps of three depths."""

    @property
    def is_partial(self) -> bool:
        """Whether only the last `depth` blocks are trained. All weights are stored."""
        return "depth" in self.recipe_keys

    @property
    def has_epochs(self) -> bool:
        return "epochs" in self.recipe_keys

    def filter_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Drop the recipe keys that have no effect. A regime without epochs counts as one epoch."""
        ignored_keys = Recipe.model_fields.keys() - self.recipe_keys
        filtered = {key: value for key, value in settings.items() if key not in ignored_keys}
        return filtered if self.has_epochs else filtered | {"epochs": 1}


REGIMES: dict[str, RegimeTraits] = {
    "scratch": RegimeTraits(is_pretrained=False, is_frozen=False),
    "frozen": RegimeTraits(is_pretrained=True, is_frozen=True),
    "probe": RegimeTraits(
        is_pretrained=True, is_frozen=True, trainer="linear_probe", recipe_keys=_PROBE_KEYS
    ),
    "multiprobe": RegimeTraits(
        is_pretrained=True,
        is_frozen=True,
        trainer="linear_probe",
        recipe_keys=_PROBE_KEYS,
        pools_depths=True,
    ),
    "partial": RegimeTraits(
        is_pretrained=True,
        is_frozen=False,
        recipe_keys=(*_DESCENT_KEYS, "head", "depth"),
        defaults={"learning_rate": 1e-4},
    ),
    "finetune": RegimeTraits(
        is_pretrained=True,
        is_frozen=False,
        recipe_keys=(*_DESCENT_KEYS, "head"),
        defaults={"learning_rate": 1e-4},
    ),
}
