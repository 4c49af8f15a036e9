"""Measure the size of a network and its computation for one image."""

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from trainables import models
from trainables.artifacts.weights import TORCHVISION
from trainables.errors import ModelError
from trainables.models.blocks import BlockGraph
from trainables.models.pooling import list_pooled_layers
from trainables.specs.model import BUILTIN, ModelDefinition


@dataclass(frozen=True)
class SuffixFootprint:
    """The blocks and the head that `partial` trains."""

    parameters: int
    work_fraction: float
    """Their fraction of the network's multiplications."""
    input_bytes: int
    """For one image, in float32."""


@dataclass(frozen=True)
class Footprint:
    parameters: int
    trainable_parameters: int
    weights_bytes: int
    multiply_count: int
    """For one image."""
    activation_count: int
    """The number of values that the layers output for one image."""
    can_pool_depths: bool = False
    suffixes: Mapping[int, SuffixFootprint] = field(default_factory=dict)
    """By each depth at which the network can be split. Only for `partial` and probes."""


@cache
def measure_footprint(model: ModelDefinition, class_count: int, image_size: int) -> Footprint:
    """Build the network and run a forward pass, which also validates it."""
    has_known_weights = not model.weights or model.weights.name[:64] in TORCHVISION.values()
    # Other networks may branch on their values, which a meta tensor lacks.
    device = torch.device("meta" if model.name in BUILTIN else "cpu")
    skips_weights = model.name in BUILTIN and has_known_weights
    # `best` plans a `partial` cell from the footprint of its probe.
    measures_suffixes = model.traits.is_partial or model.traits.trainer == "linear_probe"
    try:
        with device if skips_weights else nullcontext(), torch.random.fork_rng([]):
            definition = replace(model, weights=None) if skips_weights else model
            network = models.build_inference_network(definition, class_count, image_size)
            network.eval().to(device)
            images = torch.zeros(2, 3, image_size, image_size, device=device)
            logits, footprint = _trace_forward_pass(network, images, measures_suffixes)
    except ModelError:
        raise
    except Exception as error:  # a user's code, or timm's, can raise anything
        cause = " ".join(str(error).split())[:300]
        raise ModelError(
            f"{model.spec} does not run at {image_size} px. {type(error).__name__}: {cause}"
        ) from error
    if not isinstance(logits, Tensor) or logits.shape != (2, class_count):
        raise ModelError(f"{model.spec} must return logits of shape [batch, {class_count}].")
    return footprint


@torch.no_grad()
def _trace_forward_pass(
    network: models.Network, images: Tensor, measures_suffixes: bool
) -> tuple[object, Footprint]:
    """Return the network's output and its footprint."""
    graph, activation_count = BlockGraph(network) if measures_suffixes else None, 0
    block_inputs: dict[int, tuple[int, int]] = {}  # by depth: the earlier FLOPs, and the bytes

    def count_activations(layer: nn.Module, _: object, output: object) -> None:
        nonlocal activation_count
        if isinstance(output, Tensor) and not getattr(layer, "inplace", False):
            activation_count += output.numel()

    def record_input(depth: int, _: nn.Module, inputs: tuple[object, ...]) -> None:
        if isinstance(inputs[0], Tensor) and len(inputs[0]) == len(images):
            block_inputs[depth] = flops.get_total_flops(), inputs[0][0].nbytes

    with ExitStack() as hooks, FlopCounterMode(display=False) as flops:
        for layer in network.modules():
            if not list(layer.children()):
                hooks.enter_context(layer.register_forward_hook(count_activations))
        if graph:
            for depth in graph.depths:
                hook = partial(record_input, depth)
                hooks.enter_context(graph.get_block(depth).register_forward_pre_hook(hook))
        logits = network(images)
    return logits, Footprint(
        parameters=sum(p.numel() for p in network.parameters()),
        trainable_parameters=sum(p.numel() for p in network.parameters() if p.requires_grad),
        weights_bytes=sum(value.nbytes for value in network.state_dict().values()),
        multiply_count=flops.get_total_flops() // (2 * len(images)),
        activation_count=activation_count // len(images),
        can_pool_depths=bool(list_pooled_layers(network.body)),
        suffixes={
            depth: SuffixFootprint(
                sum(p.numel() for p in graph.list_suffix_parameters(depth)),
                1 - earlier_flops / max(1, flops.get_total_flops()),
                input_bytes,
            )
            for depth, (earlier_flops, input_bytes) in sorted(block_inputs.items())
            if graph
        },
    )
