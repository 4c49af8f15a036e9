"""Replay searches with other samplers and pruners on the full curves of a grid of custom CNNs.

    bdsweep grid --sweep benchmarks/pruning.toml --dataset SOURCE... --out RUN
    python -m benchmarks.pruning RUN... [--replays 250] [--strategy NAME]...

A replay searches on one seed's curves, where each suggestion is rounded to the nearest grid point.
Another seed is reserved for retraining. The winner is judged by its test accuracy on the remaining
seeds, and is compared with the winner of plain Optuna in the same replay.
"""

import argparse
import math
import random
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from statistics import fmean

import optuna
from optuna.distributions import FloatDistribution
from optuna.pruners import BasePruner, HyperbandPruner, MedianPruner, NopPruner, PercentilePruner
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import TrialState
from scipy.stats import ttest_1samp

from analysis.ranking.rule import parse_settings
from analysis.store.directory import Directory
from analysis.store.tables import read_table
from sweeps.policies.search.space import SearchSpace
from sweeps.policies.search.study import create_sampler, make_pruner

TRIAL_COUNT, EPOCHS = 20, 10
BASELINE = {"width": 1, "dropout": 0.5}

type Point = tuple[float, float]
"""A width and a dropout."""


@dataclass(frozen=True)
class Curve:
    best_scores: list[float]
    """The best validation accuracy up to each epoch."""
    test_accuracy: float


type Curves = dict[Point, dict[int, Curve]]
"""By grid point and seed."""


def create_default_pruner() -> BasePruner:
    return make_pruner(EPOCHS)


@dataclass(frozen=True)
class Strategy:
    create_pruner: Callable[[], BasePruner] = create_default_pruner
    create_sampler: Callable[[SearchSpace, int, int], BaseSampler] = create_sampler
    """Receives the space, the search's seed and the trial's number."""
    retrained_count: int = 0
    """How many of the best trials are trained on a second seed before the winner is named."""


def seed_each_trial(
    sampler_type: Callable[..., BaseSampler], **options: int
) -> Callable[[SearchSpace, int, int], BaseSampler]:
    return lambda _, seed, number: sampler_type(seed=TRIAL_COUNT * seed + number, **options)


REFERENCE = Strategy(NopPruner, seed_each_trial(TPESampler))
MEDIAN = partial(MedianPruner, 2, 2)
STRATEGIES = {
    "default": Strategy(),
    "no pruning": Strategy(NopPruner),
    "default, 3 retrained": Strategy(retrained_count=3),
    "median": Strategy(MEDIAN),
    "median after 5 trials": Strategy(partial(MedianPruner, 5, 2)),
    "median from epoch 4": Strategy(partial(MedianPruner, 2, 4)),
    "best quarter": Strategy(partial(PercentilePruner, 25, 2, 2)),
    "Hyperband": Strategy(partial(HyperbandPruner, 1, EPOCHS)),
    "median, random sampler": Strategy(MEDIAN, seed_each_trial(RandomSampler)),
    "median, TPE sampler": Strategy(MEDIAN, seed_each_trial(TPESampler)),
    "median, GP sampler": Strategy(MEDIAN, seed_each_trial(GPSampler, n_startup_trials=4)),
}


def read_curves(address: str) -> dict[str, Curves]:
    run, scores = Directory.from_address(address), defaultdict(list)
    for row in read_table(run, "epochs").sort_by("epoch").to_pylist():
        scores[row["cell"]].append(row["val_accuracy"])
    datasets = defaultdict(lambda: defaultdict(dict))
    for row in read_table(run, "results").to_pylist():
        settings = parse_settings(row)
        curve = Curve(list(accumulate(scores[row["cell"]], max)), row["test_accuracy"])
        datasets[row["dataset"]][settings["width"], settings["dropout"]][row["seed"]] = curve
    return datasets


def replay_search(strategy: Strategy, curves: Curves, seed: int) -> tuple[float, float]:
    """Return the winner's test accuracy on fresh seeds, and the number of epochs trained."""
    seeds = sorted(set.intersection(*map(set, curves.values())))
    search_seed, second_seed, *fresh_seeds = random.Random(seed).sample(seeds, len(seeds))
    widths, dropouts = zip(*curves, strict=True)
    space = {
        "width": FloatDistribution(min(widths), max(widths), log=True),
        "dropout": FloatDistribution(min(dropouts), max(dropouts)),
    }
    # Hyperband assigns its brackets by a hash of the study's name.
    study = optuna.create_study(
        direction="maximize", pruner=strategy.create_pruner(), study_name=str(seed)
    )
    study.enqueue_trial(BASELINE)
    scores, epoch_count = {}, 0
    for number in range(TRIAL_COUNT):
        study.sampler = strategy.create_sampler(space, seed, number)
        trial = study.ask(space)
        point = (
            min(widths, key=lambda width: abs(math.log(width / trial.params["width"]))),
            min(dropouts, key=lambda dropout: abs(dropout - trial.params["dropout"])),
        )
        for epoch, score in enumerate(curves[point][search_seed].best_scores, 1):
            epoch_count += 1
            trial.report(score, epoch)
            if epoch < EPOCHS and trial.should_prune() and number:
                study.tell(trial, state=TrialState.PRUNED)
                break
        else:
            study.tell(trial, score)
            scores[point] = score
    ranked = sorted(scores, key=lambda point: (-scores[point], point[0]))  # the smaller wins a tie
    winner = max(
        finalists := ranked[: strategy.retrained_count],
        key=lambda point: scores[point] + curves[point][second_seed].best_scores[-1],
        default=ranked[0],
    )
    accuracy = fmean(curves[winner][fresh_seed].test_accuracy for fresh_seed in fresh_seeds)
    return accuracy, epoch_count + EPOCHS * len(finalists)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--replays", type=int, default=250, help="on each dataset")
    parser.add_argument("--strategy", action="append", choices=STRATEGIES)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    datasets = {name: curves for run in options.runs for name, curves in read_curves(run).items()}
    replays = [(name, seed) for name in datasets for seed in range(options.replays)]
    reference = [replay_search(REFERENCE, datasets[name], seed)[0] for name, seed in replays]
    print(f"{'points against plain':24}", *(f"{name:>12}" for name in datasets))
    for strategy in options.strategy or STRATEGIES:
        results = [replay_search(STRATEGIES[strategy], datasets[n], seed) for n, seed in replays]
        accuracies, epoch_counts = zip(*results, strict=True)
        points = [100 * (a - b) for a, b in zip(accuracies, reference, strict=True)]
        starts = range(0, len(points), options.replays)
        low, high = ttest_1samp(points, 0).confidence_interval()
        print(
            f"{strategy:24}",
            *(f"{fmean(points[start : start + options.replays]):+12.1f}" for start in starts),
            f"  mean {fmean(points):+.1f} [{low:+.1f}, {high:+.1f}],",
            f"{fmean(epoch_counts) / (TRIAL_COUNT * EPOCHS):.0%} of the epochs",
            flush=True,
        )


if __name__ == "__main__":
    main()
