"""Probabilities, sets and causes of doubt, round logits that are given."""

import numpy as np
import pytest
from scipy.special import softmax

CLASSES = [2, 5]


def logits(X, classes, rarity=0.0):
    angles = 2 * np.pi * np.arange(classes) / classes
    values = 1.2 * X @ [np.cos(angles), np.sin(angles)] - rarity * np.arange(classes)
    return values - values.mean(axis=1, keepdims=True)


def draw(seed, rows, classes, rarity=0.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1.7, 1.7, (rows, 2))
    return X, (logits(X, classes, rarity) + rng.gumbel(size=(rows, classes))).argmax(axis=1)


@pytest.mark.parametrize("classes", CLASSES)
def test_overconfident_logits_are_calibrated_and_sets_cover(calibrated, classes):
    fitted = calibrated(
        *draw(0, 3000, classes, 0.5), lambda x: 2.5 * logits(x, classes, 0.5), classes=classes
    )
    X, y = draw(1, 10_000, classes, 0.5)
    law = fitted.at(X)
    assert np.abs(law.probabilities - softmax(logits(X, classes, 0.5), axis=1)).mean() < 0.012
    likeliest = law.probabilities.argmax(axis=1) == y
    for level in (0.9, 0.98):
        inside = law.sets(level)[np.arange(len(y)), y]
        for label in range(classes):  # The likeliest label is always in, so a common class gets more.
            assert (
                level - 0.045
                < inside[y == label].mean()
                < max(level + 0.045, 0.01 + np.mean(likeliest[y == label]))
            )
        assert np.mean(inside == (law.covering_level(y) <= level)) > 0.999
    assert law.sets(0.01).sum(axis=1).tolist() == [1] * len(y)
    np.testing.assert_array_equal(fitted.bars.mean(X, fitted.moments(X).prediction, X), law.probabilities)


def test_weights_move_the_probabilities_as_duplicates_would(calibrated):
    X, y = draw(0, 4000, 2)
    fitted = calibrated(X, y, lambda x: logits(x, 2), classes=2, weights=np.where(y, 4.0, 1.0))
    assert fitted.at(np.zeros((1, 2))).probabilities[0, 1] == pytest.approx(0.8, abs=0.03)


def test_a_rare_class_keeps_its_chance(calibrated):
    fitted = calibrated(*draw(0, 3000, 4, 2.0), lambda x: logits(x, 4, 2.0), classes=4)
    X, _ = draw(1, 5000, 4, 2.0)
    truth = softmax(logits(X, 4, 2.0), axis=1).mean(axis=0)
    assert truth[-1] < 0.02
    np.testing.assert_allclose(fitted.at(X).probabilities.mean(axis=0), truth, rtol=0.25)


def test_sets_hold_a_rare_class_at_their_level(calibrated):
    fitted, (X, y) = (
        calibrated(*draw(0, 4000, 2, 4.5), lambda x: logits(x, 2, 4.5), classes=2),
        draw(1, 30_000, 2, 4.5),
    )
    assert y.mean() < 0.1 and fitted.at(X).sets(0.9)[y == 1, 1].mean() == pytest.approx(0.9, abs=0.04)


def test_few_rows_with_no_mistake_give_no_certainty(calibrated):
    X, _ = draw(0, 12, 2)
    law = calibrated(X, (X[:, 0] < 0) * 1, lambda x: logits(x, 2), classes=2).at(X)
    assert np.median(law.probabilities.max(axis=1)) < 0.99 and law.sets(0.99).all()


@pytest.mark.parametrize("classes", CLASSES)
def test_the_parts_and_flips_match_simulated_retrainings(calibrated, classes):
    own, rng, (X, _) = np.array([0.03, 0.01, 0.02]), np.random.default_rng(0), draw(1, 400, classes)
    fitted = calibrated(*draw(0, 3000, classes), lambda x: logits(x, classes), classes=classes, own=own)
    law = fitted.at(X)
    noise = rng.normal(size=(2000, 1, classes)) * np.sqrt(0.02 * classes / (classes - 1)) * fitted.bars.gain
    centres = np.log(law.probabilities)
    real = softmax(centres + noise, axis=2).var(axis=0).sum(axis=1)
    for name, variance in zip(("init", "sgd", "data"), own, strict=True):
        assert np.median(law.parts[f"{name}_variance"] / real) == pytest.approx(variance / 0.02, rel=0.08)
    np.testing.assert_allclose(sum(law.parts.values()), law.doubt)
    # Two causes change with the seed, and both these networks and the new ones are a draw.
    flips = ((centres + 2 * noise).argmax(axis=2) != centres.argmax(axis=1)).mean(axis=0)
    assert flips.max() > 0.3
    np.testing.assert_allclose(law.flip_probability, flips, atol=0.035)


def test_far_rows_fall_back_towards_the_shares_of_the_classes(calibrated):
    fitted = calibrated(*draw(0, 1000, 2), lambda x: logits(x, 2), classes=2)
    law = fitted.at(np.array([[1.6, 0.0], [30.0, 0.0]]))
    assert list(law.outside) == [False, True] and law.probabilities[1, 0] < law.probabilities[0, 0]
    assert law.parts["distance_variance"][1] > 0.99 * law.doubt[1]
