import numpy as np
from PIL import Image, ImageOps

from datasets_bd.duplicates import SketchFile, compute_sketch
from datasets_bd.duplicates.candidates import find_candidates


def test_first_row_omits_only_the_pairs_of_originals(tmp_path):
    rng, sketches = np.random.default_rng(0), SketchFile(tmp_path / "sketches")
    images = [
        Image.fromarray(rng.integers(0, 256, (24, 24), np.uint8)).resize((160, 160))
        for _ in range(12)
    ]
    for image in [*images, *map(ImageOps.mirror, images)]:
        sketches.append_sketch(compute_sketch(image))
    rows = list(range(24))
    candidates = find_candidates(sketches, rows, 16, "", None)
    assert all(row - 12 in candidates[row] for row in range(12, 24))
    assert find_candidates(sketches, rows, 16, "", None, first_row=16) == {
        row: candidates[row] for row in range(16, 24)
    }
