"""Sources on the Hugging Face Hub: `hf://datasets/OWNER/NAME[@REVISION][/PATH]`."""

import glob
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from datasets_bd.errors import DataError
from datasets_bd.sources.hub_card import CARD_NAME
from datasets_bd.sources.traversal import walk_directory
from datasets_bd.store.records import acquire_lock, get_home_directory

if TYPE_CHECKING:
    from huggingface_hub import HfUri

_REPOSITORY_DEPTH = 3  # REVISION/OWNER/NAME


def is_hub_address(source: str | Path) -> bool:
    return str(source).startswith(("hf:/", "hf:\\"))


def get_download_directory(address: str | Path) -> Path:
    """Return the directory or file that `address` is downloaded to."""
    uri = _parse_address(address)
    return _get_repository_directory(uri) / uri.path_in_repo


def find_repository_directory(source: Path) -> Path | None:
    """Return the downloaded repository that `source` is a part of, if it is one."""
    root = _get_download_root().resolve()
    parents = source.resolve().parents
    return (
        parents[parents.index(root) - _REPOSITORY_DEPTH]
        if root in parents[_REPOSITORY_DEPTH:]
        else None
    )


def download_dataset(address: str | Path, *, update: bool) -> Path:
    """Download the files unless they are already complete. With `update`, synchronize them.

    The card is downloaded with any part of a repository, since it may name the classes.
    """
    uri = _parse_address(address)
    root, path = _get_repository_directory(uri), uri.path_in_repo
    target = root / path
    if _get_completion_marker(target).exists() and not update:
        return target
    from huggingface_hub import HfApi

    with acquire_lock(f".hub-{uri.id.replace('/', '-')}"):
        try:
            client = HfApi()
            remote_files = set(
                client.list_repo_files(uri.id, repo_type="dataset", revision=uri.revision)
            )
            _get_completion_marker(target).unlink(missing_ok=True)
            pattern = glob.escape(path)
            client.snapshot_download(
                uri.id,
                repo_type="dataset",
                revision=uri.revision,
                local_dir=root,
                allow_patterns=[pattern, f"{pattern}/*", CARD_NAME] if path else None,
            )
        except Exception as error:  # the types depend on the client version and HTTP library
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise DataError(
                f"Cannot download {uri.id} from the Hub: {cause}. Check its name and your "
                "connection; a private or gated dataset needs `hf auth login`. Then run this again."
            ) from error
        requested_files = {n for n in remote_files if f"{n}/".startswith(f"{path}/".lstrip("/"))}
        if not requested_files:
            raise DataError(f"{uri.id} has no file or directory '{path}'. Check the address.")
        # If the Hub stops responding, the client returns the directory even if it is incomplete.
        if not all((root / n).exists() for n in requested_files | (remote_files & {CARD_NAME})):
            raise DataError(f"The download of {uri.id} stopped early. Run this again to resume.")
        for name, entry in walk_directory(root):
            if name not in remote_files:
                Path(entry.path).unlink()
        _get_completion_marker(target).touch()
    return target


def _get_completion_marker(target: Path) -> Path:
    return (
        target.with_name(f".{target.name}.complete") if target.is_file() else target / ".complete"
    )


def _get_download_root() -> Path:
    return get_home_directory() / "downloads" / "hub"


def _get_repository_directory(uri: "HfUri") -> Path:
    return _get_download_root() / quote(uri.revision or "main", safe="") / uri.id


def _parse_address(address: str | Path) -> "HfUri":
    from huggingface_hub import parse_hf_uri

    message = f"{address} is not a dataset's address. Write hf://datasets/OWNER/NAME."
    try:
        # A Path has one slash where the address has two.
        uri = parse_hf_uri(re.sub(r"^hf:/+", "hf://", str(address).replace("\\", "/")))
    except ValueError as error:
        raise DataError(message) from error
    names = [uri.revision or "", *uri.path_in_repo.split("/")]
    if uri.type != "dataset" or any(name.startswith(".") for name in names):
        raise DataError(message)
    return uri
