import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine
from scipy.special import softmax
from scipy.stats import entropy

from trainables.tasks import distillation, get_task
from trainables.tasks.distillation import DistillationObjective


@pytest.mark.parametrize("feature_count", [0, 5])
@pytest.mark.parametrize("class_weights", [None, [0.5, 1.0, 3.0]])
def test_training_loss_matches_scipy(feature_count, class_weights):
    rng, task = np.random.default_rng(0), DistillationObjective(get_task(3))
    student, teacher = rng.normal(size=(2, 7, 3 + feature_count)).astype(np.float32)
    targets = task.build_student_targets(
        labels := rng.integers(3, size=4), *torch.tensor(teacher).split([3, feature_count], dim=1)
    )
    labels = np.concatenate([labels, teacher[4:, :3].argmax(1)])
    label_losses = -np.log(softmax(student[:, :3], axis=1)[range(7), labels])
    temperature, soft_weight = distillation.TEMPERATURE, distillation.SOFT_TARGET_WEIGHT
    divergences = entropy(*(softmax(x[:, :3] / temperature, 1) for x in (teacher, student)), axis=1)
    losses = (1 - soft_weight) * label_losses + soft_weight * temperature**2 * divergences
    expected = np.average(losses, weights=class_weights and np.array(class_weights)[labels])
    if feature_count:
        distances = [*map(cosine, student[:, 3:], teacher[:, 3:] - teacher[:, 3:].mean(0))]
        expected += distillation.FEATURE_WEIGHT * np.mean(distances)

    outputs, weights = torch.tensor(student), class_weights and torch.tensor(class_weights)
    assert task.compute_training_loss(outputs, targets, weights, 0) == pytest.approx(expected, 1e-5)
    assert task.count_correct(outputs, targets) == (student[:, :3].argmax(1) == labels).sum()
