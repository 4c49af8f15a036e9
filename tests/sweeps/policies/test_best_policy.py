"""The policy of `best`, on a simulated clock."""

from itertools import count

import pytest

import datasets_bd
import sweeps
from analysis.ranking.rule import Goal
from datasets_bd.preparation.request import DecodingStage
from sweeps.planning.plan import build_recipe
from sweeps.policies.best.budget import NetworkSpeed, TimeBudget
from sweeps.policies.best.decoding_budget import enforce_decoding_budget
from sweeps.policies.best.policy import BestPolicy
from tests.drawing import draw_image_directory
from trainables.specs.cell import Cell
from trainables.specs.events import Advanced, Finished
from trainables.specs.model import ModelDefinition
from trainables.specs.result import Result

SPEEDS = {"small": (4e6, 5, 400), "good": (3e7, 30, 50), "slow": (9e7, 90, 12)}
LOSSES = {"small": 0.5, "good": 0.2, "slow": 0.3}


def simulate_policy(seconds, image_count=600, goal=None, slots=1, grace=0, startup_seconds=0):
    """Return the started cells, the end time and the budget, for simulated networks."""
    now, started, cached = 0, [], {}
    train_count, held_out_count = round(0.7 * image_count), round(0.15 * image_count)

    def measure_speed(cell):
        parameters, latency, rate = SPEEDS[cell.model.name]
        pixels = (cell.recipe.image_size / 224) ** 2
        return NetworkSpeed(parameters, latency * pixels, rate / pixels, True, 0.15)

    def run_cell(cell):
        recipe, key = cell.recipe, (cell.model.name, cell.recipe.image_size)
        count = recipe.train_fraction * (train_count + held_out_count * cell.subsamples_validation)
        count += 2 * held_out_count * cell.uses_test
        passes = max(0, count - cached.get(key, 0))
        cached[key] = max(count, cached.get(key, 0))
        trained_fraction = {"finetune": 1, "partial": 0.15}.get(cell.model.regime, 0)
        passes += trained_fraction * recipe.epochs * (3 * train_count + held_out_count)
        loss = LOSSES[cell.model.name] / recipe.train_fraction**0.2
        loss += abs(recipe.image_size - 320) / 1e4
        policy.on_event(Finished(cell.id, Result.model_construct(cv_log_loss=loss)))
        return 1 + passes / measure_speed(cell).images_per_second

    sizes = (train_count, held_out_count, held_out_count)
    budget = TimeBudget(
        seconds,
        goal or Goal(),
        *sizes,
        measure_speed,
        lambda _: None,
        lambda _: 0,
        clock=lambda: now,
    )
    budget.grace_seconds = grace
    models = [ModelDefinition(name, "probe") for name in SPEEDS]
    backbones = [Cell(m, build_recipe(m, {"train_on_val": True}), 0, "", ()) for m in models]
    policy = BestPolicy(backbones, budget, slots)
    while cells := [cell for _ in range(9) for cell in policy.get_next_cells()]:
        assert len(cells) <= slots
        started.append(cells)
        now += max(map(run_cell, cells)) + startup_seconds * (len(started) == 1)
    return started, now, budget


def summarize_cells(started):
    cells = (cell for batch in started for cell in batch)
    return [(c.model.spec, c.recipe.image_size, c.recipe.train_fraction) for c in cells]


@pytest.mark.parametrize("images", [100, 600, 20_000])
@pytest.mark.parametrize("seconds", [30, 120, 600, 3600])
def test_best_policy_starts_no_cell_that_cannot_finish(seconds, images):
    started, ended, _ = simulate_policy(seconds, images)
    assert (started[0][0].model.name, started[0][0].is_ranked) == ("small", True)
    assert ended <= seconds


def test_best_policy_takes_the_cheapest_steps_first():
    assert [step[:2] for step in summarize_cells(simulate_policy(600)[0])] == [
        ("small:probe", 224),
        ("good:probe", 224),
        ("good:multiprobe", 224),
        ("slow:probe", 224),
        ("good:partial", 224),
        ("good:probe", 320),
        ("good:multiprobe", 320),
        ("good:probe", 448),
        ("good:multiprobe", 448),
        ("good:partial", 320),
        ("good:finetune", 320),
    ]


def test_best_policy_raises_resolution_of_a_close_runner_up(monkeypatch):
    monkeypatch.setitem(LOSSES, "slow", 0.22)
    larger = [step[:2] for step in summarize_cells(simulate_policy(3600)[0]) if step[1] == 320]
    assert larger[:2] == [("good:probe", 320), ("slow:probe", 320)]
    assert larger[-1] == ("good:finetune", 320)


def test_best_policy_trains_the_last_blocks_before_an_expensive_backbone(monkeypatch):
    monkeypatch.setattr("sweeps.policies.best.policy._CHEAP_BACKBONE_COUNT", 2)
    specs = [spec for spec, *_ in summarize_cells(simulate_policy(600)[0])]
    assert specs[3:5] == ["good:partial", "slow:probe"]


def test_best_policy_stores_activations_only_if_there_is_time_to_train_on_them():
    def get_stored_depths(seconds):
        cells = [cell for batch in simulate_policy(seconds)[0] for cell in batch]
        return [c.side_outputs.depth for c in cells if c.model.spec.endswith(":probe")][:3]

    assert get_stored_depths(100) == [3, 3, 0]
    assert get_stored_depths(600) == [3, 3, 3]


@pytest.mark.parametrize("seconds", range(60, 400, 20))
def test_best_policy_drops_a_backbone_with_a_much_higher_loss(seconds):
    started = summarize_cells(simulate_policy(seconds)[0])
    assert [step for step in started if step[0].startswith("small")] == [("small:probe", 224, 1)]


def test_best_policy_lowers_resolution_of_a_backbone_over_budget():
    assert summarize_cells(simulate_policy(13)[0])[:2] == [
        ("small:probe", 128, 1),
        ("good:probe", 160, 1),
    ]


@pytest.mark.parametrize(
    ("seconds", "expected_sizes"), [(5, [224]), (9, [128, 128]), (18, [128, 224]), (22, [224, 224])]
)
def test_best_policy_reduces_the_first_backbone_only_for_the_second(seconds, expected_sizes):
    steps = summarize_cells(simulate_policy(seconds)[0])
    assert [size for spec, size, _ in steps if spec.endswith(":probe")][:2] == expected_sizes


def test_best_policy_omits_training_images_before_it_omits_the_second_backbone():
    steps = summarize_cells(simulate_policy(11, startup_seconds=4)[0])
    assert steps[1] == ("good:probe", 128, 0.7)


def test_best_policy_restores_the_first_backbone_after_a_slow_startup():
    steps = summarize_cells(simulate_policy(11, startup_seconds=5)[0])
    assert steps[:2] == [("small:probe", 128, 1), ("small:probe", 224, 1)]


def test_best_policy_times_no_network_when_it_resumes_without_time():
    models = [ModelDefinition(name, "probe") for name in SPEEDS]
    backbones = [Cell(model, build_recipe(model, {}), 0, "", ()) for model in models]
    finished, timed = backbones[0].with_settings(image_size=128), []
    get_result = {finished: {"cell": finished.id}}.get
    budget = TimeBudget(0, Goal(), 420, 90, 90, timed.append, get_result, lambda _: 0)
    policy = BestPolicy(backbones, budget)
    assert policy.get_next_cells() == [finished]
    policy.on_event(Finished(finished.id, Result.model_construct(cv_log_loss=0.5)))
    assert (policy.get_next_cells(), timed) == ([], [])


def test_best_policy_probes_only_halving_survivors_on_all_data():
    started = summarize_cells(simulate_policy(1500, image_count=20_000)[0])
    assert ("slow:probe", 224, 0.0357) in started
    assert next(step for step in started if step[2] == 1) == ("good:probe", 224, 1)


def test_best_policy_lowers_resolution_if_scoring_held_out_images_is_too_slow():
    *_, last = (
        step
        for step in summarize_cells(simulate_policy(150, image_count=20_000)[0])
        if step[0] == "good:probe"
    )
    assert last[:2] == ("good:probe", 128)
    assert last[2] > 2000 / 14_000


def test_best_policy_fills_all_slots():
    assert len(simulate_policy(600, slots=4)[0][0]) == 3


@pytest.mark.parametrize(
    ("goal", "largest"),
    [(Goal(max_parameters=5e6), ("small", 448)), (Goal(max_latency_ms=20), ("good", 160))],
)
def test_best_policy_starts_no_cell_over_a_limit_without_time_to_distil(goal, largest):
    cells = [cell for batch in simulate_policy(45, goal=goal)[0] for cell in batch]
    assert max((SPEEDS[c.model.name], c.recipe.image_size) for c in cells) == (
        SPEEDS[largest[0]],
        largest[1],
    )


def test_best_policy_distils_the_best_backbone_that_exceeds_the_limits():
    cells = [
        cell for batch in simulate_policy(900, goal=Goal(max_parameters=5e6))[0] for cell in batch
    ]
    large_cells = [cell.model.spec for cell in cells if cell.model.name != "small"]
    assert large_cells == ["good:probe", "slow:probe"]
    (student,) = (cell for cell in cells if cell.teacher)
    assert (student.model.spec, student.teacher.model.spec) == ("small:finetune", "good:probe")


@pytest.mark.parametrize(("startup_seconds", "deadline"), [(3, 100), (7, 100), (14, 95), (70, 90)])
def test_best_policy_reserves_more_time_after_a_slow_startup(startup_seconds, deadline):
    now, speed = 0, NetworkSpeed(1, 1, 400)
    callbacks = (lambda _: speed, lambda _: None, lambda _: 0)
    budget = TimeBudget(100, Goal(), 420, 90, 90, *callbacks, 7, 5, clock=lambda: now)
    budget.grace_seconds, model = 2, ModelDefinition("small", "probe")
    policy = BestPolicy([Cell(model, build_recipe(model, {}), 0, "", ())], budget)
    (first,) = policy.get_next_cells()
    now = startup_seconds
    policy.on_event(Advanced(first.id, "epoch", 0))
    now += 2
    policy.on_event(Finished(first.id, Result.model_construct(cv_log_loss=0.5)))
    (second,) = policy.get_next_cells()
    now = deadline - 0.1
    assert not policy.should_stop(second.id)
    now = deadline + 0.1
    assert policy.should_stop(second.id)


def test_time_budget_reports_its_shortfall():
    started, _, budget = simulate_policy(1, image_count=20_000)
    assert not started
    assert {speed.parameters for speed in budget.measured_speeds} == {SPEEDS["small"][0]}
    assert simulate_policy(1.01 + budget.shortfall_seconds, image_count=20_000)[0]


def test_time_budget_gives_the_grace_period_only_to_the_first_cell():
    min_seconds = 1 + simulate_policy(1)[2].shortfall_seconds
    assert not simulate_policy(min_seconds - 0.1)[0]
    assert len(simulate_policy(min_seconds - 0.1, grace=0.2)[0]) == 1
    assert summarize_cells(simulate_policy(13, grace=100)[0]) == summarize_cells(
        simulate_policy(13)[0]
    )


@pytest.mark.parametrize("seconds", range(10, 26, 3))
def test_best_policy_prefers_a_cheaper_first_cell_to_an_overrun(seconds):
    with_grace, without_grace = (
        summarize_cells(simulate_policy(seconds, image_count=20_000, grace=grace)[0])
        for grace in (5, 0)
    )
    assert with_grace[0] == without_grace[0]


def test_time_budget_skips_a_timing_that_would_leave_no_time_to_train():
    started, ended, budget = simulate_policy(5.5)
    assert ({cells[0].model.name for cells in started}, ended) == ({"small"}, 3.5)
    assert {speed.parameters for speed in budget.measured_speeds} == {SPEEDS["small"][0]}


def test_best_policy_does_not_fine_tune_on_validation():
    cells = [cell for batch in simulate_policy(600)[0] for cell in batch]
    train_on_val_by_regime = {(cell.model.regime, cell.recipe.train_on_val) for cell in cells}
    assert train_on_val_by_regime == {
        ("probe", True),
        ("multiprobe", True),
        ("partial", False),
        ("finetune", False),
    }


def test_enforce_decoding_budget_fails_early():
    def simulate_decoding(minutes):
        callback = enforce_decoding_budget(minutes, 0, 12, lambda *_: None, clock=lambda: now[0])
        for second in range(1, 61):
            now[0] = second
            callback(DecodingStage("Decoding photos"), 100 * second, 6000)

    now = [0]
    simulate_decoding(1.21)
    with pytest.raises(sweeps.SweepError, match=r"needs about 2\.2 minutes"):
        simulate_decoding(1.19)
    assert now == [4]


def test_enforce_decoding_budget_follows_real_decoding(tmp_path):
    callback = enforce_decoding_budget(0.5, 0, 0, lambda *_: None, clock=count().__next__)
    with pytest.raises(sweeps.SweepError, match="With these 90 images to prepare"):
        datasets_bd.open_dataset(
            draw_image_directory(tmp_path / "unseen", seed=7), progress=callback
        )
