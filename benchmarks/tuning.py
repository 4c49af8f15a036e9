"""`bdsweep tune` beside plain Optuna driving the plain script, which prunes nothing.

    python -m benchmarks.tuning SOURCE... [--trials 20] [--image-size 32] [--searches 3]
                                [--release CHECKOUT]

Both start with the paper's configuration. A search is judged by its winner's test accuracy when the
plain script trains it on fresh seeds, since a best validation score is mostly luck. bdsweep's time
includes what the baseline does not do: testing its winner and the default, and the report.
"""

import argparse
import json
import tomllib
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from scipy.stats import ttest_rel

from benchmarks.photo_sets import sample_dataset
from benchmarks.plain import BaselineConfig, train_model
from benchmarks.processes import create_temporary_directory, list_checkouts, run_python_module

FRESH_SEEDS = (2000, 2001, 2002)
PLAIN = "plain Optuna"


def score_on_fresh_seeds(config: BaselineConfig, winner: dict) -> float:
    settings = {key: winner[key] for key in ("width", "dropout")}
    return fmean(train_model(config, "custom", seed, **settings)["test"] for seed in FRESH_SEEDS)


def run_tune(images: Path, seed: int, options: argparse.Namespace, checkout: Path) -> tuple:
    """Return the winner's settings and the command's seconds."""
    with create_temporary_directory() as work_directory:
        sweep, run = work_directory / "search.toml", work_directory / "run"
        sweep.write_text(f"[search]\nseed = {seed}")
        arguments = ["--dataset", images, "--sweep", sweep, "--out", run]
        arguments += ["--trials", options.trials, "--image-size", options.image_size]
        measurement = run_python_module(
            "sweeps", "tune", "custom", *arguments, home=work_directory / "home", checkout=checkout
        )
        return tomllib.loads((run / "winner.toml").read_text())["models"][0], measurement.seconds


def compare_searches(images: Path, seed: int, options: argparse.Namespace) -> dict[str, tuple]:
    """Return each method's accuracy on fresh seeds and its seconds."""
    checkouts = list_checkouts(options.release).items()
    results = {name: run_tune(images, seed, options, checkout) for name, checkout in checkouts}
    plain = run_python_module(
        "benchmarks.plain_optuna", images, seed, options.trials, options.image_size
    )
    results[PLAIN] = json.loads(plain.output), plain.seconds
    config = BaselineConfig(images, image_size=options.image_size)
    return {
        name: (score_on_fresh_seeds(config, winner), seconds)
        for name, (winner, seconds) in results.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--searches", type=int, default=3)
    parser.add_argument("--release", type=Path, help="a checkout to compare with")
    options, accuracies, times = parser.parse_args(), defaultdict(list), defaultdict(list)
    for source in options.sources:
        with create_temporary_directory() as work_directory:
            images = sample_dataset(source, work_directory / "photos")
            for seed in range(options.searches):
                for name, (accuracy, seconds) in compare_searches(images, seed, options).items():
                    accuracies[name].append(accuracy)
                    times[name].append(seconds)
                    label = f"{source.stem} seed {seed}, {name}"
                    print(f"{label:32} test {accuracy:.1%}, {seconds:.0f} s", flush=True)
    for name in list_checkouts(options.release):
        points = 100 * (fmean(accuracies[name]) - fmean(accuracies[PLAIN]))
        print(f"{name}: {sum(times[PLAIN]) / sum(times[name]):.1f}×, {points:+.1f} points")
        if len(times[name]) > 1:
            low, high = ttest_rel(accuracies[name], accuracies[PLAIN]).confidence_interval()
            print(f"  95% interval of the difference: {100 * low:+.1f} to {100 * high:+.1f}")


if __name__ == "__main__":
    main()
