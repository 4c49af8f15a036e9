"""Load a sweep file, apply overrides, and validate the result as a `Sweep`."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

import datasets_bd
from datasets_bd.errors import format_suggestion
from datasets_bd.sources.text import decode_text
from sweeps.config import sweep as tables
from sweeps.config.sweep import READ_OPTION_KEYS, Sweep, get_source_aliases
from sweeps.errors import SweepError
from trainables.specs.model import split_spec
from trainables.specs.recipe import Recipe

BUILTIN_SWEEPS = ("transfer", "scratch", "best", "best-large")
_MAX_FILE_BYTES = 2**20

_SETTING_KEYS = [*Recipe.model_fields, *tables.ArchitectureOptions.model_fields]
_TABLE_SCHEMAS: dict[str, type[BaseModel]] = {
    "search": tables.SearchConfig,
    "recipe": tables.GridSettings,
    "models": tables.ModelEntry,
    "dataset": tables.DatasetEntry,
}


def load_sweep(
    sweep: str | os.PathLike[str] = "transfer",
    *,
    datasets: Sequence[str | os.PathLike[str]] | None = None,
    models: Sequence[str | Mapping[str, Any]] | None = None,
    seeds: int | None = None,
    keep: str | None = None,
    split: Mapping[str, Any] | None = None,
    recipe: Mapping[str, Any] | None = None,
    search: Mapping[str, Any] | None = None,
    **reading: Any,
) -> Sweep:
    """Load a built-in sweep or a TOML file. Each argument that is not None overrides its key.

    `reading` takes the read options of `datasets_bd.open_dataset`, such as `positive`.
    """
    for key in reading.keys() - READ_OPTION_KEYS:
        raise SweepError(f"There is no option {key}. {format_suggestion(key, READ_OPTION_KEYS)}")
    reading = datasets_bd.ReadOptions(**reading).get_explicit_options()
    document = _read_document(os.fspath(sweep))
    document["models"] = [{"spec": m} if isinstance(m, str) else m for m in document["models"]]
    for entry in (*document.get("dataset", {}).values(), *document["models"]):
        for key in _drop_none_values(recipe or {}) | reading:
            entry.pop(key, None)
    if datasets:
        sources = [datasets] if isinstance(datasets, str | os.PathLike) else datasets
        _replace_datasets(document, [os.fspath(dataset) for dataset in sources])
    if models:
        requested_models = [models] if isinstance(models, str) else models
        document["models"] = [
            e for model in requested_models for e in _find_model_entries(model, document["models"])
        ]
    document |= _drop_none_values({"seeds": seeds, "keep": keep}) | reading
    for table, values in {"split": split, "recipe": recipe, "search": search}.items():
        document[table] = document.get(table, {}) | _drop_none_values(values or {})
    return validate_sweep(document)


def validate_sweep(document: Mapping[str, Any], source: str = "") -> Sweep:
    try:
        sweep = Sweep.model_validate(document)
    except ValidationError as error:
        raise SweepError(source + _format_validation_error(error.errors()[0])) from None
    for entry in sweep.models:
        split_spec(entry.spec)
    return sweep


def _replace_datasets(document: dict[str, Any], datasets: list[str]) -> None:
    """Replace the datasets, and drop the `[dataset.NAME]` tables of other known datasets.

    A table with an unknown name is kept, so that the misspelling is reported later.
    """
    if "dataset" in document:
        stored_names = (summary.name for summary in datasets_bd.list_datasets())
        known_sources = [*document["datasets"], *datasets_bd.BUILTIN, *stored_names]
        dropped_names = {name for source in known_sources for name in get_source_aliases(source)}
        dropped_names -= {name for source in datasets for name in get_source_aliases(source)}
        tables = document["dataset"].items()
        document["dataset"] = {
            name: entry for name, entry in tables if name.casefold() not in dropped_names
        }
    document["datasets"] = datasets


def _find_model_entries(
    model: str | Mapping[str, Any], file_entries: list[dict[str, Any]]
) -> list[Any]:
    """Return the file's entries for `model`, with their settings, or else `[model]`."""
    if not isinstance(model, str):
        return [model]
    return [e for e in file_entries if split_spec(e["spec"]) == split_spec(model)] or [model]


def _drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _read_document(sweep: str) -> dict[str, Any]:
    if sweep.lower() in BUILTIN_SWEEPS:
        text = files("sweeps.config").joinpath(f"builtin/{sweep.lower()}.toml").read_text()
        return {"name": sweep.lower(), **tomllib.loads(text)}
    path = Path(sweep).expanduser()
    if not path.is_file():
        candidates = [*BUILTIN_SWEEPS, *map(str, path.parent.glob("*.toml"))]
        raise SweepError(f"There is no sweep {sweep!r}. {format_suggestion(sweep, candidates)}")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise SweepError(f"{path} is over 1 MB, the limit for a sweep file.")
    try:
        document = tomllib.loads(decode_text(path.read_bytes()))
    except UnicodeError as error:
        raise SweepError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SweepError(f"{path} is not TOML: {error}.") from None
    defaults = _read_document("transfer")
    document = (
        {key: defaults[key] for key in ("datasets", "models")} | {"name": path.stem} | document
    )
    return _resolve_paths(validate_sweep(document, f"{path}: "), path.parent)


def _resolve_paths(sweep: Sweep, base_directory: Path) -> dict[str, Any]:
    """Return the sweep as a document, with relative paths resolved against `base_directory`."""
    document = sweep.model_dump(exclude_unset=True)
    for i, name in enumerate(sweep.datasets):
        if (resolved_path := base_directory / Path(name).expanduser()).exists():
            document["datasets"][i] = str(resolved_path)
    for table in (document, *document.get("dataset", {}).values()):
        if (
            "labels" in table
            and (resolved_path := base_directory / Path(table["labels"]).expanduser()).is_file()
        ):
            table["labels"] = str(resolved_path)
    for entry in document["models"]:
        if ".py:" in entry["spec"]:
            entry["spec"] = str(base_directory / Path(entry["spec"]).expanduser())
        if entry.get("weights"):
            entry["weights"] = base_directory / entry["weights"].expanduser()
    return document


def _format_validation_error(error: ErrorDetails) -> str:
    location = [str(part) for part in error["loc"]]
    if error["type"] == "unexpected_keyword_argument":
        valid_keys = [field.name for field in fields(datasets_bd.Split)]
    elif error["type"] != "extra_forbidden":
        value = "" if isinstance(error["input"], dict) else f" is {error['input']!r}"
        cause = error["msg"].removeprefix("Value error, ")
        return f"{'.'.join(location)}{value}: {cause}{'' if cause[-1] in '.?' else '.'}"
    elif len(location) > 1:
        table = _TABLE_SCHEMAS[location[0]]
        valid_keys = [
            *table.model_fields,
            *(_SETTING_KEYS if issubclass(table, tables.GridSettings) else ()),
        ]
    elif location[0] in _SETTING_KEYS:
        return f"{location[0]} belongs under [recipe]."
    else:
        valid_keys = list(Sweep.model_fields)
    return f"There is no key {'.'.join(location)}. {format_suggestion(location[-1], valid_keys)}"
