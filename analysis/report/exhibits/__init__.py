"""The report's figures and tables, one module per topic. Modules are discovered automatically.

A module sets `POSITION`, its order within a section, and yields blocks from any of these hooks::

    def build_overview_blocks(context)
    def build_dataset_blocks(context, comparison)  # called only once a cell has finished
    def build_unfinished_blocks(context, comparison)  # ends the same section; always called
    def build_search_blocks(context, search)
    def build_evaluation_blocks(context, evaluation)
    def build_appendix_blocks(context)
    def build_earlier_version_blocks(context)

If it sets `TASK_KIND` to "multiclass" or "multilabel", its `build_dataset_blocks` is called only
for the datasets of that task.
"""

import inspect
import pkgutil
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import Literal, get_args

from analysis.errors import RunError
from analysis.ranking.names import format_model_spec
from analysis.report.drawing.labels import select_font_families
from analysis.report.drawing.styles import MAX_PLOTTED, PlotStyle, assign_styles
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison
from analysis.run_results import RunResults

HookName = Literal[
    "build_overview_blocks",
    "build_dataset_blocks",
    "build_unfinished_blocks",
    "build_search_blocks",
    "build_evaluation_blocks",
    "build_appendix_blocks",
    "build_earlier_version_blocks",
]


@cache
def load_exhibits() -> list[ModuleType]:
    """Import the exhibits in `POSITION` order. Raises `RunError` if one is invalid."""
    modules = [_import_exhibit(module.name) for module in pkgutil.iter_modules(__path__)]
    return sorted(modules, key=lambda module: module.POSITION)


def _import_exhibit(name: str) -> ModuleType:
    module, hooks = import_module(f"{__name__}.{name}"), get_args(HookName)
    if not any(hasattr(module, hook) for hook in hooks):
        raise RunError(f"{module.__file__} defines no hook. Define one of: {', '.join(hooks)}.")
    for function_name, function in inspect.getmembers(module, inspect.isgeneratorfunction):
        is_public = function.__module__ == module.__name__ and not function_name.startswith("_")
        if is_public and function_name not in hooks:
            raise RunError(
                f"{module.__file__} defines the generator {function_name}, which is not a hook. "
                f"Prefix it with an underscore, or rename it to one of: {', '.join(hooks)}."
            )
    if not hasattr(module, "POSITION"):
        raise RunError(f"{module.__file__} must set POSITION, its order within a section.")
    return module


@dataclass(frozen=True)
class ReportContext:
    """The run, and the plot style of each of its models."""

    run: RunResults

    @cached_property
    def plot_styles(self) -> dict[str, PlotStyle]:
        """The styles by name. Unfinished models are included, so that colours stay stable."""
        return assign_styles(
            (format_model_spec(row), row["name"])
            for comparison in self.run.comparisons
            for row in (
                *comparison.unfinished,
                *(candidate.row for candidate in comparison.candidates),
            )
        )

    @cached_property
    def font_families(self) -> list[str]:
        """The fonts for all of the user's text that a figure may show."""
        names = [
            name
            for comparison in self.run.comparisons
            for name in (comparison.title, *comparison.classes)
        ]
        return select_font_families("".join([*self.plot_styles, *names]))

    def get_style(self, candidate: Candidate) -> PlotStyle:
        return self.plot_styles[candidate.name]


def sort_by_priority(comparison: Comparison) -> list[Candidate]:
    """Return the leader, the best custom CNN, each other spec's best variant, then the rest."""
    best_by_spec = {candidate.spec: candidate for candidate in reversed(comparison.candidates)}
    ordered = [comparison.leader, comparison.best_custom]
    ordered += sorted(comparison.candidates, key=lambda c: best_by_spec[c.spec] is not c)
    return list(dict.fromkeys(filter(None, ordered)))


def select_top_candidates(comparison: Comparison, max_count: int = MAX_PLOTTED) -> list[Candidate]:
    """Return the first `max_count` candidates of `sort_by_priority`, best on validation first."""
    selected = sort_by_priority(comparison)[:max_count]
    return [candidate for candidate in comparison.candidates if candidate in selected]


def describe_omitted_models(plotted_count: int, total: int) -> str:
    """Return a caption suffix that says how many models are plotted, or "" if all are."""
    return f" It shows {plotted_count} leading models of {total}." if plotted_count < total else ""
