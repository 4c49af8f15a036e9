import numpy as np
import pytest
from PIL import Image

import sweeps
from tests.drawing import draw_image_directory, draw_pixels
from trainables.features.extractor import FeatureExtractor


@pytest.fixture(autouse=True)
def empty_home(monkeypatch, tmp_path):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
def test_commands_share_features_across_an_edit(tmp_path, monkeypatch):
    computed_counts, compute_chunks = [], FeatureExtractor._compute_chunks

    def count_images(self, images, views):
        computed_counts.append(len(views))
        return compute_chunks(self, images, views)

    monkeypatch.setattr(FeatureExtractor, "_compute_chunks", count_images)
    source, field = (
        draw_image_directory(tmp_path / "source"),
        draw_image_directory(tmp_path / "field", seed=1),
    )
    run, view, size = tmp_path / "run", sweeps.View(), {"image_size": 32}
    sweep = sweeps.load_sweep(datasets=[source], models=["resnet18:probe"], recipe=size)
    sweeps.grid(sweep, run, view=view)
    Image.fromarray(draw_pixels(np.array([1]), 48, 7)[0]).save(source / "train/green/new.png")
    sweeps.grid(sweep, run, view=view)
    sweeps.check_labels(source, tmp_path / "a.csv", model="resnet18", view=view, **size)
    sweeps.refit(run, view=view)
    assert computed_counts == [90, 1]
    for model in (None, "refit"):
        sweeps.evaluate(run, field, model=model, view=view)
    assert computed_counts == [90, 1, 90]
