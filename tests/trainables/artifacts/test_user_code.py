import pytest

from tests.trainables.helpers import train_job
from trainables.errors import ModelError
from trainables.models.footprint import measure_footprint
from trainables.specs.model import resolve_model

NET = """
from torch import nn
from parts.sizes import HIDDEN

def build(num_classes, pretrained):
    hidden = [nn.Flatten(), nn.Linear(3 * 32 * 32, HIDDEN), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(HIDDEN, num_classes))

def plain(num_classes):
    return build(num_classes, False)

def squashed(num_classes, pretrained):
    return build(num_classes, pretrained).append(nn.Tanh())

def misshapen(num_classes):
    return build(num_classes + 1, False)
"""


def write_net(directory, hidden=4):
    (directory / "parts").mkdir(parents=True, exist_ok=True)
    (directory / "parts/sizes.py").write_text(f"HIDDEN = {hidden}")
    (directory / "net.py").write_text(NET)
    return directory / "net.py"


def test_bundle_source_hash_depends_on_content_but_not_on_location(tmp_path):
    first = resolve_model(f"{write_net(tmp_path / 'a')}:plain")
    assert resolve_model(f"{write_net(tmp_path / 'b')}:plain") == first
    edited = resolve_model(f"{write_net(tmp_path / 'a', hidden=8)}:plain")
    assert edited.options != first.options
    assert measure_footprint(edited, 2, 32).parameters > measure_footprint(first, 2, 32).parameters


@pytest.mark.parametrize(("regime", "trained"), [("frozen", 15), ("finetune", 12_307)])
def test_user_module_trains_in_each_regime(tmp_path, monkeypatch, make_job, regime, trained):
    monkeypatch.chdir(write_net(tmp_path).parent)
    training = train_job(make_job(f"net:build:{regime}"))
    assert sum(p.numel() for p in training.learner.module.parameters()) == trained


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("plain:frozen", "needs pretrained weights"),
        ("squashed:frozen", "whose last step is"),
        ("misshapen", r"shape \[batch, 2\]"),
        ("absent", "has no function"),
    ],
)
def test_measure_footprint_rejects_an_unusable_user_network(tmp_path, spec, message):
    with pytest.raises(ModelError, match=message):
        measure_footprint(resolve_model(f"{write_net(tmp_path)}:{spec}"), 2, 32)
