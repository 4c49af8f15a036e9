"""Read options, and the scale of 16-bit images, passed through a sweep."""

from dataclasses import fields
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from PIL import Image
from typer.testing import CliRunner

import datasets_bd
import sweeps
from sweeps.cli import app
from sweeps.planning.plan import open_datasets
from tests.datasets_bd.files import encode_image, write_files
from tests.datasets_bd.layout_writers import build_image_files, create_samples, format_csv
from tests.sweeps.helpers import read_probabilities, read_table_rows

pytestmark = pytest.mark.slow

IMAGES = create_samples(("cat", "dog"), 10)
TABLE = format_csv(
    ("id", "dx", "sex"), *((p.id, p.label, "fm"[i // 10]) for i, p in enumerate(IMAGES))
)


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    return write_files(tmp_path, build_image_files(IMAGES, "skin/{p.name}") | {"truth.csv": TABLE})


def test_read_options_round_trip_through_the_cli_and_a_sweep_file(tmp_path, monkeypatch):
    values = {field.name: field.name for field in fields(datasets_bd.ReadOptions)}
    options = datasets_bd.ReadOptions(**values | {"encoding": "gbk", "exclude": ["a", "b"]})
    expected = options.get_explicit_options() | {"exclude": ["a", "b"]}
    (tmp_path / "s.toml").write_text("\n".join(f"{k} = {v!r}" for k, v in expected.items()))
    assert sweeps.load_sweep(tmp_path / "s.toml").get_read_options("paddy") == expected

    monkeypatch.setattr(sweeps, "dry_run", dry_run := Mock(side_effect=SystemExit(0)))
    CliRunner().invoke(app, ["grid", "--dry-run", *options.to_cli_arguments()])
    assert dry_run.call_args.args[0].get_read_options("paddy") == expected


def test_load_sweep_option_overrides_dataset_table_which_overrides_top_level(project_directory):
    (project_directory / "s.toml").write_text(
        "datasets = ['skin']\nlabels = 'truth.csv'\nlabel_column = 'dx'\nexclude = 'p0.*'\n"
        "[dataset.skin]\nlabel_column = 'sex'\nepochs = 1\nimage_size = 32"
    )
    for options, classes in [({}, ("f", "m")), ({"label_column": "dx"}, ("cat", "dog"))]:
        (dataset,) = open_datasets(sweeps.load_sweep(project_directory / "s.toml", **options))
        assert (dataset.classes, len(dataset.labels)) == (classes, 19)


def test_open_datasets_never_ignores_an_option_for_a_stored_name(project_directory):
    datasets_bd.add("pets", [project_directory], label_column="dx", image_size=32)
    with pytest.raises(datasets_bd.DataError, match="not added with --label-column sex"):
        open_datasets(sweeps.load_sweep(datasets=["pets"], label_column="sex"))
    sweep = sweeps.load_sweep(datasets=["pets", "hf://datasets/a/b"], label_column="sex")
    assert list(map(sweep.get_read_options, sweep.datasets)) == [{}, {"label_column": "sex"}]


def test_cli_accepts_read_options(project_directory):
    source, table = str(project_directory / "skin"), str(project_directory / "truth.csv")
    options = ["--labels", table, "--label-column", "sex", "--exclude", "p0.*"]
    output = CliRunner().invoke(app, ["data", "add", "x", source, *options]).output
    assert "19 images in 2 classes\nRead as a table, by the column 'sex' in truth.csv.\n" in output
    arguments = ["grid", "--dataset", source, "--model", "custom-lite", "--dry-run", *options]
    result = CliRunner().invoke(app, [*arguments, "--out", str(project_directory / "run")])
    assert result.exit_code == 0
    assert datasets_bd.open_dataset("skin").classes == ("f", "m")


def test_trained_model_keeps_the_scale_of_twelve_bit_images(project_directory, without_ray):
    noise = np.random.RandomState(0).randint(0, 2048, (20, 8, 8), np.uint16)
    files = {
        f"{i % 2}/{i}.png": encode_image(Image.fromarray(noise[i] * (1 + i % 2))) for i in range(20)
    }
    source, run = write_files(project_directory / "scans", files), project_directory / "run"
    recipe = {"epochs": 1, "image_size": 32, "precision": "float32"}
    sweep = sweeps.load_sweep(datasets=[source], models=["resnet18:frozen"], recipe=recipe)
    sweeps.grid(sweep, run, view=sweeps.View())
    stored = {sample: values for (_, sample), values in read_probabilities(run).items()}
    for row in read_table_rows(run, "samples"):
        if row["split"] == "test":
            path = source / row["path"]
            probabilities = [a.probabilities for a in sweeps.predict(run, [path, Image.open(path)])]
            np.testing.assert_allclose(probabilities, [stored[row["sample"]]] * 2, atol=1e-4)
    sweeps.export(run, project_directory / "m.onnx")
    metadata = {
        entry.key: entry.value for entry in onnx.load(project_directory / "m.onnx").metadata_props
    }
    assert metadata["white"] == "4095"
