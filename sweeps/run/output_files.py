"""Write user-specified output files, and never replace a file that bdsweep did not write.

Each output's hash is recorded as a receipt in `BDSWEEP_HOME/outputs`. A file is replaceable only
while its hash has a receipt, so an output that the user has edited is protected.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from analysis.store.directory import Directory
from datasets_bd.sources.outputs import get_receipt_path
from sweeps.errors import SweepError


def is_user_file(directory: Directory, name: str) -> bool:
    if not directory.exists(name):
        return False
    with directory.reading(name) as path:
        return not (path.is_file() and _get_file_receipt_path(path).exists())


def check_replaceable(output_path: Path, force: bool, option: str = "--out") -> None:
    if output_path.is_dir():
        raise SweepError(f"{output_path} is a directory. Give {option} the name of a file.")
    if not force and is_user_file(Directory.from_address(output_path.parent), output_path.name):
        raise SweepError(
            f"{output_path} exists, and is not as bdsweep wrote it. Choose another {option}, "
            "or add --force."
        )


@contextmanager
def write_output_file(directory: Directory, name: str) -> Iterator[Path]:
    """Yield a temporary path that replaces the file atomically, and record the file's receipt."""
    with directory.writing(name) as path:
        yield path
        receipt = _get_file_receipt_path(path)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()


def _get_file_receipt_path(path: Path) -> Path:
    with path.open("rb") as file:
        return get_receipt_path(hashlib.file_digest(file, "sha256").hexdigest())
