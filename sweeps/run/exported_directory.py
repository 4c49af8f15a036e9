"""Write a run's model as a self-contained directory."""

from pathlib import Path
from typing import TYPE_CHECKING

from analysis.store.directory import Directory
from datasets_bd.sources.outputs import MODEL_CARD, MODEL_MANIFEST, MODEL_TENSORS
from sweeps.errors import SweepError
from sweeps.run import output_files
from sweeps.run.cells import get_cell_directory
from sweeps.run.model_selection import ModelSelection
from trainables.specs.result import Result

if TYPE_CHECKING:
    from trainables.inference.torch_classifier import TorchClassifier


def check_model_directory(path: Path, force: bool) -> None:
    if path.exists() and not path.is_dir():
        raise SweepError(f"{path} is a file. Give --out a directory, or a .onnx or .pte file.")
    if (path / "cells").is_dir() and (path / "plan.arrow").exists():
        raise SweepError(
            f"{path} is a run. Give --out another directory, such as {path / 'model'}."
        )
    for name in (MODEL_MANIFEST, MODEL_TENSORS, MODEL_CARD):
        output_files.check_replaceable(path / name, force)


def write_model_directory(
    path: Path, selection: ModelSelection, classifier: "TorchClassifier"
) -> None:
    """All three files are written before any replaces an earlier export's, the manifest last."""
    from safetensors.torch import save_file

    from sweeps.run.model_card import build_model_card
    from trainables.export.model_directory import serialise_classifier

    cells = (get_cell_directory(selection.run, row["cell"]) for row in selection.members)
    manifest, tensors = serialise_classifier(classifier, list(map(Result.read_from, cells)))
    card, directory = build_model_card(selection, classifier), Directory.from_address(path)
    with (
        output_files.write_output_file(directory, MODEL_MANIFEST) as manifest_path,
        output_files.write_output_file(directory, MODEL_CARD) as card_path,
        output_files.write_output_file(directory, MODEL_TENSORS) as tensors_path,
    ):
        manifest_path.write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
        card_path.write_text(card, encoding="utf-8")
        save_file(tensors, tensors_path)
