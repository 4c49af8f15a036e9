"""How CPU time and memory grow with the rows of a table or a Parquet file.

    python -m benchmarks.table_scale CACHE [--images 7000 70000]

The inputs are synthetic: 16 px of noise each, written to CACHE once. With such small images, the
cost of reading the source is measurable. Every result comes from a fresh process.
"""

import argparse
import io
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def generate_sources(directory: Path, image_count: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image

    rng = np.random.RandomState(0)
    lines, files = ["image_id,dx,age,lesion_id"], []
    for row in range(image_count):
        buffer = io.BytesIO()
        Image.fromarray(rng.randint(0, 256, (16, 16, 3), np.uint8)).save(buffer, "PNG")
        path = directory / "table" / f"images_part_{1 + row % 2}" / f"photo_{row:07}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(buffer.getvalue())
        files.append({"bytes": buffer.getvalue(), "path": path.name})
        lines.append(f"{path.stem},kind{row % 7},{row % 80},lesion{row // 2}")
    (directory / "table" / "metadata.csv").write_text("\n".join(lines))
    table = pa.table({"image": files, "label": [row % 7 for row in range(image_count)]})
    pq.write_table(table, directory / "parquet.parquet")


def measure_step(source: Path, step: str) -> dict[str, float]:
    """Runs in the fresh process."""
    import datasets_bd.preparation.pipeline
    from datasets_bd.preparation.source_listing import list_images
    from datasets_bd.sources.reader import open_reader
    from datasets_bd.store.records import DatasetOrigin

    start = time.process_time()
    if step == "label":
        with open_reader() as reader:
            image_count = len(list_images(reader, "noise", DatasetOrigin((str(source),))).items)
    else:
        image_count = len(datasets_bd.add("noise", [source], image_size=16).labels)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    scale = 1 if sys.platform == "darwin" else 1024
    return {"images": image_count, "cpu": time.process_time() - start, "peak": peak * scale}


def run_in_subprocess(directory: Path, *arguments: str) -> bytes:
    with TemporaryDirectory(dir=directory.parent) as home:
        command = [sys.executable, "-m", __spec__.name, str(directory), *arguments]
        return subprocess.check_output(command, env=os.environ | {"BDSWEEP_HOME": home})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[7000, 70000])
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child == "draw":
        generate_sources(options.cache, options.images[0])
    elif options.child:
        print(json.dumps(measure_step(options.cache, options.child)))
    else:
        options.cache.mkdir(parents=True, exist_ok=True)
        for image_count in options.images:
            directory = options.cache.absolute() / f"noise-{image_count}"
            if not (directory / "parquet.parquet").exists():
                run_in_subprocess(directory, "--child=draw", f"--images={image_count}")
            for source in (directory / "table", directory / "parquet.parquet"):
                for step in ("label", "add"):
                    result = json.loads(run_in_subprocess(source, f"--child={step}"))
                    print(
                        f"{source.stem}, {step}: {result['images']} images, "
                        f"CPU {result['cpu']:.1f} s, peak memory {result['peak'] / 1e9:.2f} GB",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
