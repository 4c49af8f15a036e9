"""Write the report's directory, unless it is intact and up to date."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from analysis.errors import RunError
from analysis.report.drawing.pool import open_drawing_pool
from analysis.report.manifest import PAGE_FILE, ReportManifest, compute_files_digest
from analysis.run_results import RunResults
from analysis.store.directory import Directory
from analysis.store.runs import Address, open_runs, read_runs
from analysis.store.tables import SCHEMAS
from analysis.winner_warnings import summarize_winners
from datasets_bd.system.garbage_collection import raise_gc_threshold

DEFAULT_DIRECTORY = "report"

_REMEDY = "To write the report elsewhere, run `bdsweep report RUN --out DIR`."


def write_report(runs: Sequence[Address], out: Address | None = None) -> str:
    """Write the report of `runs` to `out`, by default ``<first run>/report``.

    Returns the address of its page. An existing file is deleted only if an earlier report wrote it
    and this report does not need it.
    """
    directories = open_runs(runs)
    target = directories[0] / DEFAULT_DIRECTORY if out is None else Directory.from_address(out)
    try:
        fingerprint = _compute_fingerprint(directories)
        manifest = ReportManifest.read_from(target)
        owned_files = manifest.files
        if manifest.fingerprint != fingerprint or manifest.digest != compute_files_digest(
            _read_existing_files(target, owned_files)
        ):
            run = RunResults(read_runs(directories))
            files = _render_report(run)
            _write_files(target, files, owned_files)
            digest = compute_files_digest(files)
            ReportManifest(set(files), fingerprint, digest, summarize_winners(run)).write_to(target)
    except OSError as error:
        raise RunError(f"Cannot make the report in {target}: {error}. {_REMEDY}") from error
    return f"{target}/{PAGE_FILE}"


def read_winner_summaries(run: Directory) -> dict[str, list[str]]:
    """Return `summarize_winners` of `run`, from its report's manifest if that is up to date.

    That avoids computing the intervals again, and importing SciPy and pandas.
    """
    with suppress(OSError):
        manifest = ReportManifest.read_from(run / DEFAULT_DIRECTORY)
        if manifest.fingerprint == _compute_fingerprint([run]):
            return manifest.winner_summaries
    return summarize_winners(RunResults(read_runs(open_runs([run.address]))))


def import_report() -> None:
    """Import the modules that rendering needs. It takes seconds, so call it while idle."""
    import_module("analysis.report.page")
    import_module("analysis.report.exhibits").load_exhibits()
    import_module("sklearn.metrics")


def _render_report(run: RunResults) -> dict[str, bytes]:
    with open_drawing_pool() as pool, raise_gc_threshold():
        # Imported here, so that an unchanged report does not import matplotlib.
        from analysis.report.page import render_report_files

        return render_report_files(run, pool)


def _write_files(target: Directory, files: dict[str, bytes], owned_files: set[str]) -> None:
    # Replacing an unlisted file loses no data if its content is a prefix of the new content.
    unlisted = _read_existing_files(target, sorted(files.keys() - owned_files)).items()
    if foreign := next(
        (name for name, content in unlisted if not files[name].startswith(content)), None
    ):
        raise RunError(f"{target}/{foreign} is not from a bdsweep report. Move it. {_REMEDY}")
    # The files are listed before they are written, so that the next command may replace them
    # if this one is interrupted.
    ReportManifest(owned_files | files.keys()).write_to(target)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(target.write, files, files.values()))
    for name in owned_files - files.keys():
        target.delete(name)


def _read_existing_files(target: Directory, names: Iterable[str]) -> dict[str, bytes]:
    """Return the content of each file in `names` that exists."""
    with ThreadPoolExecutor(8) as pool:
        contents = pool.map(lambda name: (name, target.exists(name) and target.read(name)), names)
        return {name: content for name, content in contents if content is not False}


def _compute_fingerprint(directories: list[Directory]) -> str:
    """Hash the runs' tables and the source code that renders them."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        if path.suffix in (".py", ".html", ".css"):
            digest.update(path.read_bytes())
    for directory in directories:
        for name in (f"{table}.arrow" for table in SCHEMAS):
            digest.update(directory.read(name) if directory.exists(name) else b"absent")
    return digest.hexdigest()
