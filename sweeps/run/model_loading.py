"""Load a run's model, an exported directory or an exported ONNX file as one `Classifier`."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from datasets_bd import ProgressCallback
from datasets_bd.sources.outputs import MODEL_MANIFEST
from sweeps.errors import SweepError
from sweeps.run.calibrations import read_calibration
from sweeps.run.model_selection import ModelSelection, select_model
from trainables.inference.classifier import Classifier

if TYPE_CHECKING:
    from trainables.inference.torch_classifier import TorchClassifier

type ModelSource = ModelSelection | Path
"""A model of a run, or the path of an exported directory or ONNX file."""


def is_exported_model(address: str | os.PathLike[str]) -> bool:
    path = Path(address).expanduser()
    return (path / MODEL_MANIFEST).is_file() or (
        path.suffix.lower() == ".onnx" and not path.is_dir()
    )


def find_model(
    address: str | os.PathLike[str], dataset: str | None = None, model: str | None = None
) -> ModelSource:
    """`address` is a run or an exported model. This loads no weights and imports no torch."""
    path = Path(address).expanduser()
    if not is_exported_model(path):
        if path.is_file():
            raise SweepError(f"{path} is not a run, an exported directory or an ONNX file.")
        return select_model(address, dataset, model)
    if not path.exists():
        raise SweepError(f"There is no file {path}.")
    if dataset or (model and not path.is_dir()):
        option = "--dataset" if dataset else "--model"
        raise SweepError(f"{path} holds one model, so it takes no {option}.")
    return path


def load_classifier(
    source: ModelSource,
    *,
    calibrated: bool = True,
    gpu: bool = False,
    spec: str | None = None,
    note: Callable[[str], None] = lambda _: None,
    progress: ProgressCallback = lambda *_: None,
) -> Classifier:
    """Load `source` with its calibration and novelty detector, which a run fits on first use.

    `spec` names the source of a user's own network in an exported directory. An ONNX file runs on
    the CPU, whatever `gpu` is.
    """
    if isinstance(source, ModelSelection):
        from sweeps.run.novelty_detectors import load_detectors

        networks = load_networks(source, gpu=gpu)
        return replace(
            networks,
            calibration=read_calibration(source, note) if calibrated else None,
            detectors=load_detectors(source, networks.members, note, progress),
        )
    classifier: Classifier
    if source.is_dir():
        classifier = load_networks(source, spec, gpu)
    else:
        from trainables.export.onnx_classifier import OnnxClassifier

        classifier = OnnxClassifier.load_from(source)
    if calibrated and classifier.calibration:
        note(f"Calibrated: {classifier.calibration}. --no-calibration turns this off.")
    return classifier if calibrated else replace(classifier, calibration=None)


def load_networks(
    source: ModelSource, spec: str | None = None, gpu: bool = False
) -> "TorchClassifier":
    """Load a directory, or the networks of a run's model without its calibration and detectors."""
    from trainables.export.model_directory import load_directory
    from trainables.inference.torch_classifier import TorchClassifier

    if isinstance(source, ModelSelection):
        members = [replace(member, gpu=gpu) for member in source.load_members()]
        return TorchClassifier.from_members(source.full_name, members)
    classifier = load_directory(source, spec, gpu)
    if spec and not any(member.model.code for member in classifier.members):
        raise SweepError(f"{source} holds one model, so it takes no --model.")
    return classifier
