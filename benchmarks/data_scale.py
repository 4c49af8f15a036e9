"""How time and memory grow with the number of images, and the cost of the unchanged check.

    python -m benchmarks.data_scale CACHE [--images 7000 70000] [--draw-only]

The inputs are synthetic: drawn grains on black at 640×480, each with one augmented copy under an
unrelated name. They are written to CACHE once. Each size is prepared in a fresh process, into a
temporary directory inside CACHE that needs 200 kB an image at 224 px.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets_bd


def generate_images(directory: Path, image_count: int) -> None:
    import cv2
    import numpy as np

    from datasets_bd.builtin.synthetic import drawings
    from datasets_bd.system.parallel import parallel_map

    def draw_pairs(first_pair: int) -> None:
        rng = np.random.RandomState(first_pair)
        for pair in range(first_pair, min(first_pair + 100, image_count // 2)):
            grain = drawings.draw_grain(rng, pair % 4)
            for variant, image in enumerate((grain, drawings.augment_image(rng, grain))):
                path = directory / f"variety{pair % 4}" / f"{2 * pair + variant}.jpg"
                cv2.imwrite(str(path), cv2.resize(np.asarray(image)[..., ::-1], (640, 480)))

    if not (directory / ".complete").exists():
        for variety in range(4):
            (directory / f"variety{variety}").mkdir(parents=True, exist_ok=True)
        list(parallel_map(draw_pairs, range(0, image_count // 2, 100)))
        (directory / ".complete").touch()


def prepare_dataset(directory: Path, image_size: int) -> dict[str, float]:
    """Runs in the fresh process."""
    start = time.perf_counter()
    dataset = datasets_bd.add("grains", [directory], image_size=image_size)
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    pairs = [int(Path(path).stem) // 2 for path in dataset.manifest.table["path"].to_pylist()]
    members = Counter(zip(dataset.manifest.get_int_column("group").tolist(), pairs, strict=True))
    return {
        "seconds": seconds,
        "cpu": usage.ru_utime + usage.ru_stime,
        "peak": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        "grouped": sum(size == 2 for size in members.values()) / len(set(pairs)),
        "wrong_merges": len(members) - len({group for group, _ in members}),
    }


def measure_preparation(directory: Path, image_size: int) -> dict[str, float]:
    with TemporaryDirectory(dir=directory.parent) as home:
        environment = os.environ | {"BDSWEEP_HOME": home}
        command = [sys.executable, "-m", __spec__.name, str(directory), "--child"]
        command.append(f"--image-size={image_size}")
        result: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
        start = time.perf_counter()
        reopen = "import datasets_bd; datasets_bd.open_dataset('grains')"
        subprocess.run([sys.executable, "-c", reopen], env=environment, check=True)
        return result | {"check": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[7000, 70000])
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--draw-only", action="store_true")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(prepare_dataset(options.cache, options.image_size)))
        return

    baseline = None
    for image_count in options.images:
        directory = options.cache / f"grains-{image_count}"
        generate_images(directory, image_count)
        if options.draw_only:
            continue
        result = measure_preparation(directory, options.image_size)
        baseline = baseline or result
        print(
            f"{image_count} images: {result['seconds']:.1f} s "
            f"({result['seconds'] / baseline['seconds']:.1f}×), "
            f"CPU {result['cpu']:.1f} s ({result['cpu'] / baseline['cpu']:.1f}×), "
            f"peak memory {result['peak'] / 1e9:.2f} GB, "
            f"unchanged check {result['check']:.2f} s with start-up, "
            f"{result['grouped']:.1%} of pairs grouped, {result['wrong_merges']} wrong merges",
            flush=True,
        )


if __name__ == "__main__":
    main()
