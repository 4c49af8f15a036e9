"""The report's sections in order, each with the blocks that the exhibits yield for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from analysis.evaluations import build_evaluations
from analysis.report.blocks import Block
from analysis.report.exhibits import HookName, ReportContext, load_exhibits


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Iterator[Block]  # computed lazily
    subject: str = ""  # the title of its comparison or search; empty if it covers the whole run
    dataset: str | None = None  # also selects the section; None unless the split is current

    @property
    def figure_heading(self) -> str:
        """The heading of the section's figures."""
        return self.title if self.subject else ""


def build_sections(context: ReportContext) -> Iterator[Section]:
    def call_hook(
        hook: HookName, *subject: object, task_kind: str | None = None
    ) -> Iterator[Block]:
        for module in load_exhibits():
            is_applicable = not task_kind or getattr(module, "TASK_KIND", task_kind) == task_kind
            if is_applicable and hasattr(module, hook):
                yield from getattr(module, hook)(context, *subject)

    yield Section("Overview", call_hook("build_overview_blocks"))
    for comparison in context.run.comparisons:
        finished = call_hook("build_dataset_blocks", comparison, task_kind=comparison.task_kind)
        all_blocks = chain(
            finished if comparison.candidates else (),
            call_hook("build_unfinished_blocks", comparison),
        )
        yield Section(
            comparison.title,
            all_blocks,
            comparison.title,
            comparison.dataset if comparison.is_current else None,
        )
    for search in context.run.searches:
        title = f"Tuning {search.title}"
        yield Section(
            title, call_hook("build_search_blocks", search), search.title, search.row["dataset"]
        )
    for evaluation in build_evaluations(context.run):
        title = f"{evaluation.comparison.dataset} tested on {evaluation.source}"
        yield Section(title, call_hook("build_evaluation_blocks", evaluation), title)
    yield Section("Data and methods", call_hook("build_appendix_blocks"))
    yield Section("Earlier versions", call_hook("build_earlier_version_blocks"))
