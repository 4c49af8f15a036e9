"""`bdsweep export`, and loading a trained model as a PyTorch module."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast

import numpy as np
import pyarrow.compute as pc

from analysis.ranking.names import METRIC_NAMES
from analysis.ranking.rule import parse_settings
from analysis.store.directory import Directory
from analysis.store.tables import read_table
from datasets_bd import Dataset, ProgressCallback
from datasets_bd.errors import format_byte_count
from datasets_bd.system.garbage_collection import raise_gc_threshold
from sweeps.errors import SweepError
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.run import output_files
from sweeps.run.calibrations import read_calibration
from sweeps.run.dataset_lookup import get_partition_row, require_exact_dataset
from sweeps.run.exported_directory import check_model_directory, write_model_directory
from sweeps.run.model_loading import ModelSource, find_model, load_classifier, load_networks
from sweeps.run.model_selection import ModelSelection
from trainables.metrics import PROBABILITY_METRICS, Metric, compute_score
from trainables.specs.calibration import Calibration
from trainables.specs.cell import IndexArray

if TYPE_CHECKING:
    from torch import nn

    from trainables.inference.torch_classifier import TorchClassifier

type ExportFormat = Literal["directory", "onnx", "executorch"]

_FORMAT_BY_SUFFIX: dict[str, ExportFormat] = {".onnx": "onnx", ".pte": "executorch"}


@dataclass(frozen=True)
class OnnxFileMetrics:
    bytes: int
    latency_ms: float
    """For one image, in ONNX Runtime on this machine's CPU."""
    accuracy: float | None
    """Validation accuracy. None if the model trained on the validation images."""
    score: float | None
    """Likewise, `QuantizationResult.metric`."""


@dataclass(frozen=True)
class QuantizationResult:
    original: OnnxFileMetrics
    int8: OnnxFileMetrics
    image_count: int
    agreement: float
    """The fraction of validation images for which both files predict the same labels."""
    metric: Metric
    """The task's default metric."""

    def to_table(self) -> tuple[list[str], list[list[str]]]:
        return ["", "size", "latency", f"validation {METRIC_NAMES[self.metric]}"], [
            [
                name,
                format_byte_count(metrics.bytes),
                f"{metrics.latency_ms:.3g} ms",
                "none: it trained on them" if metrics.score is None else f"{metrics.score:.1%}",
            ]
            for name, metrics in (("float32", self.original), ("int8", self.int8))
        ]


@dataclass(frozen=True, repr=False)
class ExportResult:
    model: str
    difference: float | None
    """The maximum probability difference from PyTorch, unquantized. None for a directory."""
    quantized: QuantizationResult | None
    format: ExportFormat
    calibration: Calibration | None
    has_novelty: bool

    def __repr__(self) -> str:
        int8 = f", int8 agrees on {self.quantized.agreement:.1%}" if self.quantized else ""
        detail = self.format if self.difference is None else f"difference={self.difference:.1g}"
        return f"ExportResult({self.model!r}, {detail}{int8})"


@raise_gc_threshold()
def load_model(
    run: str | os.PathLike[str], dataset: str | None = None, model: str | None = None
) -> "nn.Module":
    """The run's best model by validation, or `model`, in eval mode and float32 on the CPU.

    `run` may also be an exported directory, or an exported ONNX file, which has no gradients.
    The module maps RGB in [0, 1] to uncalibrated logits. It has the attributes `classes` and
    `calibration`, and the `image_size`, `white` and `fit` that `datasets_bd.decode` takes. Its
    `thresholds` is None, or for a multi-label model has one value for each sigmoid of the logits.
    """
    source = find_model(run, dataset, model)
    from trainables.export.onnx_classifier import OnnxClassifier
    from trainables.export.onnx_module import OnnxLogitModule
    from trainables.inference.ensemble import LogitEnsembleModule

    classifier: OnnxClassifier | TorchClassifier
    module: nn.Module
    if _is_onnx_file(source):
        module = OnnxLogitModule(classifier := OnnxClassifier.load_from(cast(Path, source)))
    else:
        first, *others = (classifier := load_networks(source, model)).members
        module = LogitEnsembleModule(classifier) if others else first.network
    selection = source if isinstance(source, ModelSelection) else None
    if classifier.decodings[1:]:
        cells = ", ".join(row["cell"] for row in selection.members) if selection else ""
        raise SweepError(
            f"The {classifier.name} needs each image at several sizes. Use predict or export"
            + (f", or load its cells one by one: {cells}." if cells else ".")
        )
    calibration = read_calibration(selection) if selection else classifier.calibration
    vars(module).update(
        classes=classifier.classes,
        calibration=calibration,
        thresholds=classifier.task.thresholds,
        **classifier.decodings[0]._asdict(),
    )
    return module.eval()


@raise_gc_threshold()
def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    dataset: str | None = None,
    model: str | None = None,
    force: bool = False,
    quantize: bool = False,
    view: View | None = None,
    *,
    calibration: bool = True,
    float16: bool = False,
    resize: bool = False,
) -> ExportResult:
    """Write a directory, or a .onnx or .pte file after verifying that its runtime matches PyTorch.

    `run` may also be an exported directory. `quantize` writes ONNX in int8, and needs the model's
    dataset on this machine. `resize` makes the ONNX input uint8 images of any size.
    `calibration=False` omits what `calibrate` fitted.
    """
    path = Path(out).expanduser()
    export_format = _select_format(path, quantize, float16, resize)
    if export_format == "directory":
        check_model_directory(path, force)
    else:
        output_files.check_replaceable(path, force)
    source, training_dataset = find_model(run, dataset, model), None
    if _is_onnx_file(source):
        raise SweepError(f"{source} cannot be converted. Export from a run or a model directory.")
    if isinstance(source, Path) and (quantize or export_format == "directory"):
        purpose = "--quantize" if quantize else "A model card"
        raise SweepError(f"{purpose} needs the run, and {source} is an exported model.")
    if quantize and isinstance(source, ModelSelection):
        training_dataset = require_exact_dataset(
            get_partition_row(source.run, source.members[0]), "--quantize"
        )
    from trainables.export.executorch_program import export_executorch, require_executorch_extra
    from trainables.export.onnx_classifier import require_onnx_extra
    from trainables.export.onnx_model import add_uint8_input, export_onnx

    if export_format == "onnx":
        require_onnx_extra("Exporting to ONNX")
    elif export_format == "executorch":
        require_executorch_extra()
    data, difference, quantized = None, None, None
    with open_progress_view(view) as view:
        loaded = load_classifier(
            source, calibrated=calibration, spec=model, note=view.note, progress=view.progress
        )
        classifier = cast("TorchClassifier", loaded)
        if export_format == "directory":
            write_model_directory(path, cast(ModelSelection, source), classifier)
        elif export_format == "executorch":
            view.progress("Converting to ExecuTorch", 0, None)
            data, difference = export_executorch(classifier, float16)
        else:
            view.progress("Converting to ONNX", 0, None)
            data, difference = export_onnx(classifier, float16)
            if training_dataset:
                data, quantized = _quantize_and_compare(
                    data, cast(ModelSelection, source), classifier, training_dataset, view.progress
                )
            data = add_uint8_input(data, classifier) if resize else data
    if data is not None:
        with output_files.write_output_file(Directory.from_address(path.parent), path.name) as file:
            file.write_bytes(data)
    return ExportResult(
        classifier.name,
        difference,
        quantized,
        export_format,
        classifier.calibration,
        bool(classifier.detectors),
    )


def _select_format(path: Path, quantize: bool, float16: bool, resize: bool) -> ExportFormat:
    """Also reject the options that the format lacks."""
    export_format = _FORMAT_BY_SUFFIX.get(path.suffix.lower(), "directory")
    has_extension = path.suffix[1:2].isalpha() and not path.is_dir()  # unlike model-1.2
    if export_format == "directory" and has_extension:
        raise SweepError(
            f"--out must end in .onnx or .pte, or name a directory, and {path} does not."
        )
    if export_format != "onnx" and (quantize or resize):
        option = "--quantize" if quantize else "--resize"
        raise SweepError(f"{option} needs an --out that ends in .onnx.")
    if export_format == "directory" and float16:
        raise SweepError("--float16 needs an --out that ends in .onnx or .pte.")
    if quantize and float16:
        raise SweepError("Give either --quantize, for int8, or --float16.")
    return export_format


def _is_onnx_file(source: ModelSource) -> bool:
    return isinstance(source, Path) and not source.is_dir()


def _quantize_and_compare(
    data: bytes,
    selection: ModelSelection,
    classifier: "TorchClassifier",
    training_dataset: Dataset,
    progress: ProgressCallback,
) -> tuple[bytes, QuantizationResult]:
    """Calibrate on training images, and compare the two files on validation images."""
    from trainables.export.quantization import (
        CALIBRATION_IMAGES,
        iter_onnx_inputs,
        measure_onnx_latencies,
        predict_onnx,
        quantize_onnx,
        scale_novelty,
    )
    from trainables.inference.novelty import select_threshold

    train, val = (_read_split_rows(selection, split) for split in ("train", "val"))
    train = np.random.default_rng(0).permutation(train)[:CALIBRATION_IMAGES]
    images = partial(iter_onnx_inputs, classifier.decodings, training_dataset, progress=progress)
    progress("Quantizing", 0, None)
    int8_model = quantize_onnx(data, lambda: images(train, "Calibrating"))
    files = {"original": data, "int8 file": int8_model}
    outputs = [
        predict_onnx(file, images(val, f"Scoring the {name}")) for name, file in files.items()
    ]
    if classifier.detectors:  # quantization noise adds to every image's distance
        original_threshold, int8_threshold = (select_threshold(o["novelty"]) for o in outputs)
        int8_model = scale_novelty(int8_model, original_threshold / max(int8_threshold, 1e-6))
    latencies = measure_onnx_latencies([data, int8_model], next(images(val[:1], "Timing")))
    trained_on_val = selection.is_refit or any(
        parse_settings(row).get("train_on_val") for row in selection.members
    )
    is_held_out = not trained_on_val and len({row["partition"] for row in selection.members}) == 1
    labels, default_metric = training_dataset.labels[val], classifier.task.default_metric

    def score_files(metric: Metric) -> list[float | None]:
        name = "probabilities" if metric in PROBABILITY_METRICS else "decision"
        return [compute_score(metric, labels, o[name]) if is_held_out else None for o in outputs]

    sizes = len(data), len(int8_model)
    original, int8 = map(
        OnnxFileMetrics, sizes, latencies, score_files("accuracy"), score_files(default_metric)
    )
    agreement = compute_score("accuracy", outputs[0]["decision"], outputs[1]["decision"])
    return int8_model, QuantizationResult(original, int8, len(val), agreement, default_metric)


def _read_split_rows(selection: ModelSelection, split: str) -> IndexArray:
    condition = (pc.field("partition") == selection.members[0]["partition"]) & (
        pc.field("split") == split
    )
    return np.array(read_table(selection.run, "samples").filter(condition)["sample"].to_pylist())
