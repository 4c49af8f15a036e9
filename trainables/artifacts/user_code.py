"""Bundle the source of a user's network, so that it can be hashed and sent to workers."""

import ast
import importlib
import io
import sys
import zipfile
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from trainables.artifacts.blobs import Blob
from trainables.errors import ModelError


def bundle_source(name: str) -> tuple[str, Blob]:
    """Zip the module of ``module:function`` or ``file.py:function`` and its local imports.

    Return the name without its directory, and the zip. No code is executed. An installed module is
    hashed but not sent to workers, so every machine must have it.
    """
    target, _, function = name.rpartition(":")
    if target.endswith(".py"):
        file = Path(target).expanduser()
        if not file.is_file():
            raise ModelError(f"There is no file {file}.")
        root, module, name = file.parent, file.stem, f"{file.name}:{function}"
    else:
        root, module = _find_import_root(target, function), target
    files = _find_imported_files(root, module)
    if not files:
        raise ModelError(f"There is no module {module!r} in {root}.")
    is_shipped = root.name not in ("site-packages", "dist-packages") or target.endswith(".py")
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        members = {file.relative_to(root).as_posix(): file.read_bytes() for file in files}
        directories = {f"{parent}/": b"" for path in members for parent in Path(path).parents[:-1]}
        for path, source in sorted((members | directories).items()):
            archive.writestr(zipfile.ZipInfo(path if is_shipped else f".installed/{path}"), source)
    return name, Blob.from_bytes(data.getvalue(), ".zip")


def load_function(name: str, code: Blob) -> Callable[..., Any]:
    """Import the function from its zip, replacing any version that is already imported."""
    target, _, function = name.rpartition(":")
    with zipfile.ZipFile(code.path) as archive:
        top_level_names = {path.split("/")[0].removesuffix(".py") for path in archive.namelist()}
    for module in [module for module in sys.modules if module.split(".")[0] in top_level_names]:
        del sys.modules[module]
    # The zip stays on sys.path, since a network may import sibling modules in its first call.
    sys.path[:] = [str(code.path), *(entry for entry in sys.path if entry != str(code.path))]
    factory = getattr(importlib.import_module(target.removesuffix(".py")), function, None)
    if not callable(factory):
        raise ModelError(f"{target} has no function {function!r}.")
    return factory  # type: ignore[no-any-return]


def _find_import_root(module: str, function: str) -> Path:
    for root in (Path(entry).resolve() for entry in (".", *sys.path)):
        if root.is_dir() and PathFinder.find_spec(module.split(".")[0], [str(root)]):
            return root
    raise ModelError(
        f"There is no module {module!r}, and {function!r} is not a regime (scratch, frozen, probe "
        "or finetune). Your own network is module:function or file.py:function."
    )


def _find_imported_files(root: Path, module: str) -> set[Path]:
    """Return the files under `root` that `module` imports, within its package if installed."""
    is_installed = root.name in ("site-packages", "dist-packages")
    files: set[Path] = set()
    pending_modules = [module]
    while pending_modules:
        parts = pending_modules.pop().split(".")
        if is_installed and parts[0] != module.split(".")[0]:
            continue
        for depth in range(1, len(parts) + 1):
            stem = root.joinpath(*parts[:depth])
            for file in {stem / "__init__.py", stem.with_name(f"{stem.name}.py")} - files:
                if file.is_file():
                    files.add(file)
                    pending_modules += _parse_imports(
                        file, ".".join(file.relative_to(root).parts[:-1])
                    )
    return files


def _parse_imports(file: Path, package: str) -> Iterator[str]:
    try:
        for node in ast.walk(ast.parse(file.read_bytes(), file)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
    except (SyntaxError, ImportError) as error:
        raise ModelError(f"{file} cannot be imported: {error}.") from error
