"""Run an exported ONNX file as a `Classifier`. Imports no torch."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from datasets_bd.options import FITS
from trainables.errors import ModelError
from trainables.export.task_metadata import parse_onnx_entries
from trainables.inference.classifier import Classifier, PixelBatches, RawScores
from trainables.inference.decoding import DecodingOptions
from trainables.specs.calibration import Calibration

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import InferenceSession

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports to Microsoft as it loads

OnnxInputs = dict[str, NDArray[np.float32]]


@dataclass(frozen=True, eq=False)
class OnnxClassifier(Classifier):
    session: "InferenceSession"

    @classmethod
    def load_from(cls, path: Path) -> "OnnxClassifier":
        require_onnx_extra("Loading an ONNX file")
        data = path.read_bytes()
        try:
            return cls.from_bytes(data, path.name)
        except Exception as error:  # the errors of protobuf and ONNX Runtime have no common base
            raise ModelError(
                f"{path} is damaged, or `bdsweep export` did not write it ({error!r}). Export it "
                "again, or upgrade bdsweep if a newer one wrote it. `evaluate --model` takes any "
                "other model's predictions as a CSV file."
            ) from error

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> "OnnxClassifier":
        import onnx

        from trainables.export.onnx_resizing import remove_resizing

        model = onnx.load_from_string(data)
        if any(tensor.external_data for tensor in model.graph.initializer):
            raise ValueError("the graph refers to other files")
        remove_resizing(model)  # bdsweep's decoder has already resized the images
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        classes = tuple(json.loads(metadata["classes"]))
        if _get_shape(model.graph.output[0])[1:] != [len(classes)]:
            raise ValueError("the first output does not have one column for each class")
        calibration = metadata.get("calibration")
        return cls(
            name,
            classes,
            parse_onnx_entries(metadata, len(classes)),
            list(_read_decodings(model, metadata)),
            Calibration.model_validate_json(calibration) if calibration else None,
            open_onnx_session(model.SerializeToString()),
        )

    def _score_batch(self, pixels: PixelBatches) -> RawScores:
        return self.score_inputs(build_onnx_inputs(self.decodings, pixels))

    def score_inputs(self, inputs: OnnxInputs) -> RawScores:
        names = [output.name for output in self.session.get_outputs()]
        values = self.session.run(names, inputs)
        outputs: dict[str, Any] = dict(zip(names, values, strict=True))
        probabilities = outputs.get("uncalibrated_probabilities", outputs["probabilities"])
        return RawScores(probabilities, outputs.get("novelty"))


def require_onnx_extra(purpose: str) -> None:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise ModelError(
            f"{purpose} needs the onnx extra. Run: pip install onnx onnxruntime onnxscript"
        )


def get_onnx_inputs(decodings: Sequence[DecodingOptions]) -> dict[str, DecodingOptions]:
    """Return the float32 inputs by name, one for each decoding."""
    return {
        f"images_{decoding.image_size}_{decoding.fit}" if decodings[1:] else "images": decoding
        for decoding in decodings
    }


def build_onnx_inputs(decodings: Sequence[DecodingOptions], pixels: PixelBatches) -> OnnxInputs:
    images = (np.divide(batch.transpose(0, 3, 1, 2), 255, dtype=np.float32) for batch in pixels)
    return dict(zip(get_onnx_inputs(decodings), images, strict=True))


def open_onnx_session(data: bytes, thread_count: int = 0) -> "InferenceSession":
    """A `thread_count` of 0 uses every core."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, 3  # errors only
    # Spinning threads would take the cores from the image decoder between batches.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def _read_decodings(model: "ModelProto", metadata: dict[str, str]) -> Iterator[DecodingOptions]:
    """The metadata `input` describes each input in order, with a phrase of `FITS`."""
    white = int(metadata["white"]) if "white" in metadata else None
    descriptions = metadata["input"].split("; ")
    for graph_input, description in zip(model.graph.input, descriptions, strict=True):
        (fit,) = (fit for fit, phrase in FITS.items() if phrase in description)
        yield DecodingOptions(_get_shape(graph_input)[-1], white, fit)


def _get_shape(value_info: Any) -> list[int]:
    return [dimension.dim_value for dimension in value_info.type.tensor_type.shape.dim]
