import nbformat
import pytest
from matplotlib.figure import Figure
from nbclient import NotebookClient

from analysis import RunError, load
from analysis.formatting.tabular import format_html_table
from tests.analysis.synthetic import SPECIAL_NAMES

pytestmark = pytest.mark.slow


def test_format_html_table_escapes_values_and_shows_none_as_a_dash():
    assert format_html_table(["<a>"], [["&"], [None]]) == (
        "<table><thead><tr><th>&lt;a&gt;</th></tr></thead>"
        "<tbody><tr><td>&amp;</td></tr><tr><td>–</td></tr></tbody></table>"
    )


def test_reprs_are_short_and_html_is_escaped(report_directory):
    run = load(report_directory.parent)
    recommendation = run.recommendation("ধান <b>$x$")
    difference = recommendation.pairs[0].difference
    results = [
        run,
        recommendation,
        recommendation.comparison,
        recommendation.winner,
        recommendation.winner.score,
        difference,
        *run.searches,
    ]
    for value in results:
        assert len(repr(value)) < 200
        assert "<table>" in value._repr_html_()
        assert "<b>" not in value._repr_html_()
    assert repr(run) == "<Run: 2 datasets, 12 finished cells>"
    assert repr(run.recommendation("road").winner.score) == "<Estimate 100.0% [94.5, 100.0]>"
    assert "ধান &lt;b&gt;$x$" in recommendation._repr_html_()
    assert len(repr([recommendation.pairs[0], recommendation.winner.cells[0]])) < 500


def test_compare_takes_names_specs_and_cell_ids(run, tmp_path):
    partitions = run.add_dataset()
    a = run.add_cells(partitions, "resnet18:finetune", 0.9, seeds=2)
    run.add_cells(partitions, "resnet18:frozen", 0.8)
    b = run.add_cells(partitions, "custom", 0.5, settings={"width": 1})
    run.add_cells(partitions, "custom", 0.6, settings={"width": 2})
    run.add_cells(run.add_dataset("other"), "custom", 0.6)
    loaded = load(run.write(tmp_path))
    by_name = loaded.compare("resnet18:finetune", "custom (width=1)", dataset="leaves")
    assert (by_name, by_name.verdict) == (loaded.compare(a, b), "better")
    assert [loaded.compare(b, a).verdict, loaded.compare(a, a).verdict] == ["worse", "undecided"]
    for other, dataset, message in [
        ("custom", "leaves", r"several models.*custom \(width=2\); custom \(width=1\)"),
        ("vgg16", "leaves", "no finished model called 'vgg16'"),
        ("resnet18:frozen", None, "Name one of: leaves"),
    ]:
        with pytest.raises(RunError, match=message):
            loaded.compare("resnet18:finetune", other, dataset=dataset)


def test_run_frames_use_class_names(run, tmp_path):
    (partition,) = run.add_dataset(classes=["cat", "dog", "eel"])
    truth = partition.truth[partition.get_indices("test")]
    run.add_cell(partition, "custom", {"val": 1, "test": truth % 2})
    loaded = load(run.write(tmp_path))
    assert loaded.confusion().loc["eel"].to_dict() == {"cat": 20, "dog": 0, "eel": 0}
    assert loaded.class_scores("custom").loc["cat"].to_dict() == pytest.approx(
        {"precision": 0.5, "recall": 1, "f1": 2 / 3, "images": 20}
    )
    frame = loaded.predictions()
    row = frame.set_index("path").loc["eel/2.jpg"]
    assert (len(frame), row.split, row.label, row.predicted) == (120, "test", "eel", "cat")
    assert row["p(cat)"] == row.confidence


def test_run_figure_returns_every_report_figure_by_name(report_directory):
    run = load(report_directory.parent)
    files = [path.stem for path in report_directory.glob("figures/*.png")]
    names = run.figures()
    assert {"accuracy", "confusion", "curves", "fractions", "search"} <= set(names)
    assert [name for name in names if not any(file.endswith(name) for file in files)] == []
    assert [file for file in files if not file.endswith(tuple(names))] == []
    assert ("search" in run.figures("road"), "fractions" in run.figures("road")) == (True, False)
    figure = run.figure("class-f1", "ধান <b>$x$")
    assert isinstance(figure, Figure)
    assert SPECIAL_NAMES[1] in [label.get_text() for label in figure.axes[0].get_yticklabels()]
    for arguments, message in [
        (["curves"], "Say which"),
        (["nonsense"], "The figures are: accuracy"),
        (["curves", "nonsense"], "no figure of"),
    ]:
        with pytest.raises(RunError, match=message):
            run.figure(*arguments)


def test_write_report_and_figure_work_in_a_kernel_without_pyplot(run, tmp_path):
    run.add_cells(run.add_dataset(images=30), "custom", 0.7)
    run.write(tmp_path / "run")
    sources = [
        "import analysis, sys; analysis.write_report(['run']); run = analysis.load('run'); run",
        "run.figure('curves')",
        "assert 'matplotlib.pyplot' not in sys.modules",
        "import psutil; assert not psutil.Process().children()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    table, figure = (cell.outputs[-1].data for cell in notebook.cells[:2])
    assert "<td>custom</td>" in table["text/html"]
    assert figure["image/png"].startswith("iVBOR")
