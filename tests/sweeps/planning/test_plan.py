import shutil

import pytest

from sweeps import SweepError
from sweeps.planning.costs import CostModel
from tests.sweeps.helpers import build_plan


def plan_cells(*sweep, **overrides):
    overrides["recipe"] = {"image_size": 32} | overrides.get("recipe", {})
    return build_plan(*sweep, **overrides).cells


def plan_cell_ids(*sweep, **overrides):
    return {cell.id for cell in plan_cells(*sweep, **overrides)}


def test_make_plan_expands_the_transfer_sweep(synthetic_source):
    assert [
        (p.model.spec, p.recipe.learning_rate) for p in plan_cells(datasets=[synthetic_source])
    ] == [
        ("custom", 1e-3),
        ("resnet18:frozen", 1e-3),
        ("vgg16:frozen", 1e-3),
        ("resnet18:finetune", 1e-4),
        ("vgg16:finetune", 1e-4),
    ]


def test_make_plan_pools_the_scratch_sweep_without_a_test_split(synthetic_source):
    plan = build_plan("scratch", datasets=[synthetic_source], recipe={"image_size": 32})
    (first,) = plan.data.values()
    assert (len(first.partition.val), len(first.partition.test)) == (18, 0)
    recipe = plan.cells[0].recipe
    assert (recipe.epochs, recipe.select, recipe.rotation, recipe.jitter) == (5, "last", 10, 0.2)


def test_cell_id_ignores_paths_and_other_cells(synthetic_source, tmp_path):
    expected = plan_cell_ids(datasets=[synthetic_source], models=["custom"])
    assert (
        plan_cell_ids(
            datasets=[shutil.copytree(synthetic_source, tmp_path / "elsewhere")], models=["custom"]
        )
        == expected
    )
    assert plan_cell_ids(datasets=[synthetic_source], seeds=2) > expected
    assert (
        plan_cell_ids(
            datasets=[synthetic_source],
            models=[{"spec": "Custom", "width": 1, "rotation": 0, "optimizer": "Adam"}],
        )
        == expected
    )


@pytest.mark.parametrize(
    "change",
    [
        {"recipe": {"precision": "float32"}},
        {"recipe": {"train_fraction": 0.5}},
        {"recipe": {"dropout": 0.1}},
        {"split": {"given": False}},
    ],
)
def test_cell_id_depends_on_every_setting_that_affects_the_result(synthetic_source, change):
    options = {"datasets": [synthetic_source], "models": ["custom"]}
    assert not plan_cell_ids(**options) & plan_cell_ids(**options, **change)


def test_make_plan_expands_lists_and_applies_width_only_to_custom_cnns(synthetic_source):
    recipe = {"width": [0.5, 1], "optimizer": ["adam", "sgd"]}
    cells = plan_cells(
        datasets=[synthetic_source],
        models=["custom", "resnet18"],
        recipe=recipe,
        split={"folds": 3},
    )
    assert len(cells) == (4 + 2) * 3


def test_make_plan_rejects_too_many_cells(synthetic_source):
    with pytest.raises(SweepError, match="the limit is 100,000"):
        plan_cells(datasets=[synthetic_source], seeds=1000, recipe={"epochs": list(range(1, 99))})


def test_dataset_table_with_an_unknown_name_is_rejected(synthetic_source, tmp_path):
    (tmp_path / "s.toml").write_text("[dataset.tnits]\nepochs = 1")
    with pytest.raises(SweepError, match="Did you mean 'tints'"):
        plan_cells(tmp_path / "s.toml", datasets=[synthetic_source])


def test_dataset_table_outside_the_sweep_is_dropped_only_by_an_override(synthetic_source, tmp_path):
    (tmp_path / "s.toml").write_text(
        f"datasets = ['{synthetic_source}']\n[dataset.paddy]\nepochs = 1"
    )
    with pytest.raises(SweepError, match=r"\[dataset.paddy\] names no dataset of this sweep"):
        plan_cells(tmp_path / "s.toml")
    assert {
        cell.recipe.epochs for cell in plan_cells(tmp_path / "s.toml", datasets=[synthetic_source])
    } == {10}


@pytest.mark.parametrize("kind", ["zip", "gztar", "bztar"])
def test_dataset_table_matches_an_archive_by_its_stored_name(synthetic_source, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "Photos", kind, synthetic_source)
    (tmp_path / "s.toml").write_text(f"datasets = ['{archive}']\n[dataset.photos]\nepochs = 2")
    assert {cell.recipe.epochs for cell in plan_cells(tmp_path / "s.toml")} == {2}


@pytest.mark.parametrize(
    ("axis", "shared"), [({}, False), ({"rotation": [5, 9]}, False), ({"epochs": [1, 2]}, True)]
)
def test_cost_model_shares_passes_only_between_cells_with_equal_inputs(
    synthetic_source, axis, shared
):
    plan = build_plan(datasets=[synthetic_source], models=["resnet18:frozen"], seeds=2, recipe=axis)
    costs, trial = CostModel(plan), plan.cells[0].as_trial()
    assert {costs.can_share_forward_passes(cell) for cell in plan.cells} == {shared}
    assert costs.can_share_forward_passes(trial.with_settings(learning_rate=0.1))
    assert not costs.can_share_forward_passes(trial.with_settings(augment_strength=0.3))
