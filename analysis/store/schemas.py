"""The columns and keys of a run's Arrow tables."""

import pyarrow as pa

from analysis.ranking.names import SEARCHABLE_SETTINGS

TablesByName = dict[str, pa.Table]

_text, _int, _float = pa.string(), pa.int64(), pa.float64()

_CELL_COLUMNS = [
    ("cell", _text),
    ("dataset", _text),
    ("partition", _text),
    ("fold", _int),  # null without folds
    ("model", _text),
    ("regime", _text),
    ("variant", _text),  # the settings that differ from the run's other cells, or ""
    ("seed", _int),
    ("sweep", _text),
    ("settings", _text),  # a flat JSON object: the recipe and the model's options
]

# "multiclass" or "multilabel". In `results` it is null for a failed cell, as is `classes`.
_TASK_COLUMN = ("task", _text)

SCHEMAS: dict[str, pa.Schema] = {
    # The finished cells, and those that the last command requested.
    "plan": pa.schema(_CELL_COLUMNS),
    "results": pa.schema(
        [
            *_CELL_COLUMNS,
            ("classes", pa.list_(_text)),
            ("status", _text),  # "done" or "failed"
            ("error", _text),
            ("val_accuracy", _float),
            ("val_macro_f1", _float),
            ("val_balanced_accuracy", _float),
            ("val_roc_auc", _float),  # null before format 3, as is `val_average_precision`
            ("val_average_precision", _float),
            ("val_log_loss", _float),
            ("cv_log_loss", _float),  # null unless the cell was cross-validated
            ("test_accuracy", _float),
            ("epoch", _int),  # the epoch, from 1, whose weights gave the scores
            ("train_images", _int),
            ("parameters", _int),
            ("trainable_parameters", _int),
            ("weights_bytes", _int),  # the whole network, though a frozen cell stores its head
            ("train_seconds", _float),
            ("feature_seconds", _float),  # the part of it spent extracting frozen features
            ("licence", _text),  # of its pretrained weights
            ("keep", _text),  # the sweep's rule for its weights: "all", "best" or "none"
            ("device", _text),
            ("precision", _text),
            ("threads", _int),
            ("sharing", _int),  # the peak cell count on its device, including itself
            ("versions", _text),  # a JSON object: package to version
            ("latency_ms", _float),  # at batch 1, with nothing else of the run training
            ("images_per_second", _float),
            ("timing_device", _text),
            ("teacher", _text),  # the cell that a student was distilled from, and otherwise null
            _TASK_COLUMN,
            ("thresholds", pa.list_(_float)),  # one for each of `classes`; null unless multi-label
            ("cv_average_precision", _float),  # null unless multi-label and cross-validated
        ]
    ),
    "epochs": pa.schema(
        [
            ("cell", _text),
            ("epoch", _int),
            ("train_loss", _float),
            ("train_accuracy", _float),
            ("val_loss", _float),
            ("val_accuracy", _float),
        ]
    ),
    "partitions": pa.schema(
        [
            ("dataset", _text),
            ("partition", _text),
            ("scheme", _text),  # the same for the folds of one cross-validation
            ("fold", _int),
            ("split_by", _text),  # "group", or "file", which lets duplicates leak
            ("description", _text),  # how the images were split, as a sentence
            ("classes", pa.list_(_text)),
            ("builtin", pa.bool_()),
            ("synthetic", pa.bool_()),
            ("credit", _text),
            ("audit", _text),  # a JSON object: description to count
            ("notes", pa.list_(_text)),
            ("version", _text),  # the hash of the dataset's content; null if it was not recorded
            ("split", _text),  # a JSON object: the split's settings; null if it was not recorded
            _TASK_COLUMN,
        ]
    ),
    # One row per dataset, written by the last command that used it.
    "goals": pa.schema(
        [
            ("dataset", _text),
            ("scheme", _text),  # the current split of the current version
            ("metric", _text),
            ("max_parameters", _int),  # null for no limit, as is `max_latency_ms`
            ("max_latency_ms", _float),
            ("names", _text),  # a JSON object: the sweep's `[names]`; null if it never had any
            ("prepared_as", _text),  # its name in BDSWEEP_HOME, for the last command
        ]
    ),
    "samples": pa.schema(
        [
            ("dataset", _text),
            ("partition", _text),
            ("sample", _int),
            ("path", _text),
            ("label", _text),
            ("group", _int),
            ("split", _text),
            ("digest", pa.binary()),  # the SHA-256 of the file; null if it was not recorded
            ("source_label", _text),  # null unless `data correct` has changed the label
        ]
    ),
    "predictions": pa.schema(
        [
            ("cell", _text),
            ("sample", _int),
            ("split", _text),
            ("predicted", _text),
            ("probabilities", pa.list_(pa.float32())),
        ]
    ),
    # The images of the test split, or of validation where there is none.
    "thumbnails": pa.schema([("partition", _text), ("sample", _int), ("jpeg", pa.binary())]),
    # The leader's activation maps, overlaid on its input, for the report's example images.
    "activation_maps": pa.schema(
        [
            ("scheme", _text),
            ("cell", _text),
            ("sample", _int),  # null, as is `jpeg`, in the one row of a cell that has no maps
            ("jpeg", pa.binary()),
        ]
    ),
    # One row per source passed to `evaluate` and per model scored on it.
    "evaluations": pa.schema(
        [
            ("dataset", _text),  # the dataset that the model was trained on
            ("source", _text),
            ("version", _text),  # the hash of the source's content
            ("cell", _text),  # or "ensemble", or "file:" and the path of another model
            ("model", _text),
            ("members", pa.list_(_text)),  # the cell itself, the ensemble's cells, or none
            ("model_key", _text),  # as in `calibrations`
            ("calibration", _text),  # the one that was applied, as in `calibrations`, or null
            ("training_key", _text),  # models with the same value have the same `samples`
            ("images", _int),  # the number of scored images
            ("accuracy", _float),
            ("copies", _int),  # left out, as in a group with a training or validation image
            ("shared_ids", _int),  # those of `copies` that only an id in the tables links
            ("overlap_key", _text),  # a hash of the overlap check's inputs; null before format 3
            ("unchecked", _int),  # only before format 3: training images that were not compared
            ("unknown", _int),  # images of classes that the model lacks; not in `images`
            ("unknown_classes", pa.list_(_text)),
            ("classes", pa.list_(_text)),
            # For each scored image. `truth` and `predicted` index `classes`; -1 is none of them.
            # If multi-label, they are the [images, classes] 0/1 matrix, flattened in row order.
            *((name, pa.list_(_int)) for name in ("samples", "groups", "truth", "predicted")),
            ("probabilities", pa.list_(pa.list_(pa.float32()))),  # null unless a metric needs them
            *((name, pa.list_(_int)) for name in ("unknown_samples", "unknown_groups")),
            # Whether each of `samples`, then of `unknown_samples`, was flagged as unknown; or null.
            ("flagged", pa.list_(pa.bool_())),
            _TASK_COLUMN,
        ]
    ),
    # Models trained on all of a dataset's images, oldest first. They are never in `results`.
    "refits": pa.schema(
        [
            ("dataset", _text),
            ("version", _text),
            ("cell", _text),
            ("original", _text),  # the cell of `results` whose recipe it follows
            ("train_images", _int),
            ("epochs", _int),
        ]
    ),
    # One row per model that `calibrate` fitted, oldest first.
    "calibrations": pa.schema(
        [
            ("dataset", _text),
            ("cell", _text),  # or "ensemble"
            ("model", _text),
            ("members", pa.list_(_text)),
            ("model_key", _text),  # a hash of the members' ids and weights
            ("calibration", _text),  # a JSON object: the temperature, threshold and target
            ("description", _text),
            ("notes", pa.list_(_text)),
            ("class_name", _text),  # null unless it has a threshold
            ("classes", pa.list_(_text)),
            # For each test image, or null. The last three are encoded as `evaluations.truth`.
            *((name, pa.list_(_int)) for name in ("groups", "truth", "predicted", "uncalibrated")),
            _TASK_COLUMN,
        ]
    ),
    # A trial's curve is in `epochs` under its `cell`. It is never in `results` or `predictions`.
    "trials": pa.schema(
        [
            ("study", _text),
            ("dataset", _text),
            ("trial", _int),  # trial 0 is the baseline
            ("cell", _text),  # of its first seed
            ("state", _text),  # "complete", "pruned" or "failed"
            ("error", _text),
            ("score", _float),  # the study's objective
            ("val_accuracy", _float),
            ("epochs", _int),  # over all its seeds, as is `train_seconds`
            ("train_seconds", _float),
            ("parameters", _int),
            *((key, _float) for key in SEARCHABLE_SETTINGS),  # null where it was not searched
        ]
    ),
    "studies": pa.schema(
        [
            ("study", _text),
            ("dataset", _text),
            ("model", _text),
            ("regime", _text),
            ("scheme", _text),  # the split that it searched on; null if it was not recorded
            ("objective", _text),  # the recipe's `metric`
            ("pareto", pa.bool_()),  # whether size was a second objective
            ("importances", _text),  # a JSON object: setting to importance; may be empty
            ("winner", _int),  # a trial, or null while the search is unfinished
            ("winner_cells", pa.list_(_text)),  # in `results`: trained on fresh seeds and tested
            ("baseline_cells", pa.list_(_text)),
        ]
    ),
}

TABLE_KEYS: dict[str, tuple[str, ...]] = {
    "goals": ("dataset",),
    "partitions": ("partition", "dataset"),
    "samples": ("partition", "dataset"),
    "thumbnails": ("partition", "sample"),
    "trials": ("study", "trial"),
    "studies": ("study",),
    "plan": ("cell", "dataset"),
    "epochs": ("cell",),
    "predictions": ("cell",),
    "results": ("cell", "dataset"),
    "refits": ("cell", "dataset"),
    "calibrations": ("cell", "dataset"),
    "evaluations": ("source", "dataset", "cell"),
    "activation_maps": ("scheme", "cell"),
}
"""Each table's key columns, in write order: a result is written after the rows that it refers to.

A writer replaces all rows that share the first column's value. A merge of runs keeps the first
run's rows among those that share all the columns' values.
"""
