"""What the float32 and int8 files contain, for networks with seeded random weights."""

import logging
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from tests.drawing import CLASSES, draw_pixels
from trainables import models
from trainables.errors import ModelError
from trainables.export.int8_layers import select_nodes, select_ranges
from trainables.export.library_output import suppress_library_output
from trainables.export.onnx_classifier import open_onnx_session
from trainables.export.onnx_model import export_onnx, strip_metadata
from trainables.export.quantization import quantize_onnx
from trainables.inference.torch_classifier import TorchClassifier
from trainables.inference.trained_model import TrainedModel
from trainables.specs.model import resolve_model
from trainables.tasks import get_task

pytestmark = pytest.mark.slow

IMAGES = draw_pixels(np.arange(24) % 3, 32).transpose(0, 3, 1, 2) / np.float32(255)
FEATURE_COUNT = 2048
"""Large enough that a last layer is not excluded for its size."""


def make_member(name, network=None):
    torch.manual_seed(0)
    model = resolve_model(f"{name}:scratch")
    if network is None:
        network = models.build_network(model, FEATURE_COUNT, 32)
        network.head = nn.Sequential(network.head, nn.Linear(FEATURE_COUNT, len(CLASSES)))
    return TrainedModel(
        model, network.eval(), CLASSES, get_task(len(CLASSES)), 32, "float32", None, "stretch", None
    )


def export_members(*members):
    return export_onnx(TorchClassifier.from_members("model", members))


def quantize_on_images(data):
    return quantize_onnx(data, lambda: iter([{"images": IMAGES[:16]}]))


@pytest.fixture(scope="module", params=["test_vit", "test_convnext", "custom-lite+test_vit"])
def exported(request):
    """The member count, the float32 file and the int8 file."""
    members = [make_member(name) for name in request.param.split("+")]
    data, _ = export_members(*members)
    return len(members), data, quantize_on_images(data)


def test_export_onnx_stores_no_local_path_or_source_line(exported):
    local_paths = [str(Path(module.__file__).parents[1]) for module in (torch, models)]
    for data in exported[1:]:
        for text in (*local_paths, '.py", line', "pkg.torch", "return ", "ort.quant", "float.onnx"):
            assert data.count(text.encode()) == 0, text
        tensors = onnx.load_from_string(data).graph.initializer
        assert not any(tensor.external_data for tensor in tensors)


def test_export_onnx_describes_transparency_in_the_metadata(exported):
    for data in exported[1:]:
        metadata = open_onnx_session(data).get_modelmeta().custom_metadata_map
        assert "transparency laid on white" in metadata["input"]


def test_quantize_onnx_output_is_independent_of_the_batch(exported):
    session = open_onnx_session(exported[2])
    batch = np.concatenate([IMAGES[16:], np.ones_like(IMAGES[:1]), np.zeros_like(IMAGES[:1])])
    (together,) = session.run(["probabilities"], {"images": batch})
    alone = [session.run(None, {"images": image[None]})[0][0] for image in batch]
    np.testing.assert_allclose(together, alone, rtol=0, atol=1e-6)


def test_quantize_onnx_keeps_each_last_layer_in_float32(exported):
    member_count, original, quantized = exported
    tensors = onnx.load_from_string(quantized).graph.initializer
    head_types = [t.data_type for t in tensors if sorted(t.dims) == [len(CLASSES), FEATURE_COUNT]]
    assert head_types == [TensorProto.FLOAT] * member_count
    assert len(quantized) < 0.7 * len(original)


def test_strip_metadata_reaches_values_functions_and_subgraphs():
    def annotate(message):
        message.doc_string = "private"
        message.metadata_props.add(key="stack_trace", value="private")
        return message

    def make_graph(node):
        value = annotate(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1]))
        tensor = annotate(numpy_helper.from_array(np.ones(1), "w"))
        graph = helper.make_graph([node], "g", [value], [value], [tensor], value_info=[value])
        return annotate(graph)

    branch = make_graph(annotate(helper.make_node("Identity", ["x"], ["y"])))
    node = annotate(helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch))
    function = annotate(helper.make_function("local", "f", ["c"], ["y"], [node], []))
    model = helper.make_model(make_graph(node), functions=[function])
    strip_metadata(model)
    assert b"private" not in model.SerializeToString()
    assert model.functions[0].node[0].attribute[0].g.node[0].op_type == "Identity"


def test_select_nodes_skips_sensitive_layers_and_select_ranges_clips():
    body = nn.Sequential(
        nn.Conv2d(3, 128, 4, stride=4),  # patch embedding
        nn.Conv2d(128, 128, 7, padding=3, groups=128),  # depthwise
        nn.Conv2d(128, 8, 1),  # small
        nn.Conv2d(8, 64, 3),
        nn.ReLU(),
        nn.Conv2d(64, 64, 3, padding=1, groups=64),  # depthwise, between int8 layers
        nn.ReLU(),
        nn.Conv2d(64, 64, 1),
        nn.Hardswish(),
        nn.Conv2d(64, len(CLASSES), 6),  # the last layer, though no Softmax follows it directly
        nn.Flatten(),
    )
    data, _ = export_members(make_member("custom-lite", models.Network(body, nn.Identity())))
    graph = onnx.load_from_string(data).graph
    nodes = select_nodes(graph)
    layers = nodes[::2]
    assert [node.op_type for node in nodes] == ["Conv", "Relu", "Conv", "Relu", "Conv"]
    assert [re.search(r"body\.(\d)", layer.input[1])[1] for layer in layers] == ["3", "5", "7"]
    assert select_ranges(graph, nodes) == {layers[2].output[0]: [{"rmin": -3}]}


def test_quantize_onnx_rejects_a_model_with_only_a_last_layer():
    network = models.Network(nn.Flatten(), nn.Linear(3 * 32 * 32, len(CLASSES)))
    with pytest.raises(ModelError, match="no layer that is large enough"):
        quantize_on_images(export_members(make_member("custom-lite", network))[0])


def test_suppress_library_output_restores_the_logging_settings(monkeypatch, capfd):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root.manager, "disable", logging.DEBUG)
    with suppress_library_output():
        logging.warning("advice")
        warnings.warn("deprecated", FutureWarning, stacklevel=1)
    assert (logging.root.handlers, logging.root.manager.disable) == ([], logging.DEBUG)
    assert capfd.readouterr() == ("", "")


def test_a_matrix_product_with_an_outlier_input_stays_in_float32():
    torch.manual_seed(0)
    first, second = nn.Linear(1024, 2048), nn.Linear(2048, 64)
    with torch.no_grad():
        first.bias[0], second.weight[:, 0] = 1e5, 0
    body = nn.Sequential(nn.Flatten(2), first, nn.GELU(), second, nn.Flatten())
    data, _ = export_members(make_member("custom-lite", models.Network(body, nn.Linear(192, 3))))
    quantized = quantize_on_images(data)
    expected, actual = (
        open_onnx_session(d).run(None, {"images": IMAGES})[0] for d in (data, quantized)
    )
    np.testing.assert_allclose(actual, expected, atol=0.005)
    assert len(quantized) < 0.4 * len(data)
