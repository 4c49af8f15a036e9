"""Export a classifier as an ExecuTorch program, for the XNNPACK backend of phone CPUs."""

# mypy: disable-error-code="import-not-found, import-untyped"

import json
from importlib.util import find_spec

import torch

from trainables.errors import ModelError
from trainables.export.library_output import suppress_library_output
from trainables.export.task_metadata import describe_task
from trainables.export.verification import draw_check_images, verify_outputs
from trainables.inference.ensemble import ClassifierModule
from trainables.inference.torch_classifier import TorchClassifier


def require_executorch_extra() -> None:
    if not find_spec("executorch"):
        raise ModelError("A .pte file needs the executorch extra. Run: pip install executorch")


@suppress_library_output()
def export_executorch(classifier: TorchClassifier, float16: bool = False) -> tuple[bytes, float]:
    """Return the program, which takes one image, and its maximum difference from PyTorch."""
    require_executorch_extra()
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    module = ClassifierModule(classifier, float16)
    metadata = {
        "classes": classifier.classes,
        "inputs": [decoding.describe_input() for decoding in classifier.decodings],
        "white": classifier.decodings[0].white,
        "outputs": module.output_names,
        **describe_task(classifier.task),
    }
    images = draw_check_images(classifier.decodings, 1)
    try:
        program = to_edge_transform_and_lower(
            torch.export.export(module, tuple(torch.zeros_like(batch) for batch in images)),
            partitioner=[XnnpackPartitioner()],
            constant_methods={"get_metadata": json.dumps(metadata)},
        )
        data = bytes(program.to_executorch().buffer)
        outputs = Runtime.get().load_program(data).load_method("forward").execute(images)
    except Exception as error:  # the errors of torch.export and ExecuTorch have no common base
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise ModelError(
            f"{classifier.name} cannot be exported to ExecuTorch: {cause}. Export it to ONNX."
        ) from error
    reference = ClassifierModule(classifier)
    return data, verify_outputs(reference, images, outputs, "ExecuTorch", float16)
