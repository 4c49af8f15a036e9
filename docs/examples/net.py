"""A small network of your own, named in a sweep as ``net.py:build``."""

from torch import nn


def build(num_classes: int) -> nn.Module:
    network = nn.Sequential()
    for before, after in [(3, 16), (16, 32), (32, 64)]:
        network.append(nn.Conv2d(before, after, 3, stride=2, padding=1))
        network.extend([nn.BatchNorm2d(after), nn.ReLU()])
    return network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, num_classes)])
