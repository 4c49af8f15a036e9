"""A self-contained model as a JSON manifest and one safetensors file.

The directory holds no code, and nothing in it selects code to import.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, Field
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from datasets_bd.sources.outputs import MODEL_MANIFEST, MODEL_TENSORS
from trainables import models
from trainables.artifacts import hub, user_code
from trainables.errors import ModelError
from trainables.export.task_metadata import ExportVersion, get_export_version
from trainables.inference.novelty import NoveltyDetector
from trainables.inference.torch_classifier import TorchClassifier
from trainables.inference.trained_model import TrainedModel, find_last_linear
from trainables.models.checksum import compute_checksum
from trainables.specs.calibration import Calibration
from trainables.specs.model import ModelDefinition, is_user_code, split_spec
from trainables.specs.result import Result


class ModelManifest(BaseModel):
    format: ExportVersion = 1
    name: str
    members: list[Result] = Field(min_length=1)
    """Each network's architecture, classes and preprocessing, as its cell recorded them."""
    calibration: Calibration | None
    checksum: int
    """Of the tensors, so that files from two exports are never combined."""

    @classmethod
    def read_from(cls, directory: Path) -> "ModelManifest":
        try:
            return cls.model_validate(json.loads((directory / MODEL_MANIFEST).read_bytes()))
        except ValueError as error:
            raise ModelError(
                f"{directory / MODEL_MANIFEST} is damaged, or a newer bdsweep wrote it. Export the "
                "model again, or upgrade bdsweep."
            ) from error


def serialise_classifier(
    classifier: TorchClassifier, results: list[Result]
) -> tuple[ModelManifest, dict[str, Tensor]]:
    """`results` has each member's record. Tensor names start with the member's index."""
    tensors: dict[str, Tensor] = {}
    for index, member in enumerate(classifier.members):
        network = member.network
        state = network.state_dict() | {"mean": network.mean, "std": network.std}
        if classifier.detectors:
            state |= classifier.detectors[index].state_dict(prefix="novelty.")
        # safetensors rejects tensors that share memory, as tied weights do.
        tensors |= {f"{index}.{name}": x.contiguous().clone() for name, x in state.items()}
    manifest = ModelManifest(
        format=get_export_version(classifier.task),
        name=classifier.name,
        members=[result.model_copy(update={"weights_file": ""}) for result in results],
        calibration=classifier.calibration,
        checksum=compute_checksum(tensors),
    )
    return manifest, tensors


def load_directory(directory: Path, spec: str | None = None, gpu: bool = True) -> TorchClassifier:
    """`spec` names the source of a user's own network."""
    manifest = ModelManifest.read_from(directory)
    remedy = "Copy the whole directory again, or export the model again."
    try:
        tensors = load_file(directory / MODEL_TENSORS)
    except (FileNotFoundError, SafetensorError) as error:
        raise ModelError(f"{directory / MODEL_TENSORS} is damaged or missing. {remedy}") from error
    if compute_checksum(tensors) != manifest.checksum:
        raise ModelError(f"{directory / MODEL_TENSORS} does not match {MODEL_MANIFEST}. {remedy}")
    members, detectors = [], []
    for index, result in enumerate(manifest.members):
        state = _select_by_prefix(tensors, f"{index}.")
        try:
            network = _load_network(result, state, spec)
        except (KeyError, RuntimeError) as error:
            raise ModelError(
                f"The weights in {directory} do not fit {result.model} as this machine builds it. "
                f"Export the model again. It was trained with {result.versions}."
            ) from error
        members.append(replace(TrainedModel.from_result(result, network), gpu=gpu))
        if detector_state := _select_by_prefix(state, "novelty."):
            detectors.append(NoveltyDetector(detector_state))
    return TorchClassifier.from_members(manifest.name, members, detectors, manifest.calibration)


def _load_network(result: Result, state: dict[str, Tensor], spec: str | None) -> models.Network:
    definition = _get_architecture(result.model_definition, spec)
    network = models.build_network(definition, len(result.classes), result.recipe.image_size)
    if definition.code and result.model_definition.traits.is_frozen:  # its last layer is the head
        name = find_last_linear(network.body) or ""
        network.head = network.body.get_submodule(name)
        network.body.set_submodule(name, nn.Identity())
    network.load_state_dict({name: state[name] for name in network.state_dict()})
    network.mean, network.std = state["mean"], state["std"]
    return network


def _get_architecture(model: ModelDefinition, spec: str | None) -> ModelDefinition:
    """Return a definition that builds without pretrained weights, and so without a download."""
    if model.code is None:
        if ":" in model.name and not (model.name.startswith(hub.PREFIX) and model.config):
            raise ModelError(f"{model.name!r} is not an architecture that bdsweep can build.")
        return replace(model, weights=None)
    code_name = split_spec(spec)[0] if spec else ""
    name, code = user_code.bundle_source(code_name) if is_user_code(code_name) else (None, None)
    if code is None or (name, code.name) != (model.name, model.code.name):
        raise ModelError(
            f"{model.name} is user code, which a model directory does not carry. Name the same "
            f"source, unedited, with --model PATH/{model.name}, or export the run to ONNX."
        )
    return replace(model, regime="scratch", weights=None, code=code)


def _select_by_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}
