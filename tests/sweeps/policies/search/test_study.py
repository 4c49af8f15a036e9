"""`SearchStudy` avoids each defect of Tune's Optuna adapter. No test trains."""

import math
from dataclasses import replace

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from analysis.store.directory import Directory
from sweeps import SweepError
from sweeps.config.sweep import SearchConfig
from sweeps.planning.costs import measure_cell_footprint
from sweeps.policies.search.space import limit_width_range, make_space
from sweeps.policies.search.study import SearchStudy
from tests.sweeps.helpers import build_plan
from trainables import models
from trainables.specs.result import EpochScores


@pytest.fixture
def make_baseline(synthetic_source):
    def build_cell(spec="custom", **recipe):
        return build_plan(
            datasets=[synthetic_source], models=[spec], recipe={"image_size": 32} | recipe
        ).cells[0]

    return build_cell


@pytest.fixture
def open_study(make_baseline, tmp_path):
    def create_study(base=None, **settings):
        return SearchStudy(
            Directory.from_address(tmp_path),
            "tints",
            base or make_baseline(),
            SearchConfig(**settings),
            1,
        )

    return create_study


def run_trial(study, curve, parameters=1):
    trial = study.ask()
    for epoch in range(1, len(curve) + 1):
        study.report_score(trial, [EpochScores(0, 0, 0, 0, 0, score) for score in curve[:epoch]])
        if trial.number and epoch < len(curve) and study.should_prune(trial):
            study.tell(trial, TrialState.PRUNED, {"parameters": parameters})
            return epoch
    study.tell(trial, TrialState.COMPLETE, {"score": max(curve), "parameters": parameters})
    return len(curve)


def test_study_starts_with_the_baseline(open_study):
    assert open_study().ask().params == {"width": 1.0, "dropout": 0.5}


def test_study_prunes_a_weak_trial_after_warm_up_but_not_one_that_dips_or_starts_slowly(open_study):
    study = open_study()
    for score in (0.8, 0.7, 0.6, 0.5, 0.4):
        assert run_trial(study, [score] * 10) == 10
    assert run_trial(study, [0.45] * 10) == 4
    assert run_trial(study, [0.9] + [0.1] * 9) == 10
    assert [trial.state for trial in study.trials[5:]] == [TrialState.PRUNED, TrialState.COMPLETE]
    assert run_trial(study, [0.1] * 3 + [0.55] * 7) == 10


def test_study_with_two_objectives_prunes_nothing(open_study):
    study = open_study(pareto=True)
    assert [run_trial(study, [0.9 - i / 10] * 10, 100 - i) for i in range(8)] == [10] * 8
    assert study.trials[2].values == [pytest.approx(0.7), 98]


@pytest.mark.parametrize("seed", range(3))
def test_study_covers_every_eighth_of_a_range_even_if_reopened(open_study, seed):
    dropouts = [open_study(seed=seed).ask().params["dropout"] for _ in range(9)][1:]
    assert sorted(int(8 * dropout / 0.7) for dropout in dropouts) == [*range(8)]


def test_study_repeats_no_suggestion_and_finds_its_unfinished_trial_when_reopened(open_study):
    for i in range(12):
        run_trial(open_study(trials=i + 1), [i / 12])
    unfinished = open_study().ask()
    study = open_study()
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 13
    assert [trial.params for trial in study.get_interrupted_trials()] == [unfinished.params]


def test_study_is_separate_per_dataset_and_readable_by_optuna(open_study, make_baseline, tmp_path):
    other = replace(make_baseline(), partition="other data")
    for base in (make_baseline(), other):
        run_trial(open_study(base), [0.5])
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(tmp_path / "optuna.log")))
    assert [summary.n_trials for summary in optuna.get_all_study_summaries(storage)] == [1, 1]


def test_study_keeps_a_baseline_outside_the_space_unchanged(open_study, make_baseline):
    study = open_study(make_baseline("resnet18:frozen"))
    for i in range(9):
        run_trial(study, [i / 9])
    assert study.trials[0].user_attrs["settings"] == {"learning_rate": 1e-3, "weight_decay": 0}
    assert set(study.compute_importances()) == {"learning_rate", "weight_decay"}


def test_study_samples_values_that_change_the_network(open_study, make_baseline):
    study, cell = open_study(), make_baseline()
    for _ in range(5):
        settings = study.ask().user_attrs["settings"]
        body = models.build_network(cell.with_settings(**settings).model, 3, 32).body
        assert body[0].out_channels == round(32 * settings["width"])
        assert body[-4].p == pytest.approx(settings["dropout"])


def test_max_parameters_limits_the_space_and_the_winner(open_study, make_baseline):
    cell = make_baseline()
    space = make_space(cell, SearchConfig())
    max_width = limit_width_range(space, cell, 2_000_000)["width"].high
    assert (
        1_950_000
        < measure_cell_footprint(cell.with_settings(width=max_width)).parameters
        <= 2_000_000
    )
    with pytest.raises(SweepError, match="over --max-parameters"):
        limit_width_range(space, cell, 1000)
    study = open_study(max_parameters=2_000_000)
    run_trial(study, [0.9], parameters=2_000_001)
    run_trial(study, [0.5], parameters=2_000_000)
    assert study.get_best_trial().number == 1


def test_make_space_rejects_a_setting_without_effect(make_baseline):
    with pytest.raises(SweepError, match="nothing to scale"):
        make_space(make_baseline(), SearchConfig(space={"augment_strength": (0, 2)}))
    with pytest.raises(SweepError, match="has no width"):
        make_space(make_baseline("resnet18"), SearchConfig(space={"width": (1, 2)}))


def test_study_fixes_a_setting_with_equal_bounds_under_both_samplers(open_study):
    study = open_study(space={"width": (0.5, 0.5)})
    for i in range(12):
        run_trial(study, [i / 12])
    assert {trial.user_attrs["settings"]["width"] for trial in study.trials[1:]} == {0.5}


@pytest.mark.parametrize("seed", range(3))
def test_study_covers_a_setting_that_the_baseline_omits(open_study, make_baseline, seed):
    study = open_study(make_baseline("resnet18:frozen"), seed=seed)
    for _ in range(9):
        run_trial(study, [0.5])
    decays = [trial.params["weight_decay"] for trial in study.trials[1:]]
    assert sorted(int(8 * (math.log10(decay) + 6) / 5) for decay in decays) == [*range(8)]


def test_compute_importances_describes_the_best_trials(open_study):
    """Only a high dropout makes a trial good, and only a small width makes one bad."""
    study = open_study(prune=False)
    study._create_sampler = lambda number: optuna.samplers.RandomSampler(number)
    for _ in range(80):
        trial = study.ask()
        width, dropout = trial.params["width"], trial.params["dropout"]
        score = 0.5 + max(0, dropout - 0.55) - max(0, 0.4 - width) * (dropout < 0.55)
        study.tell(trial, TrialState.COMPLETE, {"score": score, "parameters": 1})
    assert study.compute_importances()["dropout"] > 0.8
