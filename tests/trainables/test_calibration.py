import numpy as np
import pytest
import torch
from pydantic import ValidationError

from trainables.specs.calibration import Calibration, CalibrationTarget

CLASSES = ("a", "b", "c")
TARGET = CalibrationTarget(class_name="b", min_recall=0.9, confidence=0.9)
LOGITS = 3 * torch.randn(500, 3, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("temperature", [0.1, 1, 2.5, 20])
def test_scaling_equals_softmax_of_divided_logits(temperature):
    calibration = Calibration(classes=CLASSES, temperature=temperature)
    for probabilities in (LOGITS.softmax(-1), LOGITS.softmax(-1).numpy()):
        scaled = calibration.scale_probabilities(probabilities)
        assert scaled.dtype == probabilities.dtype
        np.testing.assert_allclose(scaled, (LOGITS / temperature).softmax(-1), atol=1e-5)


@pytest.mark.parametrize("threshold", [0, 0.01, 0.5, 0.97])
def test_target_class_is_predicted_exactly_at_or_above_threshold(threshold):
    calibration = Calibration(classes=CLASSES, threshold=threshold, target=TARGET)
    scaled = LOGITS.softmax(-1).numpy()
    expected = np.where(scaled[:, 1] >= threshold, 1, 2 * (scaled[:, 2] > scaled[:, 0]))
    assert (calibration.predict_labels(scaled) == expected).all()
    scores = calibration.compute_decision_scores(torch.from_numpy(scaled))
    assert (scores.argmax(-1).numpy() == expected).all()


def test_class_weights_multiply_probabilities():
    calibration = Calibration(classes=CLASSES, class_weights=(0.1, 1, 0.5))
    scaled = np.array([[0.8, 0.1, 0.1], [0.6, 0.1, 0.3], [0.95, 0.03, 0.02]])
    assert calibration.predict_labels(scaled).tolist() == [1, 2, 0]


def test_json_round_trip_and_validation():
    calibration = Calibration(classes=CLASSES, temperature=1.7, threshold=0.2, target=TARGET)
    assert Calibration.model_validate_json(calibration.model_dump_json()) == calibration
    for invalid in ({"threshold": 0.2}, {"class_weights": (1, 1)}, {"temperature": 0}):
        with pytest.raises(ValidationError):
            Calibration(classes=CLASSES, **invalid)
