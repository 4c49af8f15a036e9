"""Display names, bold scores and confidence thresholds, on synthetic runs."""

import json

import numpy as np

from analysis import load
from analysis.report.display_names import apply_display_names, build_display_names
from analysis.report.exhibits import scores, thresholds
from analysis.report.formats import to_csv, to_latex, to_markdown
from tests.analysis.report_helpers import build_blocks, get_column


def test_paper_tables_use_display_names_and_bold_the_winner_and_its_ties(run, tmp_path):
    (partition,) = run.add_dataset(images=1500)
    truth = partition.truth[partition.get_indices("val")]
    for spec, errors, epochs in (("a:frozen", 9, 10), ("a:finetune", 10, 5), ("b:frozen", 99, 10)):
        val = np.where(np.arange(len(truth)) < errors, (truth + 1) % 3, truth)
        run.add_cell(
            partition, spec, {"val": val, "test": errors / 100}, settings={"epochs": epochs}
        )
    names = {
        "leaves": "Leaf & stem",
        "a": "A_1",
        "a:finetune": "Tuned",
        "b:frozen (epochs=10)": "B",
    }
    run.set_goal(names=json.dumps(names))
    table = build_blocks(scores, run, tmp_path)["scores"]
    paper = apply_display_names(table, build_display_names(load(tmp_path)))
    assert get_column(paper, "Model") == ["A_1 (frozen, epochs=10)", "Tuned (epochs=5)", "B"]
    assert set(get_column(paper, "Dataset")) == {"Leaf & stem (synthetic)"}
    latex, markdown = to_latex(paper).splitlines()[5:8], to_markdown(paper).splitlines()[2:5]
    # B is best on test, which does not affect the ranking.
    assert [line.count(r"\textbf{") for line in latex] == [1, 1, 0]
    assert [line.count("**") for line in markdown] == [2, 2, 0]
    assert latex[0].startswith(r"{}Leaf \& stem (synthetic) & A\_1")
    assert "**" not in to_csv(table)


def test_thresholds_are_the_lowest_that_reach_each_accuracy_on_validation(run, tmp_path):
    (partition,) = run.add_dataset(images=6000)
    run.add_cell(partition, "a:frozen", {"val": 0.93, "test": 0.7})
    table = build_blocks(thresholds, run, tmp_path)["thresholds"]
    frame = load(tmp_path).predictions()
    frame["top"] = frame.filter(like="p(").max(axis=1).astype(float)
    frame["correct"] = frame["label"] == frame["predicted"]
    val, test = (frame[frame["split"] == split] for split in ("val", "test"))
    for row, target in enumerate((0.95, 0.99)):
        lowest = next(
            t / 1000 for t in range(1000) if val.correct[val.top >= t / 1000].mean() >= target
        )
        assert get_column(table, "Confidence at least")[row] == lowest
        assert get_column(table, "Reach it on validation")[row] == (val.top >= lowest).mean()
        assert get_column(table, "Reach it on test")[row] == (test.top >= lowest).mean()
        assert np.isclose(
            get_column(table, "Right on test")[row].estimate,
            test.correct[test.top >= lowest].mean(),
        )


def test_thresholds_are_omitted_if_too_few_images_reach_them(run, tmp_path):
    run.add_cells(run.add_dataset(images=60), "a:frozen", 0.3)
    table = build_blocks(thresholds, run, tmp_path)["thresholds"]
    assert get_column(table, "Note") == ["no confidence reaches it"] * 2
