"""The order of a review, and the tags that look wrong."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from keepsight.metrics import tag_suspects
from keepsight.metrics.arrays import unit
from keepsight.service.review import ordering


def clusters(places, count, spread=0.05, seed=0):
    """So many points around each of these axes."""
    centres = np.eye(8)[np.repeat(places, count)] * 0.7
    return (centres + spread * np.random.RandomState(seed).randn(*centres.shape)).astype("f")


def test_each_choice_removes_the_most_weighted_variance_of_scikit_learns_process():
    points, learned = clusters([0, 1, 2], 7, 0.15), clusters([0, 3], 3, 0.15, seed=1)
    weights = np.random.RandomState(2).uniform(ordering.FLOOR, 1, len(points))
    process = GaussianProcessRegressor(RBF((2 * ordering.SHARPNESS) ** -0.5), alpha=ordering.NOISE, optimizer=None)

    def unknown(rows):
        known = np.concatenate([learned, points[rows]])
        return weights @ process.fit(known, np.zeros(len(known))).predict(points, return_std=True)[1] ** 2

    expected = []
    for _ in range(6):
        before, left = unknown(expected), sorted(set(range(len(points))) - set(expected))
        expected.append(
            max(left, key=lambda row: (before - unknown([*expected, row])) * weights[row] ** ordering.OWN_POWER)
        )
    assert ordering.order(points, weights - ordering.FLOOR, np.zeros(len(points)), learned)[:6].tolist() == expected


def test_unsure_and_novel_photos_come_first_and_take_turns(monkeypatch):
    monkeypatch.setattr(ordering, "MOST_CANDIDATES", 35)
    monkeypatch.setattr(ordering, "MOST_CHOSEN", 20)
    kinds = np.repeat(["sure", "unsure", "also unsure", "novel"], 10)
    doubts, novelties = np.repeat([0.02, 0.9, 0.8, 0.02], 10), np.repeat([0.5, 0.5, 0.5, 1], 10)
    found = ordering.order(clusters([0, 1, 2, 3], 10), doubts, novelties, clusters([0], 5, seed=1))
    assert sorted(found) == list(range(40))
    assert set(kinds[found[:3]]) == {"unsure", "also unsure", "novel"}
    assert set(kinds[found[30:]]) == {"sure"}


def test_doubt_is_greatest_at_a_tie_or_at_a_tags_own_threshold():
    assert ordering.doubt_of_label(np.array([[0.45, 0.1, 0.45], [0.2, 0.7, 0.1]])) == pytest.approx([1, 0.5])
    assert ordering.doubt_of_label(np.array([1.0])) == 0
    found = ordering.doubt_of_tags(np.array([[0.2, 0.0], [0.5, 0.0], [1.0, 0.0]]), np.array([0.2, 0.9]))
    assert found == pytest.approx([1, 0.4, 0])


def test_a_missing_and_a_false_tag_are_suspected_but_not_a_rare_or_an_unchecked_one():
    random = np.random.RandomState(0)
    truth = random.rand(200, 4) < [0.5, 0.3, 0.05, 0.5]
    outputs = unit(np.column_stack([truth[:, :3], np.full(200, 3)]) @ random.randn(4, 32) + 0.3 * random.randn(200, 32))
    shown, checked = truth.copy(), np.ones_like(truth)  # nothing in the features tells the last tag
    missing, false, unchecked = np.flatnonzero(truth[:, 0])[0], np.flatnonzero(~truth[:, 1])[-1], truth[:, 2].argmax()
    shown[missing, 0], shown[false, 1], shown[unchecked, 2], checked[unchecked, 2] = False, True, False, False
    likely, margins = tag_suspects.doubts(outputs, shown, checked)
    assert np.flatnonzero(margins > 0).tolist() == sorted([missing, false])
    assert (likely == truth).all()
