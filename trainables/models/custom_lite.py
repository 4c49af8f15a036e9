"""The scratch study's CNN: a stem, a residual block and two depthwise-separable stages."""

from torch import Tensor, nn

from trainables.models.network import Network
from trainables.specs.model import ModelDefinition


def build_network(model: ModelDefinition, class_count: int, image_size: int) -> Network:
    assert model.width is not None
    assert model.dropout is not None
    a, b, c, d = (max(1, round(base * model.width)) for base in (32, 64, 128, 256))
    body = nn.Sequential(
        _build_conv_block(3, a),
        _build_conv_norm(a, a),
        nn.MaxPool2d(2),  # before its ReLU, with which it commutes
        nn.ReLU(inplace=True),
        _ResidualBlock(a, b),
        _build_separable_block(b, c),
        _build_conv_block(c, c),
        _build_separable_block(c, d),
        _build_conv_block(d, d),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(model.dropout),
    )
    return Network(body, nn.Linear(d, class_count))


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            _build_conv_block(in_channels, out_channels, stride=2),
            _build_conv_norm(out_channels, out_channels),
        )
        self.skip = _build_conv_norm(in_channels, out_channels, kernel=1, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.relu(self.main(x) + self.skip(x), inplace=True)


def _build_conv_norm(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(out_channels),
    )


def _build_conv_block(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1
) -> nn.Sequential:
    return _build_conv_norm(in_channels, out_channels, kernel, stride).append(nn.ReLU(inplace=True))


def _build_separable_block(in_channels: int, out_channels: int) -> nn.Sequential:
    depthwise = nn.Conv2d(
        in_channels, in_channels, 3, stride=2, padding=1, groups=in_channels, bias=False
    )
    return nn.Sequential(depthwise, _build_conv_block(in_channels, out_channels, kernel=1))
