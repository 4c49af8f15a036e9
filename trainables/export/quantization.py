"""Quantize an ONNX file to int8, and measure its size, latency and predictions."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datasets_bd import Dataset, ProgressCallback
from trainables.errors import ModelError
from trainables.export.library_output import suppress_library_output
from trainables.export.onnx_classifier import OnnxInputs, build_onnx_inputs, open_onnx_session
from trainables.inference.decoding import DecodingOptions
from trainables.inference.interleaved_timing import time_interleaved
from trainables.specs.cell import IndexArray

CALIBRATION_IMAGES = 128


def iter_onnx_inputs(
    decodings: Sequence[DecodingOptions],
    dataset: Dataset,
    rows: IndexArray,
    description: str,
    progress: ProgressCallback,
) -> Iterator[OnnxInputs]:
    """Yield `rows` of `dataset` in batches, as inputs of an ONNX file."""
    streams = (
        decoding.iter_batches(dataset, rows, description, progress) for decoding in decodings
    )
    return (build_onnx_inputs(decodings, pixels) for pixels in zip(*streams, strict=True))


@suppress_library_output()
def quantize_onnx(data: bytes, calibration: Callable[[], Iterator[OnnxInputs]]) -> bytes:
    """Quantize statically, so that an image's result does not depend on the rest of its batch.

    Weights get a scale for each channel, and activations one for each tensor, from `calibration`.
    Weights use seven bits: with eight, sums saturate on x86 processors that lack VNNI.
    """
    import onnx
    from onnxruntime import quantization as q

    from trainables.export.int8_layers import select_nodes, select_ranges

    graph = onnx.load_from_string(data).graph
    nodes = select_nodes(graph)
    matmul_inputs = {node.input[0] for node in nodes if node.op_type == "MatMul"}
    outliers = find_outlier_tensors(data, sorted(matmul_inputs), calibration)
    nodes = [node for node in nodes if node.input[0] not in outliers]
    if not nodes:
        raise ModelError(
            "The model has no layer that is large enough to quantize, apart from its last. "
            "Export it without --quantize."
        )
    batches = calibration()
    with tempfile.TemporaryDirectory() as temporary_directory:
        float_path, int8_path = (
            Path(temporary_directory, "float.onnx"),
            Path(temporary_directory, "int8.onnx"),
        )
        float_path.write_bytes(data)
        q.quantize_static(
            float_path,
            int8_path,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            reduce_range=True,
            activation_type=q.QuantType.QUInt8,
            extra_options={
                # In a transformer these feed the residual stream, whose outliers suit no one scale.
                "OpTypesToExcludeOutputQuantization": ["MatMul"],
                "TensorQuantOverrides": select_ranges(graph, nodes),
            },
        )
        return int8_path.read_bytes()


def find_outlier_tensors(
    data: bytes, names: Sequence[str], calibration: Callable[[], Iterator[OnnxInputs]]
) -> set[str]:
    """The tensors in `names` whose range is so wide that their mean magnitude rounds to zero.

    Large vision transformers have a few, and quantizing them destroys the accuracy.
    """
    import onnx

    if not names:
        return set()
    model = onnx.load_from_string(data)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session, summaries = open_onnx_session(model.SerializeToString()), []
    for input_batch in calibration():
        for images in zip(*input_batch.values(), strict=True):  # one at a time, to bound the memory
            inputs = {name: image[None] for name, image in zip(input_batch, images, strict=True)}
            summaries.append(
                [(x.min(), x.max(), abs(x).mean()) for x in session.run(names, inputs)]
            )
    minima, maxima, magnitudes = np.transpose(summaries, (2, 0, 1))
    half_steps = (maxima.max(0) - minima.min(0)) / 255 / 2
    return set(compress(names, half_steps > magnitudes.mean(0)))


def predict_onnx(data: bytes, images: Iterator[OnnxInputs]) -> dict[str, NDArray[Any]]:
    """Return the outputs of an ONNX file by name."""
    session = open_onnx_session(data)
    columns = zip(*(session.run(None, input_batch) for input_batch in images), strict=True)
    names = (output.name for output in session.get_outputs())
    return dict(zip(names, map(np.concatenate, columns), strict=True))


def scale_novelty(data: bytes, factor: float) -> bytes:
    """Multiply `novelty` by `factor`, before `unknown` is computed from it."""
    import onnx

    model = onnx.load_from_string(data)
    nodes = model.graph.node
    index = next(index for index, node in enumerate(nodes) if node.output[:] == ["novelty"])
    nodes[index].output[0] = "unscaled_novelty"
    inputs = ["unscaled_novelty", "novelty_factor"]
    nodes.insert(index + 1, onnx.helper.make_node("Mul", inputs, ["novelty"]))
    factor_array = np.array(factor, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(factor_array, "novelty_factor"))
    return bytes(model.SerializeToString())


def measure_onnx_latencies(files: Sequence[bytes], input_batch: OnnxInputs) -> list[float]:
    """Return the milliseconds for the batch's first image on one CPU thread, timed together."""
    single_image = {name: batch[:1] for name, batch in input_batch.items()}
    sessions = [open_onnx_session(data, thread_count=1) for data in files]
    functions = [partial(session.run, None, single_image) for session in sessions]
    return [1000 * min(rounds) for rounds in time_interleaved(functions, time.thread_time)]
