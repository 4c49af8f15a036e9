"""Render the report's sections as the HTML page and its figure and table files."""

import base64
import re
from dataclasses import dataclass, replace
from functools import partial

import jinja2

from analysis.report import formats
from analysis.report.answer import build_answers
from analysis.report.blocks import Block, Plot, ReportTable, TextBlock
from analysis.report.display_names import apply_display_names, build_display_names
from analysis.report.drawing.pool import DrawingPool
from analysis.report.drawing.render import render_figure
from analysis.report.exhibits import ReportContext
from analysis.report.sections import build_sections
from analysis.run_results import RunResults

MAX_EMBEDDED_BYTES = 100_000
"""The page embeds files up to this size as downloads, and gives the path of larger ones."""


@dataclass(frozen=True)
class PageSection:
    title: str
    slug: str  # its anchor, and the prefix of its file names
    blocks: list[Block]


def render_report_files(run: RunResults, pool: DrawingPool) -> dict[str, bytes]:
    """Return the content of every file of the report, by relative path."""
    context, names = ReportContext(run), build_display_names(run)
    files: dict[str, bytes] = {}
    used_names: set[str] = set()
    page_sections: list[PageSection] = []
    for source in build_sections(context):
        slug = _make_unique_slug(
            source.title, {"answer", *(section.slug for section in page_sections)}
        )
        section = PageSection(source.title, slug, [])
        for block in source.blocks:
            if isinstance(block, ReportTable) and not block.rows:
                continue
            if not isinstance(block, TextBlock):
                block = replace(
                    block, name=_make_unique_slug(f"{section.slug}-{block.name}", used_names, 100)
                )
                used_names.add(block.name)
            if isinstance(block, Plot):
                pool.submit_job(
                    block.name,
                    partial(
                        render_figure, block.draw, context.font_families, source.figure_heading
                    ),
                )
            elif isinstance(block, ReportTable):
                paper_table, stem = apply_display_names(block, names), f"tables/{block.name}"
                files[f"{stem}.md"] = formats.to_markdown(paper_table).encode()
                files[f"{stem}.tex"] = formats.to_latex(paper_table).encode()
                files[f"{stem}.csv"] = formats.to_csv(block).encode()
            section.blocks.append(block)
        if section.blocks:
            page_sections.append(section)

    figures = pool.collect_results()
    for name, figure in figures.items():
        files |= {f"figures/{name}.png": figure.png, f"figures/{name}.pdf": figure.pdf}
    # A link to a file would be dead in a page that is sent alone. The page already shows the PNGs.
    downloads = {
        path: content
        for path, content in files.items()
        if len(content) <= MAX_EMBEDDED_BYTES and not path.endswith(".png")
    }
    page = _load_template().render(
        run=run,
        answers=build_answers(context),
        sections=page_sections,
        figures=figures,
        downloads=downloads,
    )
    return files | {"index.html": page.encode()}


def _make_unique_slug(title: str, used_names: set[str], max_length: int = 60) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[:max_length].strip("-") or "dataset"
    names = (stem, *(f"{stem}-{number}" for number in range(2, len(used_names) + 2)))
    return next(name for name in names if name not in used_names)


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        "format_heading": formats.format_heading,
        "format_value": formats.format_value,
    }
    return environment.get_template("page.html")
