"""Load a trained network and run inference."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from datasets_bd import Dataset, ProgressCallback
from datasets_bd.images.bit_depth import get_white_level
from datasets_bd.options import Fit
from trainables import models
from trainables.artifacts import weights
from trainables.artifacts.blobs import FileStore
from trainables.artifacts.image_array import ImageArray
from trainables.data.augmentation import to_float_images
from trainables.devices.device import Device
from trainables.errors import DamagedFileError, ModelError
from trainables.features.extractor import FeatureExtractor
from trainables.inference.activation_maps import ActivationMapper
from trainables.inference.decoding import DecodingOptions
from trainables.models.checksum import compute_checksum
from trainables.specs.cell import WEIGHTS_FILE, IndexArray
from trainables.specs.model import ModelDefinition, require_code
from trainables.specs.result import Result
from trainables.tasks import Task


class NetworkOutputs(NamedTuple):
    """Both are in float32."""

    probabilities: Tensor
    features: Tensor
    """The input of the last layer."""


Predictor = Callable[[NDArray[np.uint8]], NetworkOutputs]


@dataclass(frozen=True)
class TrainedModel:
    model: ModelDefinition
    network: models.Network
    classes: tuple[str, ...]
    task: Task
    image_size: int
    precision: str
    """The recipe's value, which may be `auto`."""
    white: int | None
    """The white level of 16-bit images, for `datasets_bd.decode`."""
    fit: Fit
    licence: str | None
    gpu: bool = True
    """Whether to compute on a GPU, if there is one."""
    uses_feature_store: bool = False
    """Whether the backbone is frozen, and `model` locates its pretrained weights."""

    @classmethod
    def load_from(cls, directory: FileStore, spec: str | None = None) -> "TrainedModel":
        """Load a finished cell. `spec` may locate user code that is not in the local cache."""
        result = Result.read_from(directory)
        model, recipe = result.model_definition, result.recipe
        require_code(model, spec)
        if not model.traits.is_frozen:  # its stored weights are complete
            definition = replace(model, regime="scratch", weights=None)
        else:
            local_weights = (
                weights.fetch_weights(model.name, model.weights) if model.weights else None
            )
            model = definition = replace(model, weights=local_weights)
        network = models.build_inference_network(definition, len(result.classes), recipe.image_size)
        try:
            with directory.reading(WEIGHTS_FILE) as path:
                trained_module = network.head if model.traits.is_frozen else network
                trained_module.load_state_dict(state := load_file(path))
        except (FileNotFoundError, SafetensorError) as error:
            raise DamagedFileError(f"{directory}/{WEIGHTS_FILE}") from error
        if result.weights_checksum not in (None, compute_checksum(state)):
            raise ModelError(
                f"{directory}/{WEIGHTS_FILE} is damaged. Delete it, and repeat the command that "
                "made it."
            )
        trained_model = cls.from_result(result, network)
        return replace(trained_model, model=model, uses_feature_store=model.traits.is_frozen)

    @classmethod
    def from_result(cls, result: Result, network: models.Network) -> "TrainedModel":
        return cls(
            result.model_definition,
            network.eval(),
            result.classes,
            result.task,
            result.recipe.image_size,
            result.recipe.precision,
            result.white,
            result.recipe.fit,
            result.licence,
        )

    @property
    def decoding_options(self) -> DecodingOptions:
        return DecodingOptions(self.image_size, self.white, self.fit)

    def iter_dataset_outputs(
        self,
        dataset: Dataset,
        rows: IndexArray,
        description: str,
        progress: ProgressCallback,
        bit_depth: int | None = None,
    ) -> Iterator[NetworkOutputs]:
        """Yield the outputs of `rows` in batches. `bit_depth` is that of 16-bit images."""
        if self.uses_feature_store and dataset.white is None:
            yield self._score_stored_features(dataset, rows, description, progress)
            return
        white_level = get_white_level(self.white, bit_depth, dataset.white)
        batches = self.decoding_options.iter_batches(
            dataset, rows, description, progress, white_level
        )
        yield from map(self.create_predictor(), batches)

    @torch.no_grad()
    def _score_stored_features(
        self, dataset: Dataset, rows: IndexArray, description: str, progress: ProgressCallback
    ) -> NetworkOutputs:
        device = Device.from_settings(self.gpu, self.precision)
        device.configure_process(gpu_fraction=1, threads=torch.get_num_threads())
        extractor = FeatureExtractor(self.model, len(self.classes), self.image_size, device)
        images = ImageArray.from_dataset(dataset, self.image_size, self.fit, progress)
        features = extractor.load_features(images, rows, description, progress)
        return NetworkOutputs(self.task.apply_activation(self.network.head(features)), features)

    def create_activation_mapper(self, gpu: bool = True) -> ActivationMapper:
        """Return a function from pixels to class activation maps."""
        device = Device.from_settings(gpu and self.gpu, self.precision)
        return ActivationMapper(
            self._copy_network_to(device), self.task, device, self.image_size, self.model.spec
        )

    def create_predictor(self) -> Predictor:
        """Return a function from pixels to outputs on the CPU, computed as in training."""
        device = Device.from_settings(self.gpu, self.precision)
        device.configure_process(gpu_fraction=1, threads=torch.get_num_threads())
        network = self._copy_network_to(device)
        head_device = (
            replace(device, precision="float32") if self.model.traits.is_frozen else device
        )

        @torch.no_grad()
        def predict_batch(pixels: NDArray[np.uint8]) -> NetworkOutputs:
            images = to_float_images(torch.from_numpy(pixels).to(device.kind))
            with device.autocast():
                body_output, features = run_body(network, images)
            with head_device.autocast():
                logits = network.head(body_output)
            return NetworkOutputs(self.task.apply_activation(logits.float()).cpu(), features.cpu())

        return predict_batch

    def _copy_network_to(self, device: Device) -> models.Network:
        """`network` keeps its float32 weights and standard layers, which the exporters need."""
        return share_weights(self.network).prepare_for_inference(device)


def share_weights[Module: nn.Module](module: Module) -> Module:
    """Copy `module` without copying its parameters' data. Casting the copy leaves it unchanged."""
    return deepcopy(module, {id(p): nn.Parameter(p.data, False) for p in module.parameters()})


def run_body(network: models.Network, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the input of `network.head`, and that of the last layer, in float32.

    They differ only for a user's network, whose body includes its last layer.
    """
    last_layer = None if list(network.head.parameters()) else find_last_linear(network.body)
    if last_layer is None:
        features = network.compute_features(images).float()
        return features, features
    inputs: list[Tensor] = []
    layer = network.body.get_submodule(last_layer)
    with layer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        logits = network.compute_features(images).float()
    has_feature_vectors = inputs and inputs[-1].dim() == 2
    return logits, inputs[-1].float() if has_feature_vectors else logits


def find_last_linear(module: nn.Module) -> str | None:
    """Return the name of the last `nn.Linear` submodule, if there is one."""
    names = [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    return names[-1] if names else None
