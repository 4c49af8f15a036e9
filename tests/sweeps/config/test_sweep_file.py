import pytest

from sweeps import SweepError, load_sweep


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modles = ['custom']", "no key modles. Did you mean 'models'"),
        ("epochs = 3", r"epochs belongs under \[recipe\]"),
        ("[recipe]\nepoch = 3", "no key recipe.epoch. Did you mean 'epochs'"),
        ("[recipe]\nepochs = [3, 0]", "recipe.epochs is 0"),
        ("[recipe]\nepochs = []", "epochs has no values"),
        ("[recipe]\nepochs = true", "recipe.epochs is True"),
        ("[recipe]\nlearning_rate = nan", "finite"),
        ("models = [{spec = 'custom', widht = 2}]", "Did you mean 'width'"),
        ("[split]\nfold = 3", "Did you mean 'folds'"),
        ("[dataset.paddy]\npostive = 'a'", "Did you mean 'positive'"),
        ("[search.space]\ndropuot = [0, 1]", "Did you mean 'dropout'"),
        ("seeds = ", "is not TOML"),
    ],
)
def test_load_sweep_names_the_invalid_key(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(SweepError, match=message):
        load_sweep(tmp_path / "s.toml")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_load_sweep_rejects_other_encodings(tmp_path, encoding):
    (tmp_path / "s.toml").write_text("positive = 'Käse'", encoding)
    with pytest.raises(SweepError, match="Save it as UTF-8"):
        load_sweep(tmp_path / "s.toml")


def test_load_sweep_resolves_relative_paths_and_accepts_bom_and_crlf(tmp_path):
    (tmp_path / "leaves").mkdir()
    text = "datasets = ['leaves', 'paddy']\r\nmodels = 'net.py:build'\r\n"
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    sweep = load_sweep(tmp_path / "mine.toml")
    assert (sweep.name, sweep.datasets) == ("mine", [str(tmp_path / "leaves"), "paddy"])
    assert sweep.models[0].spec == f"{tmp_path}/net.py:build"


def test_load_sweep_options_override_every_level_of_the_file(tmp_path):
    (tmp_path / "s.toml").write_text(
        "models = [{spec = 'custom', epochs = 7}]\n[dataset.road]\nepochs = 8"
    )
    sweep = load_sweep(tmp_path / "s.toml", recipe={"epochs": 2, "image_size": None})
    assert (sweep.recipe.axes, sweep.models[0].axes, sweep.dataset["road"].axes) == (
        {"epochs": [2]},
        {},
        {},
    )


def test_load_sweep_keeps_the_files_settings_for_a_named_model(tmp_path):
    (tmp_path / "s.toml").write_text("models = ['custom', {spec = 'resnet18', weight_decay = 0.1}]")
    sweep = load_sweep(tmp_path / "s.toml", models=["resnet18:finetune", "vgg16"])
    assert [entry.axes for entry in sweep.models] == [{"weight_decay": [0.1]}, {}]
