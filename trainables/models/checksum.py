"""A checksum of tensors, to detect a weights file that is corrupt but not truncated."""

import zlib
from collections.abc import Mapping

import torch


def compute_checksum(tensors: Mapping[str, torch.Tensor]) -> int:
    value = 0
    for name in sorted(tensors):
        data = tensors[name].detach().cpu().contiguous().view(-1).view(torch.uint8)
        value = zlib.crc32(data.numpy().data, value)
    return value
