import numpy as np
import pytest
import torch

from trainables.specs.result import CvScores
from trainables.tasks import get_task
from trainables.training.cv_estimate import estimate_cv_scores


@pytest.mark.parametrize("seed", range(3))
def test_estimate_ignores_confidence_and_follows_accuracy(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=200)
    noise, signal = torch.from_numpy(rng.normal(size=(200, 3))), torch.eye(3)[labels]

    def estimate_loss(logits):
        reference = CvScores(0.9, None)
        return estimate_cv_scores(get_task(3), labels, logits, noise + signal, reference).log_loss

    assert estimate_loss(2 * (noise + signal)) == pytest.approx(0.9)
    assert estimate_loss(noise + 1.5 * signal) < 0.8 < 1 < estimate_loss(noise + 0.3 * signal)
