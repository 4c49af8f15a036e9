"""The search space: the settings that a search varies, and their ranges."""

from optuna.distributions import FloatDistribution
from pydantic import ValidationError

from sweeps.config.sweep import ArchitectureOptions, SearchConfig
from sweeps.errors import SweepError
from trainables.specs.cell import Cell
from trainables.specs.model import CUSTOM
from trainables.specs.recipe import Recipe

SearchSpace = dict[str, FloatDistribution]

_CUSTOM_RANGES = {"width": (0.25, 2.0), "dropout": (0.0, 0.7)}
_PRETRAINED_RANGES = {"learning_rate": (1e-5, 1e-2), "weight_decay": (1e-6, 1e-2)}
_FROZEN_RANGES = {"learning_rate": (1e-4, 1e-1), "weight_decay": (1e-6, 1e-1)}
_LOG_SCALE_KEYS = ("width", "learning_rate", "weight_decay")


def make_space(base: Cell, search: SearchConfig) -> SearchSpace:
    """Return the model's default ranges, overridden by the sweep's. Equal bounds fix a setting."""
    is_custom = base.model.name in CUSTOM
    ranges = dict(
        _CUSTOM_RANGES
        if is_custom
        else _FROZEN_RANGES
        if base.model.traits.is_frozen
        else _PRETRAINED_RANGES
    )
    for key, (low, high) in search.space.items():
        key_path = f"search.space.{key}"
        if key in ArchitectureOptions.model_fields and not is_custom:
            raise SweepError(f"{key_path}: {base.model.spec} has no {key}.")
        if key == "augment_strength" and base.with_settings(augment_strength=1.0).recipe.flips_only:
            raise SweepError(
                f"{key_path} has nothing to scale. Set rotation, jitter or crop_scale."
            )
        if low > high:
            raise SweepError(f"{key_path} must be [lowest, highest].")
        try:
            for bound in (low, high):
                (
                    ArchitectureOptions if key in ArchitectureOptions.model_fields else Recipe
                ).model_validate({key: bound})
        except ValidationError as error:
            raise SweepError(f"{key_path}: {error.errors()[0]['msg']}.") from None
        ranges[key] = (low, high)
    return {
        key: FloatDistribution(low, high, log=key in _LOG_SCALE_KEYS and low > 0)
        for key, (low, high) in ranges.items()
    }


def limit_width_range(space: SearchSpace, base: Cell, max_parameters: int | None) -> SearchSpace:
    """Return `space` without the widths that give more than `max_parameters` parameters."""
    if max_parameters is None:
        return space

    def count_at_width(width: float | None) -> int:
        return count_cell_parameters(base.with_settings(width=width) if width else base)

    widths = space.get("width")
    if count_at_width(widths.high if widths else None) <= max_parameters:
        return space
    if (
        min_parameters := count_at_width(widths.low if widths else None)
    ) > max_parameters or widths is None:
        raise SweepError(
            f"The smallest {base.model.spec} in this search has {min_parameters:,} parameters, "
            f"over --max-parameters {max_parameters:,}. Raise it, or search smaller widths."
        )
    max_valid_width, min_invalid_width = widths.low, widths.high
    while min_invalid_width - max_valid_width > 0.005:
        middle = round((max_valid_width + min_invalid_width) / 2, 3)
        max_valid_width, min_invalid_width = (
            (middle, min_invalid_width)
            if count_at_width(middle) <= max_parameters
            else (max_valid_width, middle)
        )
    return space | {"width": FloatDistribution(widths.low, max_valid_width, log=True)}


def count_cell_parameters(cell: Cell) -> int:
    from sweeps.planning.costs import measure_cell_footprint  # deferred, since it imports torch

    return measure_cell_footprint(cell).parameters
