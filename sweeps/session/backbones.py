"""List, download and order the backbones that `best` can use."""

import time

from datasets_bd.errors import format_byte_count
from sweeps.config.compute import Compute
from sweeps.config.sweep import ModelEntry, Sweep
from sweeps.config.sweep_file import load_sweep
from sweeps.errors import SweepError
from sweeps.execution.ray_session import resolve_cluster_address
from sweeps.planning import machines
from sweeps.progress.view import View
from trainables.artifacts import hub, weights
from trainables.errors import ModelError
from trainables.specs.model import BUILTIN, CUSTOM, is_user_code, resolve_model, split_spec


def list_backbones(sweep: Sweep, compute: Compute) -> list[ModelEntry]:
    """Return the sweep's models as probes. The built-in list grows on GPUs and clusters."""
    entries = list((load_sweep("best") if uses_builtin_backbones(sweep) else sweep).models)
    if uses_builtin_backbones(sweep) and (
        resolve_cluster_address(compute.address)
        or (compute.gpus != 0 and machines.detect_local_machine().gpu_count)
    ):
        entries += load_sweep("best-large").models
    probes = []
    for entry in entries:
        name, _ = split_spec(entry.spec)
        if name in CUSTOM or entry.spec.lower().endswith(":scratch"):
            raise SweepError(f"best needs pretrained weights, and {entry.spec} has none. Use grid.")
        if not is_user_code(name):
            weights.find_repository(name, BUILTIN)  # a misspelt name is refused, and never skipped
        probes.append(entry.model_copy(update={"spec": f"{name}:probe"}))
    return probes


def download_backbones(
    entries: list[ModelEntry], sort_by_size: bool, view: View
) -> tuple[list[ModelEntry], float]:
    """Return the available entries, smallest first if `sort_by_size`, and the download seconds.

    Those seconds exclude the hashing of weights that were already on this machine.
    """
    sizes: list[tuple[int, ModelEntry]] = []
    download_seconds = 0.0
    for entry in entries:
        name, _ = split_spec(entry.spec)
        repository = None if entry.weights or is_user_code(name) else weights.find_repository(name)
        is_download = repository and not hub.find_cached_file(repository, hub.WEIGHTS_FILE)
        start_time = time.monotonic()
        if repository and is_download and (byte_count := hub.get_download_size(repository)):
            view.note(
                f"Downloading {name} ({format_byte_count(byte_count)}). That does not count "
                "against --minutes."
            )
        try:
            sizes.append((_fetch_weights_size(entry), entry))
        except ModelError as error:
            if repository is None:
                raise
            view.note(f"Skipping {name}: {error}")
        if is_download:
            download_seconds += time.monotonic() - start_time
    if not sizes:
        raise SweepError("No backbone could be downloaded. Connect to huggingface.co once.")
    sizes.sort(key=lambda pair: pair[0] * sort_by_size)
    return [entry for _, entry in sizes], download_seconds


def _fetch_weights_size(entry: ModelEntry) -> int:
    model = resolve_model(entry.spec, weights_file=entry.weights)
    if model.weights is None:
        return 0
    return weights.fetch_weights(model.name, model.weights).path.stat().st_size


def uses_builtin_backbones(sweep: Sweep) -> bool:
    """A sweep file without models inherits those of `transfer`, so those count as default."""
    return sweep.models in (load_sweep("best").models, load_sweep("transfer").models)
