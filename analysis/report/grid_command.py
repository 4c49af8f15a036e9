"""The `bdsweep grid` command line that trains given candidates again, with their settings."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison

# This package cannot import the training code, so a test keeps these equal to its defaults.
DEFAULT_RECIPE: dict[str, Any] = {
    "epochs": 10,
    "image_size": 224,
    "fit": "stretch",
    "batch_size": 32,
    "train_fraction": 1,
    "train_on_val": False,
    "head": "random",
    "depth": 3,
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "weight_decay": 0,
    "momentum": 0.9,
    "schedule": "constant",
    "warmup_epochs": 0,
    "label_smoothing": 0,
    "class_weights": False,
    "metric": "accuracy",
    "select": "best",
    "patience": 0,
    "flip": True,
    "rotation": 0,
    "jitter": 0,
    "crop_scale": 1,
    "augment_strength": 1,
    "precision": "auto",
}
DEFAULT_SPLIT: dict[str, Any] = {
    "val": 0.15,
    "test": 0.15,
    "seed": 42,
    "given": True,
    "by": "group",
    "derived": False,
}
_MODEL_DEFAULTS: dict[str, dict[str, float]] = {
    "custom": {"width": 1, "dropout": 0.5},
    "custom-lite": {"width": 1, "dropout": 0},
}
_REGIME_DEFAULTS = {regime: {"learning_rate": 1e-4} for regime in ("partial", "finetune")}
_SPLIT_FILE = "split.toml"


def describe_grid_command(
    comparison: Comparison, candidates: Sequence[Candidate], seed_count: int, fold_count: int | None
) -> str:
    """The command in backticks, followed by any file that it needs.

    `--set` applies to every model, so candidates with different settings get a command each.
    All write to one new run, which leaves the goal and the winner of this run unchanged.
    """
    split = _select_changed(json.loads(comparison.partition_row["split"] or "{}"), DEFAULT_SPLIT)
    options = ["--sweep", _SPLIT_FILE] if split else []
    options += ["--seeds", str(seed_count)] if seed_count > 1 else []
    options += ["--folds", str(fold_count)] if fold_count else []
    options += ["--out", "runs/tie-" + re.sub(r"[:/\\]", "-", comparison.dataset)]
    model_options: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for candidate in candidates:
        model_options[_build_set_options(candidate)] += ["--model", candidate.spec]
    commands = (
        shlex.join(["bdsweep", "grid", "--dataset", comparison.dataset, *models, *sets, *options])
        for sets, models in model_options.items()
    )
    text = f"`{' && '.join(commands)}`"
    if split:
        table = ", ".join(f"{key} = {json.dumps(value)}" for key, value in split.items())
        text += f", where {_SPLIT_FILE} contains `split = {{ {table} }}`"
    if _differ_in_files(candidates):
        text += ", with a sweep file that names each one's own weights or code"
    return text


def _build_set_options(candidate: Candidate) -> tuple[str, ...]:
    defaults = DEFAULT_RECIPE | _MODEL_DEFAULTS.get(candidate.row["model"], {})
    defaults |= _REGIME_DEFAULTS.get(candidate.row["regime"], {})
    defaults["metric"] = candidate.cells[0].task.default_metric
    changed = _select_changed(candidate.settings, defaults).items()
    return tuple(word for key, value in changed for word in ("--set", f"{key}={value}".lower()))


def _select_changed(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: values[key] for key, default in defaults.items() if values.get(key, default) != default
    }


def _differ_in_files(candidates: Sequence[Candidate]) -> bool:
    """Whether one spec has several weights or code files. A run stores only their hashes."""
    files = {(c.spec, c.settings.get("weights"), c.settings.get("code")) for c in candidates}
    return len(files) > len({candidate.spec for candidate in candidates})
