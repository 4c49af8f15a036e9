import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from trainables.inference.classifier import Predictions
from trainables.inference.novelty import FALSE_ALARM_RATE, fit_detector


def draw_features(rng, count, feature_count=12):
    """Three classes with a shared, strongly anisotropic covariance."""
    labels = np.arange(count) % 3
    noise = rng.normal(size=(count, feature_count)) * np.geomspace(1, 0.02, feature_count)
    return torch.tensor(5 + 3 * np.eye(3, feature_count)[labels] + noise).float(), labels


def fit_with_folds(features, labels):
    folds = np.arange(len(labels)) % 5
    return fit_detector(features, labels, folds >= 0, folds)


def test_novelty_is_proportional_to_the_mahalanobis_distance_of_scikit_learn():
    rng = np.random.default_rng(0)
    (features, labels), (queries, _) = draw_features(rng, 600), draw_features(rng, 50)
    normalised, normalised_queries = (
        (x / x.norm(dim=1, keepdim=True)).double().numpy() for x in (features, queries)
    )
    means = np.stack([normalised[labels == label].mean(0) for label in range(3)])
    precision = PCA(6).fit(normalised - means[labels]).get_precision()
    expected = cdist(normalised_queries, means, "mahalanobis", VI=precision).min(1)
    ratios = fit_with_folds(features, labels)(queries).numpy() / expected
    np.testing.assert_allclose(ratios, ratios.mean(), rtol=0.03)


@pytest.mark.parametrize("feature_count", [12, 300])
def test_false_alarm_rate_holds_on_new_images_and_shifted_images_are_flagged(feature_count):
    rng, rates = np.random.default_rng(0), []
    for _ in range(10):
        detector = fit_with_folds(*draw_features(rng, 150, feature_count))
        known, _ = draw_features(rng, 500, feature_count)
        rates.append((detector(known) > 1).float().mean())
        assert (detector(known + 3 * torch.tensor(rng.normal(size=known.shape)).float()) > 1).all()
    assert 0.01 < np.mean(rates) < FALSE_ALARM_RATE + 0.01


@pytest.mark.parametrize("features", [torch.ones(9, 4), torch.zeros(9, 4), torch.eye(3, 1)])
def test_degenerate_features_give_finite_novelty(features):
    detector = fit_with_folds(features, np.arange(len(features)) % 3)
    assert (detector(features) <= 1).all()
    assert detector(features - 1).isfinite().all()


def test_nan_novelty_is_unknown():
    predictions = Predictions(np.ones((3, 1)), np.zeros(3), np.array([1, 1.01, np.nan]))
    assert predictions.unknown.tolist() == [False, True, True]
