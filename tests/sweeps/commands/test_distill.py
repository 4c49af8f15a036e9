"""`distill` adds students to a run, and no held-out image or label reaches their training."""

import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import log_loss

import sweeps
from analysis import load
from analysis.ranking.names import format_candidate_name
from analysis.report.exhibits import ReportContext, distillation
from analysis.store.directory import Directory
from datasets_bd import DataError
from sweeps.planning.distillation import build_student_cell
from sweeps.policies.policy import Policy
from sweeps.run.stored_cells import load_cell
from tests.drawing import CLASSES, draw_image_directory, draw_pixels
from tests.sweeps.helpers import RecordingView, read_table_rows
from tests.sweeps.synthetic_data import NETWORKS_FILE, build_sweep, write_dataset
from trainables.artifacts.blobs import get_cache_path
from trainables.specs.cell import PREDICTIONS_FILE, RESULT_FILE, WEIGHTS_FILE
from trainables.specs.events import Epoch, Finished, Queued
from trainables.specs.model import resolve_model
from trainables.specs.result import Result

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]

RECIPE = {"epochs": 2, "width": 0.125}
TINY = f"{NETWORKS_FILE}:tiny"


@pytest.fixture(autouse=True)
def skip_activation_maps(monkeypatch):
    monkeypatch.setattr("sweeps.session.session.store_activation_maps", lambda *_: None)
    monkeypatch.setattr("sweeps.commands.refit.write_report", lambda _: "no report")


def train_probe(source, run):
    """As in `best`, the probe is also fitted on the validation images."""
    recipe = {"image_size": 32, "train_on_val": True}
    sweep = build_sweep(source, models=["resnet18:probe"], recipe=recipe)
    return sweeps.grid(sweep, run, view=sweeps.View()).results[0]


def train_student(run, **options):
    defaults = {"student": "custom-lite", "recipe": RECIPE, "alone": False, "view": sweeps.View()}
    return sweeps.distill(run, **defaults | options)


def read_weights(run, row):
    return (run / "cells" / row["cell"] / WEIGHTS_FILE).read_bytes()


def read_result(run, cell_id):
    return Result.read_from(Directory.from_address(run / "cells" / cell_id))


def write_unlabelled(directory, count):
    directory.mkdir()
    for index, pixels in enumerate(draw_pixels(np.arange(count) % 3, 48, seed=7)):
        Image.fromarray(pixels).save(directory / f"new-{index}.png")
    return directory


def compute_calibrated_loss(run, cell_row):
    """The validation log loss at the best temperature from 0.5 to 4, by SciPy and scikit-learn."""
    labels = {row["sample"]: row["label"] for row in read_table_rows(run, "samples")}
    rows = [
        row
        for row in read_table_rows(run, "predictions")
        if (row["cell"], row["split"]) == (cell_row["cell"], "val")
    ]
    logits = np.log(np.clip([row["probabilities"] for row in rows], 1e-30, None))
    truth = [labels[row["sample"]] for row in rows]
    return minimize_scalar(
        lambda temperature: log_loss(truth, softmax(logits / temperature, 1)), bounds=(0.5, 4)
    ).fun


def test_student_is_ranked_and_reported_beside_its_teacher_and_baseline(synthetic_source, tmp_path):
    teacher = train_probe(synthetic_source, run := tmp_path / "run")
    goals = read_table_rows(run, "goals")
    result = train_student(run, alone=True)
    student, alone = result.student, result.alone
    assert [row["cell"] for row in read_table_rows(run, "results")] == [
        row["cell"] for row in (teacher, student, alone)
    ]
    assert (student["teacher"], alone["teacher"]) == (teacher["cell"], None)
    assert "teacher=resnet18:probe" in format_candidate_name(student)
    assert "teacher" not in format_candidate_name(alone)
    assert read_table_rows(run, "goals") == goals
    student_loss, teacher_loss = (compute_calibrated_loss(run, row) for row in (student, teacher))
    expected_loss = teacher["cv_log_loss"] + student_loss - teacher_loss
    assert student["cv_log_loss"] == pytest.approx(expected_loss, abs=0.01)
    assert alone["cv_log_loss"] is None

    directory = run / "cells" / student["cell"]
    assert {path.name for path in directory.iterdir()} == {
        RESULT_FILE,
        WEIGHTS_FILE,
        PREDICTIONS_FILE,
    }
    alone_weights = load_file(run / "cells" / alone["cell"] / WEIGHTS_FILE)
    assert load_file(directory / WEIGHTS_FILE).keys() == alone_weights.keys()
    assert read_weights(run, student) != read_weights(run, alone)
    predictions = sweeps.predict(run, synthetic_source / "test", model=student["cell"])
    is_correct = [f"/{row.predicted}/" in row.path for row in predictions]
    assert np.mean(is_correct) == pytest.approx(student["test_accuracy"])

    repeated = train_student(run, alone=True, view=(view := RecordingView()))
    assert (repeated.student, repeated.alone, view.events) == (student, alone, [])

    context = ReportContext(load(run))
    (table,) = distillation.build_dataset_blocks(context, *context.run.comparisons)
    columns = dict(
        zip((c.title for c in table.columns), zip(*table.rows, strict=True), strict=True)
    )
    assert columns["Role"] == ("Student", "Teacher", "Trained alone")
    assert columns["Parameters"] == tuple(row["parameters"] for row in (student, teacher, alone))
    assert columns["Latency (ms)"] == (1, 1, 1)
    assert [gap.estimate for gap in columns["Student minus this"][1:]] == pytest.approx(
        [student["test_accuracy"] - row["test_accuracy"] for row in (teacher, alone)]
    )


@pytest.mark.parametrize("split", ["test", "val"])
def test_changing_every_held_out_label_gives_the_same_student(split, tmp_path):
    unlabelled, weights, teacher_weights = write_unlabelled(tmp_path / "unlabelled", 5), [], []
    for shift in (0, 1):
        source, run = draw_image_directory(tmp_path / f"images-{shift}"), tmp_path / f"run-{shift}"
        for path in sorted((source / split).rglob("*.png")):
            name = CLASSES[(CLASSES.index(path.parent.name) + shift) % 3]
            path.rename(source / split / name / path.name)
        teacher_weights.append(read_weights(run, train_probe(source, run)))
        weights.append(read_weights(run, train_student(run, unlabelled=unlabelled).student))
    assert weights[0] == weights[1]
    assert (teacher_weights[0] == teacher_weights[1]) == (split == "test")


def test_unlabelled_images_exclude_relatives_of_held_out_images(synthetic_source, tmp_path):
    train_probe(synthetic_source, run := tmp_path / "run")
    unlabelled = write_unlabelled(tmp_path / "unlabelled", 6)
    clean = train_student(run, unlabelled=unlabelled)
    assert clean.unlabelled_count == 6
    assert read_weights(run, clean.student) != read_weights(run, train_student(run).student)

    val_path, test_path = (min(synthetic_source.glob(f"{s}/*/*.png")) for s in ("val", "test"))
    shutil.copy(val_path, unlabelled / "identical.png")
    Image.open(test_path).save(unlabelled / "recompressed.jpg", quality=95)
    Image.new("RGB", (48, 48), "teal").save(unlabelled / f"{test_path.stem}_aug1.png")
    shutil.copy(unlabelled / "new-0.png", unlabelled / "repeated.png")
    (unlabelled / "truncated.png").write_bytes(test_path.read_bytes()[:60])
    result = train_student(run, unlabelled=[unlabelled], view=(view := RecordingView()))
    assert (result.student["cell"], view.events) == (clean.student["cell"], [])
    assert "Using 6 of 9 distinct" in view.notes[1]
    assert "truncated.png" in view.notes[2]

    with pytest.raises(sweeps.SweepError, match="Every unlabelled image is a duplicate"):
        train_student(run, unlabelled=synthetic_source / "test")


def test_refit_of_a_student_keeps_its_teacher_and_unlabelled_images(synthetic_source, tmp_path):
    teacher = train_probe(synthetic_source, run := tmp_path / "run")
    student = train_student(run, unlabelled=write_unlabelled(tmp_path / "more", 4)).student
    unlabelled = read_result(run, student["cell"]).unlabelled
    get_cache_path(unlabelled.student_pixels).unlink()
    with pytest.raises(sweeps.SweepError, match="Repeat the `bdsweep distill` command"):
        sweeps.refit(run, model=student["cell"], view=sweeps.View())
    train_student(run, unlabelled=tmp_path / "more")
    for path in run.rglob(WEIGHTS_FILE):  # the teacher's too
        path.unlink()
    refit = sweeps.refit(run, model=student["cell"], view=sweeps.View())
    result = read_result(run, refit.cell)
    assert (result.train_images, result.teacher) == (90, teacher["cell"])
    assert result.unlabelled == unlabelled


def test_each_fold_has_its_own_teacher_and_deleted_teachers_are_retrained_and_kept(tmp_path):
    source, run = write_dataset(tmp_path / "images"), tmp_path / "run"
    options = {"keep": "best", "split": {"folds": 2}}
    sweeps.grid(build_sweep(source, (1e-7, 0.05), **options), run, view=sweeps.View())
    teachers = [row for row in read_table_rows(run, "results") if "1e-07" in row["variant"]]
    weights_paths = [run / "cells" / row["cell"] / WEIGHTS_FILE for row in teachers]
    assert [path.exists() for path in weights_paths] == [False, False]

    result = train_student(run, teacher=format_candidate_name(teachers[0]), seeds=2)
    students = [row for row in result.outcome.results if row["teacher"]]
    assert sorted((row["partition"], row["teacher"], row["seed"]) for row in students) == sorted(
        (row["partition"], row["cell"], seed) for row in teachers for seed in (0, 1)
    )
    assert len({format_candidate_name(row) for row in students}) == 1


class DistillationPolicy(Policy):
    """Trains its cells one at a time, then a student of the first, and then one more cell."""

    def __init__(self, cells):
        model = resolve_model("custom-lite", width=0.125)
        self.student = build_student_cell(cells[0], model, epochs=1)
        self.cells, self.finished_ids = [*cells[:2], self.student, *cells[2:]], []

    def get_next_cells(self):
        return [self.cells.pop(0)] if self.cells else []

    def on_event(self, event):
        if isinstance(event, Finished):
            self.finished_ids.append(event.cell)


def test_keep_best_never_deletes_a_teacher_in_use(tmp_path):
    source, run, policies = write_dataset(tmp_path / "images"), tmp_path / "run", []

    def create_policy(cells):
        policies.append(DistillationPolicy(cells))
        return policies[0]

    sweep, view = build_sweep(source, (1e-7, 0.05, 0.04), keep="best"), RecordingView()
    outcome = sweeps.run_policy(create_policy, sweep, run, view=view)
    teacher_id = policies[0].student.teacher.id
    assert (len(outcome.results), outcome.failed) == (4, [])
    assert [event.cell for event in view.get_events(Queued)].count(teacher_id) == 2
    assert policies[0].finished_ids.count(teacher_id) == 1
    sweeps.grid(build_sweep(source, (0.03,), keep="best"), run, view=sweeps.View())
    assert (run / "cells" / teacher_id / WEIGHTS_FILE).exists()


class InterruptingView(RecordingView):
    def on_event(self, event):
        if isinstance(event, Epoch) and not event.last:
            raise KeyboardInterrupt


def test_interrupted_student_resumes_to_the_same_weights(synthetic_source, tmp_path):
    train_probe(synthetic_source, run := tmp_path / "run")
    shutil.copytree(run, tmp_path / "uninterrupted")
    compute = sweeps.Compute(checkpoint_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        train_student(run, compute=compute, view=InterruptingView())
    student = train_student(run, compute=compute).student
    assert read_result(run, student["cell"]).resumed_at == [(0, 3)]
    expected = train_student(tmp_path / "uninterrupted").student
    assert read_weights(run, student) == read_weights(tmp_path / "uninterrupted", expected)


def test_repeated_command_selects_the_same_teacher_after_its_student_has_won(tmp_path):
    source, run = write_dataset(tmp_path / "images"), tmp_path / "run"
    (teacher,) = sweeps.grid(build_sweep(source, (1e-7,)), run, view=sweeps.View()).results
    options = {"student": TINY, "recipe": {"learning_rate": 0.1}, "alone": True}
    first = train_student(run, **options)
    assert first.outcome.winners[teacher["dataset"]]["cell"] != teacher["cell"]
    for spec in (None, TINY, teacher["cell"]):
        assert train_student(run, teacher=spec, **options).student == first.student
    second = train_student(run, teacher=first.student["cell"], **options).student
    stored = load_cell(Directory.from_address(run), second["cell"], 0, second["partition"])
    assert (stored.id, stored.teacher.teacher.id) == (second["cell"], teacher["cell"])


def test_failed_student_is_returned_and_not_raised(synthetic_source, tmp_path, monkeypatch):
    monkeypatch.setenv("MARKER_DIRECTORY", str(tmp_path))
    sweeps.grid(build_sweep(synthetic_source), run := tmp_path / "run", view=sweeps.View())
    result = train_student(run, student=f"{NETWORKS_FILE}:broken", recipe={})
    assert result.student is None
    assert "a fault that would recur" in result.outcome.failed[0]["error"]


def test_invalid_arguments_raise_and_leave_the_run_unchanged(synthetic_source, tmp_path):
    sweeps.grid(build_sweep(synthetic_source), run := tmp_path / "run", view=sweeps.View())
    plan = read_table_rows(run, "plan")
    (tmp_path / "empty").mkdir()
    for options, message in [
        ({"student": "resnet18:probe", "recipe": {}}, "Use resnet18:finetune"),
        ({"teacher": "ensemble"}, "one model of the ranking"),
        ({"teacher": "refit"}, "one model of the ranking"),
        ({"teacher": "vgg16"}, "no finished vgg16"),
        ({"recipe": {"epoch": 3}}, "epochs"),
        ({"seeds": 0}, "seeds"),
        ({"unlabelled": tmp_path / "empty"}, "No readable images"),
        ({"unlabelled": tmp_path / "missing"}, "does not exist"),
    ]:
        with pytest.raises((sweeps.SweepError, DataError), match=message):
            train_student(run, **options)
    assert read_table_rows(run, "plan") == plan
