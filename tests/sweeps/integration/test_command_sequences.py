"""Seeded random sequences of edits and commands on one run, for both tasks."""

import csv
import os
import random
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import analysis
import sweeps
from tests.multilabel_drawing import LABELS, draw_label_matrix, draw_labelled_pixels
from tests.sweeps.helpers import read_table_rows
from tests.sweeps.synthetic_data import NETWORKS_FILE, build_sweep
from trainables.tasks import get_task

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]

MOBILENET = "mobilenetv3_large_100.ra_in1k"
TINY = f"{NETWORKS_FILE}:tiny"
SILENT = sweeps.View()


class InterruptingView(sweeps.View):
    def __init__(self, event_count):
        self.remaining_count = event_count

    def on_event(self, event):
        self.remaining_count -= 1
        if self.remaining_count == 0:
            raise KeyboardInterrupt


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


class SyntheticSource:
    """Images and a table of their labels. Each patient has two images."""

    def __init__(self, directory, task, first_index, image_count):
        self.directory, self.task, self.next_index = directory, task, first_index
        self.labels, self.patients = {}, {}
        directory.mkdir(parents=True)
        for _ in range(image_count):
            self.add_image()

    def add_image(self):
        index, self.next_index = self.next_index, self.next_index + 1
        name, is_multilabel = f"{index}.png", self.task.kind == "multilabel"
        row = draw_label_matrix(1, index) if is_multilabel else np.eye(3, dtype=int)[[index % 3]]
        Image.fromarray(draw_labelled_pixels(row, 32, index)[0]).save(self.directory / name)
        self.labels[name] = ";".join(np.compress(row[0], LABELS))
        self.patients[name] = f"patient {index // 2}"
        self.write_table()

    def write_table(self):
        rows = (
            [name, self.patients[name], *(int(label in text) for label in LABELS)]
            for name, text in self.labels.items()
        )
        write_csv(self.directory / "labels.csv", [["filename", "patient_id", *LABELS], *rows])


class Project:
    """A source and its run, with the labels, splits and calibrations that they must have."""

    def __init__(self, root, task_kind, seed):
        self.root, self.random = root, random.Random(seed)
        self.task, self.directory = get_task(len(LABELS), task_kind), root / "project"
        self.source = SyntheticSource(self.directory / "images", self.task, 0, 60)
        self.field = SyntheticSource(root / "field", self.task, 1000, 12)
        self.corrections, self.splits, self.calibrations, self.read_options = {}, {}, {}, {}
        self.run_grid()

    @property
    def run(self):
        return self.directory / "run"

    def select_image(self):
        return self.random.choice(sorted(self.source.labels.keys() - self.corrections.keys()))

    def get_winner_row(self):
        return analysis.load(self.run).recommendation().winner.row

    def add_image(self):
        self.source.add_image()
        self.is_current = False

    def delete_image(self):
        del self.source.labels[name := self.select_image()]
        (self.source.directory / name).unlink()
        self.source.write_table()
        self.is_current = False

    def edit_label(self):
        self.source.labels[self.select_image()] = self.random.choice(LABELS)
        self.source.write_table()
        self.is_current = False

    def rename_and_reencode_image(self):
        name = self.select_image()
        path = self.source.directory / name
        Image.open(path).save(new_path := path.with_name(f"x{self.random.getrandbits(32)}.bmp"))
        path.unlink()
        for by_name in (self.source.labels, self.source.patients, self.splits):
            if name in by_name:
                by_name[new_path.name] = by_name.pop(name)
        self.source.write_table()
        self.is_current = False

    def change_read_options(self):
        """None of these changes a label or a group."""
        self.update_run()
        self.add_image()
        choices = [{"group_column": "patient_id"}, {"encoding": "cp1252"}, {"exclude": ["*.gif"]}]
        self.read_options = self.random.choice(choices)
        self.run_grid()

    def correct_label(self):
        self.apply_decision(self.random.choice(LABELS))

    def drop_image(self):
        self.apply_decision(None)

    def apply_decision(self, label):
        self.corrections[name := self.select_image()] = label
        rows = [["path", "decision"], [name, label or "drop"]]
        review = write_csv(self.root / "decisions.csv", rows)
        sweeps.correct_labels(self.source.directory, review, view=SILENT)
        self.is_current = False

    def check_labels(self):
        options = {"model": MOBILENET, "image_size": 32, "view": SILENT}
        sweeps.check_labels(self.source.directory, review := self.root / "review.csv", **options)
        with review.open(encoding="utf-8-sig") as file:
            listed_names = {row["path"] for row in csv.DictReader(file)}
        assert listed_names <= self.source.labels.keys() - self.corrections.keys()

    def move_project(self):
        self.directory = self.directory.rename(f"{self.directory}-moved")
        self.source.directory = self.directory / "images"
        self.is_current = False

    def run_grid(self):
        """Interrupt it at a random event, and run it again."""
        rate, keep = self.random.choice([0.001, 0.05, 0.2]), self.random.choice(["all", "best"])
        metric, options = self.task.default_metric, self.read_options | {"keep": keep}
        sweep = build_sweep(self.source.directory, (rate,), metric, **options)
        with suppress(KeyboardInterrupt):
            sweeps.grid(sweep, self.run, view=InterruptingView(self.random.randint(1, 6)))
        self.check_outcome(sweeps.grid(sweep, self.run, view=SILENT))

    def run_tune(self):
        options = self.read_options | {"search": {"trials": 2}}
        sweep = build_sweep(self.source.directory, metric=self.task.default_metric, **options)
        self.check_outcome(sweeps.tune(sweep, self.run, view=SILENT).outcome)

    def run_best(self):
        options = self.read_options | {"models": [MOBILENET], "recipe": {"image_size": 32}}
        sweep = sweeps.load_sweep("best", datasets=[self.source.directory], **options)
        self.check_outcome(sweeps.best(sweep, 600, out=self.run, view=SILENT))

    def run_distill(self):
        self.update_run()
        result = sweeps.distill(self.run, TINY, recipe={"epochs": 1}, alone=False, view=SILENT)
        assert result.student["task"] == self.task.kind

    def run_refit(self):
        self.update_run()
        winner = self.get_winner_row()
        assert sweeps.refit(self.run, view=SILENT).image_count == len(self.get_expected_labels())
        assert self.get_winner_row() == winner

    def run_calibrate(self):
        result = sweeps.calibrate(self.run, metric="macro_f1")
        self.calibrations[self.get_winner_row()["cell"]] = result.calibration

    def compare_commands(self):
        """`predict`, `evaluate`, `export` and the report use one model, with one calibration."""
        self.update_run()
        winner = self.get_winner_row()
        names = {row["sample"]: row["path"] for row in self.read_samples(winner)}
        stored = {
            self.source.directory / names[row["sample"]]: row["predicted"]
            for row in read_table_rows(self.run, "predictions")
            if (row["cell"], row["split"]) == (winner["cell"], "test")
        }
        assert predict_labels(self.run, [*stored], calibration=False) == [*stored.values()]

        paths = [self.field.directory / name for name in self.field.labels]
        predicted = predict_labels(self.run, paths)
        raw = [row.probabilities for row in sweeps.predict(self.run, paths, calibration=False)]
        if calibration := self.calibrations.get(winner["cell"]):
            decisions = calibration.predict_labels(calibration.scale_probabilities(np.float32(raw)))
            assert predicted == list(self.task.format_labels(decisions, LABELS))
        else:
            assert [row.probabilities for row in sweeps.predict(self.run, paths)] == raw

        evaluated = sweeps.evaluate(self.run, self.field.directory, view=SILENT).results[0]
        assert evaluated["cell"] == winner["cell"]
        accuracy = np.mean(np.array(predicted) == [*self.field.labels.values()])
        assert evaluated["accuracy"] == pytest.approx(accuracy)

        exported = Path(tempfile.mkdtemp(dir=self.root), "model")
        sweeps.export(self.run, exported)
        code = None if winner["model"] == MOBILENET else TINY
        assert predict_labels(exported, paths, model=code) == predicted

    def update_run(self):
        if not self.is_current:
            self.run_grid()

    def get_expected_labels(self):
        labels = self.source.labels | self.corrections
        return {name: label for name, label in labels.items() if label is not None}

    def read_samples(self, cell_row):
        rows = read_table_rows(self.run, "samples")
        return [row for row in rows if row["partition"] == cell_row["partition"]]

    def check_outcome(self, outcome):
        """No correction is lost, no image changes its split, and no patient is in two splits."""
        (winner,), splits_by_patient = outcome.winners.values(), defaultdict(set)
        assert not outcome.failed
        assert winner["cell"] == self.get_winner_row()["cell"]
        samples = self.read_samples(winner)
        assert {row["path"]: row["label"] for row in samples} == self.get_expected_labels()
        for row in samples:
            assert self.splits.setdefault(row["path"], row["split"]) == row["split"]
            splits_by_patient[self.source.patients[row["path"]]].add(row["split"])
        assert set(map(len, splits_by_patient.values())) == {1}
        self.is_current = True


def predict_labels(model_source, paths, **options):
    return [row.predicted for row in sweeps.predict(model_source, paths, **options)]


ACTIONS = [
    *(Project.add_image, Project.delete_image, Project.edit_label, Project.move_project),
    *(Project.rename_and_reencode_image, Project.change_read_options),
    *(Project.check_labels, Project.correct_label, Project.drop_image),
    *(Project.run_grid, Project.run_tune, Project.run_best, Project.run_distill, Project.run_refit),
    *(Project.run_calibrate, Project.compare_commands) * 2,
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("BDSWEEP_SEQUENCES", 2))))
@pytest.mark.parametrize("task_kind", ["multiclass", "multilabel"])
def test_commands_agree_in_any_order_of_edits_and_commands(task_kind, seed, tmp_path, monkeypatch):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("sweeps.planning.load._MIN_SECONDS", float("inf"))  # ignore other load
    monkeypatch.setattr("sweeps.policies.best.policy.LARGER_SIZES", ())
    monkeypatch.setattr("sweeps.policies.best.policy._FINETUNE_EPOCHS", ())
    monkeypatch.setattr("analysis.report.write._render_report", lambda _: {})
    project = Project(tmp_path, task_kind, f"{task_kind} {seed}")
    for action in [*project.random.sample(ACTIONS, len(ACTIONS)), Project.compare_commands]:
        print(action.__name__)
        action(project)
