"""Fetch a built-in dataset from Mendeley Data's public API."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception

from datasets_bd.builtin_registry import BUILTIN, BuiltinDataset
from datasets_bd.catalog import add
from datasets_bd.dataset import Dataset
from datasets_bd.errors import DataError, format_suggestion, format_truncated_list
from datasets_bd.sources.file import ARCHIVE_SUFFIX, IMAGE_SUFFIX
from datasets_bd.store.records import acquire_lock, get_home_directory, require_disk_space
from datasets_bd.system.progress import ProgressCallback

API_URL = "https://data.mendeley.com/public-api/datasets"
PAGE_SIZE = 1000
RETRY_DELAYS = (1, 2, 5, 15, 30)
"""The seconds to wait before each retry. The sequence restarts when a download makes progress."""

_USER_AGENT = "bdsweep (dataset download)"  # the service refuses Python's default agents


@dataclass(frozen=True)
class _RemoteFile:
    path: Path
    size: int
    url: str
    sha256: str

    @property
    def partial_path(self) -> Path:
        return self.path.with_name(f".{self.path.name}.part")  # hidden, so never read as a source

    @property
    def received_bytes(self) -> int:
        return self.partial_path.stat().st_size if self.partial_path.exists() else 0

    @property
    def is_complete(self) -> bool:
        return self.path.exists() and self.path.stat().st_size == self.size


class _InvalidResponseError(Exception):
    """An invalid response, which is retried."""


def fetch_dataset(
    name: str,
    *,
    image_size: int = 224,
    progress: ProgressCallback | None = None,
    api: str = API_URL,
) -> Dataset:
    """Download the missing files, verify their SHA-256, and add the dataset under `name`."""
    if name not in BUILTIN:
        raise DataError(
            f"There is no built-in dataset '{name}'. {format_suggestion(name, BUILTIN)}"
        )
    builtin = BUILTIN[name]
    if builtin.mendeley is None:
        raise DataError(f"'{name}' has no known download address. {builtin.download_instructions}")
    record, version = builtin.mendeley
    directory = get_home_directory() / "downloads" / name
    try:
        with (
            acquire_lock(f"{name}.download"),
            httpx.Client(
                headers={"User-Agent": _USER_AGENT}, follow_redirects=True, timeout=60
            ) as client,
        ):
            remote_files = list(_list_remote_files(client, f"{api}/{record}", version, directory))
            if not remote_files:
                raise _InvalidResponseError("the record lists no files")
            _check_file_count(remote_files, builtin)
            missing = [remote_file for remote_file in remote_files if not remote_file.is_complete]
            if missing:
                # Inner archives are copied out while preparing, which takes their size again.
                download_bytes = sum(
                    2 * remote_file.size - remote_file.received_bytes for remote_file in missing
                )
                pixel_bytes = (builtin.original_count + builtin.derived_count) * image_size**2 * 3
                require_disk_space(download_bytes + pixel_bytes, f"Fetching and preparing '{name}'")
            for remote_file in missing:
                _download_file(client, remote_file, progress)
    except (httpx.HTTPError, _InvalidResponseError) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        remedy = "Run the command again to resume. Or: "
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
            cause, remedy = f"Mendeley Data refuses scripts ({error.response.status_code})", ""
        raise DataError(
            f"Cannot fetch '{name}': {cause}. {remedy}{builtin.manual_download_instructions}"
        ) from error
    return add(name, [directory], image_size=image_size, progress=progress)


def _check_file_count(remote_files: list[_RemoteFile], builtin: BuiltinDataset) -> None:
    """Fail if images are missing, since a listing may stop at `PAGE_SIZE` files in a directory.

    The images in an archive cannot be counted here, but its SHA-256 shows that it is complete.
    """
    names = [remote_file.path.name for remote_file in remote_files]
    image_count = sum(bool(IMAGE_SUFFIX.search(name)) for name in names)
    expected_count = builtin.original_count + builtin.derived_count
    directory_sizes = Counter(remote_file.path.parent for remote_file in remote_files)
    full_directories = [path.name for path, size in directory_sizes.items() if size == PAGE_SIZE]
    has_archives = any(map(ARCHIVE_SUFFIX.search, names))
    if image_count < expected_count and (full_directories or not has_archives):
        detail = f", and stops at {PAGE_SIZE:,} files in {format_truncated_list(full_directories)}"
        raise DataError(
            f"Cannot fetch '{builtin.name}': Mendeley Data lists {image_count:,} of its "
            f"{expected_count:,} images{detail if full_directories else ''}. "
            f"{builtin.manual_download_instructions}"
        )


def _list_remote_files(
    client: httpx.Client, url: str, version: int, output_directory: Path
) -> Iterator[_RemoteFile]:
    try:
        directories = {
            directory["id"]: directory
            for directory in _get_json_list(client, f"{url}/folders/{version}")
        }
        for directory_id in ("root", *directories):
            names: list[str] = []
            current_id = directory_id
            while current_id in directories and len(names) < len(directories):
                names.insert(0, _sanitize_filename(directories[current_id]["name"]))
                current_id = directories[current_id].get("parent_id")
            for file in _iter_paginated(
                client, f"{url}/files", {"folder_id": directory_id, "version": version}
            ):
                details = file["content_details"]
                path = output_directory.joinpath(*names, _sanitize_filename(file["filename"]))
                yield _RemoteFile(
                    path, int(file["size"]), details["download_url"], details["sha256_hash"]
                )
    except (KeyError, TypeError, ValueError) as error:
        raise _InvalidResponseError(f"the listing has an unknown form ({error!r})") from error


def _iter_paginated(client: httpx.Client, url: str, query: dict[str, Any]) -> Iterator[Any]:
    """Request pages until one has no new entry, since the service may cap or ignore the limit."""
    listed_names: set[str] = set()
    while True:
        page = _get_json_list(
            client, url, query | {"$start": len(listed_names), "$limit": PAGE_SIZE}
        )
        new_files = [file for file in page if file["filename"] not in listed_names]
        if not new_files:
            return
        listed_names.update(file["filename"] for file in new_files)
        yield from new_files


def _get_json_list(
    client: httpx.Client, url: str, query: dict[str, Any] | None = None
) -> list[Any]:
    def request_list() -> list[Any]:
        try:
            return list.copy(client.get(url, params=query).raise_for_status().json())
        except (ValueError, TypeError) as error:
            raise _InvalidResponseError("the service did not return a JSON list") from error

    return _call_with_retries(request_list)


def _download_file(
    client: httpx.Client, remote_file: _RemoteFile, progress: ProgressCallback | None
) -> None:
    def receive_bytes() -> None:
        headers = {"Range": f"bytes={remote_file.received_bytes}-", "Accept-Encoding": "identity"}
        with client.stream("GET", remote_file.url, headers=headers) as response:
            response.raise_for_status()
            if (
                "html" in response.headers.get("Content-Type", "")
                and remote_file.path.suffix != ".html"
            ):
                raise _InvalidResponseError(
                    f"received an HTML page instead of {remote_file.path.name}"
                )
            with remote_file.partial_path.open(
                "ab" if response.status_code == 206 else "wb"
            ) as file:
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    if file.tell() > remote_file.size:
                        return
                    if progress:
                        progress(
                            f"Downloading {remote_file.path.name}", file.tell(), remote_file.size
                        )
        if remote_file.received_bytes < remote_file.size:
            raise _InvalidResponseError(f"{remote_file.path.name} ended early")

    def attempt_download() -> None:
        if remote_file.received_bytes < remote_file.size:
            receive_bytes()
        with remote_file.partial_path.open("rb") as file:
            is_intact = (
                hashlib.file_digest(file, "sha256").hexdigest() == remote_file.sha256.lower()
            )
        if not is_intact:
            remote_file.partial_path.unlink()
            raise _InvalidResponseError(f"{remote_file.path.name} does not match its SHA-256")
        remote_file.partial_path.replace(remote_file.path)

    remote_file.path.parent.mkdir(parents=True, exist_ok=True)
    remote_file.partial_path.touch()
    _call_with_retries(attempt_download, lambda: remote_file.received_bytes)


def _call_with_retries[T](
    action: Callable[[], T], get_progress: Callable[[], int] = lambda: 0
) -> T:
    """Retry transient errors after `RETRY_DELAYS`, restarted when `get_progress` sets a record."""
    max_progress, first_attempt = get_progress(), 1

    def get_retry_index(state: RetryCallState) -> int:
        nonlocal max_progress, first_attempt
        if (progress := get_progress()) > max_progress:
            max_progress, first_attempt = progress, state.attempt_number
        return state.attempt_number - first_attempt

    return Retrying(
        retry=retry_if_exception(_is_transient_error),
        # tenacity computes the delay before it evaluates `stop`.
        wait=lambda state: (*RETRY_DELAYS, 0)[get_retry_index(state)],
        stop=lambda state: get_retry_index(state) == len(RETRY_DELAYS),
        reraise=True,
    )(action)


def _is_transient_error(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code >= 500 or error.response.status_code in (408, 429)
    return isinstance(error, httpx.HTTPError | _InvalidResponseError)


def _sanitize_filename(name: str) -> str:
    """Reduce the untrusted `name` to a single path component."""
    return re.sub(r"[/\\:\0]|^\.|^$", "_", name)
