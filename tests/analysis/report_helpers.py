"""Read the content of a synthetic run's report without rendering it."""

from analysis import load
from analysis.report.answer import build_answers
from analysis.report.blocks import TextBlock
from analysis.report.exhibits import ReportContext
from analysis.report.sections import build_sections


def build_blocks(module, run, path):
    """Return the overview blocks and the first dataset's blocks of an exhibit, by name."""
    context = ReportContext(load(run.write(path)))
    blocks = [*getattr(module, "build_overview_blocks", lambda _: [])(context)]
    blocks += getattr(module, "build_dataset_blocks", lambda *_: [])(
        context, context.run.comparisons[0]
    )
    return {block.name: block for block in blocks}


def read_section(loaded, title):
    """Return a section's tables and figures by name, and its text blocks as one string."""
    (blocks,) = [list(s.blocks) for s in build_sections(ReportContext(loaded)) if s.title == title]
    text_blocks = [block for block in blocks if isinstance(block, TextBlock)]
    text = " ".join(part for block in text_blocks for part in (block.title, *block.paragraphs))
    return {block.name: block for block in blocks if block not in text_blocks}, text


def get_column(table, title):
    index = [column.title for column in table.columns].index(title)
    return [row[index] for row in table.rows]


def read_answer_text(run, path):
    """Return the warnings and sentences of the last answer as one string."""
    *_, answer = build_answers(ReportContext(load(run.write(path))))
    return " ".join([*answer.warnings, *answer.sentences])
