"""The report follows each dataset's current version."""

import json

import pytest

from analysis import load
from analysis.report.answer import build_answers
from analysis.report.exhibits import ReportContext
from tests.analysis.report_helpers import get_column, read_section
from tests.analysis.synthetic import SyntheticRun, downgrade_to_format_1


def add_version(run, name, winner, **options):
    """Add a version on which `winner` has 100% accuracy. Return its partitions and sample rows."""
    partitions = run.add_dataset(version=name, **options)
    for spec in ("custom", "custom-lite"):
        run.add_cells(partitions, spec, 1 if spec == winner else 0.4)
    key = partitions[0].partition_row["partition"]
    samples = [row for row in run.rows["samples"] if row["partition"] == key]
    for row in samples:
        row["digest"] = str(row["sample"]).encode()
    return partitions, samples


def test_load_selects_the_version_of_the_last_command_even_if_older(run, tmp_path):
    (first,), _ = add_version(run, "first", "custom")
    add_version(run, "swapped", "custom-lite")
    run.set_goal(scheme=first.partition_row["scheme"])
    loaded = load(run.write(tmp_path))
    assert loaded.recommendation("leaves").winner.name == "custom"
    assert loaded.scores()["candidate"].tolist() == ["custom", "custom-lite"]
    assert [answer.winner.name for answer in build_answers(ReportContext(loaded))] == ["custom"]
    section_blocks, text = read_section(loaded, "Earlier versions")
    assert "Its winner by validation accuracy is custom-lite." in text
    assert get_column(section_blocks["leaves"], "Model")[0] == "custom-lite"
    assert get_column(section_blocks["leaves"], "Test accuracy")[0].estimate == 1
    assert len(read_section(loaded, "Data and methods")[0]["cells"].rows) == 2


@pytest.mark.parametrize(
    ("stored", "changes"),
    [
        (lambda path: path, "3 images added, 1 image removed and 2 images relabelled."),
        (downgrade_to_format_1, "4 images added, 2 images removed and 2 images relabelled."),
    ],
)
def test_compute_changes_since_matches_by_digest_or_else_by_path(run, tmp_path, stored, changes):
    add_version(run, "old", "custom")
    (new,), samples = add_version(run, "new", "custom", images=303)
    training = [row for row in samples if row["split"] == "train"]
    run.rows["samples"].remove(training[0])
    training[1]["path"] = "moved.jpg"
    new.partition_row["classes"] = [*new.partition_row["classes"], "weed"]
    for row in run.rows["results"][2:]:
        row["classes"] = new.partition_row["classes"]
    for row in run.rows["predictions"][240:]:
        row["probabilities"] = [*row["probabilities"], 0]
    for row in training[2:4]:
        row["label"] = "weed"
    _, text = read_section(load(stored(run.write(tmp_path))), "Earlier versions")
    assert f"Changed since: {changes} New classes: weed." in text


def test_migrate_run_gives_two_splits_of_the_same_images_one_version(run, tmp_path):
    audit = json.dumps({"original images": 300})
    add_version(run, None, "custom", images=290)
    add_version(run, None, "custom", images=330, audit=audit, split_by="file")  # 30 are derived
    add_version(run, None, "custom-lite", audit=audit)
    loaded = load(run.write(tmp_path))
    assert [comparison.partition_row["audit"] for comparison in loaded.earlier_comparisons] == [
        json.dumps({"images": 290})
    ]
    current, other = build_answers(ReportContext(loaded))
    assert (current.winner.name, other.winner) == ("custom-lite", None)
    assert "not the current split" in other.warnings[0]


def test_build_answers_names_no_winner_if_the_current_version_has_no_finished_cell(run, tmp_path):
    add_version(run, "old", "custom")
    run.add_cells(run.add_dataset(version="new"), "custom", 0, status="missing")
    loaded = load(run.write(tmp_path))
    assert [answer.winner for answer in build_answers(ReportContext(loaded))] == [None]
    assert loaded.scores().empty


@pytest.mark.parametrize("finished", [True, False])
def test_report_lists_an_earlier_versions_search_separately(run, tmp_path, finished):
    old = run.add_dataset(version="old")
    run.add_study(
        old, finished=finished, scheme=None if finished else old[0].partition_row["scheme"]
    )
    add_version(run, "new", "custom")
    loaded = load(run.write(tmp_path))
    assert (loaded.searches, len(build_answers(ReportContext(loaded)))) == ([], 1)
    _, text = read_section(loaded, "Earlier versions")
    assert ("better than the baseline" if finished else "no winner yet") in text


def test_load_takes_version_and_goal_from_the_first_run_with_the_dataset(tmp_path):
    for name, winner in (("a", "custom"), ("b", "custom-lite")):
        run = SyntheticRun()
        add_version(run, name, winner)
        run.set_goal(metric="macro_f1" if name == "a" else "accuracy")
        run.write(tmp_path / name)
    for order, expected in (("ab", ("custom", "macro_f1")), ("ba", ("custom-lite", "accuracy"))):
        winner = load(*(tmp_path / name for name in order)).recommendation().winner
        assert (winner.name, winner.goal.metric) == expected
