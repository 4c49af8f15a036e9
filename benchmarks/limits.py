"""Whether the limits of `best` hold for the exported file, as ONNX Runtime runs it.

    python -m benchmarks.limits SOURCE [--minutes 1] [--parameters N...] [--latency MS...]

Each limit gets a run of its own. They share one BDSWEEP_HOME, so later ones find features cached.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import onnx

from analysis import load
from benchmarks.processes import create_temporary_directory, run_python_module
from trainables.export import quantization


def measure_file(file: Path) -> tuple[int, float]:
    """Return the file's parameter count, and its latency in milliseconds for one image."""
    graph = onnx.load_from_string(data := file.read_bytes()).graph
    parameter_count = sum(math.prod(tensor.dims) for tensor in graph.initializer)
    (images,) = graph.input
    shape = [dim.dim_value for dim in images.type.tensor_type.shape.dim[1:]]
    input_batch = {images.name: np.random.default_rng(0).random((1, *shape), np.float32)}
    return parameter_count, quantization.measure_onnx_latencies([data], input_batch)[0]


def main(options: argparse.Namespace) -> None:
    limits = [("--max-parameters", n) for n in options.parameters]
    limits += [("--max-latency", ms) for ms in options.latency]
    best = ["sweeps", "best", "--dataset", options.source, "--minutes", options.minutes]
    with create_temporary_directory() as home:
        for option, limit in limits:
            with create_temporary_directory() as work_directory:
                run_python_module(*best, option, limit, "--out", work_directory / "run", home=home)
                run_python_module(
                    "sweeps",
                    "export",
                    work_directory / "run",
                    "--out",
                    work_directory / "best.onnx",
                    home=home,
                )
                winner = load(work_directory / "run").recommendation().winner
                parameter_count, latency = measure_file(work_directory / "best.onnx")
            print(
                f"{option} {limit}: {winner.name}, with {winner.row['parameters']:,} parameters "
                f"and {winner.row['latency_ms']:.1f} ms; the file has {parameter_count:,} and "
                f"takes {latency:.1f} ms",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--parameters", type=int, nargs="*", default=[])
    parser.add_argument("--latency", type=float, nargs="*", default=[])
    main(parser.parse_args())
