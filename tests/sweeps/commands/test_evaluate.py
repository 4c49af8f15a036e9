"""`evaluate`, the ensemble and `refit`, on small synthetic datasets."""

import json
import shutil
import zipfile

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score
from typer.testing import CliRunner

import analysis
import datasets_bd
import sweeps
from analysis.evaluations import DRIFT_FLAGGED_SHARE
from analysis.report.exhibits import ReportContext
from analysis.report.sections import build_sections
from analysis.selection.ensemble import select_ensemble
from sweeps.cli import app
from tests.drawing import draw_pixels
from tests.sweeps.helpers import STORED_DIRECTORY, read_probabilities, read_table_rows
from tests.sweeps.synthetic_data import NETWORKS_FILE, build_sweep, write_dataset, write_image
from trainables.errors import DamagedFileError
from trainables.inference.novelty import FALSE_ALARM_RATE

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]
SILENT_VIEW = sweeps.View()


@pytest.fixture(autouse=True)
def without_figures(monkeypatch, tmp_path):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("analysis.report.write._render_report", lambda _: {"index.html": b""})


@pytest.fixture
def run(tmp_path):
    sweep = build_sweep(write_dataset(tmp_path / "photos"), rates=(0.05, 0.01))
    sweeps.grid(sweep, tmp_path / "run", view=SILENT_VIEW)
    return tmp_path / "run"


@pytest.fixture
def external_source(tmp_path):
    for i in range(30):
        write_image(tmp_path / "elsewhere", f"{('Red', 'green')[i % 2]}/{i}.png", i % 2, 5000 + i)
    return tmp_path / "elsewhere"


def get_report_blocks(run):
    report_sections = build_sections(ReportContext(analysis.load(run)))
    return {
        (section.title, block.title): block
        for section in report_sections
        for block in section.blocks
    }


def test_evaluate_matches_predict_and_changes_no_other_table(run, external_source):
    before = {path: path.read_bytes() for path in run.glob("*.arrow")}
    result = sweeps.evaluate(run, external_source, view=SILENT_VIEW)
    outputs = list(sweeps.predict(run, external_source))
    targets = [output.path.split("/")[-2].lower() for output in outputs]
    predicted = [output.predicted for output in outputs]
    (row,), (model,) = read_table_rows(run, "evaluations"), result.evaluation.models
    winner = analysis.load(run).recommendation().winner
    assert (row["source"], row["cell"], row["images"]) == ("elsewhere", winner.row["cell"], 30)
    assert row["accuracy"] == model.score.estimate == accuracy_score(targets, predicted)
    assert (model.confusion == confusion_matrix(targets, predicted)).all()
    assert model.own_score == winner.score
    assert [p.name for p, old in before.items() if p.read_bytes() != old] == ["evaluations.arrow"]
    assert len(repr(result)) < 120


def test_evaluate_excludes_and_counts_seen_images_and_unknown_classes(run, tmp_path):
    mixed_source = shutil.copytree(tmp_path / "photos", tmp_path / "both")
    for path in list(mixed_source.rglob("*.png"))[::2]:  # other bytes, and the same pixels
        Image.open(path).save(path.with_suffix(".bmp"))
        path.unlink()
    for i in range(3):
        write_image(mixed_source, f"blue/{i}.png", 2, 7000 + i)
    result = sweeps.evaluate(run, mixed_source, view=SILENT_VIEW)
    (row,), test_rows = (
        result.results,
        [r for r in read_table_rows(run, "samples") if r["split"] == "test"],
    )
    assert (row["images"], row["copies"]) == (len(test_rows), 40 - len(test_rows))
    assert (row["unknown"], row["unknown_classes"]) == (3, ["blue"])
    assert row["accuracy"] == result.evaluation.models[0].own_score.estimate

    shutil.rmtree(tmp_path / "photos")
    (mixed_source / "blue/0.png").unlink()
    result = sweeps.evaluate(run, mixed_source, view=SILENT_VIEW)
    assert result.results[0]["copies"] == row["copies"]


def test_evaluate_finds_edited_duplicates_of_real_images(real_images, tmp_path):
    with zipfile.ZipFile(real_images / "coffee.zip") as archive:
        archive.extractall(tmp_path / "coffee")
    classes = sorted(next((tmp_path / "coffee").rglob("train")).iterdir())[:2]
    for directory in classes:
        for i, path in enumerate(sorted(directory.iterdir())[:30]):
            target = tmp_path / ("photos" if i < 20 else "new") / directory.name / path.name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
    run = sweeps.grid(build_sweep(tmp_path / "photos"), tmp_path / "run", view=SILENT_VIEW).run
    for row in [row for row in read_table_rows(run, "samples") if row["split"] == "train"][:10]:
        image = Image.open(tmp_path / "photos" / row["path"])
        image = image.resize((image.width * 4 // 5, image.height * 4 // 5))
        image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "new" / row["path"])
    (
        tmp_path
        / "photos"
        / next(r for r in read_table_rows(run, "samples") if r["split"] == "val")["path"]
    ).unlink()
    (row,) = sweeps.evaluate(run, tmp_path / "new", view=SILENT_VIEW).results
    assert (row["copies"], row["images"]) == (10, 20)


def test_evaluate_accumulates_models_until_the_source_changes(run, external_source, monkeypatch):
    first, second = (row["cell"] for row in read_table_rows(run, "results"))
    sweeps.evaluate(run, external_source, model=first, view=SILENT_VIEW)
    sweeps.evaluate(run, external_source, model=[second, second], view=SILENT_VIEW)
    report_blocks, section = get_report_blocks(run), "photos tested on elsewhere"
    assert len(report_blocks[section, "Scores on elsewhere"].rows) == 2
    ((_, _, difference, *_),) = report_blocks[section, "Paired tests"].rows
    a, b = (row["accuracy"] for row in read_table_rows(run, "evaluations"))
    assert abs(difference.estimate) == pytest.approx(abs(a - b))
    assert analysis.load(run).figure("source-confusion").axes

    with monkeypatch.context() as patch:
        patch.delattr("trainables.inference.trained_model.TrainedModel.load_from")
        assert (
            len(sweeps.evaluate(run, external_source, all_models=True, view=SILENT_VIEW).results)
            == 2
        )
    (external_source / "green/1.png").unlink()
    sweeps.evaluate(run, external_source, view=SILENT_VIEW)
    assert [row["images"] for row in read_table_rows(run, "evaluations")] == [29]


def test_evaluations_table_is_restored_from_its_backup(run, external_source, tmp_path):
    sweeps.evaluate(run, external_source, all_models=True, view=SILENT_VIEW)
    before = read_table_rows(run, "evaluations")
    for repair in (
        lambda: sweeps.evaluate(run, external_source, view=SILENT_VIEW),
        lambda: sweeps.grid(build_sweep(tmp_path / "photos"), run, view=SILENT_VIEW),
    ):
        (run / "evaluations.arrow").write_bytes(b"half a fi")
        repair()
        assert read_table_rows(run, "evaluations") == before


def test_evaluate_command_takes_read_options_and_rejects_bad_input(run, external_source, tmp_path):
    write_image(external_source, "blue/0.png", 2, 7000)
    done = CliRunner().invoke(
        app, ["evaluate", str(run), str(external_source), "--exclude", "blue"]
    )
    assert (done.exit_code, read_table_rows(run, "evaluations")[0]["unknown"]) == (0, 0)
    assert "on the run's test split" in done.stdout
    (external_source / "Red").rename(external_source / "cat")
    (external_source / "green").rename(external_source / "dog")
    with pytest.raises(sweeps.SweepError, match="blue, cat, dog, and the model knows green, red"):
        sweeps.evaluate(run, external_source, view=SILENT_VIEW)
    with pytest.raises(sweeps.SweepError, match="has no finished cell"):
        sweeps.evaluate(tmp_path / "none", external_source, view=SILENT_VIEW)
    assert not (tmp_path / "none").exists()


def test_evaluate_reads_a_format_1_run_without_changing_its_results(tmp_path):
    shutil.unpack_archive(STORED_DIRECTORY / "drawn-split-format-1.zip", tmp_path)
    run, before = tmp_path / "run", (tmp_path / "run/results.arrow").read_bytes()
    (row,) = sweeps.evaluate(run, tmp_path / "synthetic-drawn", view=SILENT_VIEW).results
    assert row["images"] == sum(item["split"] == "test" for item in read_table_rows(run, "samples"))
    assert row["accuracy"] == read_table_rows(run, "results")[0]["test_accuracy"]
    assert (run / "results.arrow").read_bytes() == before


def test_evaluate_scales_a_16_bit_source_like_the_training_images(tmp_path):
    for directory, seed, gain in (("photos", 0, 16), ("dark", 1, 4)):
        for i, pixels in enumerate(draw_pixels(np.zeros(40, int), 16, seed)):
            (path := tmp_path / directory / "ab"[i % 2] / f"{i}.png").parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(pixels[..., 0].astype(np.uint16) // (1 + i % 2) * gain).save(path)
    run = sweeps.grid(
        build_sweep(tmp_path / "photos", (0.3,)), tmp_path / "run", view=SILENT_VIEW
    ).run
    outputs = list(sweeps.predict(run, tmp_path / "dark"))
    expected = np.mean([output.predicted == output.path.split("/")[-2] for output in outputs])
    (row,) = sweeps.evaluate(run, tmp_path / "dark", view=SILENT_VIEW).results
    assert (row["images"], row["accuracy"]) == (40, expected)


def test_ensemble_matches_the_report_in_every_command(tmp_path, external_source):
    source = write_dataset(tmp_path / "photos", (150, 150))
    models = [
        {"spec": f"{NETWORKS_FILE}:tiny", "learning_rate": rate, "image_size": size}
        for rate, size in [(0.002, 32), (0.004, 32), (0.006, 40), (0.008, 40), (0.01, 48)]
    ]
    sweep = sweeps.load_sweep(
        datasets=[source], models=models, seeds=3, recipe={"epochs": 1, "precision": "float32"}
    )
    run = sweeps.grid(sweep, tmp_path / "run", view=SILENT_VIEW).run
    ensemble = select_ensemble(analysis.load(run).comparisons[0])
    (members,), stored = ensemble.members, read_probabilities(run)
    assert len({cell.settings["image_size"] for cell in members}) > 1
    test_rows = [row for row in read_table_rows(run, "samples") if row["split"] == "test"]
    files = [source / row["path"] for row in test_rows]
    expected = np.mean(
        [[stored[c.row["cell"], r["sample"]] for r in test_rows] for c in members], 0
    )

    outputs = sweeps.predict(run, files, model="ensemble")
    np.testing.assert_allclose([a.probabilities for a in outputs], expected, atol=1e-5)
    (scored,) = sweeps.evaluate(run, source, model="ensemble", view=SILENT_VIEW).evaluation.models
    assert scored.own_score == ensemble.score
    assert scored.score.estimate == ensemble.score.estimate
    sweeps.export(run, tmp_path / "all.onnx", model="ensemble", view=SILENT_VIEW)
    session = onnxruntime.InferenceSession(tmp_path / "all.onnx")
    feed = {
        item.name: np.stack(
            [datasets_bd.decode(file.read_bytes(), item.shape[2]) for file in files]
        )
        for item in session.get_inputs()
    }
    feed = {name: images.transpose(0, 3, 1, 2) / np.float32(255) for name, images in feed.items()}
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-5)


def test_refit_trains_on_all_images_and_is_never_ranked(tmp_path, external_source):
    source, run = write_dataset(tmp_path / "photos"), tmp_path / "run"
    sweep = build_sweep(source, split={"folds": 3}, keep="none")
    sweeps.grid(sweep, run, view=SILENT_VIEW)
    assert (
        "bdsweep refit"
        in get_report_blocks(run)["photos (3 folds)", "The model to ship"].paragraphs[0]
    )
    with pytest.raises(sweeps.SweepError, match="has no refit yet"):
        sweeps.load_model(run, model="refit")
    with pytest.raises(sweeps.SweepError, match="has no ensemble"):
        sweeps.load_model(run, model="ensemble")

    before, refit = read_table_rows(run, "results"), sweeps.refit(run, view=SILENT_VIEW)
    done = run / "cells" / refit.cell / "done.json"
    assert '"train_images":40' in done.read_text()
    assert refit.epochs == sorted(row["epoch"] for row in before)[1]
    assert "no test score" in repr(refit)
    assert (
        "no test score"
        in get_report_blocks(run)["photos (3 folds)", "The model to ship"].paragraphs[0]
    )
    sweeps.grid(sweep, run, view=SILENT_VIEW)
    assert read_table_rows(run, "results") == before

    assert "refit of" in sweeps.predict(run, external_source, model="refit").model
    (scored,) = sweeps.evaluate(
        run, external_source, model="refit", view=SILENT_VIEW
    ).evaluation.models
    assert scored.own_score is None
    with pytest.raises(sweeps.SweepError, match="All 40 usable images"):
        sweeps.evaluate(run, source, model="refit", view=SILENT_VIEW)

    written, weights = done.stat().st_mtime_ns, done.with_name("weights.safetensors")
    assert (sweeps.refit(run, view=SILENT_VIEW), done.stat().st_mtime_ns) == (refit, written)
    original_bytes = weights.read_bytes()
    weights.write_bytes(original_bytes[:-9])
    with pytest.raises(DamagedFileError):
        sweeps.load_model(run, model="refit")
    sweeps.refit(run, view=SILENT_VIEW)
    assert (weights.read_bytes(), len(read_table_rows(run, "refits"))) == (original_bytes, 1)

    write_image(source, "red/new.png", 0, 9000)
    sweeps.grid(sweep, run, view=SILENT_VIEW)
    with pytest.raises(sweeps.SweepError, match="has changed since its refit"):
        sweeps.load_model(run, model="refit")
    assert sweeps.load_model(run, model=refit.cell).classes == ("green", "red")


def test_refit_requires_the_runs_dataset(run, tmp_path):
    datasets_bd.remove_dataset("photos")
    with pytest.raises(sweeps.SweepError, match="does not have that version"):
        sweeps.refit(run, view=SILENT_VIEW)


def test_evaluate_compares_the_winner_with_a_predictions_file(run, external_source, tmp_path):
    files, shipped = sorted(external_source.rglob("*.png")), tmp_path / "shipped.csv"
    lines = ["path,predicted", *(f"{file},green" for file in files[1:]), f"{files[0]},unknown"]
    shipped.write_text("\n".join(lines[:-1]))
    with pytest.raises(sweeps.SweepError, match="for 29 of the 30 images"):
        sweeps.evaluate(run, external_source, model=shipped, view=SILENT_VIEW)
    assert not read_table_rows(run, "evaluations")

    shipped.write_text("\n".join(lines))
    result = sweeps.evaluate(
        run, external_source, model=shipped, metric="macro_f1", view=SILENT_VIEW
    )
    (pair,) = result.evaluation.pairs
    expected = f1_score(
        [file.parent.name.lower() for file in files],
        ["unknown"] + ["green"] * 29,
        labels=["green", "red"],
        average="macro",
    )
    assert (pair.b.name, pair.b.score.estimate) == (str(shipped), pytest.approx(expected))
    assert pair.difference.estimate == pytest.approx(pair.a.score.estimate - expected)
    assert pair.b.confusion.sum() == 29
    assert len(get_report_blocks(run)["photos tested on elsewhere", "Paired tests"].rows) == 1

    CliRunner().invoke(
        app, ["predict", str(run), str(external_source), "--out", f"{tmp_path}/own.csv"]
    )
    result = sweeps.evaluate(
        run, external_source, model=tmp_path / "own.csv", metric="roc_auc", view=SILENT_VIEW
    )
    assert result.results[0]["predicted"] == result.results[1]["predicted"]
    assert result.results[0]["flagged"] == result.results[1]["flagged"]
    with pytest.raises(sweeps.SweepError, match="needs a column p_CLASS"):
        sweeps.evaluate(run, external_source, model=shipped, metric="roc_auc", view=SILENT_VIEW)


def test_evaluate_scores_unseen_classes_by_the_unknown_flag(run, external_source, monkeypatch):
    for i in range(8):
        write_image(external_source, f"blue/{i}.png", 2, 7000 + i)
    # The tiny network's detector is weak, so its threshold is set to flag half of that class.
    threshold = np.median([row.novelty for row in sweeps.predict(run, external_source / "blue")])
    monkeypatch.setattr("trainables.inference.classifier.NOVELTY_THRESHOLD", threshold)
    outputs = list(sweeps.predict(run, external_source))
    labels = np.array([output.path.split("/")[-2].lower() for output in outputs])
    answers = np.array(["blue" if output.unknown else output.predicted for output in outputs])
    result = sweeps.evaluate(run, external_source, view=SILENT_VIEW)
    (model,) = result.evaluation.models
    assert model.flagged_share.estimate == np.mean(answers[labels != "blue"] == "blue")
    assert model.unseen_flagged_share.estimate == np.mean(answers[labels == "blue"] == "blue") > 0
    assert model.open_set_accuracy.estimate == accuracy_score(labels, answers)
    assert "open-set accuracy" in result.to_table()[0]
    assert get_report_blocks(run)["photos tested on elsewhere", "Flagged as unknown"].rows
    assert DRIFT_FLAGGED_SHARE == 2 * FALSE_ALARM_RATE


def test_evaluate_checks_the_overlap_once_for_each_set_of_training_images(
    run, external_source, monkeypatch
):
    first, second = (row["cell"] for row in read_table_rows(run, "results"))
    sweeps.evaluate(run, external_source, model=first, view=SILENT_VIEW)
    monkeypatch.delattr("sweeps.run.seen_images.find_overlap")
    (row,) = sweeps.evaluate(run, external_source, model=second, view=SILENT_VIEW).results
    assert (row["cell"], row["images"], row["copies"]) == (second, 30, 0)


def test_evaluate_finds_the_same_duplicates_with_and_without_stored_keypoints(
    tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)
    for index in range(48):
        texture = Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8))
        image = texture.resize((160, 160), Image.Resampling.BICUBIC)
        split = ("train", "train", "val", "test")[index // 2 % 4]
        for path, variant in (
            (tmp_path / f"textures/{split}/{index % 2}/a{index}.png", image),
            (tmp_path / f"crops/{index % 2}/b{index}.png", image.crop((12, 6, 150, 156))),
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            variant.save(path)
    sweeps.grid(build_sweep(tmp_path / "textures"), tmp_path / "run", view=SILENT_VIEW)

    def count_images():
        run = shutil.copytree(tmp_path / "run", tmp_path / "copy")
        (row,) = sweeps.evaluate(run, tmp_path / "crops", view=SILENT_VIEW).results
        shutil.rmtree(run)
        return row["images"], row["copies"]

    with monkeypatch.context() as patch:
        patch.delattr("datasets_bd.duplicates.signatures.detect_keypoints")
        assert count_images() == (12, 36)
    truncated, deleted = (tmp_path / "home").rglob("keypoints.bin")
    truncated.write_bytes(truncated.read_bytes()[:100_000])
    deleted.unlink()
    assert count_images() == (12, 36)


def test_evaluate_takes_exported_models_and_a_minimum_score(run, external_source, tmp_path):
    write_image(external_source, "green/mislabelled.png", 0, 7000)
    sweeps.calibrate(run, metric="balanced_accuracy", view=SILENT_VIEW)
    directory, onnx_file = tmp_path / "model", tmp_path / "model.onnx"
    for path in (directory, onnx_file):
        sweeps.export(run, path, view=SILENT_VIEW)
    spec = f"{NETWORKS_FILE}:tiny"
    result = sweeps.evaluate(
        run, external_source, model=[spec, directory, onnx_file], view=SILENT_VIEW
    )
    for column in ("predicted", "flagged", "calibration"):
        assert [row[column] for row in result.results] == [result.results[0][column]] * 3
    score = result.evaluation.models[0].score.estimate

    shutil.rmtree(run)
    for min_score, exit_status in ((score, 0), (score + 0.001, 3)):
        arguments = [directory, external_source, "--model", spec, "--model", onnx_file]
        arguments += ["--min-score", min_score]
        done = CliRunner().invoke(app, ["evaluate", *map(str, arguments), "--json"])
        response = json.loads(done.stdout)
        assert done.exit_code == response["exit_status"] == exit_status
        assert [model["score"]["estimate"] for model in response["result"]["models"]] == [score] * 2
        assert "are not known" in done.stderr
    with pytest.raises(sweeps.SweepError, match="holds one model"):
        sweeps.evaluate(directory, external_source, all_models=True, view=SILENT_VIEW)
