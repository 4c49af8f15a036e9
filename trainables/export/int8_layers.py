"""Which nodes of an ONNX graph are quantized, and over which ranges."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, NodeProto

MIN_WEIGHT_COUNT = 4096
"""Smaller layers save little space, and are the most sensitive."""

_LAYER_TYPES = ("Conv", "Gemm", "MatMul")
_FUSED_ACTIVATIONS = ("Relu", "Clip")
_INPUT_RANGES = {"HardSwish": {"rmin": -3}, "HardSigmoid": {"rmin": -3, "rmax": 3}}
"""Outside these bounds the activation is constant, so clipping its input loses nothing."""


def select_nodes(graph: GraphProto) -> list[NodeProto]:
    """The layers to quantize, and the activations that ONNX Runtime fuses into them.

    The last layer stays in float32, since a probe's weights differ widely in scale. So does the
    novelty detector, which the first output does not depend on.
    """
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    network = _find_upstream_nodes(graph, set())
    layers = [n for n in network if n.op_type in _LAYER_TYPES and n.input[1] in shapes]
    last_layers = {n.name for n in _find_upstream_nodes(graph, {layer.name for layer in layers})}
    consumers = _map_sole_consumers(graph)
    selected: list[NodeProto] = []
    for layer in (layer for layer in layers if layer.name not in last_layers):
        consumer = consumers.get(layer.output[0])
        fused = [consumer] if consumer and consumer.op_type in _FUSED_ACTIVATIONS else []
        # Between int8 layers, ONNX Runtime would quantize it on loading, with one scale per tensor.
        continues_chain = fused and selected and layer.input[0] in selected[-1].output
        if continues_chain or not _is_sensitive(layer, shapes[layer.input[1]]):
            selected += [layer, *fused]
    return selected


def select_ranges(
    graph: GraphProto, nodes: Sequence[NodeProto]
) -> dict[str, list[dict[str, np.float32]]]:
    """Bounds that replace the calibrated ones, as ONNX Runtime's `TensorQuantOverrides`."""
    outputs = {node.output[0] for node in nodes}
    return {
        name: [{key: np.float32(bound) for key, bound in bounds.items()}]
        for name, consumer in _map_sole_consumers(graph).items()
        if name in outputs and (bounds := _INPUT_RANGES.get(consumer.op_type))
    }


def _is_sensitive(layer: NodeProto, weight_shape: Sequence[int]) -> bool:
    """Whether the layer is small, a depthwise convolution or a patch embedding."""
    if math.prod(weight_shape) < MIN_WEIGHT_COUNT:
        return True
    if layer.op_type != "Conv":
        return False
    _, channels_per_group, *kernel = weight_shape
    strides = next((list(a.ints) for a in layer.attribute if a.name == "strides"), None)
    return channels_per_group == 1 or (kernel == strides and max(kernel) > 1)


def _find_upstream_nodes(graph: GraphProto, boundary: set[str]) -> list[NodeProto]:
    """The nodes whose values reach the first output through no other node named in `boundary`."""
    downstream, nodes = {graph.output[0].name}, []
    for node in reversed(graph.node):  # ONNX stores nodes in topological order
        if downstream.intersection(node.output):
            nodes.append(node)
            if node.name not in boundary and node.op_type != "Shape":
                downstream.update(node.input)
    return nodes[::-1]


def _map_sole_consumers(graph: GraphProto) -> dict[str, NodeProto]:
    """By tensor name, the node that reads it, for each tensor that is read exactly once."""
    read_counts = Counter(name for node in graph.node for name in node.input)
    return {name: node for node in graph.node for name in node.input if read_counts[name] == 1}
