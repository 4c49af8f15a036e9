"""Download files from the Hugging Face hub, with a specific error for each kind of failure."""

from pathlib import Path

from trainables.errors import ModelError

WEIGHTS_FILE = "model.safetensors"
PREFIX = "hf-hub:"


def download_file(repository: str, file: str = WEIGHTS_FILE) -> Path:
    from huggingface_hub import errors, hf_hub_download

    if path := find_cached_file(repository, file):
        return path
    try:
        return Path(hf_hub_download(repository, file))
    except errors.GatedRepoError as error:
        raise ModelError(
            f"{repository} is gated. Accept its terms at huggingface.co/{repository}, "
            "and run `hf auth login`."
        ) from error
    except Exception as error:  # the hub's errors have no common base
        is_missing = isinstance(error, errors.EntryNotFoundError)
        if is_missing and not isinstance(error, errors.LocalEntryNotFoundError):
            raise ModelError(
                f"{repository} has no {file}, and bdsweep loads no pickled weights. Convert them "
                "to safetensors, and name that file with `weights` in a sweep file."
            ) from error
        raise ModelError(
            f"{file} of {repository} could not be downloaded ({type(error).__name__}). Check the "
            "name and the connection, or name a local file with `weights` in a sweep file."
        ) from error


def get_download_size(repository: str) -> int | None:
    """Return the bytes of the weights, or None if the hub does not give them."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        return get_hf_file_metadata(hf_hub_url(repository, WEIGHTS_FILE)).size
    except Exception:  # `download_file` reports the error later
        return None


def find_cached_file(repository: str, file: str) -> Path | None:
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        path = try_to_load_from_cache(repository, file)
    except errors.HFValidationError as error:
        raise ModelError(f"{repository!r} is not a repository's name: OWNER/NAME.") from error
    return Path(path) if isinstance(path, str) else None
