"""3×3 convolutions with a quarter of the multiplications: Winograd's F(4×4, 3×3).

An image is cut into overlapping 6×6 tiles. Once tiles and filters are transformed, the convolution
is 36 matrix products, one for each position in a tile, and a last transform gives 4×4 outputs.
The result differs from torch's only by rounding. See Lavin and Gray, arXiv 1509.09308.

Images here are [images, height, width, channels], and tiles are [positions, tiles, channels].
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F


def _build_2d_transform(rows: list[list[float]]) -> Tensor:
    """Expand a 1D transform to the matrix that applies it to both axes of a flattened tile."""
    matrix = torch.tensor(rows, dtype=torch.float64, device="cpu")
    return torch.kron(matrix, matrix).float()


# fmt: off
_INPUT = _build_2d_transform([
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
])
_FILTER = _build_2d_transform([
    [1 / 4, 0, 0], [-1 / 6, -1 / 6, -1 / 6], [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6], [1 / 24, -1 / 12, 1 / 6], [0, 0, 1],
])
_OUTPUT = _build_2d_transform([
    [1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1],
])
# fmt: on

_MIN_CHANNELS = 64
_MIN_TILES = 48
"""With fewer channels or tiles than these, the transforms cost more than they save."""
_CHUNK_TILES = 800
"""The approximate number of tiles in a chunk, so that they stay in the CPU cache."""


def use_winograd(network: nn.Module) -> None:
    """Replace the layers that benefit. Their parameters and names are unchanged."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.padding, layer.padding_mode) == ((3, 3), (1, 1), "zeros")
            and (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
            and min(layer.in_channels, layer.out_channels) >= _MIN_CHANNELS
        ):
            layer.__class__ = WinogradConv2d


class WinogradConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if input.dim() != 4 or input[:, 0].numel() < 16 * _MIN_TILES:
            return super().forward(input)
        output: Tensor = _Convolution.apply(input, self.weight, self.bias)
        return output


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(images, weight)
        filters = _transform_filters(weight)
        shape = (len(images), len(weight), *images.shape[2:])
        output = torch.empty(shape, memory_format=torch.channels_last)
        for x, y in _split_chunks(images, output):
            products = _transform_inputs(x) @ filters.mT
            if bias is not None:
                products[7] += bias  # position (1, 1) reaches all 16 outputs with weight 1
            _write_tiles(_apply_transform(_OUTPUT, products), y)
        return output

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_output: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        images, weight = context.saved_tensors
        filters = _transform_filters(weight)
        d_images = torch.empty_like(images, memory_format=torch.channels_last)
        d_filters = torch.zeros(filters.shape)
        for x, dx, dy in _split_chunks(images, d_images, d_output):
            d_products = _apply_transform(_OUTPUT.T, _extract_tiles(dy, border=0))
            d_filters.baddbmm_(d_products.mT, _transform_inputs(x))
            _write_overlapping_tiles(_apply_transform(_INPUT.T, d_products @ filters), dx)
        d_weight = _apply_transform(_FILTER.T, d_filters).unflatten(0, (3, 3)).permute(2, 3, 0, 1)
        return d_images, d_weight, d_output.sum((0, 2, 3)) if context.needs_input_grad[2] else None


def _split_chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Split the tensors into matching chunks of images, as channels-last views."""
    chunk_size = max(1, 16 * _CHUNK_TILES // tensors[0][0, 0].numel())
    return zip(*(tensor.permute(0, 2, 3, 1).split(chunk_size) for tensor in tensors), strict=True)


def _apply_transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Multiply along the positions. A product for each tile is faster than one for them all."""
    return torch.bmm(matrix.expand(tiles.shape[1], -1, -1), tiles.transpose(0, 1)).transpose(0, 1)


def _transform_filters(weight: Tensor) -> Tensor:
    return _apply_transform(_FILTER, weight.permute(2, 3, 0, 1).flatten(0, 1))


def _transform_inputs(images: Tensor) -> Tensor:
    return _apply_transform(_INPUT, _extract_tiles(images, border=1))


def _extract_tiles(images: Tensor, border: int) -> Tensor:
    """Return 4×4 tiles with `border` more pixels on each edge. The image is padded with zeros."""
    _, height, width, channels = images.shape
    padding = (0, 0, border, border + -width % 4, border, border + -height % 4)
    padded, tile_size = F.pad(images, padding) if any(padding) else images, 4 + 2 * border
    tiles = padded.unfold(1, tile_size, 4).unfold(2, tile_size, 4)
    return (
        tiles.permute(0, 1, 2, 4, 5, 3).reshape(-1, tile_size * tile_size, channels).transpose(0, 1)
    )


def _write_tiles(tiles: Tensor, images: Tensor) -> None:
    """Write 4×4 tiles into `images`."""
    count, height, width, channels = images.shape
    grid = tiles.view(4, 4, count, -(-height // 4), -1, channels).permute(2, 3, 0, 4, 1, 5)
    if height % 4 or width % 4:
        images.copy_(grid.flatten(3, 4).flatten(1, 2)[:, :height, :width])
    else:
        images.view(grid.shape).copy_(grid)


def _write_overlapping_tiles(tiles: Tensor, images: Tensor) -> None:
    """Write the sum of 6×6 tiles, which overlap by two, into `images`."""
    count, height, _, channels = images.shape
    grid = tiles.view(6, 6, count, -(-height // 4), -1, channels)
    grid[1, :, :, 1:] += grid[5, :, :, :-1]
    grid[4, :, :, :-1] += grid[0, :, :, 1:]
    grid[1:5, 1, :, :, 1:] += grid[1:5, 5, :, :, :-1]
    grid[1:5, 4, :, :, :-1] += grid[1:5, 0, :, :, 1:]
    _write_tiles(grid[1:5, 1:5], images)
