"""Compare an exported file, in its own runtime, with the PyTorch module that it was made from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainables.errors import ModelError
from trainables.inference.decoding import DecodingOptions
from trainables.inference.ensemble import ClassifierModule

TOLERANCE, FLOAT16_TOLERANCE = 1e-3, 0.05
"""The maximum difference in a probability, and the maximum relative difference in novelty."""


def draw_check_images(decodings: Sequence[DecodingOptions], count: int) -> tuple[Tensor, ...]:
    generator = torch.Generator().manual_seed(count)
    return tuple(
        torch.rand(count, 3, *[decoding.image_size] * 2, generator=generator)
        for decoding in decodings
    )


@torch.no_grad()
def verify_outputs(
    module: ClassifierModule,
    images: Sequence[Tensor],
    outputs: Sequence[Any],
    runtime: str,
    float16: bool,
) -> float:
    """Return the maximum probability difference. `module` is the float32 reference."""
    expected = {n: x.numpy() for n, x in zip(module.output_names, module(*images), strict=True)}
    actual = dict(zip(module.output_names, map(np.asarray, outputs), strict=True))
    differences = {"a probability": np.abs(actual["probabilities"] - expected["probabilities"])}
    if "novelty" in expected:
        scale = np.maximum(expected["novelty"], 1)
        differences["novelty"] = np.abs(actual["novelty"] - expected["novelty"]) / scale
    for quantity, values in differences.items():
        if not values.max() <= (FLOAT16_TOLERANCE if float16 else TOLERANCE):
            raise ModelError(
                f"{runtime} differs from PyTorch by {values.max():.2g} in {quantity}, so no file "
                f"was written.{' Export it without --float16.' * float16}"
            )
    return float(differences["a probability"].max())
