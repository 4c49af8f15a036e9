"""Activation maps, on synthetic images whose class is the colour of a patch at a known position."""

import csv
import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import analysis
import sweeps
from analysis.report.exhibits import ReportContext, galleries
from sweeps.cli import app
from tests.drawing import draw_pixels
from tests.sweeps.helpers import read_table_rows
from tests.sweeps.synthetic_data import NETWORKS_FILE

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]
COLOURS = {"red": (230, 20, 20), "green": (20, 230, 20), "blue": (20, 20, 230)}
IMAGE_SIZE, PATCH_SIZE = 64, 16


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    """`centres` has each file's patch centre, as fractions of the height and the width."""
    directory, centres = tmp_path_factory.mktemp("synthetic") / "patches", {}
    corners = np.random.default_rng(0).integers(0, IMAGE_SIZE - PATCH_SIZE, (120, 2))
    backgrounds = draw_pixels(np.zeros(120, int), IMAGE_SIZE) // 2 + 60
    for i, (pixels, (top, left)) in enumerate(zip(backgrounds, corners, strict=True)):
        name = list(COLOURS)[i % 3]
        pixels[top : top + PATCH_SIZE, left : left + PATCH_SIZE] = COLOURS[name]
        (directory / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(directory / name / f"{i}.png")
        centres[f"{i}.png"] = (corners[i] + PATCH_SIZE / 2) / IMAGE_SIZE
    return SimpleNamespace(directory=directory, centres=centres)


def is_peak_on_patch(map_image, path, patches):
    """Return whether the brightest point is within a patch width of the centre. Chance is 20%."""
    brightness = np.asarray(map_image.convert("L"))[:, -map_image.height :]
    peak = np.array(np.unravel_index(brightness.argmax(), brightness.shape)) / map_image.height
    return (abs(peak - patches.centres[path.rpartition("/")[2]]) <= PATCH_SIZE / IMAGE_SIZE).all()


def run_grid(patches, run, model, **recipe):
    sweep = sweeps.load_sweep(datasets=[patches.directory], models=[model], recipe=recipe)
    return sweeps.grid(sweep, run, view=sweeps.View())


@pytest.mark.parametrize(
    ("model", "recipe"),
    [
        ("custom-lite", {"image_size": 64, "epochs": 4, "batch_size": 8, "select": "last"}),
        ("resnet18:probe", {"image_size": 128}),
        ("vit_small_patch14_dinov2.lvd142m:probe", {"image_size": 112}),
    ],
)
def test_activation_maps_peak_on_the_patch(patches, tmp_path, model, recipe):
    run_grid(patches, tmp_path / "run", model, **recipe)
    test_rows = [
        row for row in read_table_rows(tmp_path / "run", "samples") if row["split"] == "test"
    ]
    files = [patches.directory / row["path"] for row in test_rows]
    outputs = list(sweeps.predict(tmp_path / "run", files, explain=tmp_path / "maps"))
    hits = [is_peak_on_patch(Image.open(output.map), output.path, patches) for output in outputs]
    assert np.mean(hits) >= 0.8
    unexplained = [output.probabilities for output in sweeps.predict(tmp_path / "run", files)]
    assert [output.probabilities for output in outputs] == unexplained

    run = analysis.load(tmp_path / "run")
    displayed = {
        b.name: b.images
        for b in galleries.build_dataset_blocks(ReportContext(run), run.comparisons[0])
        if hasattr(b, "images")
    }
    paths = {entry.path for name in ("samples", "failures") for entry in displayed.get(name, ())}
    assert {entry.path for entry in displayed["activation-maps"]} == paths
    map_images = {p.path: Image.open(io.BytesIO(p.jpeg)) for p in displayed["activation-maps"]}
    assert (
        np.mean(
            [is_peak_on_patch(map_image, path, patches) for path, map_image in map_images.items()]
        )
        >= 0.7
    )


def test_activation_maps_are_stored_once_and_rebuilt_if_damaged(patches, tmp_path, monkeypatch):
    def run_and_read_maps():
        run_grid(patches, tmp_path, "custom-lite", image_size=32, epochs=1)
        return read_table_rows(tmp_path, "activation_maps")

    first = run_and_read_maps()
    assert {Image.open(io.BytesIO(row["jpeg"])).format for row in first} == {"JPEG"}
    (tmp_path / "activation_maps.arrow").write_bytes(b"")
    assert run_and_read_maps() == first
    monkeypatch.delattr("trainables.inference.trained_model.TrainedModel.load_from")
    assert run_and_read_maps() == first


def test_predict_explain_replaces_only_its_own_files(patches, tmp_path):
    run = run_grid(patches, tmp_path / "run", "custom-lite", image_size=32, epochs=1).run
    (corrupt_file := tmp_path / "torn.png").write_bytes(b"no image")
    files = [corrupt_file, patches.directory / "red/0.png"]
    arguments = ["predict", run, *files, "--explain", tmp_path / "maps"]

    def run_predict(*extra_arguments):
        result = CliRunner().invoke(
            app, [*map(str, arguments), *extra_arguments], catch_exceptions=False
        )
        return [row["map"] for row in csv.DictReader(result.stdout.splitlines())]

    maps = run_predict()
    (map_image,) = (tmp_path / "maps").iterdir()
    assert maps == run_predict() == ["", str(map_image)]
    map_image.write_bytes(b"the user's own")
    with pytest.raises(sweeps.SweepError, match="another --explain, or add --force"):
        run_predict()
    assert run_predict("--force") == maps
    with pytest.raises(sweeps.SweepError, match="is inside"):
        sweeps.predict(run, patches.directory, explain=patches.directory / "maps")


def test_activation_maps_are_skipped_for_a_network_without_spatial_layers(patches, tmp_path):
    run = run_grid(patches, tmp_path / "run", f"{NETWORKS_FILE}:tiny", image_size=32, epochs=1).run
    assert [row["jpeg"] for row in read_table_rows(run, "activation_maps")] == [None]
    with pytest.raises(ValueError, match="has no layer with the image's layout"):
        sweeps.predict(run, patches.directory, explain=tmp_path / "maps")
