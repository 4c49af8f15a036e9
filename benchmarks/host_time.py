"""The 5×5 grid with the training step and the forward pass replaced by no-ops.

    python -m benchmarks.host_time [--release CHECKOUT] [--scale 1] [--rounds 2]

What remains is the host's time, which no GPU shortens. The images are synthetic and the weights
random. The preparation of the datasets is timed apart, as a dry run with an empty BDSWEEP_HOME.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.processes import create_temporary_directory, list_checkouts, run_python_module
from benchmarks.sizes import SIZES
from benchmarks.synthetic_study import STUDY_MODELS, generate_datasets, write_sweep

NO_OP_DIRECTORY = Path(__file__).with_name("no_op")


def time_commands(sweep: Path, checkout: Path) -> dict[str, float]:
    with create_temporary_directory() as home:
        command = ["sweeps", "grid", "--sweep", sweep, "--gpus", 0, "--out", home / "run"]
        options = {"home": home, "checkout": checkout, "site": NO_OP_DIRECTORY}
        return {
            "preparation": run_python_module(*command, "--dry-run", **options).seconds,
            "the rest": run_python_module(*command, **options).seconds,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="a checkout to compare with")
    parser.add_argument("--scale", type=float, default=1, help="of the numbers of images")
    parser.add_argument("--rounds", type=int, default=2)
    options, timings = parser.parse_args(), defaultdict(list)
    with create_temporary_directory() as work_directory:
        datasets = generate_datasets(work_directory, SIZES, options.scale)
        sweep = write_sweep(work_directory, datasets, STUDY_MODELS)
        for _ in range(options.rounds):
            for version, checkout in list_checkouts(options.release).items():
                for command, seconds in time_commands(sweep, checkout).items():
                    timings[version, command].append(seconds)
    print(f"NO-OP training on synthetic images, scale {options.scale}")
    for (version, command), rounds in timings.items():
        all_rounds = ", ".join(f"{seconds:.0f}" for seconds in rounds)
        print(f"{version:8} {command:12} {median(rounds):4.0f} s ({all_rounds})")


if __name__ == "__main__":
    main()
