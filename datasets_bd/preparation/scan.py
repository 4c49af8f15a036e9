"""The first pass over the image files: their hashes, and the peaks of any 16-bit values."""

import hashlib
from collections.abc import Sequence

from datasets_bd.errors import DataError
from datasets_bd.images.decoding import read_peak_value
from datasets_bd.sources.file import SourceFile
from datasets_bd.system.parallel import parallel_map
from datasets_bd.system.progress import ProgressCallback, track_progress


def scan_files(
    files: Sequence[SourceFile], name: str, progress: ProgressCallback | None
) -> tuple[list[bytes | str], dict[str, int]]:
    """Return each file's SHA-256 or read error, and each 16-bit image's peak value by path."""

    def scan_file(file: SourceFile) -> tuple[bytes | str, int | None]:
        try:
            data = file.read_bytes()
        except DataError as error:
            return str(error), None
        return hashlib.sha256(data).digest(), read_peak_value(data)

    # A small file takes less time to hash than to hand to a thread.
    batches = (files[start : start + 16] for start in range(0, len(files), 16))
    results = parallel_map(lambda batch: [scan_file(file) for file in batch], batches)
    flattened = (result for batch in results for result in batch)
    scanned = list(track_progress(flattened, f"Reading {name}", len(files), progress))
    peaks = {f.path: peak for f, (_, peak) in zip(files, scanned, strict=True) if peak is not None}
    return [digest for digest, _ in scanned], peaks
