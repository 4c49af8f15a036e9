"""Locate and hash pretrained weights, without torch or network access where possible."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import cast

from datasets_bd import get_home_directory
from datasets_bd.errors import format_suggestion
from trainables.artifacts import hub
from trainables.artifacts.blobs import Blob, compute_fingerprint, get_cache_path, write_with_lock
from trainables.errors import ModelError

TORCHVISION = {
    "resnet18": "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    "vgg16": "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
}
"""The SHA-256 of torchvision's ImageNet weights, as timm publishes them."""

NOT_FETCHED = Path()
"""The path of built-in weights until `fetch_weights`: their hash is known in advance."""


def find_repository(name: str, other_names: Iterable[str] = ()) -> str | None:
    """Return the Hugging Face repository of a model's weights, or None if it has none."""
    if name in TORCHVISION:
        return f"timm/{name}.tv_in1k"
    if name.startswith(hub.PREFIX):
        return name.removeprefix(hub.PREFIX)

    def query_timm() -> str | None:
        import timm

        pretrained_names = timm.list_pretrained()
        if name not in (known_names := {*timm.list_models(), *pretrained_names}):
            raise ModelError(
                f"There is no model {name!r}. "
                f"{format_suggestion(name, {*other_names, *known_names})}"
            )
        config = timm.get_pretrained_cfg(name)
        return config.hf_hub_id if config else None

    from importlib.metadata import version

    return _load_or_compute(compute_fingerprint(name, version("timm")), query_timm)


def resolve_hub_weights(name: str, repository: str) -> Blob:
    if name in TORCHVISION:
        return Blob(f"{TORCHVISION[name]}.safetensors", NOT_FETCHED)
    return _hash_weights_file(hub.download_file(repository))


def resolve_file_weights(path: Path) -> Blob:
    if not path.is_file():
        raise ModelError(f"There is no weights file {path}.")
    if path.suffix != ".safetensors":
        raise ModelError(
            f"{path} is not a .safetensors file. Convert it with "
            "safetensors.torch.save_file(torch.load(OLD), NEW)."
        )
    return _hash_weights_file(path.absolute())


def fetch_weights(name: str, weights: Blob) -> Blob:
    """Return a local blob with the same hash as `weights`, and download it if necessary."""
    # A cluster node has a teacher's weights only in its blob cache.
    for path in (weights.path, get_cache_path(weights.name)):
        if path.is_file() and (local := _hash_weights_file(path)).name == weights.name:
            return local
    source = None if ":" in name.removeprefix(hub.PREFIX) else find_repository(name)
    downloaded = _hash_weights_file(hub.download_file(source)) if source else None
    if downloaded is None or downloaded.name != weights.name:
        location = f"the Hugging Face cache of {source}" if source else "this machine"
        raise ModelError(
            f"{name} needs the weights with SHA-256 {weights.name[:12]}, and {location} does not "
            "have them. Restore the file that the sweep names, or clear that cache."
        )
    return downloaded


def _hash_weights_file(path: Path) -> Blob:
    def compute_digest() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    stat = path.stat()
    key = compute_fingerprint(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return Blob(f"{_load_or_compute(key, compute_digest)}.safetensors", path)


def _load_or_compute[T](key: str, compute: Callable[[], T]) -> T:
    """Return the value cached under `key`, and compute it if it is missing or damaged."""
    path = get_home_directory() / "models" / f"{key}.json"
    with suppress(FileNotFoundError, ValueError):
        return cast(T, json.loads(path.read_text()))
    value = compute()
    with write_with_lock(path) as temporary_path:
        temporary_path.write_text(json.dumps(value))
    return value
