"""Simulate the sample size estimates. ``pytest -s`` prints the rates in docs/statistics.md."""

from dataclasses import replace

import numpy as np
import pytest

from analysis.results.pooling import PooledPredictions
from analysis.selection.sample_size import estimate_sample_size
from analysis.statistics.intervals import ALPHA
from tests.analysis.report_helpers import read_answer_text
from tests.analysis.statistics.test_intervals import Simulation

TRIALS = 200


def sample_model_pair(simulation, gap, rng):
    truth, predicted, groups = simulation.sample_predictions(rng, gap=gap)
    return [PooledPredictions(truth, groups, model_predictions) for model_predictions in predicted]


def is_gap_detected(simulation, estimate, gap, rng):
    scaled = replace(
        simulation,
        groups=round(simulation.groups * estimate.image_factor),
        seeds=estimate.seed_count,
    )
    a, b = sample_model_pair(scaled, gap, rng)
    difference = a.compute_difference(b, "val", "accuracy")
    return difference.p_value < ALPHA and difference.estimate > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("simulation", "gap", "limit"),
    [
        (Simulation(100, 1, 0.85), 0.05, "images"),
        (Simulation(40, 5, 0.85), 0.05, "images"),
        (Simulation(100, 1, 0.85, seeds=3), 0.04, "either"),
        (Simulation(1500, 1, 0.85, seeds=3, seed_noise=0.15), 0.05, "seeds"),
        (Simulation(150, 1, 0.85, seeds=5, seed_noise=0.15), 0.05, "seeds"),
    ],
    ids=repr,
)
def test_estimate_sample_size_gives_about_80_percent_power(simulation, gap, limit):
    rng, with_true_gap, with_observed_gap, seeds = np.random.default_rng(0), [], [], []
    while len(with_true_gap) < TRIALS:
        a, b = sample_model_pair(simulation, gap, rng)
        if a.compute_difference(b, "val", "accuracy").p_value < ALPHA:
            continue
        if estimate := estimate_sample_size(a, b, "accuracy", effect_size=gap):
            with_true_gap.append(is_gap_detected(simulation, estimate, gap, rng))
            seeds.append(estimate.seed_count > simulation.seeds)
        if estimate := estimate_sample_size(a, b, "accuracy"):
            with_observed_gap.append(is_gap_detected(simulation, estimate, gap, rng))
    print(
        f"\n{simulation}, {gap}: {np.mean(with_true_gap):.0%}, by the gap seen "
        f"{np.mean(with_observed_gap):.0%}",
        end=" ",
    )
    print(f"more seeds advised {np.mean(seeds):.0%}")
    assert 0.65 <= np.mean(with_true_gap) <= 0.92
    assert np.mean(with_observed_gap) >= 0.55
    assert limit == "either" or (np.mean(seeds) > 0.5) == (limit == "seeds")


def make_predictions(partition, rows):
    truth = partition.truth[partition.get_indices("val")].copy()
    truth[rows] = (truth[rows] + 1) % 3
    return {"val": truth, "test": 0.9}


@pytest.mark.parametrize(
    ("errors", "regime", "expected"),
    [
        ((range(6), range(3, 13)), "frozen", "--model a:frozen --model b:frozen --folds 5"),
        ((range(6), range(3, 13)), "frozen", "With one seed"),
        ((range(6), range(6, 14)), "probe", "more labelled images"),
        ((range(6), range(6, 12)), "probe", "a large gap is still possible"),
    ],
)
def test_answer_describes_how_to_resolve_a_tie(run, tmp_path, errors, regime, expected):
    (partition,) = run.add_dataset()
    for model, rows in zip("ab", errors, strict=True):
        run.add_cell(partition, f"{model}:{regime}", make_predictions(partition, rows))
    text = read_answer_text(run, tmp_path)
    assert expected in text
    assert ("With one seed" in text) == (regime == "frozen")


@pytest.mark.parametrize(
    ("image_count", "errors", "expected"),
    [
        (50, ([], []), "The gap on 10 validation images is +0.0 [−16.0, +16.0] points, so a large"),
        (50, ([0, 1], [2, 3]), "held-out images; validation has 10. Add about"),
        (50, ([0], [1, 2]), "held-out images; validation has 10. Add about"),
        (9000, (range(6), range(6, 12)), "too small to settle"),
    ],
)
def test_answer_calls_a_gap_too_small_only_if_its_interval_is_narrow(
    run, tmp_path, image_count, errors, expected
):
    (partition,) = run.add_dataset(classes=2, images=image_count)
    truth = partition.truth[partition.get_indices("val")]
    for model, rows in zip("ab", errors, strict=True):
        predicted = truth ^ np.isin(np.arange(len(truth)), rows)
        run.add_cell(partition, f"{model}:probe", {"val": predicted, "test": 0.9})
    text = read_answer_text(run, tmp_path)
    assert expected in text
    assert ("too small" in text) == ("--folds 5" not in text) == (image_count == 9000)


def test_estimate_sample_size_assumes_the_disagreement_that_a_gap_implies():
    """The models agree on all 10 images. The larger experiment has errors only in one model."""
    rng, truth = np.random.default_rng(0), np.arange(10) % 2
    perfect = PooledPredictions(truth, np.arange(10), truth[None])
    estimate = estimate_sample_size(perfect, perfect, "accuracy", effect_size=0.05)
    groups = np.arange(round(10 * estimate.image_factor))
    a = PooledPredictions(groups % 2, groups, groups[None] % 2)
    p_values = [
        a.compute_difference(
            replace(a, predicted=a.predicted ^ (rng.random(len(groups)) < 0.05)), "val", "accuracy"
        ).p_value
        for _ in range(TRIALS)
    ]
    assert np.mean(np.array(p_values) < ALPHA) >= 0.8
    assert len(groups) < 300


def test_answer_attributes_a_tie_and_a_wide_interval_to_seed_variance(run, tmp_path):
    (partition,) = run.add_dataset(images=9000)
    for seed, (a, b) in enumerate([(0.92, 0.84), (0.86, 0.78)]):
        run.add_cell(partition, "a:finetune", a, seed)
        run.add_cell(partition, "b:finetune", b, seed)
    text = read_answer_text(run, tmp_path)
    assert "Seeds limit" in text
    assert "--model a:finetune --model b:finetune --seeds " in text
    assert "The interval of a:finetune is wide because its 2 seeds score" in text
