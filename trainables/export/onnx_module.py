"""An exported ONNX file behind the interface of a PyTorch network."""

import torch
from torch import Tensor, nn

from trainables.export.onnx_classifier import OnnxClassifier


class OnnxLogitModule(nn.Module):
    """Returns logits of the uncalibrated probabilities. It has no parameters and no gradients."""

    def __init__(self, classifier: OnnxClassifier) -> None:
        super().__init__()
        self._classifier = classifier

    def forward(self, images: Tensor) -> Tensor:
        scores = self._classifier.score_inputs({"images": images.float().numpy(force=True)})
        probabilities = torch.from_numpy(scores.probabilities).to(images.device)
        return self._classifier.task.invert_activation(probabilities)
