"""Run the annotation readers: every module of this package that defines `read_annotations`."""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

from datasets_bd.layouts.boxes import BoxAnnotations
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.sources.file import SourceFile

type AnnotationReader = Callable[[list[SourceFile], ImageResolver], BoxAnnotations]


def find_annotations(files: list[SourceFile], resolver: ImageResolver) -> BoxAnnotations:
    """Return the first reader's annotations that have classes, with all the files recognised."""
    annotations, recognised_paths = BoxAnnotations(""), set[str]()
    for read_annotations in _list_readers():
        annotations = read_annotations(files, resolver)
        recognised_paths |= annotations.annotation_paths
        if annotations.classes:
            break
    return replace(annotations, annotation_paths=recognised_paths)


@cache
def _list_readers() -> list[AnnotationReader]:
    names = sorted(module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    modules = (import_module(f"{__package__}.{name}") for name in names)
    return [module.read_annotations for module in modules if hasattr(module, "read_annotations")]
