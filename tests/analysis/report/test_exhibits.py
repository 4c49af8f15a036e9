import numpy as np
import pytest
from matplotlib.text import Text

from analysis import load
from analysis.report.blocks import Plot
from analysis.report.drawing.axes import find_pareto_front
from analysis.report.drawing.labels import format_class_labels, select_font_families
from analysis.report.drawing.render import render_figure
from analysis.report.drawing.styles import assign_styles
from analysis.report.exhibits import (
    ReportContext,
    confusion,
    datasets,
    fractions,
    galleries,
    published,
    ranks,
    scores,
    six_panels,
    tuning,
)
from tests.analysis.report_helpers import build_blocks, get_column, read_answer_text
from tests.analysis.synthetic import SPECIAL_NAMES, TRANSFER_ACCURACIES

pytestmark = pytest.mark.slow


def test_majority_score_uses_the_most_frequent_training_class(run, tmp_path):
    (partition,) = run.add_dataset(classes=["a", "b"], images=100)
    run.add_cell(partition, "custom", {"val": 0.5, "test": np.zeros(20, int)})
    for row in run.rows["samples"]:
        rare = row["sample"] == {"train": 4, "val": 2, "test": 0}[row["split"]]
        row["label"] = "ab"[rare == (row["split"] == "test")]
    table = build_blocks(scores, run, tmp_path)["accuracy"]
    assert get_column(table, "Test accuracy")[-1] == 1 / 20
    assert get_column(table, "Note")[0] == "predicts one class"


def test_scores_table_has_no_score_for_failed_or_missing_cells(run, tmp_path):
    partitions = run.add_dataset()
    for model, status in (("a", "done"), ("b", "failed"), ("c", "missing")):
        run.add_cells(partitions, model, 1, status=status)
    table = build_blocks(scores, run, tmp_path)["scores"]
    assert get_column(table, "Validation accuracy") == [1, None, None]
    assert get_column(table, "Note") == ["", "failed", "missing"]
    assert "1 cell failed and 1 cell missing" in read_answer_text(run, tmp_path)


def test_answer_warns_of_a_winner_that_predicts_one_class(run, tmp_path):
    run.add_cells(run.add_dataset(test=False), "custom", {"val": np.zeros(60, int)})
    text = read_answer_text(run, tmp_path)
    for phrase in ("no test split", "predicts one class", "does not beat", "synthetic"):
        assert phrase in text


def test_answer_flags_a_smallest_model_that_predicts_one_class(run, tmp_path):
    partitions = run.add_dataset(classes=2, images=20)
    run.add_cells(partitions, "vgg16:finetune", 1)
    run.add_cells(partitions, "custom", dict.fromkeys(("val", "test"), np.zeros(4, int)))
    text = read_answer_text(run, tmp_path)
    assert "of these is custom, which predicts one class" in text
    assert "4 validation and 4 test images" in text


def test_answer_reports_when_test_disagrees_with_validation(run, tmp_path):
    partitions = run.add_dataset(images=900)
    run.add_cells(partitions, "lucky", {"val": 1, "test": 0.6})
    run.add_cells(partitions, "custom", {"val": 0.9, "test": 0.95})
    assert "custom is clearly ahead of the winner" in read_answer_text(run, tmp_path)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({}, "better than the baseline"),
        ({"finished": False}, "no winner yet"),
        ({"winner": 0}, "None of 12 trials"),
    ],
)
def test_search_summary_states_the_verdict(run, tmp_path, options, phrase):
    run.add_study(run.add_dataset(), **options)
    assert phrase in read_answer_text(run, tmp_path)


def test_tuning_exhibit_draws_a_search_whose_only_trial_failed(run, tmp_path):
    run.add_study(run.add_dataset(), trials=1, finished=False)
    run.rows["trials"][0] |= {"state": "failed", "score": None, "parameters": None, "dropout": None}
    run.rows["epochs"].clear()
    context = ReportContext(load(run.write(tmp_path)))
    plots = [
        b for b in tuning.build_search_blocks(context, *context.run.searches) if isinstance(b, Plot)
    ]
    assert [render_figure(plot.draw, select_font_families("")).pdf[:4] for plot in plots] == [
        b"%PDF"
    ] * 2


def test_ranks_table_averages_ties_and_excludes_leaky_splits(run, tmp_path):
    for name, split_by, a, b in (("x", "group", 1, 0.5), ("y", "group", 1, 1), ("z", "file", 0, 1)):
        partitions = run.add_dataset(name, split_by=split_by)
        run.add_cells(partitions, "a", a)
        run.add_cells(partitions, "b", b)
    assert get_column(build_blocks(ranks, run, tmp_path)["ranks"], "Mean rank") == [1.25, 1.75]


@pytest.mark.parametrize(("builtin", "synthetic"), [(False, False), (True, True)])
def test_published_exhibit_skips_other_data_with_the_same_name(run, tmp_path, builtin, synthetic):
    run.add_cells(run.add_dataset("mango", builtin=builtin, synthetic=synthetic), "custom", 0.8)
    assert not build_blocks(published, run, tmp_path)


def test_published_exhibit_lists_protocol_differences(run, tmp_path):
    partitions = run.add_dataset("mango", builtin=True, synthetic=False)
    run.add_cells(partitions, "resnet18:frozen", 0.8, settings={"image_size": 64})
    blocks_by_name = build_blocks(published, run, tmp_path)
    table = blocks_by_name["published-transfer"]
    assert get_column(table, "Published test") == [0.9271]
    assert get_column(table, "Our recipe differs in") == ["image_size 64 (published: 224)"]
    assert "duplicates derived" in table.caption
    assert not blocks_by_name["published-scratch"].rows


@pytest.mark.parametrize(
    ("custom", "finding"),
    [((0.5, 0.99, 0.99), "from 50% of the data on"), ((0.5, 0.99, 0.5), "does not catch up")],
)
def test_fractions_exhibit_finds_the_crossover_fraction(run, tmp_path, custom, finding):
    partitions = run.add_dataset(images=900)
    for fraction, accuracy in zip((0.1, 0.5, 1.0), custom, strict=True):
        run.add_cells(partitions, "custom", accuracy, settings={"train_fraction": fraction})
        run.add_cells(partitions, "resnet18:frozen", 0.8, settings={"train_fraction": fraction})
    table = build_blocks(fractions, run, tmp_path)["catching-up"]
    assert finding in table.caption
    assert get_column(table, "Custom CNN is")[:2] == ["behind", "ahead"]


def test_label_errors_table_lists_images_that_every_model_misclassifies(run, tmp_path):
    (partition,) = run.add_dataset(classes=["a", "b"], images=100)
    test = partition.get_indices("test")
    for model, error_indices in (("x", [0, 3]), ("y", [3, 5])):
        run.add_cell(
            partition,
            model,
            {"val": 1, "test": partition.truth[test] ^ np.isin(range(20), error_indices)},
        )
    assert get_column(build_blocks(galleries, run, tmp_path)["label-errors"], "Image") == [
        f"b/{test[3]}.jpg"
    ]


def test_label_errors_table_never_suggests_the_current_label(run, tmp_path):
    (partition,) = run.add_dataset(classes=["a", "b", "c"])
    for model, probabilities in (("x", [0.4, 0.6, 0]), ("y", [0.45, 0, 0.55])):
        cell = run.add_cell(partition, model, 1)
        (row,) = [r for r in run.rows["predictions"] if (r["cell"], r["sample"]) == (cell, 0)]
        row |= {"probabilities": probabilities, "predicted": "abc"[np.argmax(probabilities)]}
    blocks_by_name = build_blocks(galleries, run, tmp_path)
    assert blocks_by_name["label-errors"].rows == [["a/0.jpg", "a", "b", pytest.approx(0.3)]]
    assert blocks_by_name["always-wrong"].images[0].lines == ["label: a", "30% b"]


@pytest.mark.parametrize(
    ("features", "seconds"), [((None, None, None), 90), ((80, 80, 80), 40), ((None, 8, 8), 15)]
)
def test_costs_table_includes_feature_time_of_frozen_models(run, tmp_path, features, seconds):
    (partition,) = run.add_dataset()
    for seed, (total, part) in enumerate(zip((90, 10, 20), features, strict=True)):
        run.add_cell(partition, "vgg16:frozen", 1, seed, train_seconds=total, feature_seconds=part)
        run.add_cell(partition, "custom", 0.5, seed, train_seconds=total)
    assert get_column(build_blocks(scores, run, tmp_path)["costs"], "Training") == [seconds, 40]
    assert load(tmp_path).scores()["train_seconds"].tolist() == [seconds, 40]


@pytest.mark.parametrize("status", ["done", "missing"])
def test_datasets_table_counts_the_images_used_for_training(run, tmp_path, status):
    partitions = run.add_dataset()
    for fraction in (0.1, 0.5):
        run.add_cells(partitions, "custom", 1, status=status, settings={"train_fraction": fraction})
    table = build_blocks(datasets, run, tmp_path)["datasets"]
    titles = ("Images used", "Training", "At the smallest fraction", "Whole training split")
    assert [get_column(table, title)[0] for title in titles] == [210, 90, 18, 180]


def test_curves_exhibit_draws_unfinished_cells_before_any_has_finished(run, tmp_path):
    (partition,) = run.add_dataset()
    for spec, status, epochs in (("custom", "missing", 3), ("custom-lite", "failed", 2)):
        run.add_curve(run.add_cell(partition, spec, 0, status=status), 0.6, epochs)
    run.add_cell(partition, "vgg16:frozen", 0, status="missing")
    figure = load(run.write(tmp_path)).figure("unfinished-curves")
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["custom, unfinished", "custom-lite, failed"]
    validation = figure.axes[0].lines[1::2]
    assert [line.get_xydata()[-1].tolist() for line in validation] == [[3, 0.6], [2, 0.6]]


def test_answer_ignores_a_failed_cell_that_is_no_longer_planned(run, tmp_path):
    partitions = run.add_dataset()
    run.add_cells(partitions, "custom", 1)
    run.add_cells(partitions, "custom-lite", 0, status="failed")
    run.rows["plan"].pop()
    assert "Incomplete" not in read_answer_text(run, tmp_path)


def test_confused_pairs_table_lists_the_true_class_first(run, tmp_path):
    (partition,) = run.add_dataset(classes=["a", "b", "c"])
    truth = partition.truth[partition.get_indices("test")]
    run.add_cell(partition, "custom", {"val": 1, "test": np.where(truth == 2, 0, truth)})
    assert build_blocks(confusion, run, tmp_path)["confused-pairs"].rows == [["c", "a", 20, 1]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("module", [confusion, six_panels])
def test_render_figure_fits_long_names_of_35_classes_and_many_models(run, tmp_path, module):
    partitions = run.add_dataset("a long name " * 5, [*SPECIAL_NAMES, *map(str, range(29))], 700)
    for index in range(24):
        run.add_cells(
            partitions, f"vit_base_patch16_clip_224.laion2b_ft_in12k_in{index}k:frozen", 0.8
        )
    figures = []
    plot = next(
        block for block in build_blocks(module, run, tmp_path).values() if block.name != "accuracy"
    )
    render_figure(
        lambda figure: (plot.draw(figure), figures.append(figure)),
        select_font_families("".join(SPECIAL_NAMES)),
    )
    (figure,) = figures
    box = figure.get_tightbbox().transformed(figure.dpi_scale_trans)
    assert figure.bbox.padded(1).count_contains(box.corners()) == 4
    assert not any(text.get_parse_math() for text in figure.findobj(Text))


def test_format_class_labels_numbers_a_name_that_no_font_can_draw():
    assert format_class_labels(["mango", "\U0010fffd"]) == ["mango", "#2"]


def test_assign_styles_gives_one_colour_per_spec_and_distinct_styles():
    styles = assign_styles(
        [(spec, spec + variant) for spec in TRANSFER_ACCURACIES for variant in "abc"]
    )
    assert len({style.colour for style in styles.values()}) == len(TRANSFER_ACCURACIES)
    assert styles["customa"].colour == styles["customc"].colour
    many_styles = assign_styles((str(index), str(index)) for index in range(60))
    assert len({(style.colour, style.marker) for style in many_styles.values()}) == 60


def test_find_pareto_front_returns_undominated_points_cheapest_first():
    assert find_pareto_front([3, 1, 2, 2, 4], [0.9, 0.5, 0.4, 0.7, 0.9]) == [1, 3, 0]
