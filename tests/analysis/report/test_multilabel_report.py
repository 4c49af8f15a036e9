import csv
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from analysis import load, write_report
from analysis.report.answer import build_answers
from analysis.report.blocks import Plot
from analysis.report.exhibits import ReportContext
from analysis.report.grid_command import describe_grid_command
from analysis.report.sections import build_sections
from tests.analysis.report_helpers import get_column, read_section
from tests.analysis.synthetic import SPECIAL_NAMES
from tests.analysis.synthetic_multilabel import LABELS, MultilabelRun

TITLE = "roads (synthetic)"
LABEL_BLOCKS = {"labels", "label-precision", "label-curves", "error-pairs"}
CLASS_BLOCKS = {"classes", "class-f1", "confusion", "confused-pairs", "roc"}


@pytest.fixture
def run():
    return MultilabelRun()


def read_blocks(run, path, title=TITLE):
    return read_section(load(run.write(path)), title)[0]


def test_each_dataset_of_a_mixed_run_has_the_exhibits_of_its_task(run, tmp_path):
    run.add_cells(run.add_multilabel_dataset(), "custom", 2)
    run.add_cells(run.add_dataset(classes=["a;b", "a", "b"]), "custom", 0.7)
    loaded = load(run.write(tmp_path))
    for title, expected in ((TITLE, LABEL_BLOCKS), ("leaves (synthetic)", CLASS_BLOCKS)):
        assert read_section(loaded, title)[0].keys() & (LABEL_BLOCKS | CLASS_BLOCKS) == expected
    overview = read_section(loaded, "Overview")[0]
    assert get_column(overview["scores"], "Metric") == ["accuracy", "average precision"]
    assert get_column(overview["datasets"], "Labels per image")[0] is None
    assert "An image of roads can have any number" in read_section(loaded, "Data and methods")[1]


def test_label_table_has_the_winners_intervals_and_thresholds(run, tmp_path):
    partitions = run.add_multilabel_dataset(frequencies=[0.5, 0.4, 0.3, 0], group_size=3)
    run.add_cells(partitions, "resnet18:frozen", 3)
    run.add_cells(partitions, "custom", 0.5)
    loaded = load(run.write(tmp_path))
    blocks, expected = read_section(loaded, TITLE)[0], loaded.class_scores()
    table = blocks["labels"]
    assert get_column(table, "Label") == LABELS
    assert get_column(table, "Threshold") == run.rows["results"][0]["thresholds"]
    assert get_column(table, "Images") == [3 * count for count in get_column(table, "Groups")]
    for title in ("Average precision", "Precision", "Recall", "F1"):
        scores, column = get_column(table, title)[:3], title.lower().replace(" ", "_")
        assert [score.estimate for score in scores] == pytest.approx(expected[column][:3].tolist())
        assert all(score.low < score.estimate <= score.high for score in scores)
    assert get_column(table, "Average precision")[3] is None

    gaps = (expected - loaded.class_scores("custom"))["average_precision"][:3].tolist()
    differences = get_column(blocks["label-pairs"], "A less B")
    assert [difference.estimate for difference in differences] == pytest.approx(gaps)


def add_cell_with_errors(run, partition, spec, errors):
    """`errors` maps (index in the test split, label index) to a probability."""
    val, test = (0.02 + 0.96 * partition.truth[partition.get_indices(s)] for s in ("val", "test"))
    for key, probability in errors.items():
        test[key] = probability
    run.add_cell(partition, spec, {"val": val, "test": test})


def test_failures_and_error_pairs_name_the_missed_and_extra_labels(run, tmp_path):
    truth = np.tile([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 0, 0]], (75, 1))
    (partition,) = run.add_multilabel_dataset(truth=truth)
    confusions = {(0, 0): 0.3, (0, 1): 0.9, (4, 0): 0.2, (4, 1): 0.6}
    add_cell_with_errors(run, partition, "custom", confusions | {(2, 3): 0.99})
    add_cell_with_errors(run, partition, "vgg16:frozen", {(0, 1): 0.7, (2, 2): 0.99})
    blocks = read_blocks(run, tmp_path)
    assert [image.lines for image in blocks["failures"].images] == [
        ["no label", "extra patch 99%"],
        ["labels: crack, rut", "extra pothole 90%", "missed crack 30%", "rut 98%"],
        ["labels: crack, rut", "missed crack 20%", "extra pothole 60%", "rut 98%"],
    ]
    assert get_column(blocks["all-errors"], "Missed") == ["", "crack", "crack"]
    assert get_column(blocks["all-errors"], "Extra") == ["patch", "pothole", "pothole"]
    assert [row[:3] for row in blocks["error-pairs"].rows] == [["missed crack", "extra pothole", 2]]
    # Both models are also wrong on image 2, but about different labels.
    (unanimous,) = blocks["always-wrong"].images
    assert unanimous.lines == ["labels: crack, rut", "extra pothole 80%"]


def test_confidence_threshold_excludes_images_with_a_wrong_label(run, tmp_path):
    (partition,) = run.add_multilabel_dataset(truth=np.tile([[1, 0, 1, 0], [0, 1, 0, 1]], (150, 1)))
    probabilities = 0.02 + 0.96 * partition.truth[partition.get_indices("val")]
    probabilities[:12:2, 1] = 0.99  # six images get an extra label, which no threshold can remove
    probabilities[:12:2, 3] = 0.3005  # their confidence is that of their least certain label
    run.add_cell(partition, "custom", {"val": probabilities, "test": 3})
    table = read_blocks(run, tmp_path)["thresholds"]
    assert get_column(table, "Confidence at least") == [0.7, 0.7]
    assert get_column(table, "Reach it on validation") == [0.9, 0.9]


def test_calibration_compares_each_probability_with_its_label(run, tmp_path):
    (partition,) = run.add_multilabel_dataset()
    run.add_cell(partition, "custom", np.full((60, 4), 0.75))
    table = read_blocks(run, tmp_path)["calibration-error"]
    frequency = partition.truth[partition.get_indices("test")].mean()
    assert table.rows[0][1:] == pytest.approx([frequency, 0.75, 0.75 - frequency])


def test_cross_validated_goal_ranks_and_is_shown_beside_the_validation_score(run, tmp_path):
    partitions = run.add_multilabel_dataset()
    run.set_goal("roads", metric="cv_average_precision")
    run.add_cells(partitions, "vgg16:probe", 3, cv_average_precision=0.7)
    run.add_cells(partitions, "resnet18:probe", 2, cv_average_precision=0.8)
    blocks = read_blocks(run, tmp_path)
    table = blocks["accuracy"]
    assert get_column(table, "Cross-validated average precision") == [0.8, 0.7, None]
    first, second, _ = get_column(table, "Validation average precision")
    assert first < second
    assert "highest score" in blocks["over-time"].caption


@pytest.mark.parametrize(("metric", "is_set"), [("average_precision", False), ("accuracy", True)])
def test_grid_command_sets_only_a_metric_that_is_not_the_tasks_default(
    run, tmp_path, metric, is_set
):
    run.add_cells(run.add_multilabel_dataset(), "custom", 2, settings={"metric": metric})
    (comparison,) = load(run.write(tmp_path)).comparisons
    command = describe_grid_command(comparison, comparison.candidates, 1, None)
    assert ("--set metric=" in command) == is_set


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("average_precision", {"folds": 3, "group_size": 2}),
        ("average_precision", {"test": False, "classes": 2}),
        ("average_precision", {"classes": 45, "images": 450}),
        ("average_precision", {"frequencies": [0] * 4}),
        ("average_precision", {"frequencies": [1, 1, 0.5, 0]}),
        ("average_precision", {"images": 8}),
        ("average_precision", {"images": 400, "group_size": 50}),
        *(
            (metric, {})
            for metric in ("accuracy", "macro_f1", "balanced_accuracy", "roc_auc", "log_loss")
        ),
    ],
)
def test_every_block_builds_without_nan(run, tmp_path, metric, options):
    partitions = run.add_multilabel_dataset(**options)
    run.set_goal("roads", metric=metric)
    (cell, *_) = run.add_cells(partitions, "resnet18:frozen", 2, seeds=2)
    run.add_cells(partitions[-1:], "custom", 1.8)
    run.add_cells(partitions, "vgg16:frozen", 0, status="failed")
    run.add_evaluation(cell, 1)
    context = ReportContext(load(run.write(tmp_path)))
    blocks = [block for section in build_sections(context) for block in section.blocks]
    for plot in (block for block in blocks if isinstance(block, Plot)):
        plot.draw(Figure())
    tables = [getattr(block, "rows", ()) for block in blocks]
    assert "nan" not in f"{tables}{build_answers(context)}"
    assert [getattr(block, "name", None) for block in blocks].count("labels") == 2


@pytest.mark.slow
def test_label_names_stay_text_in_the_page_and_the_csv(run, tmp_path):
    partitions = run.add_multilabel_dataset(classes=SPECIAL_NAMES)
    run.add_cells(partitions, "custom", 1)
    page = Path(write_report([run.write(tmp_path)]))
    assert "&amp; &lt;i&gt;" in page.read_text()
    assert "& <i>" not in page.read_text()
    for name in ("labels", "all-errors", "error-pairs"):
        path = page.parent / f"tables/roads-synthetic-{name}.csv"
        fields = [f for row in csv.reader(path.read_text("utf-8-sig").splitlines()) for f in row]
        assert any("=cmd" in field for field in fields)
        assert not any(field.startswith("=") for field in fields)
