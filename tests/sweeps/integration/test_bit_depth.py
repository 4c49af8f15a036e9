"""Images in 16-bit containers get the predictions of their 8-bit versions, or a clear error."""

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import datasets_bd
import sweeps
from sweeps.cli import app
from tests.drawing import draw_pixels
from tests.sweeps.synthetic_data import build_sweep

pytestmark = pytest.mark.usefixtures("without_ray")
LEVELS = draw_pixels(np.zeros(40, int), 16)[..., 0] // 4 + np.tile([70, 170], 20)[:, None, None]
CLASSES = ("dim", "light")


@pytest.fixture(autouse=True)
def skip_reports(monkeypatch):
    monkeypatch.setattr("analysis.report.write._render_report", lambda _: {"index.html": b""})


def write_images(directory, *bit_depths, levels=LEVELS):
    for index, image in enumerate(levels):
        bit_depth = bit_depths[index // 2 % len(bit_depths)]
        values = np.rint(image / 255 * (2**bit_depth - 1))
        path = directory / CLASSES[index % 2] / f"{index:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values.astype(np.uint8 if bit_depth == 8 else np.uint16)).save(path)
    return directory


def train_run(directory, bit_depth):
    levels = (
        draw_pixels(np.zeros(40, int), 16, seed=1)[..., 0] // 4 + LEVELS.min((1, 2))[:, None, None]
    )
    source = write_images(directory / "training", bit_depth, levels=levels)
    recipe = {"image_size": 32, "epochs": 8, "batch_size": 8, "precision": "float32"}
    return sweeps.grid(
        build_sweep(source, recipe=recipe), directory / "run", view=sweeps.View()
    ).run


def predict_probabilities(run, source, **options):
    return [row.probabilities for row in sweeps.predict(run, source, **options)]


@pytest.mark.parametrize(
    ("trained_depth", "source_depths"), [(8, [12]), (8, [16]), (12, [16]), (12, [8, 12, 16])]
)
def test_predict_matches_eight_bit_predictions(tmp_path, trained_depth, source_depths):
    run = train_run(tmp_path, trained_depth)
    reference = write_images(tmp_path / "reference", 8)
    source = write_images(tmp_path / "field", *source_depths)
    expected = predict_probabilities(run, reference)
    assert np.argmax(expected, 1).tolist() == [0] * 20 + [1] * 20
    assert predict_probabilities(run, source) == expected
    assert sweeps.evaluate(run, source, view=sweeps.View()).results[0]["accuracy"] == 1
    module = sweeps.load_model(run)
    for path in source.glob("*/*"):
        pixels = datasets_bd.decode(path.read_bytes(), 16, white=module.white)
        assert (pixels[..., 0] == LEVELS[int(path.stem)]).all()


def test_predict_is_independent_of_other_files_and_logs_the_depth(tmp_path, caplog):
    run, source = train_run(tmp_path, 8), write_images(tmp_path / "field", 8, 12, 16)
    expected = predict_probabilities(run, write_images(tmp_path / "reference", 8))
    assert predict_probabilities(run, source) == expected
    assert caplog.text.count("Inferred 12 bits") == 1
    alone = predict_probabilities(run, Image.open(source / "dim/02.png"))
    np.testing.assert_allclose(alone, expected[1:2], atol=1e-5)


@pytest.mark.parametrize(("trained_depth", "source_depth"), [(8, 10), (8, 14), (16, 12)])
def test_predict_rejects_ambiguous_depth_unless_bit_depth_is_given(
    tmp_path, trained_depth, source_depth
):
    run, source = train_run(tmp_path, trained_depth), write_images(tmp_path / "field", source_depth)
    for row in sweeps.predict(run, [source, Image.open(source / "dim/00.png")]):
        assert row.predicted is None
        assert "ambiguous bit depth" in row.error
    with pytest.raises(datasets_bd.DataError, match=r"\d\.png in field.*Give --bit-depth"):
        sweeps.evaluate(run, source, view=sweeps.View())
    expected = predict_probabilities(run, write_images(tmp_path / "reference", 8))
    assert predict_probabilities(run, source, bit_depth=source_depth) == expected


def test_bit_depth_option_reaches_both_commands_and_replaces_stored_scores(tmp_path):
    run, source = train_run(tmp_path, 8), write_images(tmp_path / "field", 10)
    for bit_depth, expected in [(16, 0.5), (10, 1)]:
        evaluated = sweeps.evaluate(run, source, view=sweeps.View(), bit_depth=bit_depth)
        assert evaluated.results[0]["accuracy"] == expected
    for command in ("predict", "evaluate"):
        result = CliRunner().invoke(app, [command, str(run), str(source), "--bit-depth", "10"])
        assert (result.exit_code, "ambiguous" in result.output) == (0, False)
