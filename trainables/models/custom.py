"""The transfer study's CNN: four plain blocks and three linear layers."""

from torch import nn

from trainables.models.network import Network
from trainables.specs.model import ModelDefinition

_BLOCKS = ((32, 0.1), (64, 0.2), (128, 0.2), (256, 0.3))


def build_network(model: ModelDefinition, class_count: int, image_size: int) -> Network:
    assert model.width is not None
    assert model.dropout is not None
    scale = model.dropout / 0.5
    layers: list[nn.Module] = []
    in_channels = 3
    for base, rate in _BLOCKS:
        channels = max(1, round(base * model.width))
        layers += [
            nn.Conv2d(in_channels, channels, 3, padding=1),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.BatchNorm2d(channels),
            # Pooling commutes with ReLU, which then has a quarter of the values to process.
            nn.MaxPool2d(2),
            nn.ReLU(inplace=True),
            nn.Dropout2d(rate * scale),
        ]
        in_channels = channels
    layers += [nn.AdaptiveAvgPool2d(4), nn.Flatten()]
    layers += [nn.Linear(in_channels * 16, 512), nn.ReLU(inplace=True), nn.Dropout(0.5 * scale)]
    layers += [nn.Linear(512, 256), nn.ReLU(inplace=True), nn.Dropout(0.3 * scale)]
    network = Network(nn.Sequential(*layers), nn.Linear(256, class_count))
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)
    return network
