"""Policies, driven by synthetic events. No test starts Ray."""

import pytest

from analysis.store.directory import Directory
from sweeps.config.sweep import SearchConfig
from sweeps.policies.grid import GridPolicy
from sweeps.policies.search.policy import SearchPolicy
from sweeps.policies.search.study import SearchStudy
from sweeps.run.tables import RunTables
from tests.sweeps.helpers import build_plan
from trainables.specs import events
from trainables.specs.result import EpochScores, Result


@pytest.fixture
def baseline(synthetic_source):
    return build_plan(
        datasets=[synthetic_source], models=["custom"], recipe={"image_size": 32}
    ).cells


@pytest.fixture
def open_search(baseline, tmp_path):
    def create_search(trials, **options):
        run = Directory.from_address(tmp_path)
        study = SearchStudy(run, "tints", baseline[0], SearchConfig(trials=trials), 1)
        return SearchPolicy(study, baseline, RunTables(run), **options), study

    return create_search


def send_events(policy, cell, score):
    """Send a cell's events, and return how many epochs it was allowed."""
    policy.on_event(events.Started(cell.id, "here"))
    history = [EpochScores(epoch, 0, 0, 0, score, score) for epoch in range(1, 11)]
    for scores in history:
        policy.on_event(events.Epoch(cell.id, scores, scores, 1, scores is history[-1]))
        if policy.should_stop(cell.id):
            policy.on_event(events.Stopped(cell.id))
            return scores.epoch
    policy.on_event(
        events.Finished(cell.id, Result.model_construct(history=history, train_seconds=1))
    )
    return len(history)


def test_grid_policy_requests_every_cell_once(baseline):
    grid = GridPolicy(baseline)
    assert (grid.get_next_cells(), grid.get_next_cells()) == (baseline, [])
    assert send_events(grid, baseline[0], 0) == 10


def test_search_policy_never_prunes_its_baseline_and_tests_on_new_seeds(open_search):
    search, study = open_search(7)
    first, *others = (search.get_next_cells()[0] for _ in range(7))
    assert search.get_next_cells() == []
    pairs = zip(others, (0.8, 0.9, 0.7, 0.7, 0.7, 0.1), strict=True)
    assert [send_events(search, cell, score) for cell, score in pairs] == [10] * 5 + [4]
    baseline_finals = search.get_next_cells()  # the baseline's test, beside the last trial
    assert ([cell.model for cell in baseline_finals], search.get_next_cells()) == (
        [first.model] * 3,
        [],
    )
    assert send_events(search, first, 0.1) == 10
    finals = search.get_next_cells() + baseline_finals
    assert [(cell.seed, not cell.is_ranked) for cell in finals] == [
        (s, False) for s in (1000, 1001, 1002)
    ] * 2
    assert (study.get_best_trial().number, finals[0].model) == (2, others[1].model)
    assert search.get_next_cells() == []


def test_search_policy_replaces_a_lost_trial_but_not_a_failed_one(open_search):
    search, study = open_search(3)
    send_events(search, search.get_next_cells()[0], 0.5)
    for fault in ("worker", "storage", "cell"):
        search.on_event(events.Failed(search.get_next_cells()[0].id, "an error", fault))
    assert study.remaining_trial_count == 1


def test_search_policy_raises_on_a_lost_baseline_and_resumes_it(open_search):
    search, _ = open_search(3)
    (cell,) = search.get_next_cells()
    with pytest.raises(OSError, match="trial 0 keeps failing"):
        search.on_event(events.Failed(cell.id, "its worker died", "worker"))
    assert open_search(3)[0].get_next_cells() == [cell]


def test_search_policy_runs_only_the_baseline_after_the_deadline(open_search):
    search, study = open_search(30, deadline=0)
    assert send_events(search, search.get_next_cells()[0], 0.5) == 10
    assert (len(search.get_next_cells()), len(study.trials)) == (3, 1)
