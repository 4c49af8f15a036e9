"""Export a classifier as one ONNX file."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from trainables.errors import ModelError
from trainables.export.library_output import suppress_library_output
from trainables.export.onnx_classifier import get_onnx_inputs, open_onnx_session, require_onnx_extra
from trainables.export.task_metadata import format_onnx_entries
from trainables.export.verification import draw_check_images, verify_outputs
from trainables.inference.ensemble import ClassifierModule
from trainables.inference.torch_classifier import TorchClassifier

if TYPE_CHECKING:
    from google.protobuf.message import Message  # type: ignore[import-untyped]

OPSET, IR_VERSION = 20, 10
"""Fixed, so that the least ONNX Runtime that the docs state does not depend on torch's defaults."""
_MAX_FILE_BYTES = 2**31 - 2**24
"""Protobuf's limit for one file, minus a margin for the graph."""


@suppress_library_output()
def export_onnx(classifier: TorchClassifier, float16: bool = False) -> tuple[bytes, float]:
    """Return the file, and its maximum difference from PyTorch on a batch of another size."""
    require_onnx_extra("Exporting to ONNX")
    import onnx

    module, inputs = ClassifierModule(classifier, float16), get_onnx_inputs(classifier.decodings)
    name = " + ".join(member.model.spec for member in classifier.members)
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > _MAX_FILE_BYTES:
        raise ModelError(f"{name} is over ONNX's 2 GB for one file. Export a smaller model.")
    try:
        program = torch.onnx.export(
            module,
            draw_check_images(classifier.decodings, 2),
            input_names=list(inputs),
            output_names=module.output_names,
            opset_version=OPSET,
            dynamic_shapes=(({0: "batch"},) * len(inputs),),
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ModelError(f"{name} cannot be exported: {cause}") from error
    assert program is not None
    model = program.model_proto
    model.ir_version = IR_VERSION
    strip_metadata(model)
    onnx.helper.set_model_props(model, _build_metadata(classifier) | {"model": name})
    data: bytes = model.SerializeToString()

    images = draw_check_images(classifier.decodings, 3)
    input_batch = {key: batch.numpy() for key, batch in zip(inputs, images, strict=True)}
    outputs = open_onnx_session(data).run(None, input_batch)
    reference = ClassifierModule(classifier)
    return data, verify_outputs(reference, images, outputs, "ONNX Runtime", float16)


def add_uint8_input(data: bytes, classifier: TorchClassifier) -> bytes:
    """Return the file with one input for images of any size, in place of its float32 inputs."""
    import onnx

    from trainables.export.onnx_resizing import INPUT_NAME, add_resizing

    model = onnx.load_from_string(data)
    add_resizing(model, get_onnx_inputs(classifier.decodings))
    description = "upright uint8 RGB or RGBA of any size. The graph prepares it as `input` says"
    model.metadata_props.add(key=INPUT_NAME, value=description)
    return bytes(model.SerializeToString())


def strip_metadata(message: "Message") -> None:
    """Clear `metadata_props` and `doc_string` in an ONNX message and in all that it contains.

    torch's exporter stores stack traces there, with local paths and source lines.
    """
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for child in value if isinstance(value, Sequence) else [value]:
                strip_metadata(child)


def _build_metadata(classifier: TorchClassifier) -> dict[str, str]:
    inputs, calibration = get_onnx_inputs(classifier.decodings), classifier.calibration
    resizing = (
        f"{name}: " * (len(inputs) > 1) + decoding.describe_input()
        for name, decoding in inputs.items()
    )
    licences = dict.fromkeys(member.licence for member in classifier.members if member.licence)
    metadata = {
        "classes": json.dumps(classifier.classes, ensure_ascii=False),
        "input": "; ".join(resizing),
        "white": str(classifier.decodings[0].white or ""),
        "weights_licence": "; ".join(licences),
        "calibration": calibration.model_dump_json() if calibration else "",
        **format_onnx_entries(classifier.task),
    }
    return {key: value for key, value in metadata.items() if value}
