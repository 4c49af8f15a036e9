import json

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.numpy import load

from tests.drawing import CLASSES
from trainables.export.onnx_model import export_onnx
from trainables.inference.torch_classifier import TorchClassifier
from trainables.inference.trained_model import TrainedModel
from trainables.specs.cell import PREDICTIONS_FILE
from trainables.training.trainers import run_job

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "spec", ["custom", "custom-lite", "resnet18", "vgg16:frozen", "resnet18.a1_in1k:probe"]
)
def test_export_onnx_and_trained_model_reproduce_stored_predictions(make_job, spec):
    # At 96 px, neither adaptive pooling divides its input evenly.
    job = make_job(spec, train=4, epochs=1, image_size=96, batch_size=4, learning_rate=1e-5)
    list(run_job(job))
    stored = load(job.directory.read(PREDICTIONS_FILE))
    expected, pixels = stored["test"], np.load(job.data.pixels.path)[stored["test.rows"]]

    trained = TrainedModel.load_from(job.directory)
    session = onnxruntime.InferenceSession(
        export_onnx(TorchClassifier.from_members(spec, [trained]))[0]
    )
    images = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).numpy()
    np.testing.assert_allclose(session.run(None, {"images": images})[0], expected, atol=1e-4)
    np.testing.assert_allclose(trained.create_predictor()(pixels)[0], expected, atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(CLASSES)
