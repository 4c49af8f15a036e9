"""`evaluate` leaves out what the splitter would group with a training or validation image."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import analysis
import datasets_bd
import sweeps
from analysis.report.exhibits import ReportContext
from analysis.report.sections import build_sections
from analysis.store.directory import Directory
from datasets_bd.builtin.synthetic import drawings
from sweeps.run.tables import RunTables
from tests.sweeps.helpers import STORED_DIRECTORY, read_table_rows
from tests.sweeps.synthetic_data import build_sweep, write_dataset, write_image

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]
QUIET = sweeps.View()


@pytest.fixture(autouse=True)
def isolate_home_and_skip_figures(monkeypatch, tmp_path):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("analysis.report.write._render_report", lambda _: {"index.html": b""})


@pytest.fixture
def run(tmp_path):
    return run_grid(write_dataset(tmp_path / "images"))


@pytest.fixture
def field(tmp_path):
    """Ten unrelated images, of which seven are red."""
    for index in range(10):
        write_image(
            tmp_path / "field", f"{'red' if index < 7 else 'green'}/f{index}.png", 0, 5000 + index
        )
    return tmp_path / "field"


def run_grid(source, **options):
    return Path(sweeps.grid(build_sweep(source, **options), source.parent / "run", view=QUIET).run)


def evaluate_row(run, source, **options):
    return sweeps.evaluate(run, source, view=QUIET, **options).results[0]


def list_paths(run, split):
    return sorted(row["path"] for row in read_table_rows(run, "samples") if row["split"] == split)


def delete_training_data(tmp_path):
    shutil.rmtree(tmp_path / "images")
    shutil.rmtree(tmp_path / "home/datasets")


def write_table(directory, heading, ids):
    lines = (f"{path},{path.partition('/')[0]},{value}" for path, value in ids.items())
    (directory / "labels.csv").write_text("\n".join([f"path,label,{heading}", *lines]))


def get_report_blocks(run):
    return {
        b.title: b
        for section in build_sections(ReportContext(analysis.load(run)))
        for b in section.blocks
    }


def test_evaluate_excludes_images_of_training_patients(tmp_path, field):
    source = write_dataset(tmp_path / "images")
    paths = sorted(path.relative_to(source).as_posix() for path in source.rglob("*.png"))
    patients = {path: f"SECRET-{index // 2:03}" for index, path in enumerate(paths)}
    write_table(source, "patient_id", patients)
    run = run_grid(source)
    delete_training_data(tmp_path)
    assert not any(b"secret" in p.read_bytes().lower() for p in run.rglob("*") if p.is_file())

    ids = {path.relative_to(field).as_posix(): path.stem for path in field.rglob("*.png")}
    write_table(field, "Patient", ids)
    assert evaluate_row(run, field)["images"] == 10
    for index, split in enumerate(("train", "val", "test")):
        ids[f"red/f{index}.png"] = patients[list_paths(run, split)[0]].lower().replace("-0", "")
    write_table(field, "Patient", ids)  # which leaves the source's content hash unchanged
    result = sweeps.evaluate(run, field, view=QUIET)
    assert [result.results[0][name] for name in ("images", "copies", "shared_ids")] == [8, 2, 2]
    assert "--group-column none" in " ".join(result.format_summary())
    assert evaluate_row(run, field, group_column="none")["images"] == 10


def test_evaluate_excludes_duplicates_marked_by_file_name(run, field, tmp_path):
    trained, tested = (list_paths(run, split)[-1] for split in ("train", "test"))
    write_image(field, trained.replace(".png", "_aug1.png"), 0, 6000)
    write_image(field, tested.replace(".png", "_aug1.png"), 0, 6001)
    write_image(field, list_paths(run, "train")[0], 0, 6002)  # the same name alone means nothing
    delete_training_data(tmp_path)
    row = evaluate_row(run, field)
    assert (row["images"], row["copies"]) == (12, 1)


def test_evaluate_excludes_resized_duplicates_without_the_training_files(tmp_path, field):
    generator = np.random.RandomState(0)
    for index in range(20):
        path = tmp_path / "images" / ("red", "green")[index % 2] / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        drawings.draw_grain(generator, index % 2, (320, 240)).save(path)
    run = run_grid(tmp_path / "images")
    for path in list_paths(run, "train"):
        with Image.open(tmp_path / "images" / path) as image:
            image.resize((240, 180)).save(field / path.replace("/", "/x"))
    delete_training_data(tmp_path)
    row = evaluate_row(run, field)
    assert (row["images"], row["copies"]) == (10, 14)
    assert sum(path.stat().st_size for path in run.glob("signatures/*")) < 20 * 8000


def test_evaluate_excludes_resized_duplicates_of_very_small_images(run, field, tmp_path):
    for path in list_paths(run, "train"):
        with Image.open(tmp_path / "images" / path) as image:
            image.resize((24, 24)).save(field / path.replace("/", "/x"))
    row = evaluate_row(run, field)
    assert (row["images"], row["copies"]) == (10, 28)


@pytest.mark.parametrize("name", ["keys", "content"])
def test_evaluate_rebuilds_damaged_signatures_or_raises(run, field, tmp_path, name):
    path = run / f"signatures/{name}.arrow"
    intact = path.read_bytes()
    path.write_bytes(intact[:100])
    assert evaluate_row(run, field)["images"] == 10
    assert path.read_bytes() == intact

    path.unlink()
    (field / "red/f0.png").unlink()
    delete_training_data(tmp_path)
    with pytest.raises(sweeps.SweepError, match="no signatures of 34 images"):
        evaluate_row(run, field)


def test_format_2_run_hides_its_evaluation_and_needs_its_files_for_another(tmp_path):
    shutil.unpack_archive(STORED_DIRECTORY / "format-2.zip", tmp_path)
    run = tmp_path / "run"
    titles = get_report_blocks(run).keys()
    assert "Outdated evaluations" in titles
    assert "Scores on synthetic-others" not in titles
    source = tmp_path / "field"
    write_image(source, f"{datasets_bd.open_dataset('synthetic-tints').classes[0]}/0.png", 0, 5000)
    with pytest.raises(sweeps.SweepError, match="files are not on this machine"):
        evaluate_row(run, source)


def test_evaluate_recomputes_an_outdated_evaluation(run, field):
    expected, tables = evaluate_row(run, field), RunTables(Directory.from_address(run))
    tables.replace_table("evaluations", [expected | {"overlap_key": None, "accuracy": 0.98}])
    tables.write_changes("evaluations")
    assert evaluate_row(run, field) == expected
    assert "Outdated evaluations" not in get_report_blocks(run)


def test_evaluate_shows_the_majority_class_baseline(run, field):
    result = sweeps.evaluate(run, field, view=QUIET)
    assert result.to_table()[1][-1][:3] == ["majority-class baseline", "10", "70.0%"]
    assert "70.0%" in result._repr_html_()
    table = get_report_blocks(run)["Scores on field"]
    titles = [column.title for column in table.columns]
    assert table.rows[0][titles.index("Majority-class baseline")] == 0.7


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_evaluate_scores_a_source_of_one_class_and_one_patient(tmp_path, field, metric):
    run = run_grid(write_dataset(tmp_path / "images"), metric=metric, rates=(0.05, 0.01))
    shutil.rmtree(field / "green")
    for has_table in (False, True):
        if has_table:
            write_table(field, "patient_id", {f"red/f{index}.png": "P1" for index in range(7)})
        result = sweeps.evaluate(run, field, all_models=True, view=QUIET)
        model = result.evaluation.models[0]
        assert (model.row["images"], model.score.estimate) == (7, model.row["accuracy"])
        assert 0 <= model.score.low <= model.score.estimate <= model.score.high <= 1
        assert "one class" in " ".join(result.format_summary())
        assert len(get_report_blocks(run)["Scores on field"].rows) == 2
        assert analysis.load(run).figure("source-confusion").axes
