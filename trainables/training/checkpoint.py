"""The state from which an interrupted cell resumes, and its checkpoint file."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from trainables.artifacts.blobs import FileStore
from trainables.specs.cell import CHECKPOINT_FILE
from trainables.specs.result import EpochScores
from trainables.training.step import TrainingStep

Tensors = dict[str, Tensor]


@dataclass
class TrainingProgress:
    device: str
    precision: str
    threads: int
    history: list[EpochScores] = field(default_factory=list)
    """A row for each finished epoch."""
    batch: int = 0
    """The number of completed batches in the current epoch."""
    chosen_epoch: int = 0
    seconds: float = 0.0
    resumed_at: list[tuple[int, int]] = field(default_factory=list)
    """The epochs and batches that were already done at each restart."""
    winograd: bool = False
    cuda_graph: bool = False


@dataclass(frozen=True)
class Checkpoint:
    progress: TrainingProgress
    tensors: dict[str, Tensors]
    scaler: dict[str, Any]

    @classmethod
    def from_state(
        cls,
        progress: TrainingProgress,
        module: nn.Module,
        step: TrainingStep,
        selected_weights: Tensors,
    ) -> "Checkpoint":
        rng_states = {"cpu": torch.get_rng_state()}
        if (kind := progress.device) != "cpu":
            rng_states[kind] = torch.get_device_module(kind).get_rng_state()
        tensors = {"module": module.state_dict(), "chosen": selected_weights, "random": rng_states}
        tensors["step"] = {"totals": step.totals}
        tensors |= {str(i): state for i, state in step.optimizer.state_dict()["state"].items()}
        return cls(progress, tensors, step.scaler.state_dict())

    def restore_state(self, module: nn.Module, step: TrainingStep) -> Tensors:
        """Load the state into `module` and `step`, and return the selected epoch's weights."""
        module.load_state_dict(self.tensors["module"])
        step.totals.copy_(self.tensors["step"]["totals"])
        step.scaler.load_state_dict(self.scaler)
        optimizer = step.optimizer.state_dict()
        for i, parameter in enumerate(step.parameters):
            # Fused optimizers pair values by their memory offset, so the layouts must agree.
            optimizer["state"][i] = {
                key: value.clone() if key == "step" else torch.empty_like(parameter).copy_(value)
                for key, value in self.tensors.get(str(i), {}).items()
            }
        optimizer["state"] = {i: state for i, state in optimizer["state"].items() if state}
        step.optimizer.load_state_dict(optimizer)
        torch.set_rng_state(self.tensors["random"]["cpu"])
        if (kind := self.progress.device) != "cpu":
            torch.get_device_module(kind).set_rng_state(self.tensors["random"][kind])
        selected_weights = self.tensors.get("chosen", {})
        return {
            key: value.to(self.progress.device, copy=True)
            for key, value in selected_weights.items()
        }

    def save_to(self, directory: FileStore) -> None:
        flat_tensors = {
            f"{section}/{k}": v
            for section, values in self.tensors.items()
            for k, v in values.items()
        }
        metadata = {
            "progress": json.dumps(asdict(self.progress)),
            "scaler": json.dumps(self.scaler),
        }
        save_tensors(directory, CHECKPOINT_FILE, flat_tensors, metadata)

    @classmethod
    def load_from(cls, directory: FileStore) -> "Checkpoint | None":
        """Return None if it is missing or damaged. The cell then restarts, with the same result."""
        if not directory.exists(CHECKPOINT_FILE):
            return None
        tensors: defaultdict[str, Tensors] = defaultdict(dict)
        try:
            with directory.reading(CHECKPOINT_FILE) as path, safe_open(path, "pt") as file:
                metadata = {key: json.loads(value) for key, value in file.metadata().items()}
                for name in file.keys():  # noqa: SIM118 (not a dict)
                    section, _, key = name.partition("/")
                    tensors[section][key] = file.get_tensor(name)
        except SafetensorError:
            return None
        history = [EpochScores(**row) for row in metadata["progress"].pop("history")]
        return cls(
            TrainingProgress(**metadata["progress"], history=history),
            dict(tensors),
            metadata["scaler"],
        )


def save_tensors(
    directory: FileStore, name: str, tensors: Tensors, metadata: dict[str, str] | None = None
) -> None:
    unshared: Tensors = {}
    seen_addresses: set[int] = set()
    for key, value in tensors.items():
        value = value.detach().contiguous().cpu()
        address = value.untyped_storage().data_ptr()
        unshared[key] = (
            value.clone() if address in seen_addresses else value
        )  # safetensors refuses aliases
        seen_addresses.add(address)
    with directory.writing(name) as path:
        save_file(unshared, path, metadata)
