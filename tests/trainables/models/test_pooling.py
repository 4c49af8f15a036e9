import pytest
import timm
import torch

from trainables import models
from trainables.errors import ModelError
from trainables.models.pooling import MultiDepthPooling
from trainables.specs.model import ModelDefinition


@pytest.mark.parametrize(
    ("name", "indices"),
    [
        ("convnext_atto", [1, 2, 3]),
        ("vit_tiny_patch16_224", [5, 8, 11]),
        ("swin_tiny_patch4_window7_224", [1, 2, 3]),
    ],
)
@torch.no_grad()
def test_pooling_agrees_with_the_intermediates_of_timm(name, indices):
    backbone, images = timm.create_model(name, num_classes=0).eval(), torch.rand(1, 3, 224, 224)
    maps = backbone.forward_intermediates(images, indices=indices, intermediates_only=True)
    pooled = [reduce(x, (2, 3)) for x in maps for reduce in (torch.mean, torch.amax)]
    body = MultiDepthPooling(backbone)
    torch.testing.assert_close(body(images), torch.cat([backbone(images), *pooled], dim=1))
    assert body.added_feature_count == sum(x.shape[1] for x in pooled)


def test_multiprobe_refuses_a_network_without_listed_maps():
    with pytest.raises(ModelError, match="Use resnet18:probe"):
        models.build_network(ModelDefinition("resnet18", "multiprobe"), 2, 32)
