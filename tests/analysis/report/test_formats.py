import csv
import io
import shutil
import subprocess

import numpy as np
import pytest
from markdown_it import MarkdownIt

from analysis import Estimate
from analysis.report.blocks import Column, ReportTable
from analysis.report.formats import format_value, to_csv, to_latex, to_markdown
from tests.analysis.synthetic import SPECIAL_NAMES

pytestmark = pytest.mark.slow

NAMES = [*SPECIAL_NAMES, "![a](http://localhost/b) `c` &amp;", r"\input{x} a--b"]


def make_table(names):
    columns = [Column("Class"), Column("Test", "percent", interval=True)]
    rows = [[name, Estimate(np.float64(0.5), 0.25, 0.75)] for name in names]
    return ReportTable(
        "t", "Title", "A 100% caption\nof two lines", columns, [*rows, ["failed", None]]
    )


@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        (None, "percent", "–"),
        (0, "percent", "0.0"),
        (Estimate(-0.0001, -0.021, 0.02), "points", "+0.0 [−2.1, +2.0]"),
        (1e-9, "p", "<0.001"),
        (44_710_152, "mega", "44.7"),
    ],
)
def test_format_value_formats_each_column_kind(value, kind, text):
    assert format_value(value, kind) == text


def test_to_markdown_escapes_names():
    tokens = MarkdownIt("commonmark").enable("table").parse(to_markdown(make_table(NAMES)))
    cells = [token.children for token in tokens if token.type == "inline"][2:-3:2]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [
        [("text", name)] for name in NAMES
    ]


def test_to_csv_writes_raw_numbers_and_empty_nulls_and_escapes_formulas():
    text = to_csv(make_table(["আম", "=1+1", "-x"]))
    assert list(csv.reader(io.StringIO(text.encode().decode("utf-8-sig")))) == [
        ["Class", "Test", "Test low", "Test high"],
        *([name, "0.5", "0.25", "0.75"] for name in ("আম", "'=1+1", "'-x")),
        ["failed", "", "", ""],
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_to_latex_output_compiles_for_every_table(report_directory, tmp_path):
    every_latin = "".join(map(chr, range(0x250)))
    (tmp_path / "names.tex").write_text(
        to_latex(make_table([*NAMES, every_latin])), encoding="utf-8"
    )
    for path in report_directory.glob("tables/*.tex"):
        shutil.copy(path, tmp_path)
    inputs = "".join(f"\\input{{{path.name}}}\\par\n" for path in tmp_path.iterdir())
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}" + inputs + r"\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, errors="replace", check=False
    )
    assert process.returncode == 0, process.stdout[-1500:]
    assert inputs.count("input") > 20
