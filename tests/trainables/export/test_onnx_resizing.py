import io

import numpy as np
import onnx
import pytest
from PIL import Image

import datasets_bd
from trainables.export.onnx_classifier import get_onnx_inputs, open_onnx_session
from trainables.export.onnx_resizing import add_resizing, remove_resizing
from trainables.inference.decoding import DecodingOptions

INPUTS = get_onnx_inputs(
    [DecodingOptions(size, None, fit) for size, fit in [(32, "stretch"), (33, "crop"), (48, "pad")]]
)


def build_identity_model():
    inputs, outputs = (
        ", ".join(
            f"float[batch, 3, {d.image_size}, {d.image_size}] {prefix}{name}"
            for name, d in INPUTS.items()
        )
        for prefix in ("", "copied_")
    )
    nodes = " ".join(f"copied_{name} = Identity({name})" for name in INPUTS)
    header = '<ir_version: 10, opset_import: ["": 20]>'
    return onnx.parser.parse_model(f"{header} identity ({inputs}) => ({outputs}) {{ {nodes} }}")


@pytest.mark.parametrize("channel_count", [3, 4])
def test_add_resizing_matches_the_decoder_on_noise_of_any_size(channel_count):
    add_resizing(model := build_identity_model(), INPUTS)
    onnx.checker.check_model(model, full_check=True)
    session, rng = open_onnx_session(model.SerializeToString()), np.random.default_rng(0)
    for shape in [(1, 1), (1, 300), (300, 1), (32, 32), (48, 33), *rng.integers(2, 400, (40, 2))]:
        pixels = rng.integers(0, 256, (2, *shape, channel_count), np.uint8)
        Image.fromarray(pixels[1]).save(file := io.BytesIO(), "TIFF")
        outputs = session.run(None, {"pixels": pixels})
        for decoding, output in zip(INPUTS.values(), outputs, strict=True):
            expected = datasets_bd.decode(file.getvalue(), decoding.image_size, fit=decoding.fit)
            difference = np.abs(output[1].transpose(1, 2, 0) * 255 - expected)
            # Each of the two passes may round a tie the other way.
            assert difference.max() < 2.01, (shape, decoding)
            assert difference.mean() < 0.3, (shape, decoding)


def test_remove_resizing_restores_the_inputs_and_nodes():
    add_resizing(model := build_identity_model(), INPUTS)
    remove_resizing(model)
    original = build_identity_model().graph
    assert (model.graph.input, model.graph.node) == (original.input, original.node)
