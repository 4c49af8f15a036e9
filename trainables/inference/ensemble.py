"""A classifier as one PyTorch module, for the exporters and for `load_model`."""

import torch
from torch import Tensor, nn

from trainables.inference.classifier import NOVELTY_THRESHOLD
from trainables.inference.torch_classifier import TorchClassifier
from trainables.inference.trained_model import run_body, share_weights
from trainables.metrics import average_probabilities
from trainables.models import Network


class ClassifierModule(nn.Module):
    """Maps one batch in [0, 1] for each of the classifier's decodings to `output_names`.

    With `float16`, the bodies compute in float16. Inputs, outputs and all else stay in float32.
    """

    def __init__(self, classifier: TorchClassifier, float16: bool = False) -> None:
        super().__init__()
        self._calibration = classifier.calibration
        self._task = self._calibration.task if self._calibration else classifier.task
        self._input_indices = classifier.input_indices
        self._dtype = torch.float16 if float16 else torch.float32
        self.networks = nn.ModuleList()
        for member in classifier.members:
            self.networks.append(network := share_weights(member.network))
            network.mean, network.std = network.mean.to(self._dtype), network.std.to(self._dtype)
            network.body.to(self._dtype)
        self.detectors = nn.ModuleList(classifier.detectors)
        self.output_names = ["probabilities", "decision"]
        self.output_names += ["novelty", "unknown"] if self.detectors else []
        self.output_names += ["uncalibrated_probabilities"] if self._calibration else []
        self.eval().to(memory_format=torch.contiguous_format)

    def forward(self, *images: Tensor) -> tuple[Tensor, ...]:
        member_probabilities, member_features = [], []
        for network, index in zip(self.networks, self._input_indices, strict=True):
            assert isinstance(network, Network)
            body_output, features = run_body(network, images[index].to(self._dtype))
            member_probabilities.append(self._task.apply_activation(network.head(body_output)))
            member_features.append(features)
        probabilities = scores = average_probabilities(member_probabilities)
        outputs = {"uncalibrated_probabilities": probabilities}
        if self._calibration:
            probabilities = self._calibration.scale_probabilities(probabilities)
            scores = self._calibration.compute_decision_scores(probabilities)
        outputs |= {
            "probabilities": probabilities,
            "decision": self._task.compute_decisions(scores),
        }
        if self.detectors:
            pairs = zip(self.detectors, member_features, strict=True)
            novelty = torch.stack([detector(features) for detector, features in pairs]).mean(0)
            outputs |= {"novelty": novelty, "unknown": ~(novelty <= NOVELTY_THRESHOLD)}
        return tuple(outputs[name] for name in self.output_names)


class LogitEnsembleModule(nn.Module):
    """Returns logits, as a single network does: those of the members' mean probabilities."""

    def __init__(self, classifier: TorchClassifier) -> None:
        super().__init__()
        self._task = classifier.task
        self.networks = nn.ModuleList(member.network for member in classifier.members)

    def forward(self, images: Tensor) -> Tensor:
        probabilities = [self._task.apply_activation(network(images)) for network in self.networks]
        return self._task.invert_activation(average_probabilities(probabilities))
