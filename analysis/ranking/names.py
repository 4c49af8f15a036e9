"""Name a cell by its model spec, plus a variant if its settings differ from other cells'."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from analysis.ranking.rule import Row, parse_settings

CUSTOM_MODEL_PATTERN = re.compile(r"custom(-[\w-]+)?")
SEARCHABLE_SETTINGS = ("width", "dropout", "learning_rate", "weight_decay", "augment_strength")
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
METRIC_NAMES = {
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "balanced_accuracy": "balanced accuracy",
    "roc_auc": "AUROC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "cv_log_loss": "cross-validated log loss",
    "cv_average_precision": "cross-validated average precision",
}

# These differ between models by design, so they are compared within one model spec only.
_PER_MODEL_SETTINGS = frozenset({"learning_rate", "width", "dropout", "weights", "code", "config"})
# The other settings of `partial` also differ from those of other regimes by design.
_DATA_SETTINGS = ("image_size", "fit", "train_fraction")
# Only students have these, so they distinguish a student even if all students have the same value.
_STUDENT_SETTINGS = ("teacher", "unlabelled")


def get_metric_name(metric: str, is_multilabel: bool) -> str:
    """A multi-label prediction is accurate only if all its labels are, and the name says so."""
    is_exact_match = is_multilabel and metric == "accuracy"
    return "exact-match accuracy" if is_exact_match else METRIC_NAMES[metric]


def format_model_spec(row: Row) -> str:
    """Return the model spec as a user would type it."""
    name: str = row["model"]
    return name if CUSTOM_MODEL_PATTERN.fullmatch(name) else f"{name}:{row['regime']}"


def format_candidate_name(row: Row) -> str:
    """Return the model spec, followed by the variant in parentheses if there is one."""
    return (
        f"{format_model_spec(row)} ({row['variant']})" if row["variant"] else format_model_spec(row)
    )


def format_cell_name(row: Row) -> str:
    fold = "" if row["fold"] is None else f" fold {row['fold']}"
    return f"{row['dataset']}{fold} {format_candidate_name(row)} seed {row['seed']}"


def shorten_names(names: Collection[str]) -> dict[str, str]:
    """Map each name to a form with decimals rounded to three digits, if that form is unique."""
    short_names = {
        name: re.sub(r"(?<==)\d+\.\d{4,}(e-?\d+)?(?=[,)])", lambda n: f"{float(n[0]):.3g}", name)
        for name in names
    }
    name_counts = Counter(short_names.values())
    return {name: text if name_counts[text] == 1 else name for name, text in short_names.items()}


def label_variants(cells: Sequence[Row]) -> list[str]:
    """Label each cell with the settings that vary within its dataset, as ``epochs=5, width=2``.

    `cells` are rows of `plan` or `results`. The label is empty if no setting varies. Cells with
    equal settings get the same label, regardless of the order of their keys.
    """
    settings = [parse_settings(cell) for cell in cells]

    def get_scope(cell: Row, key: str) -> tuple[str, ...]:
        has_own_recipe = cell["regime"] == "partial" and key not in _DATA_SETTINGS
        is_per_model = key in _PER_MODEL_SETTINGS or has_own_recipe
        spec = (cell["model"], cell["regime"]) if is_per_model else ()
        return (cell["dataset"], key, *spec)

    distinct_values: defaultdict[tuple[str, ...], set[object]] = defaultdict(set)
    for cell, values in zip(cells, settings, strict=True):
        for key, value in values.items():
            distinct_values[get_scope(cell, key)].add(value)
    keys = dict.fromkeys(key for values in settings for key in values)
    return [
        ", ".join(
            f"{key}={_format_setting(values[key])}"
            for key in keys
            if key in values
            and (key in _STUDENT_SETTINGS or len(distinct_values[get_scope(cell, key)]) > 1)
        )
        for cell, values in zip(cells, settings, strict=True)
    ]


def _format_setting(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()
