"""The `config.json` of an `hf-hub:` model, as the JSON string that a cell stores.

timm has two layouts. The current one nests the preprocessing under `pretrained_cfg`, and the older
flat one has it at the top level.
"""

import json
from pathlib import Path
from typing import Any

from trainables.artifacts import hub
from trainables.artifacts.blobs import compute_fingerprint
from trainables.errors import ModelError

_STORED_KEYS = ("architecture", "model_args", "num_classes", "pretrained_cfg")
_UNHASHED = "unhashed_cfg"
"""Holds the `_UNHASHED_KEYS` of a flat config, and is not part of the cell id."""
_UNHASHED_KEYS = ("input_size", "fixed_input_size", "first_conv", "classifier", "license")
"""These describe the architecture and the weights, which the cell id already identifies."""


def read_config(repository: str) -> str:
    path = hub.download_file(repository, "config.json")
    try:
        published = json.loads(path.read_bytes())
        if not isinstance(published, dict) or "architecture" not in published:
            raise ModelError(
                f"{repository} is not a timm model: its config.json has no architecture."
            )
        config = {key: published[key] for key in _STORED_KEYS if key in published}
        return json.dumps(
            config if "pretrained_cfg" in config else config | _parse_flat_config(path)
        )
    except (TypeError, ValueError) as error:
        raise ModelError(f"The config.json of {repository} is invalid: {error}") from error


def get_pretrained_cfg(config: str) -> dict[str, Any]:
    """The fields of timm's `PretrainedCfg` that a stored config sets."""
    stored = json.loads(config)
    return {**stored.get(_UNHASHED, {}), **stored.get("pretrained_cfg", {})}


def hash_config(config: str) -> str:
    """The config's part of a cell id and of a feature cache key."""
    stored = json.loads(config)
    stored.pop(_UNHASHED, None)
    return compute_fingerprint(json.dumps(stored))[:12]


def _parse_flat_config(path: Path) -> dict[str, Any]:
    """The entries to store for a flat config, besides `_STORED_KEYS`.

    `mean` and `std` are omitted where they equal timm's defaults. A stored cell that lacks them was
    trained with those defaults, so it is reused if and only if they are the model's own.
    """
    from timm.models import PretrainedCfg
    from timm.models._hub import load_model_config_from_path  # the public loader uses the network

    parsed, _, _ = load_model_config_from_path(path.parent)
    normalisation = {
        key: parsed[key]
        for key in ("mean", "std")
        if parsed.get(key) and tuple(parsed[key]) != getattr(PretrainedCfg, key)
    }
    entries = {_UNHASHED: {key: parsed[key] for key in _UNHASHED_KEYS if key in parsed}}
    return entries | ({"pretrained_cfg": normalisation} if normalisation else {})
