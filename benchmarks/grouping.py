"""Measure the accuracy and cost of content-based duplicate detection.

    python -m benchmarks.grouping PHOTOS [CASE...] [--sheets DIRECTORY]

PHOTOS holds rice.zip, fruit.zip, traffic.zip and roads/. File names are only the ground truth, and
are hidden from the grouping. The cost is CPU time for sketching, shortlisting and verifying.
"""

import argparse
import io
import time
from collections import Counter
from collections.abc import Iterator
from math import comb
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw

from datasets_bd.builtin.synthetic import drawings
from datasets_bd.builtin.synthetic.archives import encode_jpeg
from datasets_bd.duplicates import (
    SketchFile,
    compute_sketch,
    find_components,
    find_matching_pairs,
    limit_native_threads,
)
from datasets_bd.images.decoding import load_image
from datasets_bd.sources.reader import open_reader

TestImage = tuple[str, bytes, bool]
"""The source image's identity, the file, and whether it is derived."""


def read_named_images(source: Path) -> Iterator[TestImage]:
    with open_reader() as reader:
        for file in reader.list_files(source):
            if file.is_image():
                yield file.stem.split(".rf.")[0], file.read_bytes(), False


def add_augmented_duplicates(
    images: Iterator[TestImage], duplicate_count: int, derived: bool
) -> Iterator[TestImage]:
    rng = np.random.RandomState(0)
    for identity, data, _ in images:
        yield identity, data, False
        for _ in range(duplicate_count):
            yield identity, encode_jpeg(drawings.augment_image(rng, load_image(data))), derived


def generate_grains(count: int, markings: float = 1) -> Iterator[TestImage]:
    """Drawn grains on black, with their markings at this fraction of the usual contrast."""
    rng = np.random.RandomState(1)
    for i in range(count):
        pixels = np.array(drawings.draw_grain(rng, i % 4, (640, 480)))
        inside = pixels[..., 0] > 60
        colour = pixels[inside].mean(axis=0)
        pixels[inside] = colour + markings * (pixels[inside] - colour)
        yield str(i), encode_jpeg(Image.fromarray(pixels)), False


def generate_grains_on_background(root: Path, count: int) -> Iterator[TestImage]:
    """Different grains, each covering about 3% of the same background image."""
    rng = np.random.RandomState(2)
    background = load_image(next(read_named_images(root / "roads"))[1])
    for i in range(count):
        grain, scene = drawings.draw_grain(rng, i % 4, (200, 150)), background.copy()
        scene.paste(grain, (100, 50), grain.convert("L").point(lambda v: 255 * (v > 40)))
        yield str(i), encode_jpeg(scene), False


def add_watermarks(images: Iterator[TestImage]) -> Iterator[TestImage]:
    for identity, data, _ in images:
        image = load_image(data)
        text = "SAMPLE 2048\nstock & co."
        ImageDraw.Draw(image).text((20, 80), text, "white", font_size=48, stroke_width=1)
        yield identity, encode_jpeg(image), False


CASES = {
    "rice": lambda root: read_named_images(root / "rice.zip"),
    "fruit": lambda root: add_augmented_duplicates(
        read_named_images(root / "fruit.zip"), 2, derived=False
    ),
    "traffic": lambda root: read_named_images(root / "traffic.zip"),
    "roads": lambda root: read_named_images(root / "roads"),
    "watermark": lambda root: add_watermarks(read_named_images(root / "roads")),
    "backdrop": lambda root: generate_grains_on_background(root, 100),
    "grains": lambda root: add_augmented_duplicates(generate_grains(500), 2, derived=True),
    "faint": lambda root: add_augmented_duplicates(
        generate_grains(250, markings=0.15), 2, derived=True
    ),
    "blank": lambda root: add_augmented_duplicates(
        generate_grains(250, markings=0), 2, derived=True
    ),
}


def measure_case(case: str, images: list[TestImage], sheets: Path | None) -> str:
    np.random.RandomState(0).shuffle(images)
    images.sort(key=lambda entry: entry[2])
    identities = [identity for identity, _, _ in images]
    original_count = sum(not derived for _, _, derived in images)
    with TemporaryDirectory() as temporary_directory, limit_native_threads():
        sketches, seconds = SketchFile(Path(temporary_directory) / "sketches"), 0.0
        for _, data, _ in images:
            image = load_image(data)
            start = time.process_time()
            sketches.append_sketch(compute_sketch(image))
            seconds += time.process_time() - start
        start = time.process_time()
        pairs = find_matching_pairs(sketches, list(range(len(images))), original_count, case, None)
        seconds += time.process_time() - start

    groups = find_components(pairs, original_count)
    true_pair_count = sum(comb(n, 2) for n in Counter(identities[:original_count]).values())
    grouped_pair_count = sum(
        comb(n, 2) for n in Counter(zip(groups, identities, strict=False)).values()
    )
    unexpected_matches = {
        tuple(sorted((identities[a], identities[b]))): (a, b)
        for a, b in pairs
        if identities[a] != identities[b]
    }
    largest = max(
        Counter(group for group, _ in set(zip(groups, identities, strict=False))).values()
    )
    line = f"{case}: {len(images)} images, {1000 * seconds / len(images):.1f} ms each; "
    if true_pair_count:
        line += (
            f"{grouped_pair_count} of {true_pair_count} true pairs grouped "
            f"({grouped_pair_count / true_pair_count:.1%}); "
        )
    if derived := len(images) - original_count:
        correct = {b for a, b in pairs if b >= original_count and identities[a] == identities[b]}
        wrong = {b for a, b in pairs if b >= original_count and identities[a] != identities[b]}
        line += f"{len(correct)} of {derived} duplicates traced, {len(wrong)} to a wrong original; "
    if sheets and unexpected_matches:
        draw_pairs(
            [(images[a][1], images[b][1]) for a, b in unexpected_matches.values()], sheets / case
        )
    return (
        line
        + f"{len(unexpected_matches)} other matches; at most {largest} source images in a group"
    )


def draw_pairs(pairs: list[tuple[bytes, bytes]], stem: Path) -> None:
    pairs = pairs[:48]
    sheet = Image.new("RGB", (4 * 420, -(-len(pairs) // 4) * 210), "white")
    for i, pair in enumerate(pairs):
        for column, data in enumerate(pair):
            corner = i % 4 * 420 + column * 202, i // 4 * 210
            sheet.paste(Image.open(io.BytesIO(data)).resize((200, 200)), corner)
    stem.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(stem.with_suffix(".png"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--sheets", type=Path, help="draw matches that the names do not explain")
    options = parser.parse_args()
    for case in options.cases or CASES:
        print(measure_case(case, list(CASES[case](options.photos)), options.sheets), flush=True)


if __name__ == "__main__":
    main()
