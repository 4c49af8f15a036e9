"""Compare each exported format, in its own runtime, with PyTorch on real images.

    python -m benchmarks.exports RUN IMAGES [--count N] [--format NAME ...]

IMAGES is a directory. One image in ten is also made transparent, and one in forty is enlarged to 12
megapixels. The file with `--resize` is run by the example of docs/models.md.
"""

import argparse
import random
import re
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import datasets_bd
import sweeps
from benchmarks.processes import create_temporary_directory

FORMATS = {
    "directory": ("model", {}),
    "onnx": ("model.onnx", {}),
    "onnx-resize": ("model.onnx", {"resize": True}),
    "onnx-float16": ("model.onnx", {"float16": True}),
    "onnx-int8": ("model.onnx", {"quantize": True}),
    "executorch": ("model.pte", {}),
    "executorch-float16": ("model.pte", {"float16": True}),
}


def write_variants(files: list[Path], directory: Path) -> Iterator[Path]:
    for index, file in enumerate(files[::10]):
        image = Image.open(file).convert("RGB")
        if index % 4 == 0:
            image.resize((4000, 3000)).save(path := directory / f"{index}.jpg", quality=92)
            yield path
        image.putalpha(Image.radial_gradient("L").resize(image.size).point(lambda v: 300 - v))
        image.save(path := directory / f"{index}.png")
        yield path


def iter_outputs(name: str, path: Path, files: list[Path], run: str) -> Iterator[tuple]:
    """Yield each file's probabilities, decision and `unknown`."""
    if name == "onnx-resize":
        manual = (Path(__file__).parents[1] / "docs/models.md").read_text()
        (example,) = re.findall(r"```python\n(import json.*?)```", manual, re.S)
        with chdir(path.parent):
            for file in files:
                code = example.replace("photo.jpg", str(file)).replace("print(", "(")
                exec(code, variables := {})
                yield tuple(variables[key][0] for key in ("probabilities", "decision", "unknown"))
    elif path.suffix == ".pte":
        from executorch.runtime import Runtime

        module = sweeps.load_model(run)
        method = Runtime.get().load_program(path).load_method("forward")
        for file in files:
            pixels = datasets_bd.decode(file.read_bytes(), module.image_size, fit=module.fit)
            images = torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous() / 255
            probabilities, decision, _, unknown, *_ = method.execute([images])
            yield probabilities[0].tolist(), int(decision), bool(unknown)
    else:
        stream = sweeps.predict(path, files, view=sweeps.View())
        for row in stream:
            yield row.probabilities, stream.classes.index(row.predicted), row.unknown


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("run")
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=160)
    parser.add_argument("--format", action="append", choices=FORMATS, dest="formats")
    options = parser.parse_args()
    files = sorted(options.images.resolve().rglob("*.jpg"))
    files = random.Random(0).sample(files, min(options.count, len(files)))
    with create_temporary_directory() as directory:
        files += list(write_variants(files, directory))
        expected = list(iter_outputs("run", Path(options.run), files, options.run))
        print(f"{len(files)} images, of which {sum(row[2] for row in expected)} are unknown")
        print("| Format | Size | Changed decisions | Changed `unknown` | Probability difference |")
        for name in options.formats or FORMATS:
            filename, export_options = FORMATS[name]
            sweeps.export(
                options.run, path := directory / filename, view=sweeps.View(), **export_options
            )
            size = sum(
                file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])
            )
            actual = list(iter_outputs(name, path, files, options.run))
            probabilities, decisions, unknown = (
                np.subtract([a[i] for a in actual], [e[i] for e in expected], dtype=float)
                for i in range(3)
            )
            print(
                f"| {name} | {size / 1e6:.1f} MB | {np.count_nonzero(decisions)} "
                f"| {np.count_nonzero(unknown)} | {np.abs(probabilities).max():.1g} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
