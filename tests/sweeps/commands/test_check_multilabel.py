"""`data check` and `data correct` on synthetic multi-label images with injected faults."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import datasets_bd
import sweeps
from datasets_bd.store.records import write_record
from sweeps import View
from tests.datasets_bd.files import (
    create_tagged_images,
    cycle_tags,
    encode_image,
    get_labels_by_path,
    write_files,
)

pytestmark = pytest.mark.slow

FAST_OPTIONS = {"model": "resnet18", "image_size": 64, "view": View()}
TRUE_TAGS = cycle_tags("green", "red", "green;red", "", count=100)
WRONG_TAGS = {"2.png": "red", "3.png": "green", "4.png": "red", "5.png": ""}


def create_coloured_image(tags, seed):
    """Noise that is brighter in each channel that `tags` names."""
    colour = [110 * (name in tags) for name in ("red", "green", "blue")]
    noise = np.random.default_rng(seed).normal(70, 25, (16, 16, 3)) + colour
    image = Image.fromarray(noise.clip(0, 255).astype(np.uint8))
    return encode_image(image.resize((64, 64), Image.Resampling.NEAREST))


def test_suggestions_restore_the_true_labels_and_votes_are_listed(tmp_path):
    files = create_tagged_images(TRUE_TAGS | WRONG_TAGS | {"8.png": "green;rare"})
    files |= {p: create_coloured_image(t, seed) for seed, (p, t) in enumerate(TRUE_TAGS.items())}
    source = write_files(tmp_path / "colours", files)
    record = datasets_bd.open_dataset(source, image_size=64).record
    write_record(replace(record, disagreements={"2.png": "red 2, green 1", "9.png": "red 3"}))

    review = sweeps.check_labels(source, tmp_path / "review.csv", **FAST_OPTIONS)
    issues = {i.path: (i.format_reason(), i.suggested) for i in review.doubts}
    assert issues == {
        "2.png": ("likely missing label (votes: red 2, green 1)", "green;red"),
        "3.png": ("likely wrong label", "(none)"),
        "4.png": ("likely wrong label", "green"),
        "5.png": ("likely missing label", "red"),
        "9.png": ("annotators disagree (votes: red 3)", ""),
    }
    assert review.notes == ["Too few distinct images to check: rare."]

    text = review.csv.read_text(encoding="utf-8-sig")
    (tmp_path / "saved.csv").write_text(text.replace(",,model-", ",relabel,model-"))
    assert sweeps.correct_labels(source, tmp_path / "saved.csv", view=View()).relabelled == 4
    labels = get_labels_by_path(datasets_bd.open_dataset(source))
    assert labels == TRUE_TAGS | {"8.png": "green;rare"}
    second_review = sweeps.check_labels(source, tmp_path / "again.csv", **FAST_OPTIONS)
    assert not {issue.path for issue in second_review.doubts} & WRONG_TAGS.keys()
