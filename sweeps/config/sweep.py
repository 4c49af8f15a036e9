"""The schema of a sweep: datasets × models × seeds, with a recipe."""

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model, model_validator

from analysis.ranking.names import SEARCHABLE_SETTINGS
from datasets_bd import ReadOptions, Split, get_source_stem
from datasets_bd.errors import format_suggestion
from datasets_bd.sources.hub import is_hub_address
from sweeps.errors import SweepError
from trainables.specs.recipe import CASE_INSENSITIVE, KeepPolicy, Recipe

MAX_CELLS = 100_000
READ_OPTION_KEYS = tuple(field.name for field in fields(ReadOptions))


class _StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ArchitectureOptions(_StrictModel):
    """Architecture settings of a model, which are not part of its recipe."""

    width: float | None = Field(default=None, ge=1 / 32, le=16, strict=True)
    dropout: float | None = Field(default=None, ge=0, lt=1, strict=True)


class GridSettings(_StrictModel):
    """Any fields of `Recipe` and `ArchitectureOptions`. A list of values is an axis of the grid."""

    model_config = ConfigDict(extra="allow")

    @property
    def axes(self) -> dict[str, list[Any]]:
        extra_fields = self.model_extra or {}
        return {
            key: value if isinstance(value, list) else [value]
            for key, value in extra_fields.items()
        }

    @model_validator(mode="after")
    def _check_each_value(self) -> Self:
        for key, values in self.axes.items():
            if not values:
                raise ValueError(f"{key} has no values")
            schema = ArchitectureOptions if key in ArchitectureOptions.model_fields else Recipe
            for value in values:
                schema.model_validate({key: value})
        return self


class ModelEntry(GridSettings):
    spec: str
    weights: Path | None = None
    """A local safetensors file that replaces the published weights."""


def _wrap_string_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


_StringList = Annotated[list[str], BeforeValidator(_wrap_string_in_list)]

if TYPE_CHECKING:  # mypy does not support a generated base class
    _GeneratedReadOptions = _StrictModel
else:
    _GeneratedReadOptions = create_model(
        "_GeneratedReadOptions",
        __base__=_StrictModel,
        **{
            field.name: (_StringList, []) if field.default == () else (field.type, field.default)
            for field in fields(ReadOptions)
        },
    )


class ReadOptionFields(_GeneratedReadOptions):
    """The fields of `ReadOptions`, as keys of a sweep file."""

    def get_explicit_read_options(self) -> dict[str, Any]:
        return self.model_dump(include=set(READ_OPTION_KEYS) & self.model_fields_set)


class DatasetEntry(GridSettings, ReadOptionFields):
    model_config = ConfigDict(extra="allow")


class SearchConfig(_StrictModel):
    """The `[search]` table, which configures `tune`."""

    trials: int = Field(default=30, ge=1, le=MAX_CELLS)
    """The total, counting the baseline and the trials of earlier commands."""
    timeout: float | None = Field(default=None, gt=0)
    """In seconds."""
    max_parameters: int | None = Field(default=None, ge=1)
    pareto: bool = False
    """Make the parameter count a second objective."""
    prune: bool = True
    seed: int = Field(default=0, ge=0)
    """The sampler's seed."""
    space: dict[str, tuple[float, float]] = {}
    """Ranges that override or extend the default search space."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        for key in self.space.keys() - set(SEARCHABLE_SETTINGS):
            raise ValueError(
                f"space.{key} cannot be searched. {format_suggestion(key, SEARCHABLE_SETTINGS)}"
            )
        return self


def _normalize_model_entry(value: object) -> object:
    return {"spec": value} if isinstance(value, str) else value


def _normalize_split(value: object) -> object:
    by = value.get("by") if isinstance(value, dict) else None
    return value | {"by": by.lower()} if isinstance(value, dict) and isinstance(by, str) else value


def get_source_aliases(source: str) -> list[str]:
    """Return the names by which a `[dataset.NAME]` table may refer to `source`."""
    return [name.casefold() for name in (Path(source).name, get_source_stem(source))]


def _is_path_or_url(source: str) -> bool:
    return is_hub_address(source) or Path(source).exists()


class Sweep(ReadOptionFields):
    name: str = Field(pattern=r"^[^/\\.][^/\\]*$")
    datasets: _StringList = Field(min_length=1)
    """Stored names or paths."""
    models: Annotated[
        list[Annotated[ModelEntry, BeforeValidator(_normalize_model_entry)]],
        BeforeValidator(_wrap_string_in_list),
    ] = Field(min_length=1)
    seeds: int = Field(default=1, ge=1, le=1000, strict=True)
    keep: Annotated[KeepPolicy, CASE_INSENSITIVE] = "all"
    """Which cells' weights the run retains. `best` retains one cell for each dataset."""
    split: Annotated[Split, BeforeValidator(_normalize_split)] = Split()
    recipe: GridSettings = GridSettings()
    dataset: dict[str, DatasetEntry] = Field(default_factory=dict)
    """Overrides of `recipe`, by dataset name. A model's own settings override both."""
    search: SearchConfig = SearchConfig()
    names: dict[str, str] = Field(default_factory=dict)
    """Display names for the publication tables, by a model's or dataset's name in the report."""

    def get_dataset_entry(self, source: str) -> DatasetEntry:
        entries = {name.casefold(): entry for name, entry in self.dataset.items()}
        return next(
            (entries[name] for name in get_source_aliases(source) if name in entries),
            DatasetEntry(),
        )

    def get_read_options(self, source: str) -> dict[str, Any]:
        """Return the keyword arguments for `open_dataset`.

        In a sweep that also has paths, a stored dataset does not inherit the top-level options.
        """
        inherits_options = _is_path_or_url(source) or not any(map(_is_path_or_url, self.datasets))
        return (
            self.get_explicit_read_options() if inherits_options else {}
        ) | self.get_dataset_entry(source).get_explicit_read_options()

    def check_dataset_tables(self) -> None:
        aliases = {name for source in self.datasets for name in get_source_aliases(source)}
        for name in (name for name in self.dataset if name.casefold() not in aliases):
            raise SweepError(
                f"[dataset.{name}] names no dataset of this sweep. "
                f"{format_suggestion(name, aliases)}"
            )
